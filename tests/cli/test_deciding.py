"""What the commands offer and refuse when a careless answer would do harm."""

import re
import shlex
from datetime import UTC, datetime, timedelta

from perdure import Agent
from tests.support.deployment import SHOP
from tests.support.scripts import call, model, script

PLUGIN = '''
from perdure import OutcomeUnknown, tool

@tool
def wire() -> str:
    """Send money."""
    raise OutcomeUnknown("The bank hung up.")
'''


def offered(output):
    """The `perdure approvals` commands in the output, by decision."""
    commands = [shlex.split(line) for line in re.findall(r"(?m)^  perdure (approvals .*)", output)]
    return {command[1]: command for command in commands}


def test_an_unknown_outcome_is_shown_with_every_answer_and_none_suggested(perdure, deployment):
    deployment.configure({"plugins": [str(SHOP), str(deployment.write("bank.py", PLUGIN))]}, tools=["wire"])
    parked = perdure("run", "--prompt", script(call("wire")), status=3)
    [approval] = perdure.json("approvals", "list")["data"]
    run = approval["run_id"]

    again = perdure("resume", run, status=3), perdure("runs", "show", run), perdure("approvals", "show", approval["id"])
    for shown in (parked, *again):
        assert list(offered(shown.stdout)) == ["respond", "reject", "approve"]
        assert "happens twice" in shown.stdout and "--approve" not in shown.stdout

    assert "It happened" in perdure(*offered(parked.stdout)["respond"]).stdout
    assert perdure.json("resume", run)["output"] == '["RESULT"]'


def test_a_repeated_write_is_shown_with_every_answer_and_takes_no_edit(perdure, deployment):
    deployment.configure(approvals={})
    parked = perdure("run", "--prompt", script(*[call("refund", order="A", amount=5)] * 2), status=3)
    commands = offered(parked.stdout)
    assert list(commands) == ["respond", "reject", "approve"]
    assert "repeat an earlier call" in parked.stdout and "--approve" not in parked.stdout
    assert "takes only" in perdure.refuses("approvals", "edit", commands["reject"][2], "--set", "amount=6")
    assert "Not run again" in perdure(*commands["reject"]).stdout
    assert deployment.ledger.count("refund") == 1


def test_an_edited_call_is_approved_only_by_a_command_that_says_what_it_saw(perdure, deployment):
    deployment.configure(approvals={"refund": {"quorum": 2}})
    run, approval = perdure.park(order="it's \u202e")
    ann = perdure.json("keys", "create", "--name", "ann", "--role", "approver")["key"]
    perdure("approvals", "edit", approval, "--set", "amount=4000", "--key", ann)

    for stale in (
        ["approvals", "approve", approval],
        ["approvals", "approve", approval, "--seen", '{"order": "A-1", "amount": 5}'],
        ["approvals", "edit", approval, "--set", "order=B"],
        ["resume", run, "--approve", approval],
    ):
        assert "perdure approvals show" in perdure.refuses(*stale)

    perdure(*offered(perdure("approvals", "show", approval).stdout)["approve"])
    perdure("resume", run)
    assert [paid["amount"] for paid in deployment.ledger.entries()] == [4000]


def test_runs_show_tells_a_start_time_from_a_turn_in_the_session(perdure, database_url):
    with Agent(model, database_url=database_url) as agent:
        tomorrow = datetime.now(UTC) + timedelta(days=1)
        first, second = (agent.run_sync("Hi", session_id="s", timeout=0.05, start_at=at) for at in (tomorrow, None))
    shown = perdure("runs", "show", first.id).stdout
    assert "its start" in shown and "earlier run" not in shown
    assert f"an earlier run of its session, {first.id}" in perdure("runs", "show", second.id).stdout
