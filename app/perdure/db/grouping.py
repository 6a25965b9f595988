"""Writes that are ready together share one commit. A caller still goes on only when its own write is durable."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from perdure.db.database import Database
from perdure.db.transaction import Transaction
from perdure.errors import Unavailable

T = TypeVar("T")
Operation = Callable[[Transaction], Awaitable[Any]]

# A group this small is sent in one network write, so a process can't freeze while it holds half of the group's locks.
_MAX_BYTES = 64_000
# With one large group, most runs would wait for the same commit, and the process and Postgres would idle in turn.
_PIPELINED_BYTES, _PIPELINED_AT_ONCE = 20_000, 2
_BYTES_OF_ANY_WRITE = 600


class _Waiting(NamedTuple):
    item: Any
    size: int
    on_applied: Callable[[Any], None]
    applied: asyncio.Future[bool]


class Grouping(Generic[T]):
    """Items that arrive while a group is being written form the next one. A full group starts one more writer."""

    def __init__(
        self, write: Callable[[list[T]], Awaitable[Mapping[int, Any]]], max_bytes: int = _MAX_BYTES, at_once: int = 1
    ) -> None:
        """`write` commits a group, and returns a result for each item that it applied, by its place."""
        self._write, self._max_bytes, self._at_once = write, max_bytes, at_once
        self._waiting: deque[_Waiting] = deque()
        self._waiting_bytes = 0
        self._writers: list[asyncio.Task[None]] = []

    async def send(self, item: T, size: int, on_applied: Callable[[Any], None]) -> bool:
        """Return False if nothing was written, so the caller should try alone. After `Unavailable`, that is unknown.

        `on_applied` gets the result even if the caller is cancelled, and must not raise.
        """
        applied: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting(item, size + _BYTES_OF_ANY_WRITE, on_applied, applied))
        self._waiting_bytes += self._waiting[-1].size
        self._writers = [writer for writer in self._writers if not writer.done()]
        if len(self._writers) < (self._at_once if self._waiting_bytes >= self._max_bytes else 1):
            self._writers.append(asyncio.create_task(self._write_waiting()))
        return await applied

    def _next_group(self) -> list[_Waiting]:
        group = [self._waiting.popleft()]
        size = group[0].size
        while self._waiting and size + self._waiting[0].size <= self._max_bytes:
            group.append(self._waiting.popleft())
            size += group[-1].size
        self._waiting_bytes -= size
        return group

    async def _write_waiting(self) -> None:
        group: list[_Waiting] = []
        problem = "The database was closed"
        try:
            while self._waiting:
                await self._write_group(group := self._next_group())
        except Unavailable as error:  # the later groups would each wait out a timeout of their own
            problem = error.message
        finally:
            for waiting in (*group, *self._waiting):
                if not waiting.applied.done():
                    waiting.applied.set_exception(Unavailable(problem))
            self._waiting.clear()
            self._waiting_bytes = 0

    async def _write_group(self, group: list[_Waiting]) -> None:
        try:
            results = await self._write([waiting.item for waiting in group])
        except Unavailable:
            raise
        except Exception:  # each caller retries alone, so that only the faulty write fails
            results = {}
        for place, waiting in enumerate(group):
            if place in results:
                waiting.on_applied(results[place])
            if not waiting.applied.done():
                waiting.applied.set_result(place in results)


def shared_transactions(database: Database, name: str) -> Grouping[Operation]:
    """Run short operations on SQLite one after another in one transaction, so that they share its fsync."""

    async def together(tx: Transaction, group: list[Operation]) -> dict[int, Any]:
        tx.in_place = True
        return {place: await operation(tx) for place, operation in enumerate(group)}

    together.__name__ = name  # it names the fault points
    return Grouping(lambda group: database.transact(together, group))


def pipelined(database: Database, name: str, sql: str) -> Grouping[Sequence[Any]] | None:
    """Run a statement for each set of values, all in one round trip. Return None if the database can't do that.

    The statement's last parameter is the place in the group, which it returns first if it applied.
    """

    async def write(group: list[Sequence[Any]]) -> dict[int, Any]:
        returned = await database.pipeline(name, sql, [(*values, place) for place, values in enumerate(group)])
        return {row[0]: row for row in returned}

    can_pipeline = database.is_postgres and not database.behind_pooler
    return Grouping(write, _PIPELINED_BYTES, _PIPELINED_AT_ONCE) if can_pipeline else None
