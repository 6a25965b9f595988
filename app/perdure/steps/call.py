"""A step that is being worked on: how it changes, waits and finishes."""

from datetime import datetime
from typing import Any

from perdure.runs import outcomes
from perdure.runs.events import NewEvent
from perdure.runs.outcomes import Outcome
from perdure.runs.parking import Need, Timer
from perdure.runs.publish import audit_call
from perdure.runs.result_text import outcome_text
from perdure.runs.step_types import CallStep, WaitingFor
from perdure.runs.wording.steps import FINISHED, ending_of
from perdure.steps.recorder import Recorder
from perdure.steps.stops import Waiting
from perdure.text import Json, shortened

_PREVIEW_CHARS = 300


class Call:
    def __init__(self, recorder: Recorder, step: CallStep) -> None:
        self.recorder, self.step, self.seq = recorder, step, step.seq
        self.is_new = step.seq not in recorder.steps
        self.is_audited = bool(step.undoes)
        """The call goes in the audit trail even if no person is asked about it."""
        self.settings_revisions: dict[str, int] = {}
        """The call was last checked against these revisions of the tenant's settings, by agent."""

    @property
    def now(self) -> datetime:
        return self.recorder.now()

    @property
    def arguments(self) -> Json:
        assert self.step.arguments is not None, "a call with no arguments is refused before anything reads them"
        return self.step.arguments

    def note(self, **changes: Any) -> None:
        """Change the step. The change is stored with the step's next commit."""
        self.step = self.step.changed(**changes)

    async def finish(self, outcome: Outcome, **changes: Any) -> None:
        step = self.finished(outcome, **changes)
        self.emit(finished_event(step))
        await self.recorder.commit(step)

    def finished(self, outcome: Outcome, **changes: Any) -> CallStep:
        """The step as it ends. If its intent is still open and the caller says no more, nobody knows its effect."""
        took_effect = None if self.step.intent else self.step.took_effect
        cleared = {"intent": None, "waiting_for": None, "due_at": None, "verdicts": None, "fingerprint": None}
        ended = {"status": "finished", "finished_at": self.now, "outcome": outcome, "took_effect": took_effect}
        return self.step.changed(**cleared | ended | changes)

    def waits(self, what: WaitingFor, need: Need | None, **changes: Any) -> Waiting:
        return Waiting(self.step.changed(status="waiting", waiting_for=what, **changes), need)

    def waits_until(self, what: WaitingFor, due_at: datetime, outage: str | None = None) -> Waiting:
        return self.waits(what, Timer(self.seq, due_at, holds_a_call=what != "timer", outage=outage), due_at=due_at)

    def emit(self, event: NewEvent) -> None:
        """A tool call that a person was asked about always goes in the audit trail too."""
        self.recorder.emit(event.type, **event.data)
        self.audit(event)

    def audit(self, event: NewEvent) -> None:
        if not (self.is_audited or ("approval_id" in event.data and self.step.kind == "tool")):
            return
        if event.type == "tool.started":
            event = event.with_data(version=self.recorder.run.version, settings_revisions=self.settings_revisions)
        elif "approval_id" not in event.data and not self.step.tries:  # no earlier entry says what was asked for
            event = event.with_data(arguments=self.step.arguments)
        self.recorder.also(lambda tx: audit_call(tx, self.recorder.run, event))


def started_event(step: CallStep, now: datetime) -> NewEvent:
    child = {"child_run_id": step.child_run_id} if step.child_run_id else {}
    data = _about(step) | {"arguments": step.arguments, **child}
    return NewEvent("tool.started", now, data) if step.kind == "tool" else NewEvent("step.started", now, data)


def finished_event(step: CallStep) -> NewEvent:
    data: Json = {"is_error": step.is_error, "result": shortened(outcome_text(step), _PREVIEW_CHARS)}
    if (ending := ending_of(step)) is not FINISHED:
        data["outcome"] = ending.model_dump()
    match step.outcome:
        case outcomes.Refused() as refusal:
            data |= {"ran": False, "rejected": True} if refusal.is_rejection else {"ran": False}
        case outcomes.NoEffect():
            data["ran"] = False
        case outcomes.Answered():
            data["responded"] = True
        case outcomes.Returned(reconciled=True):
            data["reconciled"] = True
        case outcomes.Unknown():
            data["outcome_unknown"] = True
        case outcomes.SignalTimedOut():
            data["timed_out"] = True
    at, data = step.finished_at or step.started_at, _about(step) | data
    return NewEvent("tool.finished", at, data) if step.kind == "tool" else NewEvent("step.finished", at, data)


def _about(step: CallStep) -> Json:
    names = {"tool": step.name} if step.kind == "tool" else {"kind": step.kind, "name": step.name}
    about: Json = {"step": step.seq} | names | ({"approval_id": step.approval_id} if step.approval_id else {})
    if step.undoes:
        run_id, _, seq = step.undoes.rpartition("/")
        about["undoes"] = {"run_id": run_id, "step": int(seq)}
    return about
