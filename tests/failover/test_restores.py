"""What each kind of run does after a restore, when it had gone on and made its writes in the time that was lost."""

import asyncio
import filecmp
import os
import shutil
import sqlite3
import sys
from contextlib import aclosing, closing
from datetime import timedelta
from functools import partial

import pytest
from langgraph.graph import START, StateGraph
from sqlalchemy import delete, insert, select, update
from typer.testing import CliRunner

from perdure import DidNotHappen, flow, node_context
from perdure.cli.app import build_app
from perdure.db import marker
from perdure.db.epochs import EVENT_GAP
from perdure.db.location import SqliteFile
from perdure.db.tables.epochs import epochs
from perdure.db.tables.runs import runs
from perdure.db.tables.workers import workers
from perdure.requests import ForkRequest, RunRequest
from perdure.runs import commits, forking, rolling_back, rows
from perdure.runs.submitting import Submission, submit
from perdure.worker.sweeps.takeover import forget_dead_workers
from tests.api.support import Api
from tests.failover.support import copy_sqlite, is_about_a_loss
from tests.monitoring.support import scrape
from tests.retention.support import State, ask
from tests.support import scripts
from tests.support.engine import OPS, Engines, results_of
from tests.support.scripts import call, script

PAY, PAY_MORE, LOOK = call("pay", order="A"), call("pay", order="B"), call("look", order="A")


async def approve(engine, run, decision="approve", **fields):
    await engine.decide(run.approvals[0], decision, **fields)
    return await engine.settled(run.id)


async def lose_the_approval(timeline, *turns, **spec):
    """Park a run, back up, approve it and let it finish, and restore. Return the engine and the parked run."""
    engine = await timeline.start(**spec)
    parked = await engine.run(*turns)
    assert (await approve(await timeline.back_up(), parked)).status == "completed"
    return await timeline.restore(), parked


async def test_each_write_of_an_old_run_is_asked_about_and_reads_and_new_runs_go_on(timeline, bank):
    turns = call("look", order="gated"), PAY, LOOK, PAY_MORE
    gate = {"look": {"when": 'args.order == "gated"'}}
    engine, parked = await lose_the_approval(timeline, *turns, tools=bank.tools(), approvals=gate)
    held = (await engine.events(parked.id))[-1].id

    first = await approve(engine, parked)
    assert is_about_a_loss(first)
    assert "restored from a dump or a copy" in first.approvals[0].reason
    second = await approve(engine, first, "respond", message="by hand")
    assert is_about_a_loss(second)
    assert bank.paid == ["A", "B"]

    assert results_of(await approve(engine, second))[-1] == "paid B"
    assert bank.paid == ["A", "B", "B"]
    assert bank.keys[2] not in bank.keys[:2]
    assert min(event.id for event in await engine.events(parked.id) if event.id > held) > EVENT_GAP
    assert results_of(await engine.run(call("pay", order="new"))) == ["paid new"]


async def test_reconcile_settles_a_call_that_the_backup_has(timeline, bank):
    engine = await timeline.start(tools=bank.tools(bank.find), approvals={"pay": {"decisions": ["approve", "reject"]}})
    paid, unpaid = await engine.run(PAY), await engine.run(PAY_MORE)
    await approve(await timeline.back_up(), paid)
    engine = await timeline.restore()

    assert results_of(await approve(engine, paid)) == ["found"]
    await engine.decide(unpaid.approvals[0])
    await engine.until(unpaid.id, lambda run: run.status == "waiting" and not run.approvals)
    assert bank.paid == ["A"]  # a worker of the old database could still be paying
    engine.database.clock.advance(3600)
    assert results_of(await engine.ended(unpaid.id)) == ["paid B"]


async def test_reconcile_is_not_trusted_to_find_a_call_that_was_edited_in_the_lost_time(timeline, bank):
    parked = await (await timeline.start(tools=bank.tools(bank.find), approvals={"pay": True})).run(PAY)
    await approve(await timeline.back_up(), parked, "edit", arguments={"order": "A2"})
    engine = await timeline.restore()
    engine.database.clock.advance(3600)

    assert is_about_a_loss(await approve(engine, parked))
    assert bank.paid == ["A2"]


@pytest.mark.parametrize("is_sure", [False, True])
async def test_reconcile_must_rule_out_other_arguments_for_a_call_that_the_backup_lacks(timeline, bank, is_sure):
    tools = bank.tools(lambda: DidNotHappen(with_any_arguments=is_sure))
    engine, parked = await lose_the_approval(timeline, LOOK, PAY, tools=tools, approvals={"look": True})
    engine.database.clock.advance(3600)

    run = await approve(engine, parked)

    assert run.status == "completed" if is_sure else "with other arguments" in run.approvals[0].reason
    assert len(bank.paid) == 1 + is_sure


async def test_an_idempotent_call_goes_on_only_while_it_keeps_its_key(timeline, bank):
    gate = {"pay": {"when": 'args.order == "A"'}}
    tools = bank.tools(effect="idempotent", repeatable=True)
    engine, parked = await lose_the_approval(timeline, PAY, PAY_MORE, tools=tools, approvals=gate)

    assert is_about_a_loss(await approve(engine, parked))
    assert (bank.paid, bank.keys[2]) == (["A", "B", "A"], bank.keys[0])


async def test_an_idempotent_node_is_asked_about_because_its_key_is_lost_with_its_checkpoint(timeline):
    keys = []

    def charge(state):
        keys.append(node_context().idempotency_key)

    async def answered(engine):
        await engine.decide(parked.approvals[0], "respond", message="pro")
        return await engine.settled(parked.id)

    graph = StateGraph(State).add_sequence([ask, charge]).add_edge(START, "ask")
    agent = {"graph": "graph", "model": None, "tools": [], "effects": {"ask": "read", "charge": "idempotent"}}
    objects = {"functions": {"graph": graph, "python/script": scripts.model}}
    parked = await (await timeline.start(others={"graph": agent}, objects=objects)).run(input="Plan?", agent="graph")
    assert (await answered(await timeline.back_up())).status == "completed"

    asked = await answered(engine := await timeline.restore())

    assert is_about_a_loss(asked) and len(keys) == 1
    assert (await approve(engine, asked)).status == "completed"
    assert len(set(keys)) == 2


async def test_a_workflows_writes_and_its_sub_agents_are_asked_about(timeline, bank):
    async def work(_):
        await flow.ask("Go on?")
        await asyncio.gather(flow.tool("pay", order="B"), flow.agent("clerk", script(PAY)))

    spec = {"tools": bank.tools(), "workflow": work, "agents": ["clerk"], "others": {"clerk": {}}}
    engine, parked = await lose_the_approval(timeline, **spec)

    await engine.decide(parked.approvals[0])
    run = await engine.until(parked.id, lambda run: len(run.approvals) == 2)
    assert [approval.kind for approval in run.approvals] == ["unknown_outcome"] * 2
    assert sorted(bank.paid) == ["A", "B"]


async def test_a_resume_a_fork_and_a_rollback_of_an_ended_run_are_asked_about(timeline, bank):
    engine = await timeline.start(tools=bank.tools(), approvals={"look": True})
    stopped, forked = [await engine.cancel((await engine.run(LOOK, PAY)).id) for _ in range(2)]
    done = await engine.run(PAY_MORE)
    await timeline.back_up()
    engine = await timeline.restore()

    assert is_about_a_loss(await approve(engine, await engine.resume(stopped.id)))
    fork, _ = await engine.database.transact(forking.fork, OPS, forked.id, ForkRequest())
    assert is_about_a_loss(await approve(engine, await engine.settled(fork.id)))
    rollback, _ = await engine.database.transact(rolling_back.request, OPS, done.id)
    assert is_about_a_loss(asked := await engine.settled(rollback.id))
    assert (bank.paid, bank.undone) == (["B"], [])
    assert (await approve(engine, asked)).status == "completed"
    assert bank.undone == ["B"]


async def test_a_run_that_was_lost_and_is_asked_for_again_is_asked_about(timeline, bank):
    request = RunRequest(agent="main", input=script(PAY))

    async def send(key):
        run, _ = await engine.runtime.submit(OPS, request, idempotency_key=key)
        return await engine.settled(run.id)

    async def fire(run_id, due_at):
        await engine.database.transact(
            submit, Submission(OPS, request, version, "default", run_id, True, due_at=due_at)
        )
        return await engine.settled(run_id)

    await timeline.start(tools=bank.tools())
    engine = await timeline.back_up()
    version, then = (await send("k")).version, engine.database.now
    engine = await timeline.restore()

    assert is_about_a_loss(await send("k"))
    assert (await fire("later", then + timedelta(minutes=5))).status == "completed"
    engine.database.clock.advance(601)
    assert is_about_a_loss(await fire("again", then))
    assert (await send("another")).status == "completed"


async def test_a_loss_is_reported_and_an_operator_can_declare_it_and_lift_it(engines, database_url, bank, caplog):
    async def perdure(*arguments, status=0):
        invoke = partial(CliRunner().invoke, build_app(), ["database", *arguments], env=environment)
        done = await asyncio.to_thread(invoke, catch_exceptions=False)
        assert done.exit_code == status, done.output
        await engine.database.inspect()
        return done.output

    environment = {"PERDURE_DATABASE_URL": database_url}
    engine = await engines.start(tools=bank.tools(), approvals={"pay": True})
    client, stranger = await Api(engine).client(), await Api(engine).client(tenant="other")
    asked, cleared, lifted = [await engine.run(PAY) for _ in range(3)]
    assert await client.read("/v1/database") == {"last_loss": None, "runs_in_doubt": 0}

    await perdure("restored")
    assert is_about_a_loss(await approve(engine, asked))
    assert "may be missing" in await perdure("status")
    shown = await client.read("/v1/database")
    assert (shown["last_loss"]["cause"], shown["runs_in_doubt"]) == ("declared", 3)
    assert (await stranger.read("/v1/database"))["runs_in_doubt"] == 0
    metrics = await scrape(engine)
    assert metrics.get("database_epochs", cause="declared") == 1 < metrics.get("database_last_loss_timestamp_seconds")
    assert "Older runs will have their writes settled first" in caplog.text

    await perdure("clear-run", cleared.id, "--yes")
    assert results_of(await approve(engine, cleared)) == ["paid A"]
    assert "run.cleared" in [entry["type"] for entry in (await client.read("/v1/audit"))["data"]]

    assert "--yes" in await perdure("nothing-lost", status=2)
    await perdure("restored")
    assert "An earlier loss still stands" in await perdure("nothing-lost", "--yes")
    assert "No run is in doubt" in await perdure("nothing-lost", "--yes")
    assert results_of(await approve(engine, lifted)) == ["paid A"]


def overwrite_the_file(backup, folder):
    shutil.copy2(backup / "perdure.db", folder)


def overwrite_the_folder(backup, folder):
    shutil.copytree(backup, folder, dirs_exist_ok=True)


def replace_the_folder(backup, folder):
    shutil.rmtree(folder)
    shutil.copytree(backup, folder)


def mirror_what_differs(backup, folder):
    """As `rsync --archive --delete` does."""
    compared = filecmp.dircmp(backup, folder)
    for name in compared.right_only:
        (folder / name).unlink()
    for name in [*compared.left_only, *compared.diff_files]:
        shutil.copy2(backup / name, folder)


@pytest.mark.parametrize("restore", [overwrite_the_file, overwrite_the_folder, replace_the_folder, mirror_what_differs])
async def test_an_sqlite_file_that_is_copied_back_into_its_place_is_noticed(sqlite_url, tmp_path, bank, restore):
    folder, backup = tmp_path / "data", tmp_path / "backup"
    engines = Engines(copy_sqlite(sqlite_url, folder))

    async def close():
        """Connections that close together can leave the log behind, and it would bring the latest commits back."""
        await engines.aclose()
        with closing(sqlite3.connect(folder / "perdure.db")) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    async def approved():
        try:
            return await approve(await engines.start(**spec), parked)
        finally:
            await close()

    spec = {"tools": bank.tools(), "approvals": {"pay": True}}
    parked = await (await engines.start(**spec)).run(PAY)
    await close()
    shutil.copytree(folder, backup)
    assert (await approved()).status == "completed"
    restore(backup, folder)

    assert is_about_a_loss(await approved())
    assert bank.paid == ["A"]


async def test_sqlite_files_that_get_another_owner_mode_or_folder_have_lost_nothing(sqlite_url, tmp_path, bank):
    spec = {"tools": bank.tools(), "approvals": {"pay": {"when": 'args.order == "B"'}}}
    async with aclosing(Engines(copy_sqlite(sqlite_url, tmp_path / "data"))) as engines:
        parked = await (await engines.start(**spec)).run(PAY, PAY_MORE)
    if sys.platform == "linux" and not marker._birth_time(tmp_path):
        pytest.skip("this file system keeps no birth times")
    for path in (moved := (tmp_path / "data").rename(tmp_path / "moved")).iterdir():
        os.chown(path, -1, os.getgid())  # as Kubernetes does for `fsGroup`
        path.chmod(0o660)

    async with aclosing(Engines(f"sqlite:///{moved}/perdure.db")) as engines:
        assert (await approve(await engines.start(**spec), parked)).status == "completed"


def test_the_marker_keeps_the_highest_count_in_whatever_order_processes_report(tmp_path):
    file = SqliteFile(tmp_path / "perdure.db")
    identity, _ = marker.read(file)
    for count in (1, 3, 2):
        marker.count_up_to(file, count)

    assert marker.read(file) == (identity, 3)


async def test_a_deleted_run_is_not_taken_for_a_missing_commit(engines):
    engine = await engines.start(work=0)
    run = await rows.get(engine.database, OPS.scope, (await engine.submit(LOOK)).id)
    proof = commits.proof_of(commits.Commit(run))
    assert not await engine.database.first(*proof)  # that commit was never made

    await engine.database.transact(lambda tx: tx.execute(delete(runs)))

    assert await engine.database.first(*proof)


async def test_a_workers_row_outlasts_a_long_outage(engines):
    async def after(server_seen):
        async def change(tx):
            await tx.execute(update(epochs).values(server_seen_at=tx.now - server_seen))

        await database.transact(change)
        await forget_dead_workers(database)
        return await database.scalars(select(workers.c.id))

    database = (await engines.start(work=0)).database
    row = {"host": "h", "pid": 1, "release": "", "concurrency": 1, "refused": [], "started_at": database.now}
    for name, away in {"asleep": timedelta(hours=9), "dead": timedelta(days=8)}.items():
        values = row | {"id": name, "lease_expires_at": database.now - away}
        await database.transact(lambda tx, values=values: tx.execute(insert(workers).values(values)))

    assert sorted(await after(timedelta(seconds=1))) == ["asleep", "dead"]
    assert await after(timedelta(hours=2)) == ["asleep"]
