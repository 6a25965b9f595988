"""Brings a database to the current schema, and tells whether it is there."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from functools import cache
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, column, func, inspect, select, table, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.schema import CreateSchema

from perdure.backoff import backoff
from perdure.db.database import Database
from perdure.db.engines import is_lock_timeout
from perdure.db.location import Location, PostgresServer
from perdure.db.transaction import Transaction
from perdure.errors import ConfigError, Unavailable
from perdure.settings import Settings, load_settings

VERSION_TABLE = "perdure_schema_version"
_LOCK = 0x70657264_00000001
_LOCKED_FIRST = ("perdure_sessions", "perdure_runs")
_TABLE_WAIT = "400ms"
"""Less than Postgres's `deadlock_timeout`, so that the migration gives way before anyone is chosen as a victim."""
_TABLES_PATIENCE_SECONDS = 120

_BUNDLED = Path(__file__).parent / "migrations"
MIGRATIONS = _BUNDLED if _BUNDLED.is_dir() else Path(__file__).parents[3] / "migrations"
"""They are in the wheel, or else beside the source. The working folder is not searched, since it may be the user's."""


@cache
def head() -> int:
    """Revisions are numbers, so one that this release has never seen is known to be newer."""
    return max(int(path.name[:4]) for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))


def _revision(connection: Connection) -> int:
    if not inspect(connection).has_table(VERSION_TABLE):
        return 0
    return int(connection.scalar(select(table(VERSION_TABLE, column("version_num")))) or 0)


async def revision(tx: Transaction) -> int:
    return await tx.connection.run_sync(_revision)


@contextlib.asynccontextmanager
async def open_database(settings: Settings) -> AsyncIterator[Database]:
    """Open the database, check that its schema is current, and notice if it has gone back in time."""
    async with Database.open(settings) as database:
        await require_current(database)
        await database.inspect()
        yield database


async def require_current(database: Database) -> None:
    """SQLite is migrated on the spot. A newer schema is fine, because migrations only add to the one before."""
    found = await database.transact(revision)
    if found >= head():
        return
    if database.is_postgres:
        state = f"has schema {found}, and this release needs {head()}" if found else "has no Perdure tables yet"
        raise ConfigError(f"The database at {database.location} {state}. Run `perdure migrate`.", code="schema_behind")
    await upgrade(database)


class _TableInUse(Exception):
    """A migration could not lock this table."""


async def _lock_tables(tx: Transaction) -> None:
    """Migrations that lock each table as they come to it would deadlock with the processes that are still at work."""
    names = await tx.connection.run_sync(lambda connection: inspect(connection).get_table_names())
    ours = {name for name in names if name.startswith("perdure_")} - {VERSION_TABLE}
    await tx.connection.execute(text(f"SET LOCAL lock_timeout = '{_TABLE_WAIT}'"))
    for name in [*(name for name in _LOCKED_FIRST if name in ours), *sorted(ours.difference(_LOCKED_FIRST))]:
        try:
            await tx.connection.execute(text(f"LOCK TABLE {tx.connection.dialect.identifier_preparer.quote(name)}"))
        except DBAPIError as error:
            if is_lock_timeout(error):
                raise _TableInUse(name) from None
            raise
    await tx.connection.execute(text("SET LOCAL lock_timeout = DEFAULT"))


async def upgrade(database: Database) -> None:
    """Apply the missing migrations. Several processes may do this at once."""
    from alembic import command
    from alembic.config import Config

    def run_alembic(connection: Connection) -> None:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        command.upgrade(config, f"{head():04}")

    async def apply_migrations(tx: Transaction) -> bool:
        if database.is_postgres and not await try_schema_lock(tx):
            return False
        if await revision(tx) < head():
            await _create_schema(tx, database.location)
            if database.is_postgres:
                await _lock_tables(tx)
            await tx.connection.run_sync(run_alembic)
        return True

    tries, deadline = 0, time.monotonic() + _TABLES_PATIENCE_SECONDS
    while True:
        try:
            if await database.transact(apply_migrations):
                return
            await asyncio.sleep(0.1)
        except _TableInUse as in_use:
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"Can't migrate the database at {database.location}: a long transaction, such as a backup, is "
                    f"using {in_use}. Nothing was changed. Run `perdure migrate` again when it has ended."
                ) from None
            await asyncio.sleep(backoff(tries := tries + 1, 0.1, 3))
        except DBAPIError as error:  # for example, the role may not create tables
            raise ConfigError(f"Can't migrate the database at {database.location}: {error.orig}") from None


async def _create_schema(tx: Transaction, location: Location) -> None:
    """Make the schema that the URL names, if no schema in the search path exists."""
    schema = location.parameters.schema if isinstance(location, PostgresServer) else None
    if schema and await tx.scalar(select(func.current_schema())) is None:
        await tx.connection.execute(CreateSchema(schema))


async def try_schema_lock(tx: Transaction) -> bool:
    """This never blocks, because a blocked statement would deadlock with the holder's CREATE INDEX CONCURRENTLY."""
    driver: Any = (await tx.connection.get_raw_connection()).driver_connection
    locked = await tx.scalar(select(func.pg_try_advisory_xact_lock(_LOCK)))
    # This goes last, as plain text, which closes the query's portal. CREATE INDEX CONCURRENTLY waits for that snapshot.
    await driver.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
    return bool(locked)


async def migrate_tables(database_url: str) -> None:
    """Migrate only Perdure's tables. The checkpointer makes its own on first use."""
    async with Database.open(load_settings(database_url=database_url)) as database:
        await upgrade(database)
