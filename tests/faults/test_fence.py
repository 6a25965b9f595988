"""Hazards inside one worker."""

import asyncio
import logging
from dataclasses import replace

from sqlalchemy import update

from perdure.db.tables.runs import approvals
from perdure.runs import claims
from perdure.runs.commits import Commit, RunLost
from perdure.runs.events import NewEvent
from perdure.runs.group_commit import GroupCommit
from perdure.worker import worker as worker_module
from tests.faults.forks import start_engine
from tests.support import shop
from tests.support.engine import OPS, results_of
from tests.support.scripts import call, say
from tests.support.waiting import async_until


async def test_a_stale_commit_is_refused_beside_its_successors(engines):
    engine = await engines.start(work=0)
    database = engine.database
    await engine.submit(say("Hello."))
    [held] = await database.transact(claims.claim, "worker", claims.Wanted("default"), OPS.tenant, 1)
    writer, event = GroupCommit(database), NewEvent("test", database.now, {})
    stale, current = await asyncio.gather(
        writer.commit(Commit(replace(held, attempt=held.attempt - 1), events=[event])),
        writer.commit(Commit(held, events=[event])),
        return_exceptions=True,
    )
    assert isinstance(stale, RunLost)
    assert current is None


async def test_a_cancel_is_noticed_while_the_queue_never_empties(engines, ledger, monkeypatch):
    ledger.hold("watch")
    engine = await start_engine(engines)
    run = await engine.submit(call("watch"))
    await async_until(lambda: ledger.count("watch"), "the tool's start")
    claiming = asyncio.Event()

    async def always_work(*_):
        return claims.Found([OPS.tenant], 0)

    async def claim_runs_that_end_at_once(_self, _wanted, _tenant, limit):
        claiming.set()
        await asyncio.sleep(0.001)
        return limit

    monkeypatch.setattr(claims, "tenants_with_work", always_work)
    monkeypatch.setattr(worker_module.Claimer, "_claim", claim_runs_that_end_at_once)
    await claiming.wait()
    await engine.cancel(run.id)
    await async_until(lambda: ledger.count("stopped"), "the tool's stop")


async def test_a_run_that_the_worker_keeps_dropping_fails(engines, monkeypatch, caplog):
    async def broken(*_):
        raise KeyError("a bug")

    caplog.set_level(logging.CRITICAL)
    monkeypatch.setattr(worker_module, "bind", broken)
    engine = await engines.start()
    assert (await engine.run(say("Hello."))).error.code == "too_many_crashes"


async def test_a_deadline_that_cannot_be_passed_holds_up_no_other(engines, ledger):
    engine = await engines.start(tools=[shop.refund], approvals={"refund": {"expires_in": "1h"}})
    unreadable, sound = [await engine.run(call("refund", order="A", amount=1)) for _ in range(2)]

    async def spoil(tx):
        await tx.execute(update(approvals).where(approvals.c.run_id == unreadable.id).values(gates=[{"unheard": 1}]))

    await engine.database.transact(spoil)
    engine.database.clock.advance(7200)
    assert "nobody approved it in time" in results_of(await engine.ended(sound.id))[0]
