"""A model that asks for the same write twice."""

from decimal import Decimal

import pytest

from perdure import ToolContext, ToolError, tool
from perdure.tools.check import check
from tests.support.engine import results_of
from tests.support.scripts import call, calls, script

ON_SQLITE = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
REFUND = call("refund", order="A")
SAME_ONCE_VALIDATED = call("refund", amount="10", order="A")


def delegate(*turns, agent="clerk"):
    return call("call_agent", agent=agent, prompt=script(*turns))


def kinds(run):
    return sorted(approval.kind for approval in run.approvals)


@pytest.fixture
def team(engines, shop):
    async def start(tools=None, **main):
        others = {"middle": {"agents": ["clerk"]}, "clerk": {}}
        return await engines.start(tools=tools or shop.tools(), agents=["middle", "clerk"], others=others, **main)

    return start


@pytest.mark.parametrize(
    ("decision", "message", "told", "times"),
    [("approve", None, "refund done", 2), ("respond", "Paid.", "Paid.", 1), ("reject", None, "rejected the repeat", 1)],
)
async def test_a_repeat_is_asked_about_even_in_another_process(engines, shop, decision, message, told, times):
    first = await engines.start(tools=shop.tools(), approvals={"ship": True})
    run = await first.run(REFUND, call("ship"), SAME_ONCE_VALIDATED)
    await first.stop()
    engine = await engines.start(tools=shop.tools())
    [approval] = (await engine.resume(run.id, {run.approvals[0].id: False})).approvals
    assert (approval.kind, len(shop.effects)) == ("repeated_write", 1)
    assert approval.reason.startswith("This call repeats step 2 of this run") and "declare" not in approval.reason
    await engine.decide(approval, decision, message=message)
    assert told in results_of(await engine.ended(run.id))[2]
    assert len(shop.effects) == times


@pytest.mark.parametrize(
    "turns",
    [
        [calls(REFUND, SAME_ONCE_VALIDATED)],
        [calls(call("reserve"), call("reserve"))],
        [call("reserve"), delegate(call("reserve"))],
        [REFUND, delegate(REFUND)],
        [delegate(REFUND), REFUND],
        [delegate(REFUND), delegate(delegate(REFUND), agent="middle")],
    ],
    ids=["same turn", "idempotent", "idempotent in a child", "then a child", "after a child", "a cousin"],
)
async def test_a_repeat_is_noticed_anywhere_in_the_tree(team, shop, turns):
    engine = await team()
    run = await engine.run(*turns)
    assert (kinds(run), len(shop.effects)) == (["repeated_write"], 1)
    assert "which took effect" in run.approvals[0].reason
    await engine.decide(run.approvals[0])
    assert ((await engine.ended(run.id)).status, len(shop.effects)) == ("completed", 2)


async def test_an_idempotent_call_whose_result_the_model_has_read_may_be_made_anew(engines):
    keys = []

    @tool(effect="idempotent")
    def charge(ctx: ToolContext) -> str:
        """Charge."""
        keys.append(ctx.idempotency_key)
        if len(keys) == 3:
            raise KeyError("receipt")
        return "charged"

    run = await (await engines.start(tools=[charge])).run(*[call("charge")] * 4)
    assert (len(keys), len(set(keys)), kinds(run)) == (3, 3, ["repeated_write"])
    assert "repeats step 6 of this run, which may have taken effect" in run.approvals[0].reason


@ON_SQLITE
async def test_an_amount_is_the_same_however_many_zeros_it_has(engines):
    def pay(amount: Decimal) -> None:
        """Pay."""

    run = await (await engines.start(tools=[pay])).run(*(call("pay", amount=each) for each in (40, "400", "40.00")))
    assert "repeats step 2" in run.approvals[0].reason


async def test_of_siblings_that_ask_at_once_exactly_one_goes_ahead(team, shop):
    engine = await team()
    shop.hold("refund")
    run = await engine.submit(calls(*[delegate(REFUND)] * 5))
    run = await engine.until(run.id, lambda run: len(run.approvals) == 4)
    shop.release("refund")
    assert kinds(run) == ["repeated_write"] * 4
    for approval in run.approvals:
        await engine.decide(approval, "reject")
    assert ((await engine.ended(run.id)).status, len(shop.effects)) == ("completed", 1)


@ON_SQLITE
async def test_other_arguments_reads_repeatable_tools_and_other_runs_are_not_asked_about(engines, shop):
    engine = await engines.start(tools=shop.tools(repeatable=True), builtins=["write_file"])
    turns = [REFUND, call("lookup"), call("write_file", path="a", content="b")] * 2
    assert len(results_of(await engine.run(*turns))) == 6
    await engine.stop()
    engine = await engines.start(tools=shop.tools())
    for _ in range(2):
        run = await engine.run(REFUND, call("refund", order="A", amount=11), session_id="s")
        assert results_of(run) == ["refund done"] * 2


@pytest.mark.parametrize("turns", [[calls(call("pay"), call("pay"))], [delegate(call("pay"))] * 2])
async def test_a_call_after_one_that_did_nothing_is_no_repeat(team, turns):
    tries = []

    @tool
    async def pay() -> str:
        """Pay."""
        tries.append(1)
        if len(tries) == 1:
            raise ToolError("declined")
        return "paid"

    assert "paid" in results_of(await (await team([pay])).run(*turns))[1]


async def test_a_gated_repeat_is_asked_about_once_and_keeps_its_gate(engines, shop):
    engine = await engines.start(tools=shop.tools(), approvals={"refund": {"expires_in": "1h"}})
    run = await engine.run(REFUND, REFUND)
    [repeat] = (await engine.resume(run.id, {run.approvals[0].id: True})).approvals
    assert (repeat.kind, repeat.gates) == ("repeated_write", run.approvals[0].gates)
    await engine.decide(repeat)
    assert results_of(await engine.settled(run.id)) == ["refund done"] * 2


@ON_SQLITE
async def test_gated_twins_are_pending_together_and_stay_apart_over_a_cancel(engines, shop):
    engine = await engines.start(tools=shop.tools(), approvals={"refund": True})
    run = await engine.run(calls(REFUND, REFUND))
    assert kinds(run) == ["repeated_write", "tool_call"]
    await engine.cancel(run.id)
    run = await engine.resume(run.id)
    assert kinds(run) == ["repeated_write", "tool_call"]
    for approval in run.approvals:
        await engine.decide(approval)
    assert results_of(await engine.settled(run.id)) == ["refund done"] * 2


@ON_SQLITE
async def test_an_edit_that_makes_a_call_a_repeat_is_asked_about(engines, shop):
    engine = await engines.start(tools=shop.tools(), approvals={"refund": {"when": "args.amount > 10"}})
    run = await engine.run(REFUND, call("refund", order="A", amount=99))
    await engine.decide(run.approvals[0], "edit", arguments={"order": "A", "amount": 10})
    assert (kinds(await engine.settled(run.id)), len(shop.effects)) == (["repeated_write"], 1)


@pytest.mark.parametrize("was_begun", [True, False])
async def test_a_cancelled_sub_agents_write_counts_only_if_it_was_begun(team, shop, was_begun):
    engine = await team(approvals={"refund": True})
    shop.hold("refund")
    run = await engine.run(delegate(REFUND), delegate(REFUND))
    if was_begun:
        await engine.decide(run.approvals[0])
        await shop.reaches(1)
    await engine.cancel(run.approvals[0].run_id)
    assert kinds(await engine.settled(run.id)) == ["repeated_write" if was_begun else "tool_call"]
    shop.release("refund")


async def test_check_names_the_writes_and_says_how_to_mark_a_lookup(tmp_path):
    source = 'from perdure import tool\n@tool\ndef find(): "Find."\n@tool(effect="read")\ndef look(): "Look."\n'
    (tmp_path / "desk.py").write_text(f"{source}async def model(messages, tools): ...\n")
    config = "plugins: [desk.py]\nagents:\n  main: {model: 'python/desk:model', tools: [find, look]}\n"
    (tmp_path / "perdure.yaml").write_text(config)
    note = (await check(tmp_path / "perdure.yaml")).note_on_writes
    assert "repeated: find." in note and 'effect="read"' in note
