"""Keeps a SQLite file and a Postgres dump with runs stopped in each way, which every later release must finish.

    python -m tests.upgrade.make_fixtures NAME

Run it for each release that changes the schema or the journal. Never remake an existing set.
"""

import contextlib
import gzip
import json
import os
import re
import socket
import sqlite3
import sys
import tempfile
from datetime import timedelta
from pathlib import Path

from sqlalchemy import update

from perdure.db.tables.workers import workers
from perdure.operations.signalling import send_signal
from perdure.requests import RunRequest, SignalRequest
from tests.faults.forks import Fork, migrate
from tests.support.engine import OPS, Engines, person
from tests.support.environment import REPOSITORY
from tests.support.postgres import Cluster
from tests.support.scripts import call, script
from tests.support.waiting import async_until
from tests.upgrade.agents import World

FIXTURES = Path(__file__).with_name("fixtures")
SQLITE_FILES = ("perdure.db", "perdure.db.checkpoints")
NOTE, REFUND = call("note", text="first"), call("refund", amount=5)
SLEEP, AWAIT = call("sleep", seconds=86400), call("wait_for_signal", name="shipped")
# A run's id, its turns, and the tool results that it must end with.
RUNS = {
    "changed-tool": ([call("export")], ["exported"]),
    "approval": ([NOTE, REFUND], ["noted first", "refunded 5"]),
    "behind-in-session": ([REFUND], ["refunded 5"]),
    "one-vote-of-two": ([call("wire", amount=7)], ["wired 7"]),
    "sub-agent": ([call("call_agent", agent="aide", prompt=script(NOTE, REFUND))], ['["noted first", "refunded 5"]']),
    "unknown-outcome": ([call("ship")], ["it happened"]),
    "tool-retry": ([NOTE, call("reserve")], ["noted first", "reserved"]),
    "model-retry": ([call("note", text="busy")], ["noted busy"]),
    "failed": ([call("note", text="broken")], ["noted broken"]),
    "cancelled": ([NOTE, REFUND], ["noted first", "refunded 5"]),
    "sleep": ([NOTE, SLEEP], ["noted first", "The wait is over."]),
    "signal": ([NOTE, AWAIT], ["noted first", "sent afterwards"]),
    "early-signal": ([SLEEP, AWAIT], ["The wait is over.", "sent before"]),
    "ask-human": ([call("ask_human", question="Which colour?")], ["answered afterwards"]),
    "start-at": ([REFUND], ["refunded 5"]),
    "graph-interrupt": ([], ["opened", "answered before", "answered afterwards"]),
    "graph-child": ([NOTE, REFUND], ["opened", "noted first", "refunded 5"]),
    "worker-died": ([NOTE, call("hang")], ["noted first", "it happened"]),
    "queued": ([REFUND], ["refunded 5"]),
}
CALLS_LEFT = {"export": 1, "refund": 7, "wire": 1, "reserve": 1}
SIGNALS_LEFT = {"signal": "sent afterwards"}
_AGENTS = {"graph-interrupt": "asking", "graph-child": "delegating"}


async def signal(engine, run_id, payload):
    await engine.database.transact(send_signal, OPS, run_id, SignalRequest(name="shipped", payload=payload))


async def _submit(engine, run_id):
    session = "approval" if run_id == "behind-in-session" else run_id
    start_at = engine.database.now + timedelta(days=1) if run_id == "start-at" else None
    agent, turns = _AGENTS.get(run_id, "main"), RUNS[run_id][0]
    request = RunRequest(agent=agent, input=script(*turns), user_id="ann", session_id=session, start_at=start_at)
    await engine.runtime.submit(OPS, request, run_id=run_id)
    if run_id not in ("behind-in-session", "start-at", "worker-died", "queued"):
        return await async_until(lambda: _stopped(engine, run_id), f"{run_id} to stop")
    return None


async def _stopped(engine, run_id):
    run = await engine.get(run_id)
    return run if run.settled or (run.status == "waiting" and run_id not in ("sub-agent", "graph-child")) else None


async def _anonymise_workers(tx):
    await tx.execute(update(workers).values(host="host", pid=1, lease_expires_at=tx.now))


async def _fill(database_url):
    """Its process ends without a drain, as a crash would leave things."""
    world, engines = World(troubled=True), Engines(database_url)
    old = await world.start(engines, version="1")
    [approval] = (await _submit(old, "changed-tool")).approvals
    await old.stop()
    engine = await world.start(engines)
    await engine.decide(approval)
    assert (await engine.settled("changed-tool")).approvals[0].kind == "changed_tool"
    for run_id in list(RUNS)[1:-1]:
        await _submit(engine, run_id)
    await engine.decide((await engine.get("one-vote-of-two")).approvals[0], who=person("early-voter"))
    await engine.cancel("cancelled")
    await signal(engine, "early-signal", "sent before")
    await engine.decide((await engine.get("graph-interrupt")).approvals[0], "respond", message="answered before")
    assert (await engine.settled("graph-interrupt")).approvals[0].arguments == {"value": "Which day?"}
    await async_until(lambda: "hang" in world.calls, "the write's start")
    engine.runtime.worker.stop_claiming()
    await _submit(engine, "queued")
    await engine.database.transact(_anonymise_workers)
    os._exit(0)


def _make(database_url):
    for step in (migrate, _fill):
        assert Fork(step, database_url).wait() == 0


def _keep(path, content):
    for private in (socket.gethostname(), REPOSITORY, Path.home(), sys.prefix, tempfile.gettempdir()):
        if re.search(rb"(?<![\w/-])%b(?![\w-])" % re.escape(str(private).encode()), content):
            sys.exit(f"{path.name} would hold {private}")
    path.write_bytes(gzip.compress(content, mtime=0))


def main(name):
    folder = FIXTURES / name
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        _make(f"sqlite:///{scratch}/{SQLITE_FILES[0]}")
        for file in SQLITE_FILES:
            with contextlib.closing(sqlite3.connect(f"{scratch}/{file}")) as connection:
                connection.execute("VACUUM")  # also drops what deleted rows left in free pages
            _keep(folder / f"{file}.gz", Path(scratch, file).read_bytes())
    with Cluster() as cluster:
        _make(url := cluster.create_database())
        dump = cluster.dump(url, "--no-owner", "--no-privileges", "--inserts")
    # Without comments, psql's own commands and settings, it loads through any driver into any version.
    _keep(folder / "postgres.sql.gz", re.sub(r"(?m)^(--|\\|SET |SELECT pg_catalog).*\n", "", dump).encode())
    results = {run_id: results for run_id, (_, results) in RUNS.items()}
    expected = {"results": results, "calls_left": CALLS_LEFT, "signals_left": SIGNALS_LEFT}
    (folder / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
