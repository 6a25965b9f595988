"""Runs and approvals, laid out for a person."""

import contextlib
import json
import shlex
from collections.abc import Iterator

from perdure.cli import terminal
from perdure.cli.terminal import one_line
from perdure.errors import Conflict
from perdure.records import Approval, Run, Step, Usage, WaitingReason
from perdure.runs.wording.questions import MAY_REPEAT_A_WRITE, gate_line
from perdure.spec.gate import Gate
from perdure.text import Json

_QUESTIONS = {"tool_call": "May this call run?", "input": "The agent asks for an answer."}


def show_approval(approval: Approval) -> None:
    """The arguments are never shortened: they are what a person signs."""
    story = (
        one_line(f"{one_line(line.at)} {line.text}", 2000)
        + (f" {one_line(f'“{line.quote}”', 5000)}" if line.quote else "")
        + (" (no longer counts)" if line.voided else "")
        for line in approval.story[1:]
    )
    terminal.show_fields(
        {
            "Approval": f"{approval.id} ({approval.outcome.label})",
            "Outcome": None if approval.status == "pending" else one_line(approval.outcome.text, 5000),
            "Question": approval.prompt.warning or _QUESTIONS[approval.kind],
            "Run": f"{approval.root_id} ({approval.agent})",
            "User": approval.user_id,
            "Tool": approval.tool,
            "Summary": approval.summary,
            "Reason": approval.reason,
            "Arguments": _visible(approval.arguments),
            "Edited from": approval.proposed_arguments,
            "Needs": "\n".join(filter(None, map(_demands, approval.gates))),
            "Gates": "\n".join(one_line(gate_line(gate), 500) for gate in approval.progress if len(approval.gates) > 1),
            "Can vote": one_line(", ".join(approval.can_vote.users), 500),
            "So far": "\n".join(story),
            "Expires": approval.expires_at,
        }
    )


def needs_own_command(approval: Approval) -> bool:
    """Whether a bare `--approve` would be refused, or could repeat a write."""
    return approval.kind in MAY_REPEAT_A_WRITE or approval.proposed_arguments is not None


def show_commands(approval: Approval) -> None:
    """The commands that decide an approval which has just been shown, if they are not the obvious ones."""
    if approval.status != "pending" or not needs_own_command(approval):
        return
    wording = MAY_REPEAT_A_WRITE.get(approval.kind)
    answers = wording.answers if wording else {"approve": "To approve it as it was edited", "reject": "To reject it"}
    seen = [] if approval.proposed_arguments is None else ["--seen", json.dumps(approval.arguments)]
    options = {"respond": ["--message", "RESULT"], "approve": seen}
    terminal.say()
    for decision, does in answers.items():
        if decision in approval.decisions:
            words = ["perdure", "approvals", decision, approval.id, *options.get(decision, ())]
            terminal.say(f"{does}\n  {shlex.join(words)}")


@contextlib.contextmanager
def explaining_stale_views() -> Iterator[None]:
    """A vote that was refused for what it saw is told which command gets further."""
    try:
        yield
    except Conflict as error:
        if error.code != "arguments_changed":
            raise
        advice = "`perdure approvals show ID` shows them, and what to give `approvals approve` or `edit` as --seen"
        raise Conflict(f"{error.message}. {advice}", code=error.code) from None


def waiting_reason(reason: WaitingReason) -> str:
    until = f", until {one_line(reason.until)}" if reason.until else ""
    return {
        "approval": f"a decision on {reason.approval_id}",
        "signal": f"the signal '{one_line(reason.signal)}'{until}",
        "timer": f"a timer{until}",
        "outage": f"the {one_line(reason.service)} to come back. The next try is at {one_line(reason.until)}",
        "sub_agent": f"its sub-agent's run {reason.run_id}",
        "start": f"its start, at {one_line(reason.until)}",
        "session": f"an earlier run of its session, {reason.run_id}",
        "worker": "a worker to take it",
    }[reason.kind]


def _visible(arguments: Json) -> str:
    """With characters that a terminal would not show, such as zero-width ones, as their JSON escapes."""
    lines = terminal.as_text(arguments, indent=2).split("\n")
    return "\n".join(
        line if line.isprintable() else "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in line)
        for line in lines
    )


def _demands(gate: Gate) -> str:
    demands = [
        f"{gate.quorum} votes" if gate.quorum > 1 else "",
        f"the role {' or '.join(gate.roles)}" if gate.roles else "",
        f"{'or ' if gate.roles else ''}the user {one_line(' or '.join(gate.users), 500)}" if gate.users else "",
        "" if gate.allow_self else "someone other than who started the run",
    ]
    return "; ".join(filter(None, demands))


def show_run(run: Run) -> None:
    terminal.show_fields(
        {
            "Run": run.id,
            "Agent": run.agent,
            "Status": run.status,
            "Waits for": "\n".join(map(waiting_reason, run.waiting_for)),
            "Called by": run.parent_id,
            "Forked from": run.forked_from,
            "Rollback of": run.rollback_of,
            "Rolled back by": run.rolled_back_by,
            "App": run.app_id,
            "User": run.user_id,
            "Session": run.session_id,
            "Started by": run.started_by,
            "Created": run.created_at,
            "Finished": run.finished_at,
            "Usage": usage(run.usage),
            "Metadata": run.metadata or None,
            "Input": run.input,
            "Output": run.output,
            "Error": run.error and f"{run.error.message} ({run.error.code})",
        }
    )
    for approval in run.approvals:
        terminal.say()
        show_approval(approval)
        show_commands(approval)


def usage(used: Usage) -> str:
    cost = f", ${used.cost_usd:.4f}" if used.cost_usd else ""
    unpriced = f", {used.unpriced_calls} calls of unknown price" if used.unpriced_calls else ""
    return f"{used.input_tokens:,} tokens in, {used.output_tokens:,} out{cost}{unpriced}"


def step_detail(step: Step) -> str:
    if step.kind == "summary":
        return one_line(step.error or "summarises the earlier conversation")
    if step.kind == "model":
        message = step.message or {}
        asked = [call["function"]["name"] for call in message.get("tool_calls") or ()]
        return one_line(step.error or (f"calls {', '.join(asked)}" if asked else message.get("content")))
    said = " ".join(filter(None, [step.outcome.text, step.error or step.result]))
    return one_line(step.arguments, 80) + (f" -> {one_line(said, 200)}" if said else "")
