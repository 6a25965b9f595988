"""The words that people read about approvals and steps."""

import pytest

from perdure import Conflict, ToolError, tool
from perdure.runs import reading
from perdure.runs.wording.changes import changes_text
from tests.support.engine import OPS, person
from tests.support.scripts import call, calls

ANN, BOB = person("ann", "approver"), person("bob", "approver")


@tool
def wire(to: str, amount: int = 9000, memo: str = "") -> str:
    if to == "lost":
        raise TimeoutError
    if to == "closed":
        raise ToolError("The account is closed")
    return "sent"


async def outcomes(engine, run):
    steps = (await reading.list_steps(engine.database, OPS, run.id)).data
    return [(step.outcome.label, step.outcome.tone, step.outcome.text) for step in steps if step.kind == "tool"]


async def test_a_decision_names_every_voter_and_the_edit_and_so_does_its_step(engines):
    engine = await engines.start(tools=[wire], approvals={"wire": {"quorum": 2}})
    run = await engine.run(calls(*(call("wire", to=to) for to in ("a", "b", "c", "closed"))))
    edited, rejected, answered, failing = run.approvals
    assert (edited.outcome.label, edited.outcome.text) == ("Needs approval", "It needs 2 votes from any approver.")

    lower = edited.arguments | {"amount": 900}
    await engine.decide(edited, who=BOB)
    half = await engine.decide(edited, "edit", arguments=lower, who=person("cy", "approver"))
    assert half.outcome.text == (
        "cy changed amount from 9000 to 900. cy approved. It needs 1 more vote from any approver."
    )
    whole = await engine.decide(edited, seen=lower, who=ANN, message="Fine")
    assert (whole.outcome.code, whole.outcome.label) == ("edited", "Edited and approved")
    assert [(line.text, line.voided, line.quote) for line in whole.story[1:]] == [
        ("bob approved.", True, None),
        ("cy changed amount from 9000 to 900, and approved.", False, None),
        ("ann approved.", False, "Fine"),
    ]
    await engine.decide(rejected, who=ANN)
    await engine.decide(rejected, "reject", who=BOB)
    await engine.decide(answered, "respond", message="Paid by hand", who=ANN)
    await engine.decide(failing, who=ANN)
    await engine.decide(failing, who=BOB)
    await engine.ended(run.id)
    assert await outcomes(engine, run) == [
        ("Edited, then finished", "success", "cy changed amount from 9000 to 900. cy and ann approved."),
        ("Rejected", "danger", "ann approved. bob rejected it. The call was not run."),
        ("Result given", "neutral", "ann gave a result instead of running it."),
        ("Failed", "danger", "ann and bob approved."),
    ]


async def test_a_stale_edit_is_refused_and_a_knowing_one_is_told_as_an_undoing(engines):
    engine = await engines.start(tools=[wire], approvals={"wire": {"quorum": 2}})
    [approval] = (await engine.run(call("wire", to="a"))).approvals
    stale, lower = approval.arguments | {"memo": "Rent"}, approval.arguments | {"amount": 900}
    await engine.decide(approval, "edit", arguments=lower, who=BOB)
    for seen in (None, approval.arguments):
        with pytest.raises(Conflict, match="edited"):
            await engine.decide(approval, "edit", arguments=stale, seen=seen, who=ANN)
    undone = await engine.decide(approval, "edit", arguments=stale, seen=lower, who=ANN)
    assert undone.story[-1].text == (
        'ann changed amount from 900 to 9000 and changed memo from "" to "Rent", undoing an edit by bob, and approved.'
    )


@pytest.mark.parametrize(
    ("decision", "label", "text"),
    [
        ("respond", "It happened", "ann said that it happened."),
        ("reject", "It did not happen", "ann said that it did not happen."),
    ],
)
async def test_an_unknown_outcome_suggests_nothing_and_ends_in_its_own_words(engines, decision, label, text):
    engine = await engines.start(tools=[wire])
    run = await engine.run(call("wire", to="lost"))
    [approval] = run.approvals
    assert "may have taken effect" in approval.prompt.warning
    assert [(choice.label, choice.is_suggested, choice.needs_confirming) for choice in approval.prompt.choices] == [
        ("It happened", False, True),
        ("It did not happen", False, True),
        ("Run it again", False, True),
    ]
    assert (await outcomes(engine, run))[0][:2] == ("Outcome unknown", "warning")
    decided = await engine.decide(approval, decision, message="Checked", who=ANN)
    await engine.ended(run.id)
    assert (decided.status, decided.outcome.label, decided.outcome.text) == ("rejected", label, text)
    assert await outcomes(engine, run) == [(label, decided.outcome.tone, text)]


async def test_no_is_an_answer_and_a_call_that_expired_did_not_finish(engines):
    gates = {"wire": {"expires_in": 0.05}}
    engine = await engines.start(tools=[wire], builtins=["ask_human"], approvals=gates)
    run = await engine.run(call("ask_human", question="Go on?"), call("wire", to="a"))
    decided = await engine.decide(run.approvals[0], "reject", who=ANN)
    assert decided.outcome.label == "Answered no"
    await engine.ended(run.id)
    assert await outcomes(engine, run) == [
        ("Answered no", "neutral", "ann answered no."),
        ("Expired", "warning", "Nobody answered in time, so the call was not run."),
    ]


@pytest.mark.parametrize(
    ("before", "after", "text"),
    [
        ({"a": 5}, {"a": 5.0}, ""),
        ({"a": 1}, {"a": True}, "changed a from 1 to true"),
        (
            {"a": {"b": "5"}, "c": 1},
            {"a": {"b": 5}, "d": None},
            'changed a.b from "5" to 5, removed c and set d to null',
        ),
        ({"a": "x" * 500 + "1"}, {"a": "x" * 500 + "2"}, "changed a"),
    ],
)
def test_an_edit_is_told_exactly(before, after, text):
    assert changes_text(before, after) == text
