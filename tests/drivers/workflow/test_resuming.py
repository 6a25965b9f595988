"""A resume tries again the calls that failed last."""

import asyncio

import pytest

from perdure import Agent, ToolError, flow, tool
from perdure.testing import start_run
from tests.drivers.workflow.books import DECLINED, SLOW
from tests.support.waiting import async_until


async def test_a_fallback_that_failed_need_not_be_asked_for_again(engines):
    is_down = True

    def look_up(source):
        if is_down:
            raise ConnectionError(f"{source} is down")
        return source

    async def workflow(_):
        try:
            found = await flow.step(look_up, "first")
        except flow.Failed:
            found = await flow.step(look_up, "second")
        await flow.ask("Go on?")
        return found

    engine = await engines.start(workflow=workflow)
    run = await engine.run(input="go")
    assert run.status == "failed"
    is_down = False
    run = await engine.resume(run.id)
    assert (await engine.resume(run.id, {run.approvals[0].id: True})).output == "first"


@pytest.mark.parametrize(("error", "tries"), [(ToolError("The bank is closed"), 2), (ValueError("halfway"), 1)])
async def test_a_tool_is_tried_again_only_if_it_did_nothing(engines, error, tries):
    made = []

    @tool
    async def pay() -> str:
        """Pay."""
        made.append("pay")
        if len(made) == 1:
            raise error
        return "paid"

    async def workflow(_):
        return await flow.tool(pay)

    engine = await engines.start(tools=[pay], workflow=workflow, approvals={"pay": True})
    run = await engine.run(input="go")
    assert (await engine.resume(run.id, {run.approvals[0].id: True})).status == "failed"
    run = await engine.resume(run.id)
    if tries == 2:
        assert len(made) == 1  # the new call needs an approval of its own
        run = await engine.resume(run.id, {run.approvals[0].id: True})
    assert (len(made), run.output) == (tries, "paid" if tries == 2 else None)


async def test_a_failure_that_the_code_handled_stands():
    answers = [0, 1]

    async def workflow(_):
        try:
            return await flow.step(lambda: 1 / answers.pop(0))
        except flow.Failed:
            return await flow.ask("What is the rate?")

    async with start_run(Agent(workflow=workflow), "go") as run:
        await run.cancel()
        await run.resume()
        await run.respond(7)
        assert run.output == 7


def failing_once(books):
    """A step that fails the first time, once the slow payment has begun. The payment ends after it."""
    tries = []

    async def rate():
        tries.append(True)
        if len(tries) == 1:
            await async_until(lambda: ("pay", SLOW) in books.done, "the payment")
            asyncio.get_running_loop().call_later(0.1, books.bank_answers.set)
            raise ConnectionError("down")
        return 3

    return rate


async def test_a_failure_that_cancelled_its_siblings_is_tried_again_with_them(start, books):
    rate = failing_once(books)

    async def workflow(_):
        calls = [flow.step(rate), flow.tool("pay", amount=SLOW), flow.ask("Go on?"), flow.tool("reserve", amount=1)]
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(call) for call in calls]
        return [task.result() for task in tasks]

    engine = await start(workflow, approvals={})
    run = await engine.run(input="go")
    assert run.error.code == "workflow_error"
    run = await engine.resume(run.id)
    run = await engine.resume(run.id, {run.approvals[0].id: True})
    assert run.output == [3, SLOW, True, {"reserved": 1}]
    assert sorted(books.done) == [("pay", SLOW), ("reserve", 1)]


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_a_failure_that_cancelled_a_child_run_stands(start, books):
    async def clerk(_):
        await flow.tool("reserve", amount=1)
        await flow.ask("Go on?")

    async def workflow(_):
        async with asyncio.TaskGroup() as group:
            group.create_task(flow.agent("clerk", "go"))
            group.create_task(flow.tool("pay", amount=DECLINED))

    engine = await start(workflow, agents=["clerk"], others={"clerk": {"workflow": clerk, "tools": ["reserve"]}})
    run = await engine.until((await engine.submit(input="go")).id, lambda run: len(run.approvals) == 2)
    await engine.decide(next(each for each in run.approvals if each.tool == "pay"))
    await engine.ended(run.id)
    assert ((await engine.resume(run.id)).status, books.done) == ("failed", [("reserve", 1)])
