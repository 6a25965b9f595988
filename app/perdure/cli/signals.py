"""What SIGINT and SIGTERM do.

These are the interpreter's handlers and not the event loop's, so that they work while a tool blocks the loop.
"""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterator
from functools import partial

_STOPS = (signal.SIGINT, signal.SIGTERM)
_SAME_KEYPRESS_SECONDS = 0.25
"""A wrapper such as `uv run` passes on a Ctrl-C that the terminal has already sent."""


def exit_at_once(*, cleanly: bool) -> None:
    """For as long as the process holds no run. The database rolls back whatever is under way."""
    for number in _STOPS:
        signal.signal(number, (lambda *_: os._exit(0)) if cleanly else signal.SIG_DFL)


def status_after(number: int) -> int:
    """What a shell reports for a process that this signal ended."""
    return 128 + number


@contextlib.contextmanager
def stopping_with(stop: Callable[[int], object]) -> Iterator[None]:
    """The first signal calls `stop`, at any point in the main thread. The second ends the process."""

    def on_first(number: int, _frame: object) -> None:
        for each in _STOPS:
            signal.signal(each, partial(_on_second, time.monotonic()))
        stop(number)

    earlier = {number: signal.signal(number, on_first) for number in _STOPS}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _on_second(first_at: float, number: int, _frame: object) -> None:
    if number != signal.SIGINT or time.monotonic() - first_at > _SAME_KEYPRESS_SECONDS:
        os._exit(status_after(number))
