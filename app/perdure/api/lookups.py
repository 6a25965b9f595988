"""Requests that arrive together with the same key share one read of it."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class SharedLookups(Generic[K, V]):
    """Not a cache: a caller gets only the answer of a lookup that began after it had asked."""

    def __init__(self, look_up: Callable[[K], Awaitable[V]]) -> None:
        self._look_up = look_up
        self._waiting: dict[K, list[asyncio.Future[V]]] = {}
        """For the next lookup. A key is here for as long as a task is serving it."""
        self._serving: set[asyncio.Task[None]] = set()

    async def get(self, key: K) -> V:
        if key not in self._waiting:
            self._waiting[key] = []
            self._serving.add(task := asyncio.create_task(self._serve(key)))
            task.add_done_callback(self._serving.discard)
        answer: asyncio.Future[V] = asyncio.get_running_loop().create_future()
        self._waiting[key].append(answer)
        return await answer

    async def _serve(self, key: K) -> None:
        group: list[asyncio.Future[V]] = []
        try:
            while group := self._waiting[key]:
                self._waiting[key] = []
                try:
                    found = await self._look_up(key)
                except Exception as error:
                    for answer in _unanswered(group):
                        answer.set_exception(error)
                else:
                    for answer in _unanswered(group):
                        answer.set_result(found)
        finally:
            for answer in (*group, *self._waiting.pop(key)):
                answer.cancel()


def _unanswered(group: list[asyncio.Future[V]]) -> list[asyncio.Future[V]]:
    return [answer for answer in group if not answer.done()]
