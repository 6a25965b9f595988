"""Keeps an agent's runtime open, one for each event loop that uses the agent."""

import asyncio
import atexit
import contextlib
import contextvars
import logging
import os
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, TypeVar

from perdure.errors import PerdureError

log = logging.getLogger(__name__)

T = TypeVar("T")
Closer = Callable[[], Coroutine[Any, Any, None]]


class Held(Generic[T]):
    """A context that a task of its own enters and leaves, as MCP clients require, whoever opens and closes it."""

    def __init__(self, context: AbstractAsyncContextManager[T]) -> None:
        self._entered: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._leave = asyncio.Event()
        self._task = asyncio.create_task(self._hold(context), context=contextvars.Context())

    @property
    def is_over(self) -> bool:
        return self._leave.is_set()

    async def value(self) -> T:
        if not self._entered.done():
            await asyncio.wait([self._entered])  # a cancelled caller must not cancel it for the others
        return self._entered.result()

    async def close(self) -> None:
        self._leave.set()
        await asyncio.wait([self._task])

    async def _hold(self, context: AbstractAsyncContextManager[T]) -> None:
        try:
            async with context as value:
                self._entered.set_result(value)
                with contextlib.suppress(asyncio.CancelledError):  # `asyncio.run` is ending: leave in good order
                    await self._leave.wait()
                self._leave.set()
        except Exception as error:
            if self._entered.done():
                log.exception("The agent did not close cleanly")
            else:
                self._entered.set_exception(error)
        finally:
            self._leave.set()
            self._entered.cancel()


class Hosts(Generic[T]):
    """Connections belong to one loop, so each loop gets its own, as another process would."""

    def __init__(self, opener: Callable[[], AbstractAsyncContextManager[T]]) -> None:
        self._opener = opener
        self._held: dict[asyncio.AbstractEventLoop, Held[T]] = {}
        self._blocks: list[asyncio.AbstractEventLoop] = []
        """The loop of each `with` block that is open."""

    def enter(self) -> None:
        self._blocks.append(asyncio.get_running_loop())

    async def leave(self) -> None:
        """Blocks may overlap, as a web server's requests do, so only the last one closes."""
        self._blocks.remove(loop := asyncio.get_running_loop())
        if not self._blocks:
            await self.close()
        elif loop not in self._blocks and (held := self._held.pop(loop, None)):
            await held.close()

    async def get(self) -> T:
        loop = asyncio.get_running_loop()
        if (held := self._held.get(loop)) is None or held.is_over:
            for other in [other for other in list(self._held) if other.is_closed()]:
                self._held.pop(other, None)
            held = self._held[loop] = Held(self._opener())
        return await held.value()

    async def close(self) -> None:
        """This loop's, and that of the sync methods."""
        loop = asyncio.get_running_loop()
        if held := self._held.pop(loop, None):
            await held.close()
        if background.loop is not None and (held := self._held.pop(background.loop, None)):
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(held.close(), background.loop))


class _Background:
    """The process's one loop for the sync methods."""

    def __init__(self) -> None:
        self._reset()
        atexit.register(self._wind_down)
        if hasattr(os, "register_at_fork"):  # a child has no copy of the thread
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self.loop: asyncio.AbstractEventLoop | None = None
        self._closers: list[Closer] = []
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        if threading.current_thread() is self._thread:
            work.close()
            raise PerdureError("A sync method would block its own event loop here; await the async method instead")
        with self._starting:
            if self.loop is None:
                self.loop = asyncio.new_event_loop()
                self._thread = threading.Thread(target=self.loop.run_forever, name="perdure-loop", daemon=True)
                self._thread.start()
        future = asyncio.run_coroutine_threadsafe(work, self.loop)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C; only the waiting stops

    @contextlib.contextmanager
    def closing_at_exit(self, close: Closer) -> Iterator[None]:
        """For what is open on this loop, which nothing else would close."""
        closers = self._closers if threading.current_thread() is self._thread else []
        closers.append(close)
        try:
            yield
        finally:
            closers.remove(close)

    def _wind_down(self) -> None:
        async def close_all() -> None:
            await asyncio.gather(*(close() for close in list(self._closers)))

        if self._closers:
            self.call(close_all())


background = _Background()
