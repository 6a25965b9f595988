"""Logging, to standard error."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator

from perdure.errors import ConfigError
from perdure.text import printable

_VARIABLE = "PERDURE_LOG_LEVEL"
_LEVELS = ("debug", "info", "warning", "error", "critical")
_BRIEF = "%(levelname)s: %(message)s"
_TIMED = "%(asctime)s %(levelname)s %(name)s: %(message)s"
_OURS = ("perdure", "uvicorn")


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """Later lines are indented, so that a message can't pass for a record of its own."""
        return printable(super().format(record)).replace("\n", "\n    ")


@contextlib.contextmanager
def to_stderr() -> Iterator[None]:
    _set_level("warning")
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(_BRIEF))
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)


def as_a_service() -> None:
    """With times, and more said by default."""
    _set_level("info")
    for handler in logging.root.handlers:
        if isinstance(handler.formatter, _Formatter):
            handler.setFormatter(_Formatter(_TIMED, "%Y-%m-%dT%H:%M:%S%z"))


def _set_level(default: str) -> None:
    name = os.environ.get(_VARIABLE, "").strip().lower() or default
    if name not in (*_LEVELS, "warn"):
        raise ConfigError(f"{_VARIABLE}: '{name[:40]}' is not one of {', '.join(_LEVELS)}")
    level = logging.getLevelNamesMapping()[name.upper()]
    # Below WARNING, libraries log requests and statements whole, with keys and users' text in them.
    logging.root.setLevel(max(level, logging.WARNING))
    for ours in _OURS:
        logging.getLogger(ours).setLevel(level)
