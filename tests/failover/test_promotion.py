"""Real replicas on loopback, which are promoted under a live engine that has only an ordinary role."""

import asyncio
import contextlib

import pytest
from langgraph.graph import START, StateGraph

from perdure import tool
from perdure.db.schema import migrate_tables, open_database
from perdure.errors import Unavailable
from perdure.settings import load_settings
from tests.failover.support import Replica, configure, is_about_a_loss
from tests.retention.support import State, ask
from tests.support import scripts
from tests.support.engine import Engines, results_of
from tests.support.postgres import PgBouncer, query
from tests.support.scripts import call
from tests.support.waiting import async_until

PAY = call("pay", order="A")


def url_of(*clusters):
    return f"postgresql://app@{','.join(f'127.0.0.1:{each.port}' for each in clusters)}/postgres"


def causes(cluster):
    return [cause for (cause,) in query(cluster.url, "SELECT cause FROM perdure_epochs ORDER BY number")]


async def approve(engine, run):
    async def decide():
        with contextlib.suppress(Unavailable):
            return await engine.decide(run.approvals[0])

    async with asyncio.timeout(30):
        while not await decide():  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    return await engine.settled(run.id)


@pytest.fixture
async def primary(cluster):
    query(cluster.url, "CREATE ROLE app LOGIN; GRANT CREATE ON SCHEMA public TO app")
    await migrate_tables(url_of(cluster))
    return cluster


@pytest.fixture
def replica(primary):
    with Replica(primary) as replica:
        yield replica


@contextlib.asynccontextmanager
async def engine_on(url, **spec):
    async with contextlib.aclosing(Engines(url)) as engines:
        yield await engines.start(**spec)


async def test_a_lagging_replica_takes_over_from_a_primary_that_still_takes_writes(primary, replica, bank):
    began, may_end = [], asyncio.Event()

    @tool
    async def ship() -> str:
        """Ship."""
        began.append(True)
        await may_end.wait()
        return "shipped"

    spec = {"tools": [*bank.tools(), ship], "approvals": {"pay": True, "ship": True}}
    graph = StateGraph(State).add_node(ask).add_edge(START, "ask")
    spec["others"] = {"graph": {"graph": "graph", "model": None, "tools": []}}
    spec["objects"] = {"functions": {"graph": graph, "python/script": scripts.model}}
    async with engine_on(url_of(replica, primary), **spec) as engine:
        await engine.run(input="Which plan?", agent="graph")  # the checkpointer connects to the first primary
        paid, in_flight = await engine.run(PAY), await engine.run(call("ship"))
        replica.fall_behind()
        await approve(engine, paid)
        await engine.decide(in_flight.approvals[0])
        await async_until(lambda: began, "the write to begin")

        replica.promote()
        await async_until(lambda: engine.database.epochs.current.loss, "the promotion to be noticed")

        # This claim has the attempt number under which the write is still in flight.
        assert is_about_a_loss(await approve(engine, in_flight))
        may_end.set()
        assert is_about_a_loss(await approve(engine, paid))
        assert (await engine.run(call("look", order="A"))).status == "completed"
        asking = await engine.run(input="Which plan?", agent="graph")
        await engine.decide(asking.approvals[0], "respond", message="pro")
        assert (await engine.ended(asking.id)).output == "pro"
        assert is_about_a_loss(await engine.get(in_flight.id))
        assert (bank.paid, began, causes(replica)) == (["A"], [True], ["first", "promotion"])

        replica.stop()
        await async_until(lambda: engine.database.primary.server.url.port == primary.port, "the only host that is left")
        with pytest.raises(Unavailable, match="former primary"):
            await engine.get(paid.id)


async def test_a_write_in_flight_whose_intent_survives_is_recorded_without_waiting_for_its_timeout(primary, replica):
    began, may_end = [], asyncio.Event()

    @tool(timeout=3600)
    async def ship() -> str:
        """Ship."""
        began.append(True)
        await may_end.wait()
        return "shipped"

    async with engine_on(url_of(replica, primary), tools=[ship]) as engine:
        run = await engine.submit(call("ship"))
        await async_until(lambda: began, "the write to begin")
        replica.fall_behind()
        replica.promote()
        await async_until(lambda: engine.database.epochs.current.loss, "the promotion to be noticed")
        await async_until(lambda: not engine.runtime.worker._slots, "the worker to stop the run")
        may_end.set()
        assert (results_of(await engine.ended(run.id)), began) == (["shipped"], [True])


@pytest.mark.parametrize("is_declared", [True, False])
@pytest.mark.slow
async def test_nobody_is_asked_after_a_synchronous_failover_that_was_declared(primary, replica, bank, is_declared):
    configure(primary, synchronous_standby_names="*")
    spec = {"tools": bank.tools(), "approvals": {"pay": True}, "settings": {"synchronous_failover": is_declared}}
    async with engine_on(url_of(primary, replica), **spec) as engine:
        parked = await engine.run(PAY)
        primary.crash()
        replica.promote()

        run = await approve(engine, parked)

        assert results_of(run) == ["paid A"] if is_declared else is_about_a_loss(run)


@pytest.mark.slow
@pytest.mark.parametrize("was_synchronous", [False, True])
async def test_a_declaration_that_the_facts_contradict_counts_for_nothing(primary, replica, bank, was_synchronous):
    configure(primary, synchronous_standby_names="*" if was_synchronous else "")
    spec = {"tools": bank.tools(), "approvals": {"pay": True}, "settings": {"synchronous_failover": True}}
    async with engine_on(url_of(primary, replica), **spec) as engine:
        parked = await engine.run(PAY)
        replica.fall_behind()
        configure(primary, synchronous_standby_names="")  # as Patroni does unless it is strict
        await approve(engine, parked)
        primary.crash()
        replica.promote()

        assert is_about_a_loss(await approve(engine, parked))
        assert causes(replica) == ["first", "missing_commit" if was_synchronous else "promotion"]


@pytest.mark.slow
async def test_a_commit_whose_wait_for_the_standby_was_cancelled_is_not_acknowledged(primary, replica, bank):
    def has_ended():
        query(primary.url, "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
        return submitting.done()

    configure(primary, synchronous_standby_names="*")
    async with engine_on(url_of(primary), tools=bank.tools(), work=0) as engine:
        replica.stop()
        submitting = asyncio.create_task(engine.submit(PAY))
        await async_until(has_ended, "the commit to end")
        configure(primary, synchronous_standby_names="")

        with pytest.raises(Unavailable, match="standby has not confirmed"):
            await submitting


@pytest.mark.slow
@pytest.mark.parametrize("streams", [True, False], ids=["promotion", "disk snapshot"])
async def test_a_connection_that_outlives_its_server_behind_pgbouncer_notices(primary, bank, streams):
    with PgBouncer(url_of(primary)) as pooler:
        async with engine_on(pooler.url, tools=bank.tools(), approvals={"pay": True}) as engine:
            parked = await engine.run(PAY)
            with Replica(primary, streams=streams) as copy:
                copy.stop()
                await approve(engine, parked)
                primary.stop()
                copy._settings["port"], copy.url = primary.port, primary.url
                copy.start()
                if streams:
                    copy.promote()

                assert is_about_a_loss(await approve(engine, parked))
                assert causes(copy) == ["first", "promotion" if streams else "missing_commit"]
                await engine.stop()


@pytest.mark.slow
async def test_a_restart_is_no_loss_and_a_dump_is_one(primary, bank):
    async with engine_on(url_of(primary), tools=bank.tools(), approvals={"pay": True}) as engine:
        parked = await engine.run(PAY)
        dump = primary.dump(primary.url)
        primary.crash()
        primary.start()
        assert results_of(await approve(engine, parked)) == ["paid A"]

    async with open_database(load_settings(database_url=primary.restore(dump))) as database:
        assert database.epochs.current.loss.cause == "restore"


@pytest.mark.slow
async def test_a_base_backup_that_is_started_is_one_loss_for_a_role_that_may_see_its_label(primary):
    async def open_once(cluster):
        async with open_database(load_settings(database_url=cluster.url)):
            return causes(cluster)

    await open_once(primary)
    await asyncio.sleep(1)  # Postgres gives a file's time in whole seconds
    with Replica(primary, streams=False) as copy:
        copy.start()
        assert await open_once(copy) == ["first", "restore"]
        copy.restart()
        assert await open_once(copy) == ["first", "restore"]
    primary.restart()
    assert await open_once(primary) == ["first"]


@pytest.mark.slow
async def test_a_recovery_to_a_point_in_time_is_a_loss_even_where_failovers_are_synchronous(primary, replica, bank):
    configure(primary, synchronous_standby_names="*")
    spec = {"tools": bank.tools(), "approvals": {"pay": True}, "settings": {"synchronous_failover": True}}
    async with engine_on(url_of(primary), **spec) as engine:
        parked = await engine.run(PAY)
    query(replica.url, "ALTER SYSTEM SET recovery_target_name = 'before'")
    query(replica.url, "ALTER SYSTEM SET recovery_target_action = 'promote'")
    replica.restart()
    query(primary.url, "SELECT pg_create_restore_point('before')")
    query(primary.url, "SELECT pg_switch_wal()")
    await async_until(lambda: query(replica.url, "SELECT NOT pg_is_in_recovery()")[0][0], "the recovery to end")

    async with engine_on(url_of(replica), **spec) as engine:
        assert is_about_a_loss(await approve(engine, parked))
