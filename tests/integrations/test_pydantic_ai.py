"""What is particular to Pydantic AI."""

import asyncio
import random
from contextvars import ContextVar
from typing import Annotated

import pytest
from langgraph.func import entrypoint
from pydantic import AfterValidator
from pydantic_ai import ApprovalRequired, BinaryContent, DeferredToolRequests, ModelRetry, RunContext, Tool, ToolReturn
from pydantic_ai.capabilities import ModelFallback
from pydantic_ai.toolsets import FunctionToolset

from perdure import flow
from tests.integrations.clerks import BROKEN, SLOW, as_graph, pydantic_agent, pydantic_model
from tests.support.provider import Call, Hold, Status, Turn

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def asking(clerk, **options):
    """The question parks the run, so its output comes from a replay."""

    async def workflow(text):
        result = await clerk.run(text, **options)
        await flow.ask("Go on?")
        return result.output

    return workflow


async def replayed(engine, prompt):
    return await woken(engine, await engine.run(input=prompt))


async def woken(engine, run):
    assert run.status == "waiting", run
    await engine.decide(run.approvals[0])
    return await engine.ended(run.id)


def calls(name, **arguments):
    return Turn(calls=[Call(name, arguments)])


async def test_outside_a_run_the_agent_works_as_before(database_url, provider, bank):
    result = await pydantic_agent(provider, bank.tools()).run(provider.script(calls("wire", amount=5), "Paid."))
    assert (result.output, bank.done, bank.keys) == ("Paid.", [("wire", 5)], [None])


async def test_model_retry_says_that_nothing_happened_and_counts_as_a_retry(engines, provider):
    tries = []

    def pay(ctx: RunContext, amount: int) -> str:
        tries.append(ctx.retry)
        if not ctx.retry:
            raise ModelRetry("The bank is busy")
        return "paid"

    engine = await engines.start(workflow=asking(pydantic_agent(provider, [pay])))
    prompt = provider.script(calls("pay", amount=5), calls("pay", amount=5), "Paid.")
    assert ((await replayed(engine, prompt)).output, tries) == ("Paid.", [0, 1])
    assert "The bank is busy" in provider.requests_for(prompt)[1].tool_results[0]


async def test_a_second_conversation_is_asked_about_the_first_ones_idempotent_call(engines, provider):
    paid = []

    def pay(amount: int) -> None:
        paid.append(amount)

    clerk = pydantic_agent(provider, [Tool(pay, metadata={"effect": "idempotent"})])

    async def workflow(text):
        return [(await clerk.run(text)).output for _ in range(2)]

    run = await (await engines.start(workflow=workflow)).run(input=provider.script(calls("pay", amount=5), "Paid."))
    assert ([approval.kind for approval in run.approvals], paid) == (["repeated_write"], [5])


async def test_a_write_that_raised_is_told_to_the_model_and_not_repeated_unasked(engines, provider, bank):
    engine = await engines.start(workflow=asking(pydantic_agent(provider, bank.tools())))
    run = await engine.run(input=(prompt := provider.script(*[calls("wire", amount=BROKEN)] * 2)))
    assert (run.approvals[0].kind, len(bank.done)) == ("repeated_write", 1)
    assert "the bank is confused" in provider.requests_for(prompt)[-1].tool_results[0]


@pytest.mark.parametrize(("of_tool", "of_agent"), [(0.2, None), (None, 0.2)])
async def test_its_own_timeout_leaves_the_outcome_unknown(engines, provider, bank, of_tool, of_agent):
    clerk = pydantic_agent(provider, [Tool(bank.tools()[1], timeout=of_tool)], tool_timeout=of_agent)
    engine = await engines.start(workflow=asking(clerk))
    run = await engine.run(input=provider.script(calls("wire", amount=SLOW), "Paid."))
    assert run.approvals[0].kind == "unknown_outcome"
    bank.answers.set()
    run = await engine.until(run.id, lambda run: [each.kind for each in run.approvals] == ["input"])
    assert ((await woken(engine, run)).output, len(bank.done)) == ("Paid.", 1)


async def test_a_tool_has_its_context_and_its_arguments_are_validated_once(engines, provider):
    seen, desk = [], ContextVar("desk")

    def pay(ctx: RunContext, cents: Annotated[int, AfterValidator(lambda dollars: 100 * dollars)]) -> None:
        seen.append((cents, ctx.deps, desk.get()))

    clerk = pydantic_agent(provider, [pay])

    async def workflow(text):
        desk.set("front")
        return (await clerk.run(text, deps="acme")).output

    engine = await engines.start(workflow=workflow, approvals={"pay": True})
    run = await engine.run(input=provider.script(calls("pay", cents=5), calls("pay", cents=6), "Paid."))
    run = await engine.resume(run.id, {run.approvals[0].id: True})
    await engine.decide(run.approvals[0], "edit", arguments={"cents": 7})
    assert (await engine.ended(run.id)).output == "Paid."
    assert seen == [(500, "acme", "front"), (700, "acme", "front")]


async def test_a_file_from_a_tool_reaches_the_model(engines, provider):
    def scan() -> ToolReturn:
        return ToolReturn("scanned", content=[BinaryContent(b"\x89PNG\xff", media_type="image/png")])

    engine, prompt = (
        await engines.start(workflow=asking(pydantic_agent(provider, [scan]))),
        provider.script(calls("scan")),
    )
    assert (await replayed(engine, prompt)).status == "completed"
    assert "data:image/png;base64,iVBOR/8=" in str(provider.requests_for(prompt)[-1].messages)


async def test_a_deferred_call_is_deferred_in_a_replay_too(engines, provider):
    def pay() -> str:
        raise ApprovalRequired({"why": "large"})

    clerk = pydantic_agent(provider, [pay], output_type=[str, DeferredToolRequests])
    run = await replayed(await engines.start(workflow=asking(clerk)), provider.script(calls("pay")))
    assert list(run.output["metadata"].values()) == [{"why": "large"}]


async def test_a_fallback_replays_and_a_resume_starts_from_the_first_model(engines, provider):
    clerk = pydantic_agent(provider, [], ModelFallback(pydantic_model(provider, "gpt-4o")))
    engine = await engines.start(workflow=asking(clerk))
    assert (await replayed(engine, provider.script(Turn("One.", faults=[Status(503)])))).output == "One."

    run = await engine.run(input=(prompt := provider.script(Turn("Two.", faults=[Status(503), Status(503)]))))
    assert run.status == "failed"
    assert (await woken(engine, await engine.resume(run.id))).output == "Two."
    assert [each.body["model"] for each in provider.requests_for(prompt)] == ["gpt-4o-mini", "gpt-4o", "gpt-4o-mini"]


async def test_equal_prompts_side_by_side_keep_their_own_replies(engines, provider):
    clerk, delays = pydantic_agent(provider, []), [0.1, 0, 0, 0.1]
    clerk.instructions(lambda ctx: ctx.deps)
    provider.default = lambda request: Turn(request.messages[0]["content"])

    async def ask(name):
        await asyncio.sleep(delays.pop(0))
        return (await clerk.run("Who am I?", deps=name)).output

    async def workflow(_):
        answers = await asyncio.gather(ask("Ann"), ask("Bob"))
        await flow.ask("Go on?")
        return answers

    assert (await replayed(await engines.start(workflow=workflow), "go")).output == ["Ann", "Bob"]


async def test_a_tool_that_is_not_durable_can_delegate(engines, provider, bank):
    deputy, inner = pydantic_agent(provider, bank.tools()), provider.script(calls("wire", amount=5), "Paid.")

    async def delegate() -> str:
        return (await deputy.run(inner)).output

    clerk = pydantic_agent(provider, [Tool(delegate, durable=False), Tool(delegate, name="hidden")])
    engine = await engines.start(workflow=asking(clerk), effects={"*": "write"}, policy={"default_deny": True})
    prompt = provider.script(calls("hidden"), calls("delegate"), "Done.")
    run = await engine.run(input=prompt)
    for name in ("hidden", "delegate", "wire"):
        assert (run.approvals[0].tool, bank.done) == (name, [])
        run = await engine.resume(run.id, {run.approvals[0].id: True})
    assert ((await woken(engine, run)).output, bank.done) == ("Done.", [("wire", 5)])
    refused, answered = provider.requests_for(prompt)[-1].tool_results
    assert ("can't record this agent" in refused, answered) == (True, "Paid.")


async def test_code_may_stop_waiting_for_a_model(engines, provider):
    clerk, hold = pydantic_agent(provider, []), Hold()

    async def workflow(text):
        try:
            async with asyncio.timeout(1):
                return (await clerk.run(text)).output
        except TimeoutError:
            hold.release()
            await flow.ask("Go on?")
            return "too slow"

    prompt = provider.script(Turn("Late.", hold=hold))
    assert (await replayed(await engines.start(workflow=workflow), prompt)).output == "too slow"
    assert len(provider.requests_for(prompt)) == 1


async def test_another_prompt_never_gets_the_recorded_reply(engines, provider):
    clerk = pydantic_agent(provider, [])

    async def workflow(text):
        await clerk.run(f"{text} {random.random()}")
        await flow.ask("Go on?")

    run = await replayed(await engines.start(workflow=workflow), provider.script("Hello."))
    assert (run.error.code, "model" in run.error.message) == ("workflow_changed", True)


async def test_a_gate_holds_for_a_tool_that_is_known_only_in_a_run(engines, provider, bank):
    clerk = pydantic_agent(provider, [], toolsets=[lambda ctx: FunctionToolset(bank.tools())])
    engine = await engines.start(workflow=asking(clerk), approvals={"wire": True})
    run = await engine.run(input=provider.script(calls("wire", amount=5)))
    assert (run.approvals[0].tool, bank.done) == ("wire", [])


async def test_an_agent_works_in_a_graphs_node(engines, provider, bank):
    clerk = pydantic_agent(provider, bank.tools())

    @entrypoint()
    async def graph(given):
        return (await clerk.run(given["text"])).output

    engine = await engines.start(**as_graph(graph), approvals={"wire": True}, effects={"balance": "read"})
    run = await engine.run(input={"text": provider.script(calls("wire", amount=5), "Paid.")})
    assert ((await woken(engine, run)).output, bank.done) == ("Paid.", [("wire", 5)])


async def test_cached_tokens_cost_less(engines, provider):
    usage = {"prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": 1010}
    turn = Turn("Hello.", usage=usage | {"prompt_tokens_details": {"cached_tokens": 800}})
    run = await (await engines.start(workflow=asking(pydantic_agent(provider, [])))).run(input=provider.script(turn))
    assert run.usage.cost_usd == pytest.approx((200 * 0.15 + 800 * 0.075 + 10 * 0.6) / 1e6)


async def test_a_later_run_of_the_session_sees_only_the_output(engines, provider, bank):
    heard = []

    async def model(messages, tools):
        heard.extend(message["role"] for message in messages)
        return {"content": "Hello."}

    clerk = pydantic_agent(provider, bank.tools())
    engine = await engines.start(workflow=asking(clerk), model=model, others={"chat": {}})
    run = await replayed(engine, provider.script(calls("wire", amount=5), "Paid."))
    await engine.run(input="Thanks", agent="chat", session_id=run.session_id)
    assert [role for role in heard if role != "system"] == ["user", "assistant", "user"]
