"""The backups that docs/guides/data.md describes, taken while a worker is up, with runs parked."""

import sqlite3
import subprocess
from contextlib import aclosing, closing

import pytest
from langgraph.graph import START, StateGraph

from perdure import ToolContext, tool
from tests.retention.support import State, ask, sqlite_files
from tests.support import scripts
from tests.support.engine import Engines
from tests.support.postgres import find_binaries
from tests.support.scripts import call, say


@pytest.fixture
def restored_copy(request, database_url, tmp_path):
    def of_sqlite():
        for file in sqlite_files(database_url):
            with closing(sqlite3.connect(file)) as source, closing(sqlite3.connect(tmp_path / file.name)) as copy:
                source.backup(copy)
        return f"sqlite:///{tmp_path / 'perdure.db'}"

    def of_postgres():
        url, programs, file = request.getfixturevalue("empty_postgres_url"), find_binaries(), tmp_path / "perdure.dump"
        subprocess.run([programs / "pg_dump", "--format=custom", "--file", file, database_url], check=True)
        subprocess.run(
            [programs / "pg_restore", "--single-transaction", "--no-owner", "--dbname", url, file], check=True
        )
        return url

    return of_sqlite if database_url.startswith("sqlite") else of_postgres


async def test_parked_runs_go_on_from_a_backup(engines, restored_copy):
    done = []

    @tool
    def pay(order: str, ctx: ToolContext) -> str:
        done.append((order, ctx.idempotency_key))
        return "Paid."

    def prepare(state):
        done.append(("prepare", None))

    flow = StateGraph(State).add_sequence([prepare, ask]).add_edge(START, "prepare")
    agents = {
        "tools": [pay],
        "approvals": {"pay": {"when": "args.order == 'large'"}},
        "others": {"flow": {"graph": "flow", "model": None, "tools": []}},
        "objects": {"functions": {"flow": flow, "python/script": scripts.model}},
    }
    engine = await engines.start(**agents)
    paying = await engine.run(call("pay", order="small"), call("pay", order="large"), say("Both paid."))
    asking = await engine.run(input="Which plan?", agent="flow")
    url = restored_copy()
    await engine.decide(paying.approvals[0])
    await engine.ended(paying.id)
    await engine.stop()

    async with aclosing(Engines(url)) as others:
        restored = await others.start(**agents)
        assert (await restored.get(paying.id)).approvals == paying.approvals
        await restored.decide(asking.approvals[0], "respond", message="pro")
        await restored.decide(paying.approvals[0])
        # The call and the node may both have run since the backup. Only the call really has.
        [call_in_doubt], [node_in_doubt] = [(await restored.settled(run.id)).approvals for run in (paying, asking)]
        for question in (call_in_doubt, node_in_doubt):
            assert question.kind == "unknown_outcome" and "restored from a dump" in question.reason
        await restored.decide(call_in_doubt, "respond", message="Paid.")
        await restored.decide(node_in_doubt)
        assert [(await restored.ended(run.id)).output for run in (paying, asking)] == ["Both paid.", "pro"]
    assert [order for order, _ in done] == ["small", "prepare", "large"]
