"""Workers that are stopped, and workers that lack what a run needs, as real processes."""

from datetime import timedelta

import pytest
from sqlalchemy import select

from perdure.db.tables.runs import runs
from perdure.db.tables.workers import workers
from tests.faults import hazards
from tests.faults.forks import LONG_LEASE, submit_to
from tests.support.engine import results_of
from tests.support.scripts import call, say
from tests.support.waiting import async_until

LOOKUP, SHIP = (call(tool, order="A") for tool in ("lookup", "ship"))


async def holding(fleet, run):
    return await fleet.engine.database.one(select(*runs.c["status", "crashes"]).where(runs.c.id == run.id))


async def test_sigterm_finishes_the_step_in_flight_and_hands_the_run_back(fleet):
    fleet.ledger.hold("ship")
    worker = await fleet.worker(drain_seconds=120)
    run = await fleet.engine.submit(SHIP, LOOKUP)
    await fleet.reached("ship")
    worker.terminate()
    await fleet.reached("draining")
    newcomer = await fleet.engine.submit(say("Hello."))
    fleet.ledger.release("ship")
    assert await worker.exit_status() == 0

    assert await holding(fleet, run) == await holding(fleet, newcomer) == {"status": "queued", "crashes": 0}
    assert (fleet.effects(), await fleet.engine.database.all(select(workers))) == (["ship"], [])
    await fleet.worker()
    assert len(results_of(await fleet.engine.settled(run.id))) == 2
    assert fleet.effects() == ["ship", "lookup"]


async def test_a_drain_cuts_off_what_does_not_finish_and_holds_no_crash_against_it(fleet):
    fleet.ledger.hold("lookup")
    worker, writing = await fleet.caught_in("ship", SHIP, lease=LONG_LEASE)
    reading = await fleet.engine.submit(LOOKUP)
    await fleet.reached("lookup")
    await worker.drain()
    assert await holding(fleet, writing) == await holding(fleet, reading) == {"status": "queued", "crashes": 0}

    fleet.ledger.release_all()
    await fleet.worker()
    assert (await fleet.engine.settled(writing.id)).approvals[0].kind == "unknown_outcome"
    assert results_of(await fleet.engine.settled(reading.id)) == ["order A was delivered"]
    assert fleet.ledger.count("ship") == 1


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
@pytest.mark.parametrize("tool", ["cling", "hog"])
def test_the_command_exits_0_on_sigterm_whatever_a_tool_does(deployment, tool):
    deployment.configure({"plugins": [{"path": hazards.__file__}]}, model="python/hazards:model", tools=[tool])
    deployment.ledger.hold(tool)
    worker = deployment.worker(env={"PERDURE_DRAIN_SECONDS": 1})
    submit_to(deployment, call(tool))
    deployment.ledger.wait_for(tool)
    worker.terminate()
    assert worker.wait() == 0
    assert "Traceback" not in worker.log


async def test_a_worker_that_lacks_a_tool_leaves_the_run_to_one_that_has_it(fleet):
    _, busy = await fleet.caught_in("watch", call("watch"), lease=LONG_LEASE, work=1)
    lacking = await fleet.worker(without=["ship"], incompatible_seconds=0.1, lease=1)
    run = await fleet.engine.submit(SHIP)
    await async_until(lambda: "needs the tool 'ship'" in str(fleet.ledger.entries("log")), "the refusal")
    await fleet.renewed_past(lacking, await fleet.lease_end(lacking) + timedelta(seconds=0.6))
    assert (await fleet.engine.get(run.id)).status == "queued"

    fleet.ledger.release("watch")
    assert results_of(await fleet.engine.ended(busy.id)) == ["watched"]
    assert results_of(await fleet.engine.ended(run.id)) == ["shipped A"]


async def test_a_run_that_no_worker_can_serve_fails_and_resumes_after_the_fix(fleet):
    old = await fleet.worker()
    run = await fleet.engine.run(LOOKUP, call("refund", order="A", amount=1))
    await old.drain()
    for _ in range(2):
        await fleet.worker(without=["refund", "ship"], incompatible_seconds=0.3, lease=2)
    await fleet.engine.decide(run.approvals[0])
    error = (await fleet.engine.ended(run.id)).error
    assert error.code == "incompatible_deploy"
    assert "the tool 'refund', the tool 'ship'" in error.message

    await fleet.worker()
    assert results_of(await fleet.engine.resume(run.id))[1] == "refunded 1 for A"
    assert fleet.effects() == ["lookup", "refund"]
