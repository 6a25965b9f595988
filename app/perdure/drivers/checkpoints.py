"""LangGraph's stock checkpointers, over connections that a process's runs share and that open on first use."""

import asyncio
import contextlib
import copy
import random
from collections.abc import Awaitable, Callable, Iterator
from importlib import import_module
from typing import Any, TypeVar

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from perdure.db import engines
from perdure.db.checkpoint_names import checkpoint_file
from perdure.db.database import Database
from perdure.db.location import SqliteFile
from perdure.db.transaction import Transaction
from perdure.errors import Unavailable
from perdure.faults import fault_point
from perdure.runs import rows
from perdure.runs.commits import RunLost
from perdure.runs.rows import RunRow

T = TypeVar("T")
Use = Callable[[BaseCheckpointSaver[Any]], Awaitable[T]]

STRICT = JsonPlusSerializer(allowed_msgpack_modules=None)
"""Loading a checkpoint imports nothing that it names."""
_CONNECTIONS = 4
# With the timeout, a process that freezes here loses its lock no later than its lease.
_FENCE = f"""
SELECT set_config('idle_in_transaction_session_timeout', %s, true), {engines.DURABLE}, {{inspected}} AS is_inspected
FROM perdure_runs WHERE tenant = %s AND id = %s AND attempt = %s AND epoch = %s AND status = 'running' FOR SHARE
"""
# With no SQLSTATE, these are psycopg's own. It raises InternalError if the server's goodbye follows a COMMIT's answer.
_LOST_CONNECTION = ("OperationalError", "InternalError", "InterfaceError")
_SETUP_LOCK = 0x70657264_00000002


def next_version(current: str | None) -> str:
    """As the stock savers number a channel's values. The random part keeps a stale worker's apart from ours."""
    return f"{int(current.partition('.')[0]) + 1 if current else 1:032}.{random.getrandbits(48):016}"


def import_saver(database: Database) -> None:
    """Import this database's checkpointer and its driver ahead of their first use."""
    import_module(f"langgraph.checkpoint.{'postgres' if database.is_postgres else 'sqlite'}.aio")


class Checkpoints:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._opening = asyncio.Lock()
        self._connection: Any = None
        self._closing: set[asyncio.Task[None]] = set()
        self._following = contextlib.ExitStack()

    async def saver(self) -> BaseCheckpointSaver[Any]:
        """On Postgres a new one each time, since a saver does one thing at once."""
        location = self._database.location
        async with self._opening:
            if self._connection is None:
                self._connection = await (
                    self._open_sqlite(location) if isinstance(location, SqliteFile) else self._open_postgres()
                )
        if isinstance(self._connection, BaseCheckpointSaver):
            return self._connection
        from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

        return AsyncPostgresSaver(self._connection, serde=STRICT)

    async def read(self, serde: SerializerProtocol, use: Use[T]) -> T:
        """Raises `Unavailable` while the database is."""
        with self._as_outage():
            saver = copy.copy(await self.saver())
            saver.serde = serde
            return await use(saver)

    async def write_fenced(self, run: RunRow, serde: SerializerProtocol, use: Use[T]) -> T:
        """Write only while the run is on this attempt, and keep it so meanwhile. Raises `RunLost` otherwise."""

        async def write_checkpoint(tx: Transaction) -> T:
            # SQLite's one write lock is held from here to the end, which no other file's write can get around.
            stored = await rows.find(tx, run.tenant, run.id)
            if not stored or not stored.is_held_as(run):
                raise RunLost
            return await self.read(serde, use)

        if not self._database.is_postgres:
            return await self._database.transact(write_checkpoint)
        from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

        with self._as_outage():
            pool: Any = (await self.saver()).conn  # type: ignore[attr-defined]
            async with pool.connection() as connection, connection.transaction():
                idle_ms = str(engines.idle_milliseconds(self._database.settings))
                fence = _FENCE.format(inspected=self._database.epochs.current.condition)
                found = await connection.execute(fence, (idle_ms, run.tenant, run.id, run.attempt, run.epoch))
                if not (held := await found.fetchone()):
                    raise RunLost
                if not held["is_inspected"]:  # the database may have gone back in time, and nobody has noticed yet
                    raise Unavailable(f"The database at {self._database.location} has changed")
                fault_point("write_checkpoint.before_commit")
                written = await use(AsyncPostgresSaver(connection, serde=serde))
        fault_point("write_checkpoint.after_commit")
        return written

    @contextlib.contextmanager
    def _as_outage(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            lost_connection = any(kind.__name__ in _LOST_CONNECTION for kind in type(error).__mro__)
            if self._database.is_postgres and lost_connection and getattr(error, "sqlstate", None) is None:
                raise Unavailable(f"The database at {self._database.location} is unavailable") from None
            if fault := engines.passing_fault(error, self._database.location):
                self._drop_pool()  # its connections may lead to a server that is now read-only
            raise fault or error from None

    def _drop_pool(self) -> None:
        """The pool would stay with a former primary, and it waits ever longer between its tries to connect."""
        if self._database.is_postgres and (pool := self._connection):
            self._connection = None
            self._following.close()
            self._closing.add(closing := asyncio.create_task(pool.close(1)))
            closing.add_done_callback(self._closing.discard)

    async def aclose(self) -> None:
        self._following.close()
        await asyncio.gather(*self._closing)
        if connection := self._connection:
            self._connection = None
            await (connection.conn.close() if isinstance(connection, BaseCheckpointSaver) else connection.close(1))  # type: ignore[attr-defined]

    async def _open_sqlite(self, file: SqliteFile) -> BaseCheckpointSaver[Any]:
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        connection = await engines.connect_sqlite(checkpoint_file(file))
        async with contextlib.AsyncExitStack() as on_failure:
            on_failure.push_async_callback(connection.close)
            saver = AsyncSqliteSaver(connection, serde=STRICT)
            await saver.setup()
            on_failure.pop_all()
        return saver

    async def _open_postgres(self) -> Any:
        from psycopg.rows import dict_row
        from psycopg_pool import AsyncConnectionPool

        primary = self._database.primary
        assert primary, "Postgres is reached through its primary"
        server = primary.server
        options = {"autocommit": True, "row_factory": dict_row, "connect_timeout": engines.CONNECT_SECONDS}
        pool: Any = AsyncConnectionPool(
            server.libpq_dsn,
            kwargs=options | {"prepare_threshold": None if self._database.behind_pooler else 0},
            min_size=1,
            max_size=_CONNECTIONS,
            timeout=engines.CONNECT_SECONDS,
            check=AsyncConnectionPool.check_connection,
            open=False,
        )
        async with contextlib.AsyncExitStack() as on_failure:
            on_failure.push_async_callback(pool.close)
            await pool.open()
            await _set_up(pool)
            if primary.server != server:
                raise Unavailable(f"The primary of the database at {self._database.location} has moved")
            on_failure.pop_all()
        for changes in (primary.on_change, self._database.epochs.on_change):
            self._following.enter_context(changes.calling(self._drop_pool))
        return pool


async def _set_up(pool: Any) -> None:
    """One process at a time. The lock is polled for, and taken by a plain query that leaves no snapshot open:
    the holder's CREATE INDEX CONCURRENTLY would wait for ever on a blocked statement, or on a snapshot.
    """
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
    from psycopg.errors import UndefinedTable

    async with pool.connection() as connection:
        # Asked first, because a worker's role may lack the right to create tables.
        with contextlib.suppress(UndefinedTable):
            row = await (await connection.execute("SELECT max(v) AS v FROM checkpoint_migrations")).fetchone()
            if (row["v"] or 0) + 1 >= len(AsyncPostgresSaver.MIGRATIONS):
                return
        while True:
            async with connection.transaction():
                lock = await connection.execute(
                    f"SELECT pg_try_advisory_xact_lock({_SETUP_LOCK}) AS held", prepare=False
                )
                if (await lock.fetchone())["held"]:
                    await AsyncPostgresSaver(pool).setup()
                    return
            await asyncio.sleep(0.1)
