"""The single statements that Postgres runs in groups, against the transactions that they stand in for."""

import asyncio
import contextlib
from itertools import pairwise

import asyncpg
import pytest
from sqlalchemy import select

from perdure import faults
from perdure.catalog.skills import SkillRequest
from perdure.db import connections, prepared, transaction
from perdure.db.database import Database
from perdure.db.grouping import Grouping, shared_transactions
from perdure.db.tables.tenants import tenants
from perdure.errors import Conflict, Forbidden, Unavailable
from perdure.requests import RunRequest
from perdure.retention.service import Eraser
from perdure.runs.group_commit import GroupCommit
from perdure.tenants import administration
from perdure.tenants.store import ensure_tenant
from tests.support import shop
from tests.support.engine import OPS
from tests.support.postgres import query
from tests.support.scripts import call, say, script
from tests.support.waiting import async_until

on_postgres = pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
LOOKUP = call("lookup", order="A")
_OWN_TO_A_RUN = ("id", "run_id", "root_id", "session_id", "at", "working_seconds")


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_a_long_shared_transaction_lets_the_loop_do_other_work(database, monkeypatch):
    monkeypatch.setattr(transaction, "_LONGEST_TURN", 0)
    statement, happened = select(tenants.c.revision), []

    async def operation(tx):
        for _ in range(prepared._USES_BEFORE_PREPARING):  # only a prepared statement runs in place
            await tx.all(statement)
        asyncio.get_running_loop().call_soon(happened.append, "other work")
        await tx.all(statement)
        happened.append("last statement")

    assert await shared_transactions(database, "long").send(operation, 0, lambda _: None)
    assert happened == ["other work", "last statement"]


async def test_a_group_that_fails_leaves_each_write_to_try_alone():
    groups, applied = [], []

    async def write(group):
        groups.append(group)
        if "poison" in group:
            raise ValueError
        return {place: item for place, item in enumerate(group) if item != "refused"}

    send = Grouping(write).send
    assert await asyncio.gather(*(send(item, 0, applied.append) for item in ("a", "poison"))) == [False, False]
    sizes = {"b": 0, "refused": 0, "huge": 10**6, "c": 0}
    results = await asyncio.gather(*(send(item, size, applied.append) for item, size in sizes.items()))
    assert (results, applied) == ([True, False, True, True], ["b", "huge", "c"])
    assert groups[1:] == [["b", "refused"], ["huge"], ["c"]]


async def test_only_a_full_group_is_written_beside_another():
    groups, release = [], asyncio.Event()

    async def write(group):
        groups.append(group)
        await release.wait()
        return dict(enumerate(group))

    send, sent = Grouping(write, max_bytes=25_000, at_once=2).send, []
    for item, begun in zip("abcdefgh", [1, 1, 1, 2, 2, 2, 2, 2], strict=True):
        sent.append(asyncio.create_task(send(item, 10_000, lambda _: None)))
        for _ in range(2):  # a turn of the loop for the sender, and one for a new writer
            await asyncio.sleep(0)
        assert len(groups) == begun
    release.set()
    assert all(await asyncio.gather(*sent))
    assert list(map("".join, groups)) == ["a", "bc", "de", "fg", "h"]


@pytest.mark.parametrize("failure", [Unavailable("gone"), asyncio.CancelledError()])
async def test_an_outage_or_a_close_fails_every_waiting_write_at_once(failure):
    groups = []

    async def write(group):
        groups.append(group)
        raise failure

    send = Grouping(write).send
    results = await asyncio.gather(*(send(item, 10**6, print) for item in "abc"), return_exceptions=True)
    assert ([type(result) for result in results], groups) == ([Unavailable] * 3, [["a"]])


@pytest.fixture
async def engine(engines, ledger):
    """It has met its tenant, as it must have before a start can be grouped."""
    engine = await engines.start(tools=[shop.lookup])
    for _ in range(2):
        await engine.run(say("Hello."))
    await async_until(lambda: not engine.runtime.worker._slots, "the worker to let go")
    return engine


@pytest.fixture
def grouped(monkeypatch):
    """Whether each start and each end was applied as a single statement."""
    outcomes = []

    def noting(real):
        async def noted(*args):
            outcomes.append(await real(*args))
            return outcomes[-1]

        return noted

    for name in ("try_start", "try_finish"):
        monkeypatch.setattr(GroupCommit, name, noting(getattr(GroupCommit, name)))
    return outcomes


def stored(url, run):
    def rows(table, column, value, order="1"):
        found = query(url, f"SELECT to_jsonb(t) FROM perdure_{table} t WHERE {column} = '{value}' ORDER BY {order}")
        return [{k: v is None if k in _OWN_TO_A_RUN or k.endswith("_at") else v for k, v in r.items()} for [r] in found]

    [row] = rows("runs", "id", run.id)
    row.pop("revision")  # how many commits carry only events depends on timing
    row["terms"] = [term for term in row["terms"].split() if term.isalpha()]  # the others name times
    steps, events = rows("steps", "run_id", run.id, "seq"), rows("events", "root_id", run.id, "id")
    return row, rows("sessions", "id", run.session_id), steps, events


@on_postgres
@pytest.mark.parametrize("turns", [[LOOKUP, say("Nul \0 and \u00e9.")], [LOOKUP] * 40])
async def test_they_store_what_the_transactions_do(engine, database_url, grouped, monkeypatch, turns):
    fields = {"user_id": "ann", "app_id": "web", "metadata": {"a": [1]}, "priority": 3}
    for _ in range(2):  # a new session, then an idle one
        together = await engine.run(*turns, session_id="one", **fields)
    await async_until(lambda: len(grouped) == 4, "the last end")
    assert grouped == [True, together.status == "completed"] * 2  # a run that fails may have to be rolled back
    assert together == await engine.get(together.id)

    async def never(*_):
        return False

    monkeypatch.setattr(GroupCommit, "try_start", never)
    monkeypatch.setattr(GroupCommit, "try_finish", never)
    for _ in range(2):
        alone = await engine.run(*turns, session_id="other", **fields)
    assert stored(database_url, together) == stored(database_url, alone)


@on_postgres
async def test_runs_that_arrive_together_in_one_session_take_turns(engine, grouped):
    runs = await asyncio.gather(*(engine.submit(LOOKUP, session_id="s") for _ in range(5)))
    assert grouped[:5] == [True, False, False, False, False]
    ended = sorted([await engine.ended(run.id) for run in runs], key=lambda run: run.started_at)
    assert [run.status for run in ended] == ["completed"] * 5
    assert all(earlier.finished_at <= later.started_at for earlier, later in pairwise(ended))


@on_postgres
async def test_twins_in_one_group_make_one_run(engine):
    def submit(text):
        return engine.runtime.submit(OPS, RunRequest(agent="main", input=script(say(text))), idempotency_key="k")

    first, twin, other = await asyncio.gather(submit("a"), submit("a"), submit("b"), return_exceptions=True)
    assert (first[0].id, first[1], twin[1]) == (twin[0].id, True, False)
    assert isinstance(other, Conflict)


@on_postgres
async def test_a_start_obeys_what_another_process_has_just_changed(engine, engines, grouped):
    other = await engines.start(work=0)
    await other.database.transact(administration.set_suspended, OPS.tenant, True)
    with pytest.raises(Forbidden):
        await engine.submit(say("Hello."))
    assert grouped == [False]


@on_postgres
async def test_a_locked_session_holds_up_no_other_start(engine, database_url):
    await engine.run(say("Hello."), session_id="locked")
    holder = await asyncpg.connect(database_url)
    try:
        async with holder.transaction():
            await holder.execute("SELECT FROM perdure_sessions WHERE id = 'locked' FOR UPDATE")
            held = asyncio.create_task(engine.run(say("Late."), session_id="locked"))
            assert (await asyncio.create_task(engine.run(say("Free.")))).output == "Free."
            assert not held.done()
    finally:
        await holder.close()
    assert (await held).output == "Late."


@on_postgres
async def test_a_start_whose_answer_is_lost_is_found_and_run_once(engine, ledger, database_url, monkeypatch):
    losses = [Unavailable("gone")]

    def lose(point):
        if point == "submit.after_commit" and losses:
            raise losses.pop()

    monkeypatch.setattr(faults, "hooks", [lose])
    run, created = await engine.runtime.submit(OPS, RunRequest(agent="main", input=script(LOOKUP)))
    await engine.ended(run.id)
    assert (created, losses, ledger.count("lookup")) == (True, [], 1)
    assert query(database_url, "SELECT count(*), max(attempt) FROM perdure_runs") == [(3, 1)]


@on_postgres
async def test_a_queued_start_whose_answer_is_lost_is_left_to_whoever_claimed_it(engine, ledger, monkeypatch):
    worker, pipeline, started = engine.runtime.worker, Database.pipeline, []

    async def lose_once_claimed(database, name, *args):
        returned = await pipeline(database, name, *args)
        if name == "submit":
            await async_until(lambda: ledger.count("lookup"), "the claim")
            raise Unavailable("gone")
        return returned

    ledger.hold("lookup")
    monkeypatch.setattr(Database, "pipeline", lose_once_claimed)
    monkeypatch.setattr(worker, "reservation", lambda *_: contextlib.nullcontext())
    monkeypatch.setattr(worker, "start", started.append)  # the claimer has the real one
    run = await engine.submit(LOOKUP)
    ledger.release_all()
    assert ((await engine.ended(run.id)).status, started) == ("completed", [])


async def test_a_worker_never_runs_one_attempt_twice(engine, ledger):
    worker = engine.runtime.worker
    ledger.hold("lookup")
    await engine.submit(LOOKUP)
    [slot] = worker._slots.values()
    worker.start(slot.run)
    assert list(worker._slots.values()) == [slot]
    ledger.release_all()


@on_postgres
async def test_a_start_stores_nothing_that_is_remembered_of_an_erased_tenant(engines, database_url):
    engine, other = await engines.start(others={"second": {}}), await engines.start(work=0)
    skill = SkillRequest(name="terms", description="Our terms", body="Confidential")
    await engine.runtime.marketplace.save_skill(OPS, skill, replace=False)
    await engine.run(say("Hello."))
    holding_it = "SELECT count(*) FROM perdure_agent_versions WHERE definition LIKE '%Confidential%'"
    assert query(database_url, holding_it) == [(1,)]
    await Eraser(other.database).erase_tenant(OPS.tenant)
    await engine.run(say("Hello."), agent="second")
    assert query(database_url, holding_it) == [(0,)]


@on_postgres
async def test_a_plan_made_for_a_small_table_is_not_kept(database, database_url, monkeypatch):
    async def plan(tx):
        driver = (await tx.connection.get_raw_connection()).driver_connection
        if not await driver.fetchval("SELECT count(*) FROM pg_prepared_statements WHERE name = 'find'"):
            await driver.execute("PREPARE find AS SELECT FROM growing WHERE id = 1")
        return await driver.fetchval("EXPLAIN EXECUTE find")

    query(database_url, "CREATE TABLE growing (id int PRIMARY KEY) WITH (autovacuum_enabled = off)")
    query(database_url, "INSERT INTO growing VALUES (0); ANALYZE growing")
    assert "Seq Scan" in await database.transact(plan)
    query(database_url, "INSERT INTO growing SELECT generate_series(1, 20000)")
    monkeypatch.setattr(connections, "_PLAN_SECONDS", 0)
    assert "Index" in await database.transact(plan)


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_on_sqlite_operations_share_a_commit_and_a_faulty_one_fails_alone(database, monkeypatch):
    async def add(tx, tenant):
        await ensure_tenant(tx, tenant)
        if tenant == "faulty":
            raise Conflict("no")
        return tenant

    points, writer = [], GroupCommit(database)
    monkeypatch.setattr(faults, "hooks", [points.append])
    assert await asyncio.gather(*(writer.transact(add, name) for name in "abcde")) == list("abcde")
    assert points.count("add.after_commit") == 1
    outcomes = await asyncio.gather(*(writer.transact(add, n) for n in ("f", "faulty", "g")), return_exceptions=True)
    assert (outcomes[0], type(outcomes[1]), outcomes[2]) == ("f", Conflict, "g")
    assert sorted(await database.scalars(select(tenants.c.tenant))) == list("abcdefg")
