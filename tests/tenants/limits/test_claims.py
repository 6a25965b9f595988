import asyncio
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from perdure.errors import Forbidden, LimitReached
from perdure.ids import new_id
from perdure.requests import RunRequest
from perdure.runs import claims
from perdure.runs.claims import Wanted
from perdure.runs.submitting import Submission, submit
from perdure.tenants.store import ensure_tenant
from perdure.worker import tenant_turns
from perdure.worker.claiming import Claimer
from tests.support import shop
from tests.support.engine import OPS, person
from tests.support.scripts import call, say, script
from tests.support.waiting import async_until
from tests.tenants.limits.support import limit, on_postgres, on_sqlite, suspend

WANTED = Wanted("default")


async def start(database, tenant="acme", version="v1", worker_id=None, run_id=None, **fields):
    await database.transact(ensure_tenant, tenant)
    request = RunRequest(agent="main", input="Hi", **fields)
    submission = Submission(person(tenant=tenant), request, version, "default", run_id or new_id("run"), bool(run_id))
    return (await database.transact(submit, replace(submission, worker_id=worker_id)))[0]


async def fill(database, slots, wanted=WANTED):
    started = []
    claimer = Claimer(database, new_id("wrk"), lambda: slots - len(started), lambda: started, started.append)
    await claimer.fill(wanted, None, lambda: False)
    return started


async def test_priority_orders_a_tenants_runs_and_buys_nothing_from_others(database):
    low, first, high, second = [await start(database, priority=n) for n in (-1, 0, 100, 0)]
    other = await start(database, "rival", priority=-100)
    assert [run.id for run in await fill(database, 2)] == [high.id, other.id]
    assert [(await fill(database, 1))[0].id for _ in range(3)] == [first.id, second.id, low.id]


async def test_racing_claims_and_starts_never_pass_max_running(database):
    await limit(database, max_running=3)
    runs = await asyncio.gather(*(start(database, worker_id=f"w{n}") for n in range(8)))
    claimed = await asyncio.gather(*(fill(database, 2) for _ in range(6)))
    held = sum(run.status == "running" for run in runs) + sum(map(len, claimed))
    assert held + len(await fill(database, 10)) == 3
    await limit(database, max_running=5)
    assert (await start(database, worker_id="w")).status == "queued", "it must not pass those that wait"
    claimed = await asyncio.gather(*(fill(database, 1) for _ in range(6)))
    assert sum(map(len, claimed)) + len(await fill(database, 10)) == 2


async def test_racing_starts_never_pass_max_queued(database):
    await limit(database, max_queued=3)
    await start(database, run_id="once", session_id="s")
    outcomes = await asyncio.gather(*(start(database) for _ in range(8)), return_exceptions=True)
    assert [error.code for error in outcomes if isinstance(error, LimitReached)] == ["queue_full"] * 6
    assert (await start(database, run_id="once", session_id="s")).id == "once", "a repeat is not a new run"
    assert (await start(database, session_id="s", on_busy="cancel")).status == "queued", "it takes the other's place"
    assert (await start(database, worker_id="w")).status == "running", "it needs no place in the queue"


async def test_tenants_that_can_start_nothing_are_passed_over_in_the_hop(database):
    for tenant in ("full", "paused", "suspended", "well", "well"):
        await start(database, tenant)
    await start(database, "full", worker_id="w")
    await start(database, "refused", version="v2")
    await limit(database, "full", max_running=1)
    await limit(database, "paused", max_running=0)
    await database.transact(suspend, "suspended")
    wanted = Wanted("default", ("v2",))
    for after, blocked in (("", 4), ("paused", 2), ("well", 4)):
        assert await claims.tenants_with_work(database, wanted, after, 1) == (["well"], blocked)
    for tenant in ("full", "paused", "suspended", "refused"):  # as if the hop had been a moment too early
        assert await database.transact(claims.claim, "w", wanted, tenant, 5) == []
    assert [run.tenant for run in await fill(database, 10, wanted)] == ["well", "well"]


async def test_beside_many_blocked_tenants_a_worker_claims_from_news_and_seldom_searches(database, monkeypatch):
    monkeypatch.setattr(tenant_turns, "MANY_BLOCKED", 2)
    monkeypatch.setattr(tenant_turns, "time", clock := SimpleNamespace(monotonic=lambda: 0))
    monkeypatch.setattr(claims, "tenants_with_work", search := AsyncMock(wraps=claims.tenants_with_work))
    for tenant in ("asleep", "barred", "found", "found", "other"):
        await start(database, tenant)
    for tenant in ("asleep", "barred"):
        await database.transact(suspend, tenant)
    started, slots = [], 0
    claimer = Claimer(database, "w", lambda: slots - len(started), list, lambda run: started.append(run.tenant))

    async def take(count):
        nonlocal slots
        slots = (before := len(started)) + count
        await claimer.fill(WANTED, None, lambda: False)
        return started[before:]

    assert await take(1) == ["found"]
    search.reset_mock()
    assert [await take(1), await take(1), await take(5)] == [["other"], ["found"], []]
    await start(database, "unheard")
    with database.notifications.subscribe_below("queue/default", claimer.turns.may_have_work):
        await start(database, "heard")
    claimer.turns.may_have_work("barred")
    assert (await take(5), search.call_count) == (["heard"], 0)
    clock.monotonic = lambda: 2
    assert await take(5) == ["unheard"]


@pytest.mark.parametrize("runs_each", [1, 3])
async def test_beside_many_blocked_tenants_those_past_a_full_search_get_their_turn(database, monkeypatch, runs_each):
    monkeypatch.setattr(tenant_turns, "MANY_BLOCKED", 1)
    monkeypatch.setattr(tenant_turns, "_MOST_REMEMBERED", 2)
    monkeypatch.setattr(tenant_turns, "time", SimpleNamespace(monotonic=lambda: 0))
    for tenant in ("asleep", "c-asleep", *["b", "c", "d"] * runs_each):
        await start(database, tenant)
    for tenant in ("asleep", "c-asleep"):
        await database.transact(suspend, tenant)
    started, slots = [], 0
    claimer = Claimer(database, "w", lambda: slots - len(started), list, lambda run: started.append(run.tenant))
    while (slots := slots + 1) <= 3:
        await claimer.fill(WANTED, None, lambda: False)
    assert started == ["b", "c", "d"]


async def test_a_run_behind_many_refused_ones_is_found(database):
    for _ in range(22):
        await start(database, version="v2")
    servable = await start(database)
    assert [run.id for run in await fill(database, 5, Wanted("default", ("v2",)))] == [servable.id]


@on_postgres
async def test_a_process_frozen_in_one_tenants_claim_holds_up_no_other(database):
    await limit(database, max_running=5)
    await start(database), await start(database), await start(database, "rival")
    frozen, thawed = asyncio.Event(), asyncio.Event()

    async def freeze(tx):
        await claims.claim(tx, "w", WANTED, "acme", 1)
        frozen.set()
        await thawed.wait()

    claiming = asyncio.create_task(database.transact(freeze))
    await frozen.wait()
    assert [run.tenant for run in await fill(database, 10)] == ["rival"]
    thawed.set()
    await claiming


@on_sqlite
async def test_parked_parents_hold_no_slot_and_children_need_no_room(engines, ledger):
    # With no polling to fall back on, each freed slot must be announced.
    team = {"agents": ["clerk"], "others": {"clerk": {}}, "settings": {"poll_seconds": 600}}
    engine = await engines.start(tools=[shop.lookup], **team)
    await limit(engine.database, max_running=1)
    ledger.hold("lookup")
    runs = [await engine.submit(call("call_agent", agent="clerk", prompt=script(call("lookup", order="A"))))]
    await async_until(lambda: ledger.count("lookup"), "the child's call")
    runs += [await engine.submit(call("call_agent", agent="clerk", prompt="Hi")), await engine.submit(say("Hi"))]
    assert [run.status for run in runs[1:]] == ["queued", "queued"]
    await limit(engine.database, max_running=1, max_queued=0)
    ledger.release("lookup")
    assert [(await engine.ended(run.id)).status for run in runs] == ["completed"] * 3


@on_sqlite
async def test_a_suspended_tenants_run_stops_at_its_next_model_call_and_continues_after(engines, ledger):
    engine = await engines.start(tools=[shop.refund])
    ledger.hold("refund")
    run = await engine.submit(call("refund", order="A", amount=1), say("Done."))
    await async_until(lambda: ledger.count("refund"), "the call")
    await engine.database.transact(suspend, OPS.tenant)
    with pytest.raises(Forbidden, match="suspended"):
        await engine.submit(say("Hi"))
    ledger.release("refund")

    async def is_queued():
        return (await engine.get(run.id)).status == "queued"

    await async_until(is_queued, "the hand-back")
    assert (await engine.run(say("Hi"), who=person(tenant="rival"))).status == "completed"
    assert await is_queued()
    await engine.database.transact(suspend, OPS.tenant, False)
    assert (await engine.ended(run.id)).output == "Done."
    assert ledger.count("refund") == 1
