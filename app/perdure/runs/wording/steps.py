"""Words how a step stands or ended, for a person. `result_text` does that for a model."""

from datetime import datetime
from typing import assert_never

from perdure.records import ENDED, Approval, OutcomeText, RunStatus
from perdure.runs import outcomes
from perdure.runs.outcomes import Reason
from perdure.runs.step_types import CallStep, JournalStep, ModelStep
from perdure.runs.wording import decisions
from perdure.runs.wording.decisions import worded
from perdure.text import Json

_IN_DOUBT = "It may or may not have taken effect."
FINISHED = worded("finished", "Finished", "success")
FAILED = worded("failed", "Failed", "danger")
NOT_RUN = worded("not_run", "Not run", "neutral")
CUT_OFF = worded("cut_off", "Cut off", "warning", _IN_DOUBT)
_RETRYING = worded("retrying", "Will try again", "warning", "It failed, and will be tried again.")
_REFUSALS: dict[Reason, OutcomeText] = {
    "invalid": worded("invalid", "Not run", "danger", "The call was not valid."),
    "prohibited": worded("prohibited", "Prohibited", "danger", "The policy prohibits this tool, so it was not run."),
    "disabled": worded("disabled", "Disabled", "danger", "The tool has been disabled, so it was not run."),
    "denied": worded("denied", "Denied", "danger", "A guard denied the call, so it was not run."),
    "rejected": decisions.result_of("tool_call", "reject").model_copy(update={"text": "The call was not run."}),
    "repeat_rejected": decisions.result_of("repeated_write", "reject"),
    "expired": worded("expired", "Expired", "warning"),
    "cancelled": worded("cancelled", "Cancelled", "neutral", "The code that made the call stopped waiting for it."),
}
_WAITS: dict[str | None, OutcomeText] = {
    "approval": worded("pending", "Needs a decision", "warning"),
    "child": worded("waiting", "Waiting for a sub-agent", "active"),
    "timer": worded("waiting", "Sleeping", "active"),
    "signal": worded("waiting", "Waiting for a signal", "active"),
    "retry": _RETRYING,
    "reconcile": worded("reconciling", "Checking", "warning", "Perdure is checking whether it took effect."),
}
_WAITING = worded("waiting", "Waiting", "active")


def outcome_of(step: JournalStep, run_status: RunStatus, now: datetime, approval: Approval | None) -> OutcomeText:
    """`approval` is the step's latest one, with its own `outcome`."""
    if not isinstance(step, CallStep):
        return _of_a_model_call(step, run_status)
    own = ending_of(step, approval) if step.finished_at and step.outcome else _under_way(step, run_status, now)
    if not approval:
        return own
    if approval.status == "pending":
        return approval.outcome
    text = " ".join(filter(None, [approval.outcome.text, own.text]))
    if own.code == "pending":  # it has been decided, and no worker has taken the run yet
        return approval.outcome
    is_refused = isinstance(step.outcome, outcomes.Refused) and approval.status in ("rejected", "expired")
    is_answered = isinstance(step.outcome, outcomes.Answered) and approval.decision == "respond"
    if (is_refused or is_answered) and own.code != approval.outcome.code:
        return approval.outcome  # release 0.1.0 stored less in its steps than in their approvals
    is_edited = own.code == "finished" and step.proposed is not None
    return own.model_copy(update={"text": text, "label": "Edited, then finished" if is_edited else own.label})


def ending_of(step: CallStep, approval: Approval | None = None) -> OutcomeText:
    """How a call ended. Without its approval, the words are the same but name nobody."""
    assert step.outcome, "only a step that has ended has an ending"
    is_in_doubt = step.took_effect is None and step.effect != "read"
    match step.outcome:
        case outcomes.Returned() if step.kind == "node" and step.took_effect is None:
            return worded("paused", "Paused", "neutral") if step.shown == "paused" else CUT_OFF
        case outcomes.Returned() if step.kind == "node" and step.shown == "not begun":
            return NOT_RUN
        case outcomes.Returned() if step.kind == "question" or (approval and approval.kind == "input"):
            return decisions.result_of("input", "respond")
        case outcomes.Returned(reconciled=True):
            return worded("finished", "Finished", "success", "Its answer was lost, and a check found that it happened.")
        case outcomes.Returned() | outcomes.Slept():
            return FINISHED
        case outcomes.Raised() | outcomes.Withheld(raised=True):
            return worded("failed", "Failed", "danger", "It may have taken effect all the same." if is_in_doubt else "")
        case outcomes.ChildFailed(agent, code):
            how = "failed" if code else "was cancelled"
            return worded("failed", "Failed", "danger", f"{agent} {how}. Some of its work may have been done.")
        case outcomes.Refused(reason):
            refusal = _REFUSALS[reason]
            doubt = "An earlier attempt may have taken effect." if is_in_doubt else ""
            return refusal.model_copy(update={"text": f"{refusal.text} {doubt}".strip()})
        case outcomes.Answered():
            return decisions.result_of("unknown_outcome" if step.took_effect else "tool_call", "respond")
        case outcomes.NoEffect():
            return decisions.result_of("unknown_outcome", "reject")
        case outcomes.Unknown():
            return CUT_OFF
        case outcomes.Withheld():
            return worded("withheld", "Output withheld", "warning", "The call ran, and a guard withheld its output.")
        case outcomes.Voted(expired=True):
            return _REFUSALS["expired"]
        case outcomes.Voted(approved):
            return decisions.result_of("input", "approve" if approved else "reject")
        case outcomes.Signalled():
            return FINISHED
        case outcomes.SignalTimedOut(name):
            return worded("timed_out", "Timed out", "warning", f"The signal {name} did not arrive in time.")
        case other:
            assert_never(other)


def of_event(data: Json) -> OutcomeText:
    """How a call ended, from its `tool.finished`. Release 0.1.0 stored only flags."""
    if "outcome" in data:
        return OutcomeText(**data["outcome"])
    if data.get("responded"):
        return decisions.result_of("tool_call", "respond")
    if data.get("outcome_unknown"):
        return CUT_OFF
    return NOT_RUN if data.get("ran") is False else FAILED if data.get("is_error") else FINISHED


def _under_way(step: CallStep, run_status: RunStatus, now: datetime) -> OutcomeText:
    if run_status not in ENDED and step.status == "waiting":
        return _WAITS.get(step.waiting_for, _WAITING)
    if run_status == "running" or not (step.intent or step.outcome):
        stopped = _stopped(run_status)
        return NOT_RUN if stopped.code == "stopped" and step.waiting_for == "approval" else stopped
    if step.outcome:
        return worded("unreviewed", "Output not checked", "warning", "The call ran. A guard has yet to see its output.")
    if step.status == "started" and step.intent and step.intent.deadline > now and run_status in ENDED:
        text = "The run stopped while this call was under way. It may still finish and take effect."
        return worded("may_finish", "May still finish", "warning", text)
    return CUT_OFF


def _stopped(run_status: RunStatus) -> OutcomeText:
    if run_status == "running":
        return worded("running", "Running", "active")
    return worded("stopped", "Stopped", "neutral") if run_status in ENDED else _WAITING


def _of_a_model_call(step: JournalStep, run_status: RunStatus) -> OutcomeText:
    if step.status == "failed" or (step.finished and isinstance(step, ModelStep) and step.error):
        return FAILED
    if step.finished:
        return FINISHED
    return _RETRYING if step.status == "waiting" and run_status not in ENDED else _stopped(run_status)
