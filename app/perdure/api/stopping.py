"""Turns SIGTERM and SIGINT into a drain with a deadline."""

import asyncio
import contextlib
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator

log = logging.getLogger(__name__)

_EXIT_SECONDS = 0.1
_SAME_KEYPRESS_SECONDS = 0.5
"""A wrapper such as `uv run` passes on a Ctrl-C that the terminal has already sent."""


@contextlib.contextmanager
def on_stop_signal(stop: Callable[[], None], drain_seconds: float) -> Iterator[None]:
    """Call `stop` on the loop at the first signal. From then on the process ends within `drain_seconds`.

    The deadline is kept by a thread, because what overstays may be blocking the loop, or an import that Python
    would wait for at exit. Ending there loses nothing: it is a crash, and other workers take over.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    loop = asyncio.get_running_loop()
    signalled_at: float | None = None

    def handle(number: int, _: object) -> None:
        nonlocal signalled_at
        if signalled_at is None:
            signalled_at = time.monotonic()
            deadline = threading.Timer(max(drain_seconds - _EXIT_SECONDS, drain_seconds * 0.95), _give_up)
            deadline.daemon = True
            deadline.start()
            loop.call_soon_threadsafe(stop)
        elif number == signal.SIGINT and time.monotonic() - signalled_at > _SAME_KEYPRESS_SECONDS:
            os._exit(128 + number)

    before = {number: signal.signal(number, handle) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield
    finally:
        for number, handler in before.items():
            # Python drops its own handlers as it exits, and a repeated signal would then change the exit status.
            signal.signal(number, handler if signalled_at is None else signal.SIG_IGN)


def _give_up() -> None:
    log.warning("PERDURE_DRAIN_SECONDS is over, so the process ends now")
    os._exit(0)
