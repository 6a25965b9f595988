"""Connects to each kind of database, and says what its errors mean."""

import asyncio
import contextlib
import socket
import sqlite3
import threading
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import aiosqlite
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from perdure.db.dialects import SqliteConnection
from perdure.db.location import Location, PostgresServer, SqliteFile
from perdure.db.primary import Primary
from perdure.errors import ConfigError, PerdureError, Unavailable
from perdure.settings import Settings

CONNECT_SECONDS = 5
STATEMENT_SECONDS = 30
DURABLE = "set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true)"
"""Every Postgres transaction that writes selects this, so that its commit waits for the disk.

It leaves any other level as it is. It lasts for one transaction, so it also works behind a pooler.
"""

# These SQLSTATE prefixes mean: connection, standby, idle in a transaction, resources, lock timeout, shutdown, system.
_PASSING_STATES = ("08", "25006", "25P03", "53", "55P03", "57", "58")
_PASSING_SQLITE = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR")
_DEADLOCK_STATES = ("40001", "40P01")
_TCP_OPTIONS = {
    "keepalives_idle": "TCP_KEEPIDLE",
    "keepalives_interval": "TCP_KEEPINTVL",
    "keepalives_count": "TCP_KEEPCNT",
    "tcp_user_timeout": "TCP_USER_TIMEOUT",
}
_creating = threading.Lock()


@dataclass(frozen=True)
class Engine:
    location: Location
    pool: AsyncEngine
    begin: str
    behind_pooler: bool = False
    primary: Primary | None = None
    """Postgres has one."""


@contextlib.asynccontextmanager
async def open_engine(location: Location, settings: Settings) -> AsyncIterator[Engine]:
    """Try the database first, so that a wrong URL is reported at once."""
    if isinstance(location, SqliteFile):
        await (await connect_sqlite(location)).close()
        yield make_engine(location, settings, behind_pooler=False)
        return
    primary = Primary(location, connect_postgres)
    try:
        try:
            await primary.find(lambda error: isinstance(error, Unavailable) or passing_fault(error, location))
            server, behind_pooler = await _try_postgres(primary.server)
        except PerdureError:
            raise
        except Exception as error:
            fault = None if _is_refused_by_pooler(error) else passing_fault(error, location)
            raise fault or ConfigError(f"Can't use the database at {location}: {error}") from None
        if not server.parameters.schema and location.parameters.schema:
            primary.location = replace(location, parameters=location.parameters.without_search_path())
        yield make_engine(primary.location, settings, behind_pooler, primary)
    finally:
        await primary.close()


def make_engine(location: Location, settings: Settings, behind_pooler: bool, primary: Primary | None = None) -> Engine:
    # Transactions are begun by hand, so that a lone statement costs one round trip.
    options = {"isolation_level": "AUTOCOMMIT", "pool_reset_on_return": None, "hide_parameters": True}
    options_of_pool = {"pool_size": settings.pool_size, "max_overflow": 0}
    if isinstance(location, SqliteFile):
        pool = create_async_engine(
            f"sqlite+aiosqlite:///{location.path.name}",
            async_creator=lambda: connect_sqlite(location),
            **options,
            **options_of_pool,
        )
        return Engine(location, pool, "BEGIN IMMEDIATE")
    assert primary, "Postgres is reached through its primary"
    pool = create_async_engine(
        "postgresql+asyncpg://",
        connect_args={"async_creator_fn": partial(_connect_to, primary, 0 if behind_pooler else 100)}
        | ({"prepared_statement_cache_size": 0, "prepared_statement_name_func": str} if behind_pooler else {}),
        **options,
        **options_of_pool,
    )
    idle_ms = idle_milliseconds(settings)
    # The level is named because a statement after a lock must see what its holder wrote, whatever the server's default.
    begin = f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = {idle_ms}"
    return Engine(location, pool, f"{begin}; SELECT {DURABLE}", behind_pooler, primary)


def idle_milliseconds(settings: Settings) -> int:
    """How long a transaction may stay idle. A frozen process must lose its row locks by the end of its lease.

    This is half a lease, because a second transaction of that process may get the same lock, and then idle in turn.
    """
    lease = settings.lease_seconds
    return int(1000 * min(max(lease / 2, 1), lease, STATEMENT_SECONDS))


async def connect_postgres(server: PostgresServer, statement_cache_size: int = 0) -> Any:
    import asyncpg

    connection = await asyncpg.connect(
        server.asyncpg_dsn,
        timeout=CONNECT_SECONDS,
        command_timeout=STATEMENT_SECONDS,
        statement_cache_size=statement_cache_size,
        # asyncpg spells it otherwise than Postgres does, so PgBouncer would set it again before each transaction.
        server_settings={"client_encoding": "UTF8"},
    )
    _keep_alive(connection._transport.get_extra_info("socket"), server.parameters.keepalives)
    return connection


def _keep_alive(connected: socket.socket | None, values: Mapping[str, int]) -> None:
    """Set what libpq sets for these parameters. asyncpg has no options for it."""
    if connected is None or connected.family not in (socket.AF_INET, socket.AF_INET6) or not values["keepalives"]:
        return
    connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, option in _TCP_OPTIONS.items():
        if values[name] and hasattr(socket, option):
            connected.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), values[name])


async def _connect_to(primary: Primary, statement_cache_size: int) -> Any:
    """An attempt is given up as soon as the primary moves, since the former one may never answer."""
    attempt = asyncio.ensure_future(connect_postgres(primary.server, statement_cache_size))
    try:
        with primary.on_change.calling(attempt.cancel):
            await asyncio.wait([attempt])
    finally:
        attempt.cancel()
    if attempt.cancelled():
        raise ConnectionAbortedError("the primary has moved")
    return attempt.result()


async def _try_postgres(given: PostgresServer) -> tuple[PostgresServer, bool]:
    """Return the server's working address, and whether it has a pooler, which breaks named statements and LISTEN."""
    server, schema = given, given.parameters.schema
    try:
        connection = await connect_postgres(server)
    except Exception as error:
        if not (schema and _is_refused_by_pooler(error)):
            raise
        server = replace(given, parameters=given.parameters.without_search_path())
        connection = await connect_postgres(server)
    try:
        pid, path, current = await connection.fetchrow(
            "SELECT pg_backend_pid(), current_setting('search_path'), current_schema()"
        )
        behind_pooler = pid != connection.get_server_pid()  # a pooler greets with a made-up process id
    finally:
        await connection.close()
    # A pooler may refuse the search path, or drop it. That does no harm if the role's own leads to the same schema.
    if schema and behind_pooler and schema != current and path != given.parameters.settings["search_path"]:
        raise ConfigError(
            f"The pooler at {given} does not pass on the URL's schema, {schema}. "
            "Create the schema, and make it the role's own with ALTER ROLE ... SET search_path"
        )
    return server, behind_pooler


def _is_refused_by_pooler(error: Exception) -> bool:
    return "unsupported startup parameter" in str(error)


async def connect_sqlite(file: SqliteFile) -> aiosqlite.Connection:
    try:
        _create_private(file.path)
        await asyncio.to_thread(_use_wal, file)
    except (OSError, sqlite3.Error) as error:
        busy = isinstance(error, sqlite3.Error) and passing_fault(error, file)
        raise busy or ConfigError(f"Can't use the SQLite file {file}: {error}") from None
    connection = aiosqlite.connect(
        file.path, timeout=STATEMENT_SECONDS, isolation_level=None, factory=SqliteConnection, check_same_thread=False
    )
    connection._thread.daemon = True  # as SQLAlchemy does: a forgotten connection must not block the exit
    await connection
    await connection.executescript("PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON")
    return connection


def _create_private(path: Path) -> None:
    """SQLite gives its log and its index the mode of this file. An existing file keeps the mode that it has."""
    for folder in reversed(path.parents):
        if not folder.exists():
            folder.mkdir(0o700, exist_ok=True)
    # Closing a file drops the whole process's locks on it, so no other thread may open it meanwhile.
    with _creating, contextlib.suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)


def _use_wal(file: SqliteFile) -> None:
    """Switching to WAL ignores the busy timeout, so processes that start together take turns by a write lock."""
    connection = sqlite3.connect(file.path, timeout=STATEMENT_SECONDS, isolation_level=None)
    try:
        while True:
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY"):
                    raise
                connection.executescript("BEGIN IMMEDIATE; COMMIT")
    finally:
        connection.close()


def _cause(error: BaseException) -> BaseException:
    return error.orig if isinstance(error, DBAPIError) and error.orig else error


def is_deadlock(error: BaseException) -> bool:
    return getattr(_cause(error), "sqlstate", None) in _DEADLOCK_STATES


def is_lock_timeout(error: BaseException) -> bool:
    return getattr(_cause(error), "sqlstate", None) == "55P03"


def passing_fault(error: BaseException, location: Location) -> PerdureError | None:
    """Return the error as `Unavailable`, if trying again later may work."""
    cause = _cause(error)
    passing = (
        isinstance(cause, OSError | PoolTimeout)
        or getattr(error, "connection_invalidated", False)
        or (getattr(cause, "sqlstate", None) or "").startswith(_PASSING_STATES)
        or (getattr(cause, "sqlite_errorname", None) or "").startswith(_PASSING_SQLITE)
        or _is_closed_connection(cause)
    )
    return unavailable(error, location) if passing else None


def unavailable(error: BaseException, location: Location) -> Unavailable:
    if isinstance(error, Unavailable):
        return error
    return Unavailable(f"The database at {location} is unavailable: {str(_cause(error)) or 'it did not answer'}")


def _is_closed_connection(error: BaseException) -> bool:
    """asyncpg has no error of its own for a connection that the server ended while it was idle."""
    original = error.__cause__ or error
    return type(original).__module__.startswith("asyncpg") and any(
        words in str(original) for words in ("connection is closed", "cannot switch to state")
    )
