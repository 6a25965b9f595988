"""Hazards inside one worker."""

import asyncio
import logging
from dataclasses import replace
from types import SimpleNamespace

import pytest
from sqlalchemy import update

from perdure import flow
from perdure.db.tables.runs import approvals
from perdure.runs import claims, rows
from perdure.runs.commits import Commit, RunLost
from perdure.runs.events import NewEvent
from perdure.runs.group_commit import GroupCommit
from perdure.steps.claim import Claim
from perdure.worker import execution
from perdure.worker import worker as worker_module
from perdure.worker.slot import Slot
from tests.faults import hazards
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


async def looks_up(_):
    await flow.tool("lookup", order="A")


async def calls_a_function(_):
    await flow.step(hazards.ledger().record, "function")


@pytest.mark.parametrize("workflow", [None, looks_up, calls_a_function])
async def test_a_slow_worker_that_has_not_heard_of_a_cancel_begins_no_call(workflow, engines, ledger, monkeypatch):
    claimed, cancelled, assemble = asyncio.Event(), asyncio.Event(), execution.assemble

    async def slowly(services, claim, binding):
        claimed.set()
        await cancelled.wait()
        claim.confirmed_at -= 1
        return await assemble(services, claim, binding)

    async def model(messages, tools):
        ledger.record("model")

    monkeypatch.setattr(execution, "assemble", slowly)
    monkeypatch.setattr(Slot, "stop", lambda _: None)
    engine = await engines.start(tools=[shop.lookup], model=model, **({"workflow": workflow} if workflow else {}))
    run = await engine.submit()
    await claimed.wait()
    await engine.cancel(run.id)
    cancelled.set()
    await async_until(lambda: not engine.runtime.worker._slots, "the worker to let go")
    assert ledger.entries() == []


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_calls_side_by_side_confirm_an_old_claim_with_one_read(engines, monkeypatch):
    engine = await start_engine(engines, work=0)
    held = await rows.find(engine.database, OPS.tenant, (await engine.submit()).id)
    held.status, reads = "running", []

    async def find(*_):
        reads.append(await asyncio.sleep(0))
        return held

    monkeypatch.setattr(rows, "find", find)
    slot = SimpleNamespace(draining=asyncio.Event(), check=lambda: None)
    claim = Claim(held, engine.database, engine.runtime.tenants, slot)
    claim.confirmed_at -= 1
    assert all(await asyncio.gather(*(claim.confirm() for _ in range(50))))
    assert len(reads) == 1
