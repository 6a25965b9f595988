"""Workers that die, freeze or block, as real processes."""

import itertools
from datetime import timedelta

import pytest

from tests.faults.forks import LONG_LEASE
from tests.support.engine import results_of
from tests.support.scripts import call, say
from tests.support.waiting import async_until

LOOKUP, RESERVE, SHIP = (call(tool, order="A") for tool in ("lookup", "reserve", "ship"))
# A process that is frozen while it writes to SQLite holds the file's one write lock.
postgres_only = pytest.mark.parametrize("database_url", ["postgres"], indirect=True)


async def test_another_worker_continues_after_a_kill_and_repeats_no_finished_step(fleet):
    worker, run = await fleet.caught_in("reserve", LOOKUP, SHIP, RESERVE, lease=2)
    await fleet.worker()
    worker.kill()
    lease_end = await fleet.lease_end(worker)
    fleet.ledger.release("reserve")

    assert len(results_of(await fleet.engine.ended(run.id))) == 3
    assert fleet.effects() == ["lookup", "ship", "reserve", "reserve"]
    assert [entry["turn"] for entry in fleet.ledger.entries("model")] == [0, 1, 2, 3]
    assert len({entry["idempotency_key"] for entry in fleet.ledger.entries("reserve")}) == 1
    *_, takeover = (event for event in await fleet.engine.events(run.id) if event.type == "run.taken_over")
    assert takeover.at > lease_end - timedelta(seconds=0.1)


@postgres_only
@pytest.mark.parametrize(
    "point", ["model.after_call", "tool.before_call", "record_steps.before_commit", "finish.before_commit"]
)
async def test_a_thawed_worker_starts_nothing_and_writes_nothing(fleet, point):
    frozen = await fleet.worker(lease=1, freeze_at=point)
    run = await fleet.engine.submit(RESERVE, LOOKUP)
    await frozen.frozen()
    await fleet.worker()
    done = await fleet.engine.ended(run.id)
    before = (done, await fleet.engine.steps(run.id), await fleet.engine.events(run.id), fleet.effects())
    turns = fleet.ledger.count("model")

    frozen.thaw()
    await fleet.renewed_past(frozen, fleet.engine.database.now)
    await frozen.drain()

    assert len(results_of(done)) == 2
    engine = fleet.engine
    assert (
        await engine.get(run.id),
        await engine.steps(run.id),
        await engine.events(run.id),
        fleet.effects(),
    ) == before
    assert fleet.ledger.count("model") == turns


@postgres_only
async def test_a_worker_frozen_while_it_parks_a_run_leaves_one_question(fleet):
    frozen = await fleet.worker(lease=1, freeze_at="park.before_commit")
    run = await fleet.engine.submit(call("refund", order="A", amount=1))
    await frozen.frozen()
    await fleet.worker()
    [approval] = (await fleet.engine.settled(run.id)).approvals
    frozen.thaw()
    await frozen.drain()
    await fleet.engine.decide(approval)
    assert results_of(await fleet.engine.ended(run.id)) == ["refunded 1 for A"]
    assert (await fleet.event_types(run)).count("approval.requested") == 1


@postgres_only
@pytest.mark.parametrize("answered", [False, True])
async def test_a_thawed_workers_result_counts_only_while_its_intent_is_open(fleet, answered):
    frozen, run = await fleet.caught_in("ship", SHIP, LOOKUP)
    frozen.freeze()
    await fleet.worker()
    [question] = (await fleet.engine.settled(run.id)).approvals
    assert question.kind == "unknown_outcome"
    if answered:
        await fleet.engine.decide(question, "respond", message="it went by post")
        await fleet.engine.ended(run.id)
    fleet.ledger.release("ship")
    frozen.thaw()
    await frozen.drain()

    assert results_of(await fleet.engine.ended(run.id))[0] == ("it went by post" if answered else "shipped A")
    assert fleet.effects() == ["ship", "lookup"]
    assert ("approval.cancelled" in await fleet.event_types(run)) != answered


async def test_tools_that_block_for_several_leases_are_not_taken_over(fleet):
    lease = 2
    worker, in_thread = await fleet.caught_in("ship", SHIP, lease=lease)
    fleet.ledger.hold("hog")
    on_loop = await fleet.engine.submit(call("hog"))
    await fleet.reached("hog")
    await fleet.worker()
    await fleet.renewed_past(worker, await fleet.lease_end(worker) + timedelta(seconds=2 * lease))
    fleet.ledger.release_all()

    for run, result in ((in_thread, "shipped A"), (on_loop, "hogged")):
        assert results_of(await fleet.engine.settled(run.id)) == [result]
        assert "run.taken_over" not in await fleet.event_types(run)


async def test_a_run_that_kills_its_workers_fails_alone_and_frees_its_session(fleet):
    engine, ledger = fleet.engine, fleet.ledger
    ledger.hold("lookup")  # so the bystanders finish no step either, for as long as the killer is about
    bystanders = [await engine.submit(LOOKUP) for _ in range(3)]
    killer = await engine.submit(call("crash"), session_id="s")
    following = await engine.submit(say("Still here."), session_id="s")
    pool = [await fleet.worker(lease=0.6)]

    async def killer_failed():
        for place, worker in enumerate(pool):
            if not worker.alive:
                pool[place] = await fleet.worker(lease=0.6)
        # By now each of the four needs a worker to itself.
        if ledger.count("crash") >= 3 and len(pool) < 4:
            pool.append(await fleet.worker(lease=0.6))
        return (await engine.get(killer.id)).ended

    await async_until(killer_failed, "the run's failure", interval=0.05)
    assert (await engine.get(killer.id)).error.code == "too_many_crashes"
    assert ledger.count("crash") <= 5 or "lapsed" in str(ledger.entries("log"))
    shared = {entry["pid"] for entry in ledger.entries("lookup")} & {entry["pid"] for entry in ledger.entries("crash")}
    assert shared
    await fleet.worker()
    ledger.release("lookup")
    assert (await engine.ended(following.id)).output == "Still here."
    for run in bystanders:
        assert results_of(await engine.ended(run.id)) == ["order A was delivered"]


async def test_a_cancel_stops_a_tool_in_another_process(fleet):
    _, run = await fleet.caught_in("watch", call("watch"), SHIP, lease=LONG_LEASE, session_id="s")
    assert (await fleet.engine.cancel(run.id)).status == "cancelled"
    await fleet.reached("stopped")
    assert (await fleet.engine.run(say("Hello again."), session_id="s")).output == "Hello again."
    assert fleet.effects() == ["watch"]


async def test_a_write_that_is_cancelled_from_another_process_has_its_result_recorded(fleet):
    worker, run = await fleet.caught_in("ship", SHIP, LOOKUP, lease=LONG_LEASE)
    await fleet.engine.cancel(run.id)
    fleet.ledger.release("ship")
    await worker.drain()
    assert (await fleet.engine.steps(run.id))[1].result == "shipped A"
    await fleet.worker()
    assert len(results_of(await fleet.engine.resume(run.id))) == 2
    assert fleet.effects() == ["ship", "lookup"]


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_processes_share_one_sqlite_file_without_lock_errors(fleet):
    for _ in range(4):
        await fleet.worker(work=4)
    sessions = itertools.cycle(f"s{number}" for number in range(20))
    turns = (LOOKUP, call("refund", order="A", amount=1), SHIP)
    runs = [await fleet.engine.submit(*turns, session_id=next(sessions)) for _ in range(40)]
    for run in runs:
        await fleet.engine.decide((await fleet.engine.settled(run.id)).approvals[0])
    for run in runs:
        assert len(results_of(await fleet.engine.ended(run.id))) == 3
        assert [fleet.ledger.count(tool, run_id=run.id) for tool in ("lookup", "refund", "ship")] == [1, 1, 1]
    assert len({entry["pid"] for entry in fleet.ledger.entries("model")}) > 1
    assert fleet.ledger.entries("log") == []
