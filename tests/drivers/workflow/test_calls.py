"""What each `flow` call returns and raises."""

import asyncio
import random
from decimal import Decimal

import pytest
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel

from perdure import Agent, ConfigError, Deny, flow, tool
from perdure.errors import Conflict
from perdure.requests import SignalRequest
from perdure.runs import deciding
from perdure.runs.actions import get_actions
from perdure.runs.signals import send_signal
from perdure.steps import engine as step_engine
from tests.drivers.workflow.books import DECLINED, LOST
from tests.support.engine import OPS, person
from tests.support.scripts import say, script

sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


async def caught(call):
    try:
        return await call
    except flow.Rejected as error:
        return ["rejected", error.reason, error.said]
    except flow.Failed as error:
        return ["failed", error.took_effect, str(error)]


async def test_values_keep_their_json_types_across_a_park(start, books):
    async def workflow(given):
        values = [await flow.tool("reserve", amount=given["amount"]), await flow.tool("book", note="42")]
        return [*values, await flow.tool(books.pay, 42)]

    engine = await start(workflow)
    run = await engine.run(input={"amount": 42})
    assert (run.approvals[0].arguments, run.approvals[0].decisions) == ({"amount": 42}, ("approve", "reject"))
    assert (await engine.resume(run.id, {run.approvals[0].id: True})).output == [{"reserved": 42}, "42", 42]
    assert books.done == [("reserve", 42), ("book", "42"), ("pay", 42)]


@sqlite_only
@pytest.mark.parametrize(
    ("decision", "expected"),
    [
        ({"decision": "edit", "arguments": {"amount": 4}}, [4, {"amount": 4}, True]),
        ({"decision": "respond", "message": {"by": "hand"}}, [{"by": "hand"}, {"amount": 5}, False]),
    ],
)
async def test_call_says_what_really_happened(start, decision, expected):
    async def workflow(_):
        called = await flow.call("pay", amount=5)
        return [called.value, called.arguments, called.ran]

    engine = await start(workflow)
    run = await engine.run(input={})
    assert (await engine.resume(run.id, {run.approvals[0].id: decision})).output == expected


@sqlite_only
async def test_refusals_are_rejected_and_errors_are_failed(start, books):
    async def workflow(_):
        calls = [("pay", {"amount": DECLINED}), ("pay", {"amount": "much"}), ("book", {"note": "n"})]
        return [await caught(flow.tool(name, **arguments)) for name, arguments in calls]

    engine = await start(workflow, approvals={}, policy={"prohibited": ["book"]})
    declined, unfit, prohibited = (await engine.run(input={})).output
    assert declined == ["failed", False, "pay: The bank declined it"]
    assert unfit[:2] == ["failed", False] and "amount" in unfit[2]
    assert (prohibited, books.done) == (["rejected", "prohibited", ""], [])


@sqlite_only
async def test_a_withheld_output_is_not_taken_for_a_call_that_was_not_made(engines, books):
    class Secretive:
        def after_call(self, tool, output):
            return Deny("private")

    async def workflow(_):
        return await caught(flow.tool("pay", amount=5))

    parts = {"parts": {"own:secretive": Secretive()}}
    engine = await engines.start(
        tools=books.tools(),
        workflow=workflow,
        guards=["own:secretive"],
        objects=parts | {"functions": {"python/main": workflow}},
    )
    assert (await engine.run(input={})).output[:2] == ["failed", True]


async def test_a_lost_answer_is_put_to_a_person_and_an_equal_call_is_no_repeat(start, books):
    async def workflow(_):
        return [await flow.tool("pay", amount=amount) for amount in (5, 5, LOST)]

    engine = await start(workflow, approvals={})
    run = await engine.run(input={})
    (asked,) = run.approvals
    assert asked.kind == "unknown_outcome"
    await engine.decide(asked, "respond", message="found")
    assert (await engine.ended(run.id)).output == [5, 5, "found"]
    assert books.done == [("pay", 5), ("pay", 5), ("pay", LOST)]


async def test_questions_signals_sleeps_and_steps_are_recorded_once(start):
    drawn = []

    def draw():
        drawn.append(random.random())
        return drawn[-1]

    async def workflow(_):
        ticket = await flow.step(draw)
        order = await flow.ask("Which order?", int, roles=["clerk"])
        refused = await caught(flow.ask("Sure?"))
        await flow.sleep(0.01)
        try:
            await flow.signal("never", timeout=0.01)
        except TimeoutError:
            return [ticket, order, refused, await flow.signal("shipped")]

    engine = await start(workflow)
    run = await engine.run(input={})
    await engine.database.transact(send_signal, OPS, run.id, SignalRequest(name="shipped", payload={"id": 7}))
    await engine.decide(run.approvals[0], "respond", person("cleo", "approver", "clerk"), message=4711)
    second = (await engine.settled(run.id)).approvals[0]
    await engine.decide(second, "reject", message="No.")
    assert (await engine.ended(run.id)).output == [*drawn, 4711, ["rejected", "rejected", "No."], {"id": 7}]
    kinds = ["function", "question", "question", "sleep", "signal", "signal"]
    assert [step.kind for step in await engine.steps(run.id)] == kinds


async def test_workflows_and_agents_call_each_other(start):
    async def doubler(given):
        if given["n"] < 0:
            raise ValueError("negative")
        return {"n": 2 * given["n"]}

    async def workflow(_):
        said = await flow.agent("clerk", script(say("Matched.")))
        return [said, await flow.agent("doubler", {"n": 2}), await caught(flow.agent("doubler", {"n": -1}))]

    engine = await start(workflow, agents=["clerk", "doubler"], others={"clerk": {}, "doubler": {"workflow": doubler}})
    said, doubled, failed = (await engine.ended((await engine.submit(input={})).id)).output
    assert (said, doubled, failed[0]) == ("Matched.", {"n": 4}, "failed") and "negative" in failed[2]


async def test_a_resume_tries_again_the_step_that_ended_the_run(start, books):
    answers = [ConnectionError("down"), 3]

    def rate():
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    async def workflow(_):
        await flow.tool("reserve", amount=1)
        return await flow.tool("pay", amount=await flow.step(rate))

    engine = await start(workflow)
    run = await engine.run(input={})
    assert (run.error.code, run.error.message) == ("workflow_error", "Failed: rate: ConnectionError: down")
    run = await engine.resume(run.id)
    assert (await engine.resume(run.id, {run.approvals[0].id: True})).output == 3
    assert books.done == [("reserve", 1), ("pay", 3)]


@sqlite_only
async def test_arguments_reach_the_tool_as_they_were_given(engines):
    class Change(BaseModel):
        name: str | None = None
        limit: Decimal | None = None

    @tool
    def update(change: Change) -> list:
        return [sorted(change.model_fields_set), str(change.limit)]

    async def workflow(_):
        return await flow.tool(update, change=Change(limit=Decimal("0.10000000000000000001")))

    run = await (await engines.start(tools=[update], workflow=workflow)).run(input={})
    assert run.output == [["limit"], "0.10000000000000000001"]


@sqlite_only
@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: flow.tool("pya", amount=1), "under the `tools`"),
        (lambda: flow.tool("pay", amount=object()), "is not JSON"),
        (lambda: flow.agent("nobody", "Hello"), "under the `agents`"),
        (lambda: flow.ask("Who?", role="clerk"), "role"),
        (lambda: flow.ask("Who?", {"type": "whole"}), "not a JSON Schema"),
        (lambda: flow.sleep("soon"), "a text like 4h"),
        (lambda: flow.step(object), "is not JSON"),
        (lambda: flow.step(tool(lambda: 1, name="pay")), "without its gates"),
        (lambda: tool(lambda: 1, name="pay")(), "Use `await flow.tool('pay', ...)`"),
        (lambda: asyncio.to_thread(tool(lambda: 1, name="pay")), "without its gates"),
        (lambda: flow.step(lambda: tool(lambda: 1, name="pay")()), "without its gates"),
        (lambda: flow.tool("book", note="x" * 16_000_000), "longer than 16,000,000"),
        (lambda: flow.ask("x" * 1_000_001), "longer than 1,000,000"),
        (lambda: flow.step(flow.sleep, 1), "a function given to flow.step"),
    ],
)
async def test_a_mistake_fails_the_run_and_says_what_to_do(start, books, mistake, advice):
    async def workflow(_):
        await mistake()

    run = await (await start(workflow)).run(input={})
    assert (run.error.code, books.done) == ("workflow_error", []) and advice in run.error.message


@sqlite_only
async def test_a_run_is_refused_past_its_limit_of_steps(start, monkeypatch):
    async def workflow(_):
        while True:
            await flow.step(int)

    monkeypatch.setattr(step_engine, "MAX_STEPS", 20)
    engine = await start(workflow)
    run = await engine.run(input={})
    assert (run.error.code, len(await engine.steps(run.id))) == ("too_many_steps", 20)
    assert (await get_actions(engine.database, OPS, run.id)).retry.code == "not_resumable"
    with pytest.raises(Conflict, match="would fail again"):
        await engine.database.transact(deciding.retry, OPS, run.id)


async def test_flow_outside_a_run_says_where_it_works():
    with pytest.raises(RuntimeError, match=r"Agent\(workflow="):
        await flow.sleep(1)


async def test_the_library_runs_a_workflow_and_refuses_a_sync_one(sqlite_url, books):
    async def workflow(given):
        return [await flow.tool("pay", **given), flow.context().user_id]

    async with Agent(workflow=workflow, tools=books.tools(), database_url=sqlite_url) as agent:
        assert (await agent.run({"amount": 5}, user_id="u1")).output == [5, "u1"]
    with pytest.raises(ConfigError, match="async def"):
        async with Agent(workflow=lambda given: given, database_url=sqlite_url):
            pass


@sqlite_only
async def test_a_model_is_sent_an_object_as_json_text(engines):
    engine = await engines.start(
        model=lambda messages, tools: {"role": "assistant", "content": messages[-1]["content"]}
    )
    run = await engine.run(input={"order": "A-1"})
    assert (run.input, run.output) == ({"order": "A-1"}, '{"order":"A-1"}')


@sqlite_only
async def test_a_long_argument_of_a_step_is_not_stored_and_a_long_output_is_refused(start):
    async def workflow(_):
        assert flow.patched("odd \0\ud800 name")
        return "x" * await flow.step(len, "x" * 20_000) * 1000

    engine = await start(workflow)
    run = await engine.run(input={})
    assert "output is longer than 16,000,000" in run.error.message
    assert len(str((await engine.steps(run.id))[0].arguments)) < 100


@sqlite_only
async def test_only_another_tool_may_call_a_tools_function_in_a_run(engines, books):
    tools = books.tools()

    @tool
    async def settle() -> int:
        """Pay a little."""
        return await books.pay(None, 1)

    async def code(_):
        await flow.tool(settle)
        await books.pay(None, 900)

    graph = StateGraph(MessagesState).add_node(code).add_edge(START, "code").compile()
    for kind in ({"workflow": code}, {"graph": "graph", "objects": {"functions": {"graph": graph}}}):
        engine = await engines.start(tools=[*tools, settle], approvals={"pay": True}, **kind)
        assert "Use `await flow.tool('pay', ...)`" in (await engine.run(input="go")).error.message
        await engine.stop()
    assert await books.pay(None, 2) == 2
    assert books.done == [("pay", 1), ("pay", 1), ("pay", 2)]
