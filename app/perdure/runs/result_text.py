"""Words a call's outcome for a model. Callers see the same words as a step's `result`."""

import json
from typing import assert_never

from perdure.runs import outcomes
from perdure.runs.outcomes import Reason
from perdure.runs.step_types import CallStep
from perdure.text import dumps

ERROR = "Error: "
_UNFINISHED = "Error: the run was stopped before this call finished."
_NOT_RUN = "Error: the run was stopped before this call was made. Nothing was done."
# These words name no cause: the call may have been cut off, or the database may have gone back in time.
_MAY_HAVE_HAPPENED = (
    "Error: this call's outcome is unknown, so it may or may not have taken effect. Find out before you make it again."
)
_REFUSALS: dict[Reason, str] = {
    "invalid": "{detail}",
    "prohibited": "the policy prohibits {name}. Don't call it again.",
    "disabled": "{detail} has been disabled, so the call was not run. Don't call it again.",
    "denied": "a guard denied this call, and it was not run ({detail}).",
    "rejected": "a person rejected this call, and it was not run. {detail}",
    "repeat_rejected": (
        "this call repeats an earlier one, and a person rejected the repeat, so it was not run. {detail}"
    ),
    "expired": "the call was rejected, because nobody approved it in time. It was not run.",
    "cancelled": "the code that made this call stopped waiting for it, so it was cancelled.",
}


def as_text(value: object) -> str:
    """Text stays as it is, and any other JSON value becomes its JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def result_text(step: CallStep | None) -> str:
    """The call may be in any state, since a stopped run's conversation is sent with the later runs of its session."""
    if step is None:
        return _UNFINISHED
    if step.finished or step.status == "failed":
        return outcome_text(step)
    if step.intent or step.outcome:
        return _MAY_HAVE_HAPPENED
    if step.child_run_id:
        return f"{_UNFINISHED} Some of its work may have been done."
    return _NOT_RUN if step.waiting_for == "approval" else _UNFINISHED


def note_on_edit(step: CallStep) -> str | None:
    """Another framework's history keeps the arguments that its model wrote, so the result must say what really ran."""
    if step.proposed is None:
        return None
    return f"[A person changed the arguments to {dumps(step.arguments)} before the call ran.]"


def outcome_text(step: CallStep) -> str:
    if step.shown is not None:
        return step.shown
    assert step.outcome, "only a step that has ended has words"
    is_in_doubt = step.took_effect is None
    match step.outcome:
        case outcomes.Returned(value):
            return as_text(value)
        case outcomes.Raised(message):
            return ERROR + message
        case outcomes.ChildFailed(agent, code, message):
            how = f"failed ({code}): {message}" if code else "was cancelled"
            return f"{ERROR}the agent {agent} {how}. Some of its work may have been done."
        case outcomes.Refused(reason, detail):
            earlier = " An earlier attempt may have taken effect." if is_in_doubt else ""
            return ERROR + _REFUSALS[reason].format(name=step.name, detail=detail).strip() + earlier
        case outcomes.Answered(message):
            return "" if message is None else as_text(message)
        case outcomes.NoEffect(message):
            return f"{ERROR}a person found that this call did not take effect. {message}".strip()
        case outcomes.Unknown():
            return _MAY_HAVE_HAPPENED
        case outcomes.Withheld(denial, raised):
            if not raised:
                return f"{ERROR}the call was made, but a guard withheld its output ({denial}). Don't make it again."
            doubt = " It may have taken effect." if is_in_doubt else ""
            return f"{ERROR}the call failed, and a guard withheld its output ({denial}).{doubt}"
        case outcomes.Voted(approved, message):
            return f"The person answered {'yes' if approved else 'no'}. {message}".strip()
        case outcomes.Slept():
            return f"The wait is over. It is now {(step.finished_at or step.started_at).isoformat(timespec='seconds')}."
        case outcomes.Signalled(name):
            return f"The signal {name} arrived."
        case outcomes.SignalTimedOut(name):
            return f"Timed out: the signal {name} did not arrive in time."
        case other:
            assert_never(other)
