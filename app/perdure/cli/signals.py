"""What SIGINT and SIGTERM do, for every command.

These are the interpreter's handlers and not the event loop's, so that they work while a tool blocks the loop.
"""

import contextlib
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator

log = logging.getLogger(__name__)

_STOPS = (signal.SIGINT, signal.SIGTERM)
_EXIT_SECONDS = 0.1
_SAME_KEYPRESS_SECONDS = 0.5
"""A wrapper such as `uv run` passes on a Ctrl-C that the terminal has already sent."""


def exit_at_once(*, cleanly: bool) -> None:
    """For as long as the process holds no run. The database rolls back whatever is under way."""
    for number in _STOPS:
        signal.signal(number, (lambda *_: os._exit(0)) if cleanly else signal.SIG_DFL)


def status_after(number: int) -> int:
    """What a shell reports for a process that this signal ended."""
    return 128 + number


@contextlib.contextmanager
def stopping_with(stop: Callable[[int], object], *, exit_within: float | None = None) -> Iterator[None]:
    """The first signal has the event loop call `stop`. After it, Ctrl-C ends the process at once.

    A repeated SIGTERM changes nothing: supervisors and their wrappers send several, and obeying one would cut off the
    writes that the first is waiting for.
    """
    import asyncio

    loop = asyncio.get_running_loop()
    signalled_at: float | None = None

    def handle(number: int, _frame: object) -> None:
        nonlocal signalled_at
        if signalled_at is None:
            signalled_at = time.monotonic()
            if exit_within is not None:
                _give_up_within(exit_within)
            loop.call_soon_threadsafe(stop, number)
        elif number == signal.SIGINT and time.monotonic() - signalled_at > _SAME_KEYPRESS_SECONDS:
            os._exit(status_after(number))

    earlier = {number: signal.signal(number, handle) for number in _STOPS}
    try:
        yield
    finally:
        # Python drops its own handlers as it exits, and a repeated signal would then change the exit status.
        is_exiting = signalled_at is not None and exit_within is not None
        for number, handler in earlier.items():
            signal.signal(number, signal.SIG_IGN if is_exiting else handler)


def _give_up_within(seconds: float) -> None:
    """By a thread, because what overstays may be blocking the loop, or be a thread that Python would wait for.

    Ending there loses nothing: it is a crash, and other workers take over.
    """

    def give_up() -> None:
        log.warning("PERDURE_DRAIN_SECONDS is over, so the process ends now; other workers take over what is left")
        os._exit(0)

    deadline = threading.Timer(max(seconds - _EXIT_SECONDS, seconds * 0.95), give_up)
    deadline.daemon = True
    deadline.start()
