"""Runs one process's reads and transactions on the database."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from datetime import datetime
from functools import partial
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from sqlalchemy import Float, bindparam, func, literal, select

from perdure.db import engines
from perdure.db.clock import Clock
from perdure.db.connections import Connection, Connections, Parameters, Statement
from perdure.db.dialects import database_time
from perdure.db.epochs import Epoch, Epochs, WrongServer
from perdure.db.location import PostgresServer, locate
from perdure.db.notifications import CHANNEL, Notifications
from perdure.db.prepared import Result
from perdure.db.transaction import Reader, Rerun, Transaction
from perdure.db.write_priority import WritePriority
from perdure.errors import Unavailable
from perdure.faults import fault_point
from perdure.settings import Settings

P = ParamSpec("P")
T = TypeVar("T")

_TRIES = 5
_ALIGN_SECONDS = 60
_NOTIFY = select(func.pg_notify(CHANNEL, bindparam("payload")))
_TIME = select(database_time(literal(0, Float)))


class _Stale(Unavailable):
    """A pooled connection was found dead before any write was sent on it."""


class _Outdated(Rerun):
    """The epoch or the server is not the one that this process last found."""


async def _begin_at_once(driver: Any, begin: str) -> object:
    return await driver.execute(begin)


class Database(Reader):
    """Use it as a `Reader` for reads. Writes go through `transact`."""

    def __init__(self, engine: engines.Engine, settings: Settings) -> None:
        self.location = location = engine.location
        self.settings = settings
        self.clock = Clock()
        self.epochs = Epochs(location, self.clock, settings)
        self.primary = primary = engine.primary
        self.listeners: list[Callable[[object], None]] = []
        """Each is called after a commit, and must not raise."""
        self.is_postgres = isinstance(location, PostgresServer)
        self.behind_pooler = engine.behind_pooler
        self._engine = engine
        self._connections = Connections(engine, settings.pool_size)
        self._under_way: set[asyncio.Task[Any]] = set()
        # SQLite has one writer. Queueing here is fair, which its busy handler is not.
        self._writer_turn = contextlib.nullcontext() if self.is_postgres else asyncio.Lock()
        self._write_priority = WritePriority()
        self._begin: Callable[[Any, str], Awaitable[object]]
        self._begin = _begin_at_once if self.is_postgres else self._write_priority.begin_behind
        self._following = contextlib.ExitStack()
        if primary:
            listen = None if engine.behind_pooler else lambda: engines.connect_postgres(primary.server)
            self.notifications = Notifications(lambda payload: self.scalar(_NOTIFY, {"payload": payload}), listen)
            self._following.enter_context(primary.on_change.calling(self._connections.cut_all))
            self._following.enter_context(primary.on_change.calling(self.notifications.reconnect))
        else:
            self.notifications = Notifications(None, None)

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, settings: Settings) -> AsyncIterator[Self]:
        """Connect, without looking at the schema."""
        async with engines.open_engine(locate(settings.database_url), settings) as engine:
            database = cls(engine, settings)
            aligning = asyncio.create_task(database._keep_clock_aligned())
            try:
                await database._align_clock()
                yield database
            finally:
                aligning.cancel()
                await database._close()

    @contextlib.asynccontextmanager
    async def sibling(self) -> AsyncIterator["Database"]:
        """Open separate connections to the same database, for the lease's thread. Opening them can't fail."""
        engine = engines.make_engine(self.location, self.settings, self.behind_pooler, self.primary)
        database = Database(engine, self.settings)
        database.clock, database.epochs = self.clock, self.epochs
        if not self.is_postgres:
            database._begin = self._write_priority.begin_ahead
        try:
            yield database
        finally:
            await database._close()

    @property
    def now(self) -> datetime:
        return self.clock.now()

    @property
    def poll_seconds(self) -> float:
        """Polling has to be quicker where notifications don't reach other processes."""
        return self.settings.poll_seconds / (1 if self.notifications.crosses_processes else 2.5)

    async def transact(
        self, operation: Callable[Concatenate[Transaction, P], Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run the operation in one transaction. It may run again after a rollback, so it must have no other effect.

        After `Unavailable`, it may or may not have committed.
        """
        name = getattr(operation, "__name__", "transaction")
        return await self._uninterrupted(self._transact(name, lambda tx: operation(tx, *args, **kwargs)))

    async def inspect(self) -> Epoch:
        """Find the database's epoch, and begin a new one if it has been promoted or restored.

        From the first call on, this is done again whenever it is needed.
        """
        self.epochs.is_watching = True
        return await self._uninterrupted(self._retried(self._inspect, is_inspected=False))

    async def pipeline(self, name: str, sql: str, rows: Sequence[Sequence[Any]]) -> list[Any]:
        """On Postgres, run one statement for each row, in one round trip and one commit.

        If one gives up on a lock, none is applied, and nothing is returned.
        The statement must select `engines.DURABLE` whenever it writes.
        """

        async def send(connection: Connection) -> list[Any]:
            fault_point(f"{name}.before_commit")
            try:
                returned: list[Any] = await connection.driver.fetchmany(sql, rows)
            except Exception as error:
                if engines.is_lock_timeout(error):
                    return []
                raise
            self._require_replicated(connection)
            fault_point(f"{name}.after_commit")
            return returned

        return await self._uninterrupted(self._connected(send))

    async def _result(self, statement: Statement, parameters: Parameters) -> Result:
        async def read() -> Result:
            try:
                return await self._connected(lambda connection: connection.run(statement, parameters))
            except Unavailable:  # the pool may only have held connections from before a restart
                return await self._connected(lambda connection: connection.run(statement, parameters))

        return await self._uninterrupted(read())

    async def _uninterrupted(self, work: Coroutine[Any, Any, T]) -> T:
        """A cancelled caller leaves the work to finish, so no connection is ever abandoned in mid-transaction."""
        task = asyncio.create_task(work)
        self._under_way.add(task)
        task.add_done_callback(self._forget)
        done = asyncio.get_running_loop().create_future()
        task.add_done_callback(lambda _: None if done.done() else done.set_result(None))
        await done
        return task.result()

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._under_way.discard(task)
        if not task.cancelled():
            task.exception()  # its caller may be gone

    async def _connected(self, use: Callable[[Connection], Awaitable[T]], is_inspected: bool = True) -> T:
        try:
            connection = await self._connections.take()
        except Exception as error:  # it worked when we opened it, so even a refused password is an outage
            raise engines.unavailable(error, self.location) from None
        try:
            if is_inspected and self.is_postgres and self.epochs.is_watching:
                while connection.inspected_as is not self.epochs.current:
                    with contextlib.suppress(Rerun):
                        await self._inspect(connection)
            return await use(connection)
        except Exception as error:
            fault = error if isinstance(error, _Stale | WrongServer) else engines.passing_fault(error, self.location)
            if fault is None:
                raise
            if self.is_postgres:
                await self._connections.drop_all()  # the other connections are probably dead too
            raise fault from None
        except BaseException:
            connection.is_broken = True
            raise
        finally:
            await self._connections.give_back(connection)

    async def _transact(self, name: str, operation: Callable[[Transaction], Awaitable[T]]) -> T:
        return await self._retried(partial(self._attempt, name, operation))

    async def _retried(self, use: Callable[[Connection], Awaitable[T]], is_inspected: bool = True) -> T:
        async with self._writer_turn:
            for tries_left in reversed(range(_TRIES)):
                try:
                    return await self._connected(use, is_inspected)
                except Exception as error:
                    if not tries_left or not (isinstance(error, Rerun | _Stale) or engines.is_deadlock(error)):
                        raise
                    if isinstance(error, _Outdated):
                        with contextlib.suppress(Rerun):
                            await self._connected(self._inspect, is_inspected=False)
        raise AssertionError("the last try raises")

    async def _inspect(self, connection: Connection) -> Epoch:
        known = self.epochs.current
        inspect = partial(self.epochs.inspect, known=known)
        found = await self._attempt("inspect", inspect, connection, is_checked=False)
        connection.inspected_as = epoch = self.epochs.adopt(found, known)
        return epoch

    def _require_replicated(self, connection: Connection) -> None:
        if connection.missed_the_standby:
            raise WrongServer(f"The database at {self.location} made a commit that its standby has not confirmed")

    async def _attempt(
        self,
        name: str,
        operation: Callable[[Transaction], Awaitable[T]],
        connection: Connection,
        is_checked: bool = True,
    ) -> T:
        driver, epoch, begin = connection.driver, self.epochs.current, self._engine.begin
        # Behind a pooler, a connection can outlive a failover. The check shares the round trip of BEGIN.
        if is_checked and self.is_postgres and epoch.server:
            begin += f" WHERE {epoch.condition}"
        try:
            status = await self._begin(driver, begin)
        except Exception as error:
            if self.is_postgres and (fault := engines.passing_fault(error, self.location)):
                raise _Stale(fault.message) from None
            raise
        tx = Transaction(connection, self.clock.now(), self.location, epoch)
        try:
            if status == "SELECT 0" or (is_checked and await self.epochs.has_ended_on_sqlite(tx)):
                raise _Outdated
            result = await operation(tx)
            fault_point(f"{name}.before_commit")
            if await driver.execute("COMMIT") == "ROLLBACK":  # Postgres answers so after a failed statement
                raise AssertionError(f"{name} went on after a statement had failed, so nothing was committed")
        except BaseException:
            try:
                # After a timeout, asyncpg waits without limit for a silent server to confirm the cancellation.
                async with asyncio.timeout(engines.CONNECT_SECONDS if self.is_postgres else None):
                    await driver.execute("ROLLBACK")
            except Exception:
                connection.is_broken = True
            raise
        self._require_replicated(connection)
        for action in tx.after_commit:
            action()
        fault_point(f"{name}.after_commit")
        self.notifications.publish(tx.topics)
        for happened in tx.happened:
            for listener in self.listeners:
                listener(happened)
        return result

    async def _align_clock(self) -> None:
        if self.is_postgres:
            asked = time.time()
            self.clock.align(await self.scalar(_TIME), asked, time.time())

    async def _keep_clock_aligned(self) -> None:
        while True:
            await asyncio.sleep(_ALIGN_SECONDS)
            with contextlib.suppress(Unavailable):
                await self._align_clock()

    async def _close(self) -> None:
        self._following.close()
        if self._under_way:
            await asyncio.wait(self._under_way, timeout=1)
        await self.notifications.close()
        for task in self._under_way:
            task.cancel()
        await self._connections.drop_all()
        await self._engine.pool.dispose()
