"""Lends connections. They stay checked out of SQLAlchemy's pool, whose checkout costs as much as a query."""

import asyncio
import sqlite3
import time
from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakSet

from sqlalchemy import Executable
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncConnection

from perdure.db.dialects import Upsert
from perdure.db.engines import CONNECT_SECONDS, STATEMENT_SECONDS, Engine
from perdure.db.prepared import PreparedStatements, Result

Statement = Executable | Upsert
Parameters = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None

_PLAN_SECONDS = 5


class _InPlace:
    """Stands in for aiosqlite, whose hand-off to its thread costs several times as much as a short statement."""

    def __init__(self, driver: Any) -> None:
        self._sqlite: sqlite3.Connection = driver._conn

    async def execute(self, sql: str, values: Sequence[Any]) -> sqlite3.Cursor:
        return self._sqlite.execute(sql, values)

    async def executemany(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        self._sqlite.executemany(sql, rows)

    async def execute_fetchall(self, sql: str, values: Sequence[Any]) -> list[Any]:
        return self._sqlite.execute(sql, values).fetchall()


class Connection:
    def __init__(self, managed: AsyncConnection, driver: Any, prepared: PreparedStatements | None, era: int) -> None:
        self.managed, self.driver, self.era = managed, driver, era
        self.is_broken = False
        self.inspected_as: object = None
        """This is the epoch in which the connection was last found to be."""
        self.missed_the_standby = False
        self._prepared, self._dialect = prepared, managed.dialect.name
        self._planned_at = time.monotonic()
        if self._dialect == "postgresql":
            driver.add_log_listener(self._note_warning)

    def _note_warning(self, _driver: object, message: Any) -> None:
        """If a commit's wait for its synchronous standby is cancelled, Postgres reports success with a warning."""
        self.missed_the_standby |= message.server_source_function == "SyncRepWaitForLSN"

    async def forget_old_plans(self) -> None:
        """Postgres keeps a plan until the next ANALYZE, and one made for a small table reads all of it as it grows."""
        if self._prepared and self._dialect == "postgresql" and time.monotonic() - self._planned_at > _PLAN_SECONDS:
            self._planned_at = time.monotonic()
            await self.driver.execute("DISCARD PLANS", timeout=CONNECT_SECONDS)

    async def run(self, statement: Statement, parameters: Parameters, in_place: bool = False) -> Result:
        """With `in_place`, SQLite runs a prepared statement in the calling thread."""
        if isinstance(statement, Upsert):
            statement = statement.by_dialect[self._dialect]
        is_many = isinstance(parameters, list | tuple) and bool(parameters)
        given: Any = parameters
        names = tuple(given[0] if is_many else given or ())
        prepared = self._prepared and self._prepared.find(statement, names)
        if prepared and not (is_many and prepared.keys):
            try:
                return await prepared.run(_InPlace(self.driver) if in_place else self.driver, parameters or {})
            except OSError:
                raise
            except Exception as error:  # wrap it as SQLAlchemy would have
                is_lost = prepared.is_postgres and self.driver.is_closed()
                raise DBAPIError(prepared.sql, None, error, connection_invalidated=is_lost) from None
        result = await self.managed.execute(statement, parameters)
        keys = tuple(result.keys()) if result.returns_rows else ()
        if self._prepared:
            self._prepared.note_use(statement, names, keys)
        rows = result.all() if keys else ()
        return Result(keys, rows, len(rows) if keys else result.rowcount)


class Connections:
    def __init__(self, engine: Engine, size: int) -> None:
        self._pool = engine.pool
        self._prepared = None if engine.behind_pooler else PreparedStatements(engine.pool.dialect)
        self._free = asyncio.Semaphore(size)
        self._idle: list[Connection] = []
        self._era = 0
        self._open: WeakSet[Connection] = WeakSet()

    async def take(self) -> Connection:
        if self._free.locked():
            await asyncio.wait_for(self._free.acquire(), STATEMENT_SECONDS)
        else:
            await self._free.acquire()
        try:
            if connection := await self._take_idle():
                return connection
            era, managed = self._era, await self._pool.connect().start()
            driver = (await managed.get_raw_connection()).driver_connection
            self._open.add(connection := Connection(managed, driver, self._prepared, era))
            return connection
        except BaseException:
            self._free.release()
            raise

    async def _take_idle(self) -> Connection | None:
        if not self._idle:
            return None
        connection = self._idle.pop()
        if connection.era != self._era:
            self._idle.append(connection)
            await self.drop_all()
            return None
        try:
            await connection.forget_old_plans()
        except BaseException as error:
            self._idle.append(connection)
            await self.drop_all()  # the other idle connections are probably dead too
            if isinstance(error, Exception):
                return None
            raise
        return connection

    async def give_back(self, connection: Connection) -> None:
        try:
            if connection.is_broken or connection.era != self._era or connection.managed.invalidated:
                await _discard(connection)
            else:
                self._idle.append(connection)
        finally:
            self._free.release()

    def cut_all(self) -> None:
        """End every connection to Postgres at once. Whatever is waiting for an answer on one fails."""
        self._era += 1
        for connection in self._open:
            connection.driver.terminate()

    async def drop_all(self) -> None:
        """Close the idle connections now, and the others when they are given back."""
        self._era += 1
        idle, self._idle = self._idle, []
        await asyncio.gather(*map(_discard, idle))


async def _discard(connection: Connection) -> None:
    await connection.managed.invalidate()
    await connection.managed.close()
