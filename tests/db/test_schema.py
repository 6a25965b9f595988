import asyncio
import re
import sqlite3
from contextlib import closing

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from perdure import runtime
from perdure.db import engines, schema
from perdure.db.database import Database
from perdure.db.location import locate
from perdure.db.tables import declared
from perdure.errors import ConfigError, Unavailable
from perdure.settings import load_settings
from tests.faults.forks import Fork, migrate
from tests.support import shop
from tests.support.engine import results_of
from tests.support.postgres import query
from tests.support.scripts import call
from tests.support.waiting import async_until

_POSTGRES_RULES = """
SELECT indexdef FROM pg_indexes WHERE tablename = ANY(%(tables)s)
UNION ALL
SELECT conname || ' ' || pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid::regclass::text = ANY(%(tables)s)
"""


def connect(url):
    return Database.open(load_settings(database_url=url))


def rules(url):
    """Indexes and constraints in the database's own words, which Alembic's comparison reads only in part."""
    tables = list(declared().tables)
    if url.startswith("postgres"):
        return {rule for (rule,) in query(url, _POSTGRES_RULES, {"tables": tables})}
    with closing(sqlite3.connect(locate(url).path)) as connection:
        found = connection.execute("SELECT tbl_name, type, sql FROM sqlite_master WHERE sql IS NOT NULL").fetchall()
    return {
        (table, rule.strip().rstrip(","))
        for table, kind, sql in found
        if table in tables
        for rule in ([sql] if kind == "index" else re.findall(r"(?:CONSTRAINT|PRIMARY KEY).*", sql))
    }


async def test_migrations_make_the_declared_tables(database, database_url, request):
    def differences(connection):
        ours = {"include_name": lambda name, kind, _: kind != "table" or name in declared().tables}
        return compare_metadata(MigrationContext.configure(connection, opts=ours), declared())

    assert await database.transact(lambda tx: tx.connection.run_sync(differences)) == []
    direct_url = request.getfixturevalue("empty_postgres_url" if database.is_postgres else "empty_sqlite_url")
    async with connect(direct_url) as direct:
        await direct.transact(lambda tx: tx.connection.run_sync(declared().create_all))
    assert rules(database_url) == rules(direct_url)
    assert "crashes > 1" in str(rules(database_url))
    assert "perdure_runs_held" in str(rules(database_url))


def test_revisions_are_numbered_without_gaps():
    numbers = sorted(int(path.name[:4]) for path in (schema.MIGRATIONS / "versions").glob("[0-9]*.py"))
    assert numbers == list(range(1, schema.head() + 1))


async def test_several_processes_migrate_at_once(empty_database_url):
    forks = [Fork(migrate, empty_database_url) for _ in range(4)]
    try:
        assert await asyncio.gather(*(fork.exit_status() for fork in forks)) == [0] * 4
    finally:
        for fork in forks:
            fork.kill()
    async with connect(empty_database_url) as database:
        assert await database.transact(schema.revision) == schema.head()


async def test_a_failed_migration_leaves_nothing_behind(empty_database_url):
    async with connect(empty_database_url) as database:
        await database.transact(lambda tx: tx.execute(text("CREATE TABLE perdure_uploads (id INTEGER)")))
        with pytest.raises(ConfigError, match=r"perdure_uploads.*already exists"):
            await schema.upgrade(database)
        assert await database.transact(schema.revision) == 0


@pytest.mark.parametrize("behind", [False, True], ids=["empty", "behind"])
async def test_an_old_schema_is_refused_on_postgres_and_migrated_on_sqlite(empty_database_url, behind, monkeypatch):
    settings = load_settings(database_url=empty_database_url)
    if behind:
        with monkeypatch.context() as older_release:
            older_release.setattr(schema, "head", lambda: 1)
            await schema.migrate_tables(empty_database_url)
    if empty_database_url.startswith("postgres"):
        with pytest.raises(ConfigError, match=f"{'has schema 1' if behind else 'no Perdure tables'}.*perdure migrate"):
            await runtime.open_database(settings).__aenter__()
        await runtime.migrate(settings)
    async with runtime.open_database(settings) as database:
        assert await database.transact(schema.revision) == schema.head()


async def test_this_release_keeps_running_while_a_newer_one_migrates(engines, database_url, ledger):
    agent = {"tools": [shop.refund], "approvals": {"refund": True}}
    old = await engines.start(**agent)
    parked = await old.run(call("refund", order="A", amount=1))

    async def expand(tx):
        for table in declared().tables:
            await tx.execute(text(f"ALTER TABLE {table} ADD COLUMN from_the_future TEXT"))
        await tx.execute(text("CREATE TABLE perdure_future (id INTEGER)"))
        await tx.execute(text(f"UPDATE {schema.VERSION_TABLE} SET version_num = '9999'"))

    await old.database.transact(expand)
    await old.decide(parked.approvals[0])
    assert results_of(await old.ended(parked.id)) == ["refunded 1 for A"]
    await old.stop()

    await schema.migrate_tables(database_url)
    rolled_back = await engines.start(**agent)
    run = await rolled_back.run(call("refund", order="B", amount=2))
    await rolled_back.decide(run.approvals[0])
    assert results_of(await rolled_back.ended(run.id)) == ["refunded 2 for B"]
    assert await rolled_back.database.transact(schema.revision) == 9999


async def test_a_migration_gives_way_to_transactions_and_deadlocks_with_none(empty_postgres_url, monkeypatch):
    """A worker of the last release has read `waits`, and goes on to write `runs` once the migration is under way."""
    waiting = "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 'perdure_waits'::regclass"
    with monkeypatch.context() as released:
        released.setattr(schema, "head", lambda: 11)
        await schema.migrate_tables(empty_postgres_url)
    monkeypatch.setattr(engines, "is_deadlock", lambda error: False)  # so a deadlock is not retried

    async with await psycopg.AsyncConnection.connect(empty_postgres_url) as worker:
        await worker.execute("SELECT FROM perdure_waits")
        with monkeypatch.context() as impatient:
            impatient.setattr(schema, "_TABLES_PATIENCE_SECONDS", 0)
            with pytest.raises(Unavailable, match="is using perdure_waits"):
                await schema.migrate_tables(empty_postgres_url)
        migrating = asyncio.create_task(schema.migrate_tables(empty_postgres_url))
        await async_until(lambda: query(empty_postgres_url, waiting), "the migration to wait for the table")
        await worker.execute("UPDATE perdure_runs SET priority = 0")
    await migrating

    assert query(empty_postgres_url, f"SELECT version_num::int FROM {schema.VERSION_TABLE}") == [(schema.head(),)]
