"""Takes secrets out of a log line, whoever wrote it."""

import json
import os
import re
from collections.abc import Iterable
from urllib.parse import quote

from perdure.monitoring.context import current_run

_REDACTED = "[secret]"
_SHORTEST = 8  # a shorter value is likely to be part of ordinary text too
_SECRET_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)S?$", re.IGNORECASE)
_BY_SHAPE = re.compile(
    r"(?P<before>://[^\s/:@]{0,200}:)[^\s/]{1,500}(?=@)|(?P<scheme>\b[Bb]earer )[\w.~+/=-]{16,}|\bpd[a-z]_[\w.-]{16,}"
)

_spellings: list[str] = []


def hide(secrets: Iterable[str]) -> None:
    """From now on, in this process."""
    global _spellings
    # A variable may hold several keys, during a rotation.
    values = {part.strip() for secret in secrets for part in (secret, *secret.split(","))}
    found = {
        spelling
        for value in values
        if len(value) >= _SHORTEST
        for spelling in (value, quote(value, safe="", errors="replace"), json.dumps(value)[1:-1], repr(value)[1:-1])
    }
    _spellings = sorted(found.union(_spellings), key=len, reverse=True)  # one may hold another


def hide_environment() -> None:
    hide(value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name))


def redacted(text: str) -> str:
    if run := current_run.get():
        text = run.redacted(text)
    for spelling in _spellings:
        text = text.replace(spelling, _REDACTED)
    return _BY_SHAPE.sub(lambda found: (found["before"] or found["scheme"] or "") + _REDACTED, text)
