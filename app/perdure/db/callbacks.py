"""Tells the parts of a process about a change, each on its own event loop."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator


class Callbacks:
    """The lease has a thread of its own, and either thread may be the one that notices a change."""

    def __init__(self) -> None:
        self._added: dict[object, tuple[asyncio.AbstractEventLoop, Callable[[], object]]] = {}

    @contextlib.contextmanager
    def calling(self, callback: Callable[[], object]) -> Iterator[None]:
        self._added[key := object()] = asyncio.get_running_loop(), callback
        try:
            yield
        finally:
            del self._added[key]

    def call(self) -> None:
        for loop, callback in self._added.copy().values():
            with contextlib.suppress(RuntimeError):  # its loop has closed
                loop.call_soon_threadsafe(callback)
