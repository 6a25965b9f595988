import io
from datetime import UTC, datetime

from perdure import ConsoleListener, Event, EventListener
from tests.library.support import REFUND, on_sqlite
from tests.support.waiting import async_until


def event(type, parents=(), **data):
    return Event(id=1, type=type, at=datetime.now(UTC), run_id="r", agent="a", parents=parents, data=data)


async def test_each_event_is_told_once_across_resumes_and_agents(agents):
    seen = []
    async with agents(listeners=[seen.append]) as first:
        run = await first.run(REFUND, run_id="r")
        await first.run(REFUND, run_id="r")
        await first.cancel(run.id)
        run = await first.resume(run.id)
    later = agents(listeners=[seen.append])
    await later.resume(run.id, {run.approvals[0].id: True})
    assert seen[-1].type == "run.completed"
    assert seen == [event async for event in agents().follow(run.id)]


@on_sqlite
async def test_a_failing_listener_harms_neither_the_run_nor_other_listeners(agents, caplog):
    seen = []

    def exits(event):
        event.data.clear()
        raise SystemExit

    async def raises(event):
        raise ValueError("broken")

    run = await agents(approvals=None, listeners=[exits, raises, seen.append]).run(REFUND)
    assert (run.output, seen[-1].data["output"]) == ("Refunded.", "Refunded.")
    assert "A listener failed" in caplog.text


@on_sqlite
async def test_a_listener_may_act_on_a_run_that_nobody_awaits(agents):
    seen = []

    async def cancels(event):
        seen.append(event.type)
        if event.type == "approval.requested":
            await agent.cancel(event.run_id)

    agent = agents(listeners=[cancels])
    await agent.start(REFUND)
    await async_until(lambda: "run.cancelled" in seen, "the cancel")


def test_the_base_class_filters():
    class Types(EventListener):
        def on_event(self, event):
            return event.type

    listener = Types(types="tool.*", exclude=["*.retrying"], include_nested=False)
    events = [event("tool.started"), event("tool.retrying"), event("run.started"), event("tool.finished", ["p"])]
    assert [listener(each) for each in events] == ["tool.started", None, None, None]


def test_the_console_shows_nesting_and_keeps_text_as_text():
    file = io.TextIOWrapper(io.BytesIO(), encoding="ascii", newline="\n")
    listener = ConsoleListener(file=file)
    listener(event("tool.finished", ["p", "q"], tool="t", is_error=False, result="\x1b[2Jé\n[a] completed"))
    listener(event("model.started", model="m"))
    assert file.buffer.getvalue() == b"    [a] <- t: \\x1b[2J\\xe9 [a] completed\n"


def test_the_console_can_show_model_calls_and_tokens(capsys):
    listener = ConsoleListener(show_model_calls=True, show_tokens=True)
    listener(event("model.started", model="m"))
    listener(event("model.finished", text="Hi", usage={"input_tokens": 20, "output_tokens": 5}))
    assert capsys.readouterr().out == "[a] asks m\n[a] model: Hi (20 tokens in, 5 out)\n"
