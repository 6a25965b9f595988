"""Users' own graphs."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psycopg
import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.base import id as checkpoint_ids
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from pydantic import BaseModel

from perdure import ConfigError, call_agent, node_context
from perdure.drivers.checkpoints import STRICT, Checkpoints
from perdure.errors import InvalidRequest
from perdure.runs import rows
from perdure.runs.commits import RunLost
from tests.steps.shop import Shop
from tests.support.graphs import Order, State, answer, on_sqlite, sequence
from tests.support.scripts import call, fail, say, script
from tests.support.waiting import async_until


async def test_each_interrupt_is_answered_once_across_restarts(hosting):
    made = []

    def create(state):
        made.append(node_context().user_id)
        return {"order": Order(id=state["input"])}

    def ask(state):
        return {"output": [state["order"].id, interrupt("Plan?"), interrupt({"seats": "?"}), interrupt("Sure?")]}

    engine = await hosting(sequence(create, ask))
    run = await engine.run(input="A\x001", user_id="ann")
    assert [(a.kind, a.arguments) for a in run.approvals] == [("input", {"value": "Plan?"})]
    await engine.stop()
    engine = await hosting(sequence(create, ask))
    run = await answer(engine, run, None)
    await engine.cancel(run.id)
    run = await answer(engine, await engine.resume(run.id), 5)
    run = await engine.resume(run.id, {run.approvals[0].id: False})
    assert (run.output, made) == (["A\x001", None, 5, False], ["ann"])
    assert {"node.started", "node.finished"} <= {event.type for event in await engine.events(run.id)}


async def test_a_graph_does_not_go_back_on_a_worker_whose_clock_is_behind(hosting, monkeypatch):
    visits = []

    def move_to_a_host(seconds_ahead):
        clock = SimpleNamespace(time_ns=lambda: time.time_ns() + seconds_ahead * 10**9)
        monkeypatch.setattr(checkpoint_ids, "time", clock)
        monkeypatch.setattr(checkpoint_ids, "_last_v6_timestamp", None)

    def first(state):
        return {"notes": [interrupt("First?")]}

    def write(state):
        visits.append(state["notes"])

    def last(state):
        return {"output": [*state["notes"], interrupt("Last?")]}

    engine = await hosting(sequence(first, write, last))
    move_to_a_host(240)
    run = await engine.run(input="go")
    move_to_a_host(0)
    run = await answer(engine, await answer(engine, run, "one"), "two")
    assert (run.status, run.output, visits) == ("completed", ["one", "two"], [["one"]])


async def test_an_answer_is_not_given_again_to_the_next_question_after_a_cut_off(hosting):
    keys, blocked = [], True

    async def ask(state):
        first = interrupt("First?")
        keys.append(node_context().idempotency_key)
        if blocked:
            await asyncio.Event().wait()
        return {"output": [first, interrupt("Second?")]}

    engine = await hosting(sequence(ask), effects={"ask": "idempotent"}, settings={"drain_seconds": 0.5})
    run = await engine.run(input="Go.")
    await engine.decide(run.approvals[0], "respond", message="one")
    await async_until(lambda: keys, "the node")
    await engine.stop()
    blocked = False
    engine = await hosting(sequence(ask), effects={"ask": "idempotent"})
    assert (await answer(engine, await engine.settled(run.id), "two")).output == ["one", "two"]
    assert len(keys) == 3 and len(set(keys)) == 1


async def test_branches_and_subgraphs_get_their_own_answers(hosting):
    def inner(state):
        return {"notes": [f"inner {interrupt('inner')} {interrupt('inner again')}"]}

    def beside(state):
        return {"notes": [f"beside {interrupt('beside')}"]}

    def join(state):
        return {"output": sorted(state["notes"])}

    graph = StateGraph(State).add_node("sub", sequence(inner).compile()).add_node(beside).add_node(join)
    graph.add_edge(START, "sub").add_edge(START, "beside").add_edge(["sub", "beside"], "join")
    engine = await hosting(graph.compile())
    run = await engine.run(input="Go.")
    assert len(run.approvals) == 2
    while run.approvals:
        run = await answer(engine, run, *(approval.arguments["value"].upper() for approval in run.approvals))
    assert run.output == ["beside BESIDE", "inner INNER INNER AGAIN"]


async def test_an_answer_of_the_wrong_form_is_refused_and_the_question_stays(hosting):
    def ask(state):
        return {"output": interrupt("Which?", response_schema=Order).id}

    engine = await hosting(sequence(ask))
    run = await engine.run(input="Go.")
    with pytest.raises(InvalidRequest, match="not of the form"):
        await answer(engine, run, {"ident": "A"})
    assert (await answer(engine, run, {"id": "A"})).output == "A"


async def test_a_node_calls_an_agent_once_and_its_gates_pass_down(hosting):
    shop = Shop()

    def work(state):
        paid = call_agent("clerk", script(call("refund", order="A"), say("Paid.")))
        return {"output": [paid, interrupt("Fine?"), call_agent("clerk", "Echo.")]}

    engine = await hosting(
        sequence(work), tools=shop.tools(), agents=["clerk"], others={"clerk": {}}, approvals={"refund": True}
    )
    run = await engine.run(input="Go.")
    for kind in ("tool_call", "input"):
        assert run.approvals[0].kind == kind
        run = await engine.resume(run.id, {run.approvals[0].id: True})
    assert (run.output, len(shop.effects)) == (["Paid.", True, "Echo."], 1)


async def test_a_failed_or_undeclared_child_fails_the_graph(hosting):
    def work(state):
        return {"output": call_agent(state["input"], script(fail("no model")))}

    engine = await hosting(sequence(work), agents=["clerk"], others={"clerk": {}, "other": {}})
    assert (await engine.run(input="clerk")).error.code == "model_error"
    assert "not among" in (await engine.run(input="other")).error.message


async def test_a_node_that_raises_fails_the_run_and_resume_runs_only_that_node_again(hosting):
    visits = []

    def first(state):
        visits.append("first")

    def second(state):
        visits.append("second")
        return {"output": 1 / (len(visits) - 2)}

    engine = await hosting(sequence(first, second))
    run = await engine.run(input="Go.")
    assert (run.error.code, run.error.message) == ("graph_error", "ZeroDivisionError: division by zero")
    assert ((await engine.resume(run.id)).output, visits) == (1, ["first", "second", "second"])


async def test_a_drain_finishes_the_node_in_flight_and_starts_no_other(hosting):
    visits, release = [], asyncio.Event()

    async def first(state):
        visits.append("first")
        await release.wait()

    async def second(state):
        visits.append("second")
        return {"output": "done"}

    engine = await hosting(sequence(first, second), settings={"drain_seconds": 30})
    run = await engine.submit(input="Go.")
    await async_until(lambda: visits, "the first node")
    engine.runtime.worker.stop_claiming()
    release.set()
    await engine.stop()
    assert visits == ["first"]
    assert ((await (await hosting(sequence(first, second))).ended(run.id)).output, visits) == (
        "done",
        ["first", "second"],
    )


async def test_a_graph_on_messages_hears_its_session(hosting):
    def reply(state):
        return {"messages": [AIMessage("|".join(message.content for message in state["messages"]))]}

    engine = await hosting(sequence(reply, state=MessagesState))
    assert [(await engine.run(input=word, session_id="s")).output for word in "ab"] == ["a", "a|a|b"]


async def test_a_stale_worker_writes_no_checkpoint(hosting):
    def ask(state):
        interrupt("?")

    async def write(saver):
        raise AssertionError("the fence let it through")

    engine = await hosting(sequence(ask))
    held = await rows.find(engine.database, "acme", (await engine.run(input="Go.")).id)
    checkpoints = Checkpoints(engine.database)
    with pytest.raises(RunLost):
        await checkpoints.write_fenced(held, STRICT, write)
    await checkpoints.aclose()


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
async def test_a_connection_that_is_ended_at_a_checkpoints_commit_does_not_fail_the_run(hosting, monkeypatch):
    errors, put = [psycopg.InternalError("received 2 results from command 'COMMIT'")], AsyncPostgresSaver.aput

    async def cut_off_once(*arguments):
        if errors:
            raise errors.pop()
        return await put(*arguments)

    def reply(state):
        return {"messages": [AIMessage("Done.")]}

    monkeypatch.setattr(AsyncPostgresSaver, "aput", cut_off_once)
    run = await (await hosting(sequence(reply, state=MessagesState))).run(input="Go.")
    assert (run.output, errors) == ("Done.", [])


@on_sqlite
async def test_what_is_no_graph_is_a_config_problem(hosting):
    for graph, problem in ((print, "not a LangGraph"), (StateGraph(State), "does not compile")):
        with pytest.raises(ConfigError, match=problem):
            await hosting(graph)


async def test_a_run_parked_in_a_node_that_is_gone_fails_rather_than_skip_it(hosting):
    def ask(state):
        interrupt("?")

    def renamed(state): ...

    old = await hosting(sequence(ask))
    run = await old.run(input="Go.")
    await old.stop()
    new = await hosting(sequence(renamed), settings={"incompatible_seconds": 0.1})
    assert "the node 'ask'" in (await new.resume(run.id, {run.approvals[0].id: True})).error.message


@on_sqlite
async def test_a_node_cant_get_round_a_prohibition_on_call_agent(hosting):
    def work(state):
        call_agent("clerk", "Hello.")

    engine = await hosting(
        sequence(work), agents=["clerk"], others={"clerk": {}}, policy={"prohibited": ["call_agent"]}
    )
    assert "prohibits call_agent" in (await engine.run(input="Go.")).error.message


@on_sqlite
async def test_blocking_nodes_of_many_runs_run_at_once(hosting):
    together = threading.Barrier(40, timeout=25)

    def meet(state):
        together.wait()

    engine = await hosting(sequence(meet))
    runs = await asyncio.gather(*(engine.run(input="Go.") for _ in range(40)))
    assert {run.status for run in runs} == {"completed"}


async def test_a_sync_node_can_invoke_a_subgraph_that_asks(hosting):
    def ask(state):
        return {"output": [state["input"], interrupt("Plan?")]}

    inner = sequence(ask).compile()

    def outer(state):
        return inner.invoke(state)

    engine = await hosting(sequence(outer))
    assert (await answer(engine, await engine.run(input="Go."), "gold")).output == ["Go.", "gold"]


@on_sqlite
async def test_an_async_node_that_would_block_on_a_subgraph_is_told_so(hosting):
    def nothing(state): ...

    async def outer(state):
        return sequence(nothing).compile().invoke(state)

    assert "ainvoke()" in (await (await hosting(sequence(outer))).run(input="Go.")).error.message


@on_sqlite
async def test_a_graph_with_input_and_messages_returns_its_state(hosting):
    class Both(MessagesState):
        input: str
        total: int

    def add(state):
        return {"messages": [AIMessage("Noted.")], "total": 7}

    output = (await (await hosting(sequence(add, state=Both))).run(input="Go.")).output
    assert (output["total"], output["messages"][0]["content"]) == (7, "Noted.")


@on_sqlite
@pytest.mark.parametrize("in_subgraph", [False, True])
async def test_the_context_has_its_schemas_defaults(hosting, in_subgraph):
    class Shop(BaseModel):
        country: str = "NO"

    def read(state, runtime):
        return {"output": runtime.context.country}

    graph = StateGraph(State, context_schema=Shop).add_node(read).add_edge(START, "read")
    if in_subgraph:
        graph = StateGraph(State).add_node("inner", graph.compile()).add_edge(START, "inner")
    assert (await (await hosting(graph)).run(input="Go.")).output == "NO"


@on_sqlite
async def test_the_hosts_executor_and_its_own_graphs_are_left_alone(hosting):
    def where(state):
        return {"output": threading.current_thread().name}

    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2, thread_name_prefix="host"))
    assert (await (await hosting(sequence(where))).run(input="Go.")).output == "perdure-call"
    assert (await sequence(where).compile().ainvoke({"input": "Go."}))["output"].startswith("host")
