import asyncio
import contextlib

import pytest
from sqlalchemy import func, select, text, update
from sqlalchemy.exc import DBAPIError

from perdure.db.database import Database
from perdure.db.notifications import Notifications
from perdure.db.tables.tenants import tenants
from perdure.settings import load_settings
from perdure.tenants.store import ensure_tenant
from tests.faults.forks import Fleet, start_engine
from tests.support.engine import Engines, results_of
from tests.support.postgres import query
from tests.support.scripts import call, say
from tests.support.waiting import PATIENCE

postgres_only = pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
NAMES = select(tenants.c.tenant)


async def test_an_error_rolls_everything_back_and_tells_nobody(database, monkeypatch):
    async def fail(tx):
        await ensure_tenant(tx, "acme")
        tx.notify("topic")
        raise KeyError

    told = []
    monkeypatch.setattr(database.notifications, "publish", told.extend)
    with pytest.raises(KeyError):
        await database.transact(fail)
    assert (await database.scalars(NAMES), told) == ([], [])


@postgres_only
async def test_a_transaction_that_postgres_has_aborted_is_not_acknowledged(database):
    async def carry_on(tx):
        await ensure_tenant(tx, "acme")
        with contextlib.suppress(DBAPIError):
            await tx.execute(text("SELECT 1 / 0"))

    with pytest.raises(AssertionError, match="nothing was committed"):
        await database.transact(carry_on)


@postgres_only
async def test_a_deadlock_is_run_again(database):
    both_hold_one = asyncio.Barrier(2)
    tries = []

    async def lock(tx, first, second):
        tries.append(first)
        await tx.execute(text("SET LOCAL deadlock_timeout = 50"))
        await tx.execute(update(tenants).where(tenants.c.tenant == first).values(revision=first))
        if tries.count(first) == 1:
            await both_hold_one.wait()
        await tx.execute(update(tenants).where(tenants.c.tenant == second).values(revision=first))

    for name in "ab":
        await database.transact(ensure_tenant, name)
    await asyncio.gather(database.transact(lock, "a", "b"), database.transact(lock, "b", "a"))
    assert len(tries) > 2
    assert len(set(await database.scalars(select(tenants.c.revision)))) == 1


async def test_the_servers_default_isolation_level_does_not_matter(postgres_url):
    name = postgres_url.rpartition("/")[2]
    query(postgres_url, f"ALTER DATABASE {name} SET default_transaction_isolation = 'repeatable read'")
    async with Database.open(load_settings(database_url=postgres_url)) as database:
        level = await database.transact(lambda tx: tx.scalar(select(func.current_setting("transaction_isolation"))))
    assert level == "read committed"


async def test_notify_wakes_another_process_that_never_polls(postgres_url, ledger):
    never = 100 * PATIENCE
    async with Fleet.open(postgres_url, ledger) as fleet, contextlib.aclosing(Engines(postgres_url)) as engines:
        await fleet.worker(poll_seconds=never)
        engine = await start_engine(engines, work=0, poll_seconds=never)
        async with asyncio.timeout(20):  # less than a wait lasts, after which it would look for itself
            for _ in range(3):
                assert (await engine.run(say("Hello."))).output == "Hello."


async def test_polling_suffices_when_every_hint_is_lost(engines, ledger, monkeypatch):
    monkeypatch.setattr(Notifications, "_deliver", lambda *_: None)
    await start_engine(engines)
    engine = await start_engine(engines, work=0)
    async with asyncio.timeout(20):
        run = await engine.run(call("refund", order="A", amount=1))
        await engine.decide(run.approvals[0])
        assert results_of(await engine.ended(run.id)) == ["refunded 1 for A"]
