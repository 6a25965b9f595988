"""A tenant's gates and `vars` hold for every call that has not yet run."""

import asyncio
import time
from types import SimpleNamespace
from typing import TypedDict

import pytest
from langgraph.graph import START, StateGraph

from perdure import Ask, Retry, ToolContext, flow, tool
from perdure.errors import ConfigError
from perdure.runs import audit
from perdure.steps.tool.invocation import Invocation
from perdure.tenants import cache
from tests.agent_settings.support import names, put, refund
from tests.api.support import on_sqlite
from tests.support import scripts, shop
from tests.support.engine import OPS, person, results_of
from tests.support.scripts import call, script
from tests.support.waiting import async_until

TIERS = [
    {"name": "manager", "when": "args.amount > 100", "roles": ["manager"]},
    {"name": "cfo", "when": "args.amount > 10000", "roles": ["cfo"]},
]


@tool(effect="read")
async def show_vars(ctx: ToolContext) -> dict:
    """Show the vars."""
    seen = dict(ctx.vars)
    ctx.vars["limit"] = "changed by a tool"
    return seen


def delegate(*turns):
    return call("call_agent", agent="clerk", prompt=script(*turns))


async def trail(engine, **only):
    return (await audit.page(engine.database, OPS, audit.AuditFilter(**only))).data[::-1]


async def test_a_tenants_gates_add_to_the_operators_and_leave_other_tenants_alone(engines, ledger):
    rule = [{"name": "large", "when": "args.amount > 1000"}, {"name": "foreign", "when": "args.order == 'EU'"}]
    engine = await engines.start(tools=[shop.refund], approvals={"refund": rule})
    await put(engine, approvals={"shop.*": TIERS})
    assert (await engine.run(refund(50))).status == "completed"
    assert names(await engine.run(refund(500))) == ["manager"]
    assert names(await engine.run(refund(50_000, "EU"))) == ["large", "foreign", "manager", "cfo"]
    assert names(await engine.run(refund(50_000), who=person(tenant="globex"))) == ["large"]


async def test_a_change_in_one_process_holds_at_once_for_a_run_under_way_in_another(engines, ledger):
    asked, answer = asyncio.Event(), asyncio.Event()

    async def slow(messages, tools):
        asked.set()
        await answer.wait()
        return await scripts.model(messages, tools)

    worker = await engines.start(tools=[shop.refund], model=slow)
    api = await engines.start(tools=[shop.refund], work=0)
    run = await worker.submit(refund())
    await asked.wait()
    await worker.runtime.tenants.view("acme")  # the worker's view is as young as it can be
    await put(api, approvals={"refund": TIERS})
    answer.set()
    assert names(await worker.settled(run.id)) == ["manager"]


async def test_an_approved_call_meets_a_new_gate_and_a_removed_gate_settles_nothing(engines, ledger):
    engine = await engines.start(tools=[shop.refund], approvals={"refund": {"name": "anyone"}})
    run = await engine.run(refund())
    await put(engine, approvals={"refund": TIERS})
    await engine.decide(run.approvals[0])
    again = await engine.until(run.id, lambda now: now.approvals and now.approvals[0].id != run.approvals[0].id)
    assert names(again) == ["anyone", "manager"]
    await put(engine)
    assert (await engine.get(run.id)).approvals == again.approvals
    await engine.decide(again.approvals[0], who=person("mia", "approver", "manager"))
    await engine.ended(run.id)
    [started] = await trail(engine, type="tool.started")
    assert started.content["settings_revisions"] == {"main": 2} and started.approval_id == again.approvals[0].id


@on_sqlite
async def test_a_gate_that_is_added_between_two_tries_holds_for_the_second(engines):
    tries = []

    @tool(retry=Retry(backoff=0.01, on=(KeyError,)))
    async def pay() -> str:
        """Pay."""
        tries.append(await put(engine, approvals={"pay": {"name": "late"}}))
        raise KeyError

    engine = await engines.start(tools=[pay])
    assert names(await engine.run(call("pay"))) == ["late"] and len(tries) == 1


@on_sqlite
async def test_a_gate_that_is_added_while_a_predicate_runs_holds(engines, ledger):
    changes = []

    async def change_the_policy(arguments, ctx):
        if not changes:
            changes.append(await put(engine, approvals={"refund": TIERS}))
        return False

    predicates = {"predicates": {"python:slow": change_the_policy}}
    engine = await engines.start(tools=[shop.refund], approvals={"refund": {"when": "python:slow"}}, objects=predicates)
    assert names(await engine.run(refund())) == ["manager"]


async def test_gates_hold_at_any_depth_and_for_workflows(engines, ledger):
    async def pay(order):
        await flow.agent("clerk", script(refund(order["amount"])))
        return await flow.tool("refund", order="B", amount=order["amount"])

    clerk = {"clerk": {"internal": True}}
    engine = await engines.start(tools=[shop.refund], workflow=pay, agents=["clerk"], others=clerk)
    await put(engine, approvals={"refund": {"name": "top", "when": "args.amount > vars.limit"}}, vars={"limit": 100})
    await put(engine, "clerk", approvals={"refund": {"name": "own", "when": "args.amount > 400"}}, vars={"limit": 9e9})
    assert (await engine.run(input={"amount": 5})).status == "completed"
    run = await engine.run(input={"amount": 500})
    assert names(run) == ["top", "own"]
    await engine.decide(run.approvals[0])
    assert names(await engine.until(run.id, lambda now: [each.agent for each in now.approvals] == ["main"])) == ["top"]


@on_sqlite
async def test_vars_are_the_defaults_under_the_tenants_values_as_they_are_now(engines):
    clerk = {"clerk": {"vars": {"desk": 7}}}
    defaults = {"limit": 100, "currency": "EUR"}
    engine = await engines.start(
        tools=[show_vars], vars=defaults, agents=["clerk"], others=clerk, approvals={"call_agent": True}
    )
    own = await engine.run(call("show_vars"), call("show_vars"), metadata={"vars": {"limit": 1}})
    assert results_of(own) == ['{"limit": 100, "currency": "EUR"}'] * 2
    run = await engine.run(delegate(call("show_vars")))
    await put(engine, vars={"limit": 250})
    await engine.decide(run.approvals[0])
    [answer] = results_of(await engine.ended(run.id))
    assert '{"limit": 250, "currency": "EUR", "desk": 7}' in answer.replace("\\", "")


@on_sqlite
async def test_a_guard_can_name_who_is_asked(engines, ledger):
    class Careful:
        def before_call(self, tool, arguments, ctx):
            return Ask(f"over {ctx.vars['limit']}", name="risk", roles=["risk"], when="args.amount > vars.limit")

    guard = {"guards": [{"callback": "python:careful"}], "objects": {"parts": {"python:careful": Careful()}}}
    engine = await engines.start(tools=[shop.refund], vars={"limit": 100}, **guard)
    await put(engine, approvals={"refund": TIERS}, vars={"limit": 200})
    assert names(await engine.run(refund(150))) == ["manager"]
    run = await engine.run(refund(500))
    assert names(run) == ["manager", "risk"] and run.approvals[0].reason == "careful: over 200"
    with pytest.raises(ConfigError, match="did you mean 'roles'"):
        Ask("why", role="risk")


async def test_audit_writes_records_who_asked_under_which_policy_and_what_came_of_it(engines, ledger):
    tools, clerk = [shop.lookup, shop.refund, shop.ship], {"clerk": {}}
    engine = await engines.start(
        tools=tools, audit="writes", agents=["clerk"], others=clerk, policy={"prohibited": ["ship"]}
    )
    await put(engine, vars={"limit": 1})
    run = await engine.run(call("lookup", order="A-1"), refund(5), delegate(refund(6)), call("ship", order="A-1"))
    entries = await trail(engine, run_id=run.id)
    assert [(entry.type, entry.agent, entry.tool, entry.actor) for entry in entries] == [
        ("tool.started", "main", "refund", "ops"),
        ("tool.finished", "main", "refund", "ops"),
        ("tool.started", "clerk", "refund", "ops"),
        ("tool.finished", "clerk", "refund", "ops"),
        ("tool.finished", "main", "ship", "ops"),
    ]
    started, finished, *_, refused = (entry.content for entry in entries)
    assert (started["arguments"]["amount"], started["settings_revisions"]) == (5, {"main": 1})
    assert started["version"] == run.version and finished["is_error"] is False
    assert (refused["ran"], refused["arguments"]) == (False, {"order": "A-1"})
    assert await trail(engine, run_id=(await engine.run(refund(5), agent="clerk")).id) == []


@on_sqlite
async def test_a_write_that_ends_after_its_run_was_cancelled_is_audited(engines):
    began, go_on = asyncio.Event(), asyncio.Event()

    @tool
    async def pay() -> str:
        """Pay."""
        began.set()
        await go_on.wait()
        return "paid"

    engine = await engines.start(tools=[pay], audit="writes")
    run = await engine.submit(call("pay"))
    await began.wait()
    await engine.cancel(run.id)
    go_on.set()
    [finished] = await async_until(lambda: trail(engine, type="tool.finished"), "the late result")
    assert finished.content["result"] == "paid"


async def test_a_worker_that_stalls_after_admitting_a_write_meets_a_gate_added_meanwhile(engines, monkeypatch):
    paid, changes, commit_intent = [], [], Invocation._commit_intent

    def pay() -> None:
        """Pay."""
        paid.append(1)

    async def stalled(self):
        if not changes:
            changes.append(await put(engine, approvals={"pay": {"name": "late"}}))
        return await commit_intent(self)

    monkeypatch.setattr(Invocation, "_commit_intent", stalled)
    engine = await engines.start(tools=[pay], audit="writes")
    run = await engine.until((await engine.submit(call("pay"))).id, lambda now: now.approvals or now.ended)
    assert (names(run), paid) == (["late"], [])
    assert [entry.content["ran"] for entry in await trail(engine, type="tool.finished")] == [False]
    await engine.decide(run.approvals[0])
    assert (await engine.settled(run.id)).status == "completed" and paid == [1]


@on_sqlite
async def test_a_read_that_waits_to_confirm_its_claim_meets_a_gate_added_meanwhile(engines, monkeypatch):
    seen, changes, enter = [], [], Invocation.__aenter__

    @tool(effect="read")
    def look() -> None:
        """Look."""
        seen.append(1)

    async def stalled(self):
        if not changes:
            changes.append(await put(engine, approvals={"look": {"name": "late"}}))
            self._claim.confirmed_at -= 1
        return await enter(self)

    monkeypatch.setattr(Invocation, "__aenter__", stalled)
    engine = await engines.start(tools=[look])
    run = await engine.until((await engine.submit(call("look"))).id, lambda now: now.approvals or now.ended)
    assert (names(run), seen) == (["late"], [])


@on_sqlite
async def test_a_view_of_a_tenant_is_not_trusted_after_the_machine_has_slept(engines, monkeypatch):
    engine = await engines.start(work=0)
    clocks = SimpleNamespace(monotonic=lambda: 100.0, time=time.time)
    monkeypatch.setattr(cache, "time", clocks)
    tenants = cache.TenantCache(engine.database)
    before = await tenants.view(OPS.tenant)
    await put(engine, vars={"limit": 1})
    assert (await tenants.view(OPS.tenant, cache.RECENT)).revision != before.revision


class State(TypedDict, total=False):
    input: str
    output: str


async def test_audit_writes_records_the_nodes_of_a_graph_that_write(engines):
    nodes = [(name, lambda state: {"output": "ok"}) for name in ("look", "pay", "file")]
    graph = StateGraph(State).add_sequence(nodes).add_edge(START, "look")
    agent = {"graph": "flow", "model": None, "tools": [], "effects": {"look": "read", "file": "idempotent"}}
    others = {"audited": agent | {"audit": "writes"}, "plain": agent}
    engine = await engines.start(others=others, objects={"functions": {"flow": graph, "python/script": scripts.model}})
    run = await engine.run(input="A-1", agent="audited")
    assert (await engine.run(input="A-1", agent="plain")).status == run.status == "completed"
    entries = await trail(engine)
    assert sorted((entry.tool, entry.type, entry.actor) for entry in entries) == [
        (node, type, "ops") for node in ("file", "pay") for type in ("tool.finished", "tool.started")
    ]
    assert entries[0].content["version"] == run.version and entries[0].content["arguments"]["idempotency_key"]
