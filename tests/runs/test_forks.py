import asyncio

import pytest
from langgraph.graph import START, MessagesState, StateGraph

from perdure import Agent, ToolContext, flow, tool
from perdure.db.scope import Scope
from perdure.db.tables.audit import audit
from perdure.errors import Conflict, Forbidden, InvalidRequest, NotFound
from perdure.models.base import ModelReply
from perdure.requests import ForkRequest, checked
from perdure.retention import expiry, periods, trees
from perdure.retention.service import Eraser
from perdure.runs import rolling_back
from perdure.worker.forks import start_fork
from tests.retention.support import dump, holding
from tests.steps.shop import Shop
from tests.support import scripts
from tests.support.engine import OPS, person, results_of
from tests.support.scripts import call, script
from tests.support.waiting import async_until

REFUND = call("refund", order="A")


@pytest.fixture
def shop():
    return Shop()


async def started_fork(engine, run, who=OPS, key=None, **request):
    runtime = engine.runtime
    return (await start_fork(runtime.services, runtime.queue, who, run.id, checked(ForkRequest, **request), key))[0]


async def fork(engine, run, **request):
    return await engine.settled((await started_fork(engine, run, **request)).id)


async def answer(engine, run, decision="approve", **fields):
    [approval] = run.approvals
    assert approval.kind == "repeated_write"
    await engine.decide(approval, decision, **fields)
    return await engine.settled(run.id)


async def refusal(work):
    with pytest.raises(Conflict) as raised:
        await work
    return raised.value.code


async def roll_back(engine, run):
    rollback, _ = await engine.database.transact(rolling_back.request, OPS, run.id)
    return (await engine.ended(rollback.id)).output


def undoable(effects):
    async def give_back(item: str) -> None:
        effects.append(f"undo {item}")

    @tool(compensate=give_back)
    async def take(item: str) -> str:
        """Take."""
        effects.append(item)
        return item

    return take


async def test_a_corrected_result_changes_the_run_and_a_dropped_write_is_asked_about(engines, shop):
    engine = await engines.start(tools=shop.tools())
    run = await engine.run(call("lookup"), REFUND)
    forked = await fork(engine, run, from_step=2, result="corrected")
    assert f"step 4 of run {run.id}" in forked.approvals[0].reason
    forked = await answer(engine, forked, "respond", message="Paid already.")
    assert (results_of(forked), forked.forked_from) == (["corrected", "Paid already."], run.id)
    assert len(shop.effects) == 2 and await refusal(engine.resume(run.id)) == "forked"
    [entry] = await engine.database.all(Scope("acme").select(audit).where(audit.c.type == "run.forked"))
    assert (entry["actor"], entry["content"]["fork"], entry["content"]["result"]) == ("ops", forked.id, "corrected")


async def test_a_fork_has_the_history_and_files_of_its_time_and_pays_only_for_its_own_turns(engines):
    sent = []

    class Model:
        async def complete(self, request, on_text=None):
            sent.append([each["content"] for each in request.messages if each["role"] == "user"])
            return ModelReply(await scripts.model(request.messages, request.tools), input_tokens=1)

    @tool(effect="read")
    async def note(text: str, ctx: ToolContext) -> str:
        """Add to the notes."""
        before = await ctx.files.read("notes") if await ctx.files.list() else b""
        await ctx.files.write("notes", before + text.encode())
        return before.decode()

    engine = await engines.start(tools=[note], model=Model())
    first, second, _ = [await engine.run(call("note", text=text), session_id="s") for text in "abc"]
    forked = await fork(engine, second, from_step=3)
    assert sent[-1] == [first.input, second.input] and forked.session_id != "s"
    assert forked.usage.input_tokens == sum(s.usage.input_tokens for s in await engine.steps(forked.id) if s.usage) == 1
    later = await engine.run(call("note", text="d"), session_id=forked.session_id)
    assert results_of(later)[-1] == "ab"
    await fork(engine, later, from_step=3)
    assert sent[-1] == [first.input, second.input, later.input]


async def test_of_sibling_forks_that_start_together_only_one_writes_unasked(engines, shop):
    first = await engines.start(tools=shop.tools(), max_iterations=1)
    run = await first.run(call("lookup"), REFUND)
    assert run.error.code == "max_iterations"
    forks = await asyncio.gather(*(fork(first, run) for _ in range(3)))
    assert sorted(len(each.approvals) for each in forks) == [0, 1, 1]
    assert shop.effects.count(("refund", "A", 10)) == 1


async def test_an_approval_is_asked_again_if_a_sibling_has_written_meanwhile(engines, shop):
    engine = await engines.start(tools=shop.tools(), approvals={"refund": True})
    run = await engine.cancel((await engine.run(REFUND)).id)
    one, other = await fork(engine, run), await fork(engine, run)
    for each in (one, other):
        assert each.approvals[0].kind == "tool_call"
        await engine.decide(each.approvals[0])
        latest = await engine.settled(each.id)
    assert len(shop.effects) == 1
    assert (await answer(engine, latest)).status == "completed" and len(shop.effects) == 2
    assert len(set(shop.keys)) == 2


async def test_each_dropped_write_of_a_workflow_is_asked_about_whatever_its_arguments(engines, shop):
    async def workflow(input):
        found = (await flow.call("lookup")).value
        return [await flow.call("refund", order=f"{found} {n}") for n in range(2 if found == "lookup done" else 3)]

    engine = await engines.start(tools=shop.tools(), workflow=workflow)
    run = await engine.run(input="Go.")
    forked = await answer(engine, await answer(engine, await fork(engine, run, from_step=1, result="other")))
    assert forked.status == "completed" and [each[1] for each in shop.effects[3:]] == ["other 0", "other 1", "other 2"]
    again = await fork(engine, forked, from_step=4)
    assert f"step 4 of run {forked.id}" in again.approvals[0].reason
    assert (await fork(engine, forked)).output == forked.output and len(shop.effects) == 6


async def test_a_rejected_repeat_is_asked_about_again_in_other_words(engines, shop):
    async def workflow(input):
        found = (await flow.call("lookup")).value
        try:
            await flow.call("refund", order=found)
        except flow.Rejected:
            await flow.call("refund", order="again")

    engine = await engines.start(tools=shop.tools(), workflow=workflow)
    forked = await fork(engine, await engine.run(input="Go."), from_step=1, result="other")
    assert (await answer(engine, forked, "reject")).approvals[0].arguments["order"] == "again"


async def test_a_workflow_keeps_the_path_that_it_took_after_a_timeout(engines, shop):
    async def workflow(input):
        try:
            await asyncio.wait_for(flow.call("lookup"), 0.05)
        except TimeoutError:
            return (await flow.call("refund", order="late")).value

    shop.hold("lookup")
    engine = await engines.start(tools=shop.tools(), workflow=workflow)
    run = await engine.submit(input="Go.")
    await async_until(lambda: any(name == "refund" for name, *_ in shop.effects), "the refund")
    shop.release("lookup")
    ended = await engine.ended(run.id)
    made = list(shop.effects)  # on a busy machine the time is up before the lookup begins
    assert ((await fork(engine, ended)).output, shop.effects) == ("refund done", made)


@pytest.mark.parametrize("name", ["refund", "reserve"])
async def test_a_write_that_was_cut_off_may_have_taken_effect(engines, shop, name):
    shop.hold(name)
    engine = await engines.start(tools=shop.tools())
    run = await engine.submit(REFUND if name == "refund" else call(name))
    await shop.reaches(1)
    await engine.cancel(run.id)
    assert "may have taken effect" in (await fork(engine, run)).approvals[0].reason
    assert results_of(await fork(engine, run, from_step=2, result="It did.")) == ["It did."]
    shop.release(name)
    assert len(shop.effects) == 1


async def test_the_writes_of_sub_agents_count_whether_they_are_kept_or_not(engines, shop):
    engine = await engines.start(tools=shop.tools(), agents=["helper"], others={"helper": {}})
    run = await engine.run(call("call_agent", agent="helper", prompt=script(REFUND)), REFUND)
    await engine.cancel(run.id)
    dropped, kept = await fork(engine, run, from_step=2), await fork(engine, run)
    assert [(each.approvals[0].kind, each.approvals[0].agent) for each in (dropped, kept)] == [
        ("repeated_write", "helper"),
        ("repeated_write", "main"),
    ]
    assert len(shop.effects) == 1


async def test_each_write_is_undone_by_one_run_only(engines):
    engine = await engines.start(tools=[undoable(effects := [])], agents=["helper"], others={"helper": {}})
    below = call("call_agent", agent="helper", prompt=script(call("take", item="b")))
    run = await engine.run(call("take", item="a"), below, call("take", item="c"))
    first = await answer(engine, await fork(engine, run, from_step=5), "respond", message="Taken.")
    second, third = await fork(engine, first), await fork(engine, first)
    report = await roll_back(engine, run)
    assert effects[3:] == ["undo c"] and [each["reason"] for each in report["not_undone"]] == ["other_run"] * 2
    for each in (first, third):
        assert (await roll_back(engine, each))["undone"] == []
    await roll_back(engine, second)
    assert effects[3:] == ["undo c", "undo b", "undo a"]
    assert await refusal(fork(engine, run, from_step=3)) == "rolled_back"
    assert (await fork(engine, run, from_step=2)).approvals[0].kind == "repeated_write"


async def test_a_fork_takes_todays_definition_only_when_asked(engines, shop):
    old = await engines.start(tools=shop.tools(), system_prompt="Old.")
    run = await old.run(call("lookup"))
    await old.stop()
    engine = await engines.start(tools=shop.tools(), system_prompt="New.")
    pinned, current = [await fork(engine, run, from_step=3, definition=each) for each in ("pinned", "current")]
    assert run.version == pinned.version != current.version == (await engine.run()).version
    assert current.status == "completed"

    async def workflow(input):
        return None

    other = await engines.start(workflow=workflow, work=0)
    assert await refusal(fork(other, run, definition="current")) == "not_forkable"


async def test_a_graph_is_refused(engines):
    graph = StateGraph(MessagesState).add_node("only", lambda state: {}).add_edge(START, "only").compile()
    engine = await engines.start(graph="python/graph", objects={"functions": {"python/graph": graph}})
    assert await refusal(fork(engine, await engine.run(input="Go."))) == "not_forkable"


async def test_the_library_forks_with_null_as_a_result(database_url, shop):
    async with Agent(model=scripts.model, tools=shop.tools(), database_url=database_url) as agent:
        run = await agent.run(script(call("lookup")))
        assert results_of(await agent.fork(run.id, from_step=2, result=None)) == [""]
        assert results_of(await agent.fork(run.id, from_step=2)) == ["lookup done"]


async def test_of_a_fork_and_a_resume_at_once_only_one_happens(engines, shop):
    engine = await engines.start(tools=shop.tools(), approvals={"refund": True})
    run = await engine.cancel((await engine.run(REFUND)).id)
    both = await asyncio.gather(fork(engine, run), engine.resume(run.id), return_exceptions=True)
    assert [each.code for each in both if isinstance(each, Conflict)] in (["forked"], ["run_not_ended"])


async def test_bad_requests_change_nothing_and_a_key_gives_the_same_fork(engines, shop):
    engine = await engines.start(tools=shop.tools())
    run = await engine.run(call("lookup"), user_id="u")
    for request, named in [
        ({"from_step": 9}, "no step 9"),
        ({"from_step": 1, "result": "x"}, "not the call of a tool"),
        ({"result": None}, "needs from_step"),
    ]:
        with pytest.raises(InvalidRequest, match=named):
            await fork(engine, run, **request)
    for who, error in [(person(user_id="u"), Forbidden), (person(tenant="other"), NotFound)]:
        with pytest.raises(error):
            await started_fork(engine, run, who)
    assert (await engine.resume(run.id)).status == "completed"
    assert (await started_fork(engine, run, key="k")).id == (await started_fork(engine, run, key="k")).id
    assert await refusal(started_fork(engine, run, key="k", from_step=1)) == "idempotency_conflict"


async def test_a_run_expires_only_with_its_forks(engines, shop):
    engine = await engines.start(tools=shop.tools())
    run = await engine.run(REFUND)
    forked = await fork(engine, run, from_step=1)
    await engine.database.transact(periods.set_period, "acme", 86400)
    engine.database.clock.advance(2 * 86400)
    await expiry.sweep(engine.database, "acme", None)
    assert (await engine.get(run.id)).status == "completed"
    await answer(engine, forked, "reject")
    engine.database.clock.advance(2 * 86400)
    await expiry.sweep(engine.database, "acme", None)
    for each in (run, forked):
        with pytest.raises(NotFound):
            await engine.get(each.id)


async def test_a_run_that_outlives_its_fork_is_not_forked_again(engines, shop):
    engine = await engines.start(tools=shop.tools(), max_iterations=1)
    run = await engine.run(call("lookup"), REFUND, session_id="s")
    later = await engine.run(input="Hello", session_id="s")
    await fork(engine, run)
    await engine.database.transact(periods.set_period, "acme", 86400)
    engine.database.clock.advance(2 * 86400)
    await fork(engine, later)  # this keeps the first session
    await expiry.sweep(engine.database, "acme", None)
    assert await refusal(fork(engine, run)) == "run_deleted"
    assert shop.effects.count(("refund", "A", 10)) == 1


async def test_a_fork_that_outlives_its_original_is_not_resumed(engines, shop):
    engine = await engines.start(tools=shop.tools())
    run = await engine.run(REFUND)
    forked = await engine.cancel((await fork(engine, run, from_step=1)).id)
    tops = await engine.database.all(trees.top_runs(Scope("acme")))
    await engine.database.transact(trees.delete, engine.database, "acme", [top for top in tops if top["id"] == run.id])
    assert await refusal(engine.resume(forked.id)) == "run_deleted"


async def test_erasing_a_user_erases_their_forks(engines, shop, database_url):
    engine = await engines.start(tools=shop.tools())
    await engine.run(input="okapi", user_id="okapi", session_id="okapi-chat")
    run = await engine.run(call("lookup"), call("refund", order="okapi"), user_id="okapi", session_id="okapi-chat")
    waiting = await fork(engine, run, from_step=2, result="An okapi.")
    again = await fork(engine, await fork(engine, run))
    assert (waiting.status, again.status) == ("waiting", "completed")
    assert (await Eraser(engine.database).erase_user("acme", "okapi")).erased["runs"] == 5
    assert holding(database_url, "okapi") == set() and dump(database_url)["steps"] == []


async def test_a_sub_agents_step_has_its_usage_except_in_a_fork_that_kept_it(database_url):
    class Model:
        async def complete(self, request, on_text=None):
            return ModelReply(await scripts.model(request.messages, request.tools), input_tokens=7)

    async with Agent(model=Model(), agents=[Agent(name="helper", model=Model())], database_url=database_url) as agent:
        run = await agent.run(script(call("call_agent", agent="helper", prompt="Hello")))
        forked = await agent.fork(run.id, from_step=3)
        assert [step.child_usage and step.child_usage.input_tokens for step in await agent.steps(run.id)] == [
            None,
            7,
            None,
        ]
        assert [step.child_usage for step in await agent.steps(forked.id)] == [None] * 3
