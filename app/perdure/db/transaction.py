"""Runs statements: alone, or together in a transaction."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

from perdure.db.connections import Connection, Parameters, Statement
from perdure.db.location import Location
from perdure.db.prepared import Result

if TYPE_CHECKING:
    from perdure.db.epochs import Epoch

Row = Mapping[str, Any]

_LONGEST_TURN = 0.05
"""Statements that run in place keep the event loop for this many seconds at most, however many there are."""


class Rerun(Exception):
    """Raise it in a transaction that lost a race, to roll it back and start it again."""


class Reader(ABC):
    """Both a database and a transaction are readers. Code that needs only single statements takes one."""

    @property
    @abstractmethod
    def now(self) -> datetime: ...

    @abstractmethod
    async def _result(self, statement: Statement, parameters: Parameters) -> Result: ...

    async def all(self, statement: Statement, parameters: Parameters = None) -> list[dict[str, Any]]:
        keys, rows, _ = await self._result(statement, parameters)
        return [dict(zip(keys, row, strict=True)) for row in rows]

    async def first(self, statement: Statement, parameters: Parameters = None) -> dict[str, Any] | None:
        rows = await self.all(statement, parameters)
        return rows[0] if rows else None

    async def one(self, statement: Statement, parameters: Parameters = None) -> dict[str, Any]:
        [row] = await self.all(statement, parameters)
        return row

    async def scalar(self, statement: Statement, parameters: Parameters = None) -> Any:
        rows = (await self._result(statement, parameters)).rows
        return rows[0][0] if rows else None

    async def scalars(self, statement: Statement, parameters: Parameters = None) -> list[Any]:
        return [row[0] for row in (await self._result(statement, parameters)).rows]


class Transaction(Reader):
    def __init__(self, connection: Connection, now: datetime, location: Location, epoch: "Epoch") -> None:
        self.connection, self.driver = connection.managed, connection.driver
        self.location, self.epoch = location, epoch
        self.after_commit: list[Callable[[], object]] = []
        self._run = connection.run
        self.in_place = False
        """Set it on SQLite if every statement is short. None can wait for a lock, since BEGIN took the only one."""
        self._yielded_at = time.monotonic()
        self.topics: set[str] = set()
        self.happened: list[object] = []
        """This process's `Database.listeners` get these once the transaction has committed."""
        self._now = now

    @property
    def now(self) -> datetime:
        """Return the time at which the transaction began."""
        return self._now

    async def _result(self, statement: Statement, parameters: Parameters) -> Result:
        if self.in_place and time.monotonic() - self._yielded_at >= _LONGEST_TURN:
            await asyncio.sleep(0)
            self._yielded_at = time.monotonic()
        return await self._run(statement, parameters, self.in_place)

    async def execute(self, statement: Statement, parameters: Parameters = None) -> int:
        """Return how many rows a single statement changed. A list of parameters runs it once for each."""
        return (await self._result(statement, parameters)).changed

    def notify(self, topic: str) -> None:
        """Tell the topic's subscribers, once this has committed."""
        self.topics.add(topic)
