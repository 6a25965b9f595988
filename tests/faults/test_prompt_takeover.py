"""Nothing but the lease delays a takeover. The dead worker is only rows, so no process is needed."""

from datetime import timedelta
from types import SimpleNamespace

import psycopg
import pytest
from sqlalchemy import func, insert, select, update

from perdure import faults
from perdure.db.tables.runs import runs
from perdure.db.tables.workers import workers
from perdure.runs.claims import Wanted
from perdure.worker.claiming import Claimer
from perdure.worker.sweeps.takeover import Takeover
from tests.faults.forks import start_engine
from tests.support.scripts import call
from tests.support.waiting import async_until

LOOKUP = call("lookup", order="A")
LEASE = SimpleNamespace(term=1)


async def change(engine, statement):
    await engine.database.transact(lambda tx: tx.execute(statement))


async def test_the_sweep_comes_back_when_a_lease_ends_and_not_a_whole_poll_later(engines):
    engine = await start_engine(engines, work=0, poll_seconds=600)
    now = engine.database.now
    row = {"id": "dying", "host": "h", "pid": 1, "release": "r", "concurrency": 1, "started_at": now, "refused": []}
    await change(engine, insert(workers).values(**row, lease_expires_at=now + timedelta(seconds=100)))

    assert 40 < await Takeover(engine.database, LEASE).sweep() <= 101


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
async def test_a_run_that_a_frozen_process_has_locked_holds_up_no_takeover(engines, database_url):
    engine = await start_engine(engines, work=0)
    locked, free = await engine.submit(LOOKUP), await engine.submit(LOOKUP)
    await change(engine, update(runs).values(status="running", worker_id="dead", ready_at=None, attempt=1))
    takeover = Takeover(engine.database, LEASE)

    async with await psycopg.AsyncConnection.connect(database_url) as frozen:
        await frozen.execute("SELECT FROM perdure_runs WHERE id = %s FOR UPDATE", [locked.id])
        assert 0 < await takeover.sweep() < engine.database.poll_seconds
        assert [(await engine.get(run.id)).status for run in (locked, free)] == ["running", "queued"]
    await takeover.sweep()
    assert (await engine.get(locked.id)).status == "queued"


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
async def test_two_idle_transactions_in_a_row_hold_a_lock_for_no_longer_than_a_lease(engines):
    engine = await start_engine(engines, work=0, lease=10)
    timeout = select(func.current_setting("idle_in_transaction_session_timeout"))
    assert await engine.database.transact(lambda tx: tx.scalar(timeout)) == "5s"


@pytest.mark.parametrize(("crashes", "at_once"), [(2, 20), (3, 1)])
async def test_runs_queue_for_each_other_only_after_a_third_crash(engines, crashes, at_once):
    engine, started = await start_engine(engines, work=0), []
    for _ in range(20):
        await engine.submit(LOOKUP)
    await change(engine, update(runs).values(crashes=crashes))

    claimer = Claimer(engine.database, "worker", lambda: 100 - len(started), lambda: started, started.append)
    await claimer.fill(Wanted("default"), None, lambda: False)
    assert len(started) == at_once


async def test_a_much_suspected_run_does_not_hold_up_the_less_suspected(engines):
    engine, started = await start_engine(engines, work=0), []
    first, *others = [await engine.submit(LOOKUP) for _ in range(4)]
    await change(engine, update(runs).values(crashes=2))
    await change(engine, update(runs).where(runs.c.id == first.id).values(crashes=3))

    claimer = Claimer(engine.database, "worker", lambda: 100 - len(started), lambda: started, started.append)
    await claimer.fill(Wanted("default"), None, lambda: False)
    assert {run.id for run in started} == {run.id for run in others}


async def test_a_worker_hands_back_in_one_commit_the_runs_that_it_stopped_in_an_outage(engines, monkeypatch):
    engine, commits = await start_engine(engines), []
    worker, database = engine.runtime.worker, engine.database
    worker.stop_claiming()
    for _ in range(5):
        await engine.submit(LOOKUP)
    monkeypatch.setattr(faults, "hooks", [commits.append])
    await change(engine, update(runs).values(status="running", worker_id=worker.id, ready_at=None, attempt=1))

    async def are_queued():
        return set(await database.scalars(select(runs.c.status))) == {"queued"}

    await async_until(are_queued, "the runs to be handed back")
    assert [name for name in commits if name.startswith("take_") and "before" in name] == ["take_over.before_commit"]
    assert set(await database.scalars(select(runs.c.crashes))) == {0}


async def test_a_sweep_whose_query_outlasted_an_outage_gives_other_workers_time_to_renew(engines, monkeypatch):
    engine, lease = await start_engine(engines, work=0), SimpleNamespace(term=1)
    run, takeover, read = await engine.submit(LOOKUP), Takeover(engine.database, lease), engine.database.all
    await change(engine, update(runs).values(status="running", worker_id="slow", ready_at=None, attempt=1))

    async def read_after_an_outage(*arguments):
        lease.term = 2
        return await read(*arguments)

    monkeypatch.setattr(engine.database, "all", read_after_an_outage)
    await takeover.sweep()
    assert (await engine.get(run.id)).status == "running"
