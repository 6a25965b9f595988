"""Runs statements: alone, or together in a transaction."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import CursorResult, Executable
from sqlalchemy.ext.asyncio import AsyncConnection

from perdure.db.dialects import Upsert

Statement = Executable | Upsert
Row = Mapping[str, Any]
Parameters = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None


class Rerun(Exception):
    """Raise it in a transaction that lost a race, to roll it back and start it again."""


class Reader(ABC):
    """A database or a transaction, for code that needs only single statements."""

    @property
    @abstractmethod
    def now(self) -> datetime: ...

    @abstractmethod
    async def _result(self, statement: Statement, parameters: Parameters) -> CursorResult[Any]: ...

    async def all(self, statement: Statement, parameters: Parameters = None) -> list[dict[str, Any]]:
        result = await self._result(statement, parameters)
        keys = tuple(result.keys())
        return [dict(zip(keys, row, strict=True)) for row in result]

    async def first(self, statement: Statement, parameters: Parameters = None) -> dict[str, Any] | None:
        rows = await self.all(statement, parameters)
        return rows[0] if rows else None

    async def one(self, statement: Statement, parameters: Parameters = None) -> dict[str, Any]:
        [row] = await self.all(statement, parameters)
        return row

    async def scalar(self, statement: Statement, parameters: Parameters = None) -> Any:
        return (await self._result(statement, parameters)).scalar()

    async def scalars(self, statement: Statement, parameters: Parameters = None) -> list[Any]:
        return list((await self._result(statement, parameters)).scalars())


async def run_statement(connection: AsyncConnection, statement: Statement, parameters: Parameters) -> CursorResult[Any]:
    if isinstance(statement, Upsert):
        statement = statement.by_dialect[connection.dialect.name]
    return await connection.execute(statement, parameters)


class Transaction(Reader):
    def __init__(self, connection: AsyncConnection, now: datetime) -> None:
        self.connection = connection
        self.topics: set[str] = set()
        self._now = now

    @property
    def now(self) -> datetime:
        """When the transaction began."""
        return self._now

    async def _result(self, statement: Statement, parameters: Parameters) -> CursorResult[Any]:
        return await run_statement(self.connection, statement, parameters)

    async def execute(self, statement: Statement, parameters: Parameters = None) -> int:
        """Return how many rows a single statement changed. A list of parameters runs it once for each."""
        return (await self._result(statement, parameters)).rowcount

    def notify(self, topic: str) -> None:
        """Tell the topic's subscribers, once this has committed."""
        self.topics.add(topic)
