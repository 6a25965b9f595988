"""Leaves a run stopped in each way that a run can stop."""

import os
from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import update

from perdure.agent_settings.records import SettingsRequest
from perdure.agent_settings.service import set_settings
from perdure.db.tables.workers import workers
from perdure.requests import ForkRequest, RunRequest, SignalRequest
from perdure.runs import rolling_back
from perdure.runs.signals import send_signal
from perdure.worker.forks import start_fork
from tests.support.engine import OPS, Engines, person
from tests.support.scripts import call, calls, say, script
from tests.support.waiting import async_until
from tests.upgrade.agents import World


class Case(NamedTuple):
    turns: list | str
    results: list
    """What its tools must have returned by the end, in order."""
    status: str = "waiting"
    agent: str = "main"
    session: str | None = None


NOTE, REFUND = call("note", text="first"), call("refund", amount=5)
SLEEP, AWAIT = call("sleep", seconds=86400), call("wait_for_signal", name="shipped")
TO_AIDE, FROM_AIDE = call("call_agent", agent="aide", prompt=script(NOTE, REFUND)), '["noted first", "refunded 5"]'
WRITE, READ = call("write_file", path="plan.md", content="the plan"), call("read_file", path="plan.md")
BEGUN = ["noted first", "drawn before"]
RUNS = {
    "changed-tool": Case([call("export")], ["exported"]),
    "approval": Case([NOTE, REFUND], ["noted first", "refunded 5"]),
    "behind-in-session": Case([REFUND], ["refunded 5"], "queued", session="approval"),
    "two-in-a-turn": Case([calls(REFUND, NOTE, call("refund", amount=6))], ["refunded 5", "noted first", "refunded 6"]),
    "one-vote-of-two": Case([call("wire", amount=7)], ["wired 7"]),
    "edited-and-two-votes-of-three": Case([call("pay", amount=9)], ["paid 8"]),
    "expiring": Case([call("offer"), say('["nobody answered"]')], ["nobody answered"]),
    "sub-agent": Case([TO_AIDE], [FROM_AIDE]),
    "grandchild": Case(
        [call("call_agent", agent="deputy", prompt=script(TO_AIDE))], [r'["[\"noted first\", \"refunded 5\"]"]']
    ),
    "unknown-outcome": Case([call("ship")], ["it happened"]),
    "tool-retry": Case([NOTE, call("reserve")], ["noted first", "reserved"]),
    "model-retry": Case([call("note", text="busy")], ["noted busy"]),
    "failed": Case([call("note", text="broken")], ["noted broken"], "failed"),
    "cancelled": Case([NOTE, REFUND], ["noted first", "refunded 5"], "cancelled"),
    "sleep": Case([NOTE, SLEEP], ["noted first", "The wait is over."]),
    "signal": Case([NOTE, AWAIT], ["noted first", "sent afterwards"]),
    "early-signal": Case([SLEEP, AWAIT], ["The wait is over.", "sent before"]),
    "ask-human": Case([call("ask_human", question="Which colour?")], ["answered afterwards"]),
    "start-at": Case([REFUND], ["refunded 5"], "queued"),
    "graph-interrupt": Case([], ["opened", "answered before", "answered afterwards"], agent="asking"),
    "graph-child": Case([NOTE, REFUND], ["opened", "noted first", "refunded 5"], agent="delegating"),
    "workspace": Case([WRITE, REFUND, READ], ["Wrote 8 bytes to plan.md", "refunded 5", "the plan"]),
    "secret": Case([call("unlock")], ["unlocked with 2retnuh"]),
    "completed": Case([NOTE], ["noted first"], "completed"),
    "workflow-approval": Case("approval", [*BEGUN, "refunded 5"], agent="waiting"),
    "workflow-gather": Case("approvals", [*BEGUN, "['refunded 5', 'refunded 6']"], agent="waiting"),
    "workflow-question": Case("question", [*BEGUN, "answered afterwards"], agent="waiting"),
    "workflow-sleep": Case("sleep", [*BEGUN, "None"], agent="waiting"),
    "workflow-signal": Case("signal", [*BEGUN, "sent afterwards"], agent="waiting"),
    "workflow-child": Case("child", [*BEGUN, '["refunded 5"]'], agent="waiting"),
    "graph-flow": Case([], ["opened", "noted first", "refunded 5"], agent="flowing"),
    "second-stage": Case([call("wire", amount=70)], ["wired 70"], agent="tiered"),
    "booked": Case([call("book", seat=1), call("book", seat=2)], ["seat 1", "seat 2"], "completed", "booking"),
    "forked": Case([NOTE, call("note", text="second")], ["noted first", "noted second"], "completed"),
    "workflow-worker-died": Case("write", [*BEGUN, "it happened"], "running", "waiting"),
    "worker-died": Case([NOTE, call("hang")], ["noted first", "it happened"], "running"),
    "worker-died-reading": Case([NOTE, call("search")], ["noted first", "found"], "running"),
    "drained": Case([call("pack"), NOTE], ["packed", "noted first"], "queued"),
    "queued": Case([REFUND], ["refunded 5"], "queued"),
    "with-history": Case("What did I ask before?", ["noted first", '["noted first"]'], "queued", session="completed"),
}
FOLLOWERS = {"rollback of booked": ["book", "book"], "fork of forked": ["noted first", "noted second"]}
"""These runs get their ids from Perdure. A rollback's results are the tools that it undid."""
CALLS_LEFT = {"export": 1, "note": 2, "pay": 1, "refund": 16, "reserve": 1, "search": 1, "unlock": 1, "wire": 2}
CALLS_LEFT["unbook seat 1"] = 1
SIGNALS_LEFT = {"signal": "sent afterwards", "workflow-signal": "sent afterwards"}
_TIERS = [
    {"name": "manager", "when": "args.amount > vars.limit", "roles": ["manager"]},
    {"name": "cfo", "when": "args.amount > vars.limit", "roles": ["cfo"], "stage": 2},
]
_PARENTS = ("sub-agent", "grandchild", "graph-child", "workflow-child")
_LAST = ("drained", "queued", "with-history")


async def signal(engine, run_id, payload):
    await engine.database.transact(send_signal, OPS, run_id, SignalRequest(name="shipped", payload=payload))


async def park(database_url):
    """Its process ends without a drain, as a crash would leave things."""
    world, engines = World(troubled=True), Engines(database_url)
    engine = await _change_a_tool(world, engines)
    settings = SettingsRequest(vars={"limit": 20}, approvals={"wire": _TIERS}, instructions="Sign as Acme.")
    await set_settings(engine.database, OPS, engine.runtime.services.catalog, "tiered", settings)
    for run_id in RUNS:
        if run_id not in ("changed-tool", *_LAST):
            await _submit(engine, run_id)
    await _act_on_some(engine)
    await _roll_back_and_fork(world, engine)
    await async_until(lambda: world.calls.count("hang") == 2 and "search" in world.calls, "the calls to be cut off")
    engine.runtime.worker.stop_claiming()
    await _drain(world, await world.start(engines))
    for run_id in _LAST[1:]:
        await _submit(engine, run_id)
    statuses = {run_id: (await engine.get(run_id)).status for run_id in RUNS}
    assert statuses == {run_id: case.status for run_id, case in RUNS.items()}, statuses
    await engine.database.transact(_anonymise_workers)
    os._exit(0)


async def _change_a_tool(world, engines):
    old = await world.start(engines, version="1")
    await _submit(old, "changed-tool")
    await old.stop()
    engine = await world.start(engines)
    await engine.decide(await _asked(engine, "changed-tool"))
    assert (await _asked(engine, "changed-tool")).kind == "changed_tool"
    return engine


async def _act_on_some(engine):
    await engine.decide(await _asked(engine, "one-vote-of-two"), who=person("early-voter"))
    invoice = await _asked(engine, "edited-and-two-votes-of-three")
    ben, chi = (person(name, "approver", "finance") for name in ("ben", "chi"))
    await engine.decide(invoice, who=ben)
    await engine.decide(invoice, "edit", who=chi, arguments={"amount": 8})  # which voids the first vote
    await engine.decide(invoice, who=ben, seen={"amount": 8})
    await engine.decide(await _asked(engine, "second-stage"), who=person("mia", "approver", "manager"))
    await engine.cancel("cancelled")
    await signal(engine, "early-signal", "sent before")
    await engine.decide(await _asked(engine, "graph-interrupt"), "respond", message="answered before")
    assert (await _asked(engine, "graph-interrupt")).arguments == {"value": "Which day?"}


async def _roll_back_and_fork(world, engine):
    """The rollback stops after one of its two writes. The fork stops before the write that it did not keep."""
    rollback, _ = await engine.database.transact(rolling_back.request, OPS, "booked")
    assert (await _asked(engine, rollback.id)).tool == "unbook" and "unbook seat 2" in world.calls
    runtime = engine.runtime
    fork, _ = await start_fork(runtime.services, runtime.queue, OPS, "forked", ForkRequest(from_step=3))
    assert (await _asked(engine, fork.id)).kind == "repeated_write"


async def _drain(world, engine):
    await _submit(engine, "drained")
    await async_until(lambda: "pack" in world.calls, "the call that the drain waits for")
    engine.runtime.worker.stop_claiming()
    world.may_go_on.set()
    await engine.stop()


async def _submit(engine, run_id):
    """It returns once a run that stops by itself has."""
    case = RUNS[run_id]
    request = RunRequest(
        agent=case.agent,
        input=case.turns if isinstance(case.turns, str) else script(*case.turns),
        user_id="ann",
        session_id=case.session or run_id,
        start_at=engine.database.now + timedelta(days=1) if run_id == "start-at" else None,
    )
    await engine.runtime.submit(OPS, request, run_id=run_id)

    async def has_stopped():
        run = await engine.get(run_id)
        return run.settled or (run.status == "waiting" and run_id not in _PARENTS)

    if case.status not in ("queued", "running"):
        await async_until(has_stopped, f"{run_id} to stop")


async def _asked(engine, run_id):
    [approval] = (await engine.settled(run_id)).approvals
    return approval


async def _anonymise_workers(tx):
    await tx.execute(update(workers).values(host="host", pid=1, lease_expires_at=tx.now))
