"""A call of a tool that is being worked on. Whatever the tool says passes the guards before it is stored."""

import json
import logging
import uuid
from dataclasses import replace
from typing import Any

from perdure.files import handoffs
from perdure.policy.guards.chain import Guards, Review
from perdure.policy.resolver import PolicyResolver
from perdure.records import Approval, ApprovalKind
from perdure.runs.events import NewEvent
from perdure.runs.outcomes import Answered, NoEffect, Outcome, Raised, Refused, Returned, Unknown, Voted, Withheld
from perdure.runs.result_text import ERROR, outcome_text
from perdure.runs.step_types import CallStep
from perdure.spec.gate import ALL_DECISIONS, Gate
from perdure.spec.guards import Hook
from perdure.steps import questions
from perdure.steps.call import Call, finished_event
from perdure.steps.contexts import Contexts
from perdure.steps.requests import ToolCall
from perdure.steps.stops import Waiting
from perdure.text import Json, as_stored, dumps, plain_json, well_formed
from perdure.tools.base import Tool, ToolContext

log = logging.getLogger(__name__)

MAX_RESULT_CHARS = 4_000_000
_NOT_FROM_THE_TOOL = (Refused, Answered, NoEffect, Unknown)


class GuardedCall(Call):
    def __init__(
        self, call: Call, request: ToolCall, tool: Tool, contexts: Contexts, guards: Guards, *, has_handoffs: bool
    ) -> None:
        super().__init__(call.recorder, call.step)
        self.request, self.tool, self.name = request, tool, tool.name
        self.timeout = tool.timeout or contexts.timeout
        self.approval: Approval | None = None
        """The one that has just been read, if the call was waiting for it."""
        self._contexts, self._guards, self._has_handoffs = contexts, guards, has_handoffs
        # Nobody knows what a call read if another worker began it.
        self._has_read_handoff = has_handoffs and bool(call.step.intent or call.step.outcome)

    @property
    def context(self) -> ToolContext:
        context = self._contexts.for_step(self.seq, self.timeout)
        if self.step.made_after:  # the key of its place may have gone out with another call, which was lost
            key = uuid.uuid5(uuid.UUID(context.idempotency_key), str(self.step.made_after))
            context = replace(context, idempotency_key=str(key))
        if not self._has_handoffs:
            return context
        return replace(context, files=self._contexts.workspace.reporting_reads(self._note_read))

    def _note_read(self, path: str) -> None:
        self._has_read_handoff |= path.startswith(f"{handoffs.FOLDER}/")

    def put_under(self, policy: PolicyResolver) -> None:
        """The tool and its guards see the same `vars` as its gates do."""
        self._contexts.vars, self.settings_revisions = policy.vars, policy.revisions

    async def finish(self, outcome: Outcome, **changes: Any) -> None:
        step = self._redacted(self.finished(outcome, **changes))
        if self._guards.on["output"] and not isinstance(outcome, _NOT_FROM_THE_TOOL):
            if self._guards.has_judge("output") and self.step.intent:
                self.step = self._held(step)  # after this commit, a crash leaves nothing unknown
                await self.recorder.commit(self.step)
            review = await self._review("output", outcome_text(step))
            self.recorder.emit_each("guard.decided", review.decisions)
            step = _as_guarded(step, review)
        self.emit(finished_event(step))
        await self.recorder.commit(step)

    async def finished_late(self, outcome: Outcome, **changes: Any) -> tuple[CallStep, list[NewEvent]]:
        """For a worker that has lost the run. It may not spend money, so the next worker asks any judge."""
        step = self._redacted(self.finished(outcome, **changes))
        if self._guards.has_judge("output"):
            return self._held(step), []
        review = await self._review("output", outcome_text(step))
        step = _as_guarded(step, review)
        decided = [NewEvent("guard.decided", self.now, data) for data in review.decisions]
        return step, [*decided, finished_event(step).with_data(late=True)]

    async def review_arguments(self) -> Review | None:
        if not self._guards.on["call"] or self.request.is_rollback:
            return None
        review = await self._review("call", self.arguments)
        self.recorder.emit_each("guard.decided", review.decisions)
        return review

    def quoted(self, error: Exception | None, text: str) -> str:
        """What may be shown of an error that the guards have not seen."""
        return type(error).__name__ if self._guards.on["output"] else self._contexts.secrets.redacted(text)

    def asks(self, kind: ApprovalKind, gates: list[Gate], reason: str | None = None) -> Waiting:
        if (allowed := self.request.decisions) != ALL_DECISIONS and kind != "unknown_outcome":
            gates = [
                gate.model_copy(update={"decisions": tuple(each for each in gate.decisions if each in allowed)})
                for gate in gates or [Gate()]
            ]
        self.note(fingerprint=self.tool.fingerprint)
        shown = {"arguments": self.arguments, "parameters": self.tool.schema.parameters, "summary": self._summary()}
        return questions.asks(self, kind, tool=self.name, gates=tuple(gates), reason=reason, **shown)

    def _held(self, ended: CallStep) -> CallStep:
        return ended.changed(status="started", finished_at=None, verdicts=self.step.verdicts)

    def _redacted(self, step: CallStep) -> CallStep:
        text = outcome_text(step)
        if len(safe := self._contexts.secrets.redacted(text)) > MAX_RESULT_CHARS:
            safe = f"{safe[:MAX_RESULT_CHARS]}\n[Cut off here: a result may have {MAX_RESULT_CHARS:,} characters.]"
            cut = Raised(safe.removeprefix(ERROR)) if step.is_error else Returned(well_formed(safe), is_cut=True)
            return step.changed(outcome=cut, shown=None)
        return _reworded(step, text, well_formed(safe))

    async def _review(self, hook: Hook, subject: object) -> Review:
        async def save(verdicts: Json) -> None:
            self.note(verdicts=verdicts)
            await self.recorder.commit(self.step)

        reads_handoff = self._has_read_handoff or handoffs.FOLDER in dumps(self.step.arguments)
        is_handoff = hook == "output" and reads_handoff
        review = Review(hook, self.seq, subject, self.name, self.step.verdicts or {}, save, is_handoff=is_handoff)
        return await self._guards.review(review)

    def _summary(self) -> str | None:
        if not self.tool.summarize:
            return None
        try:
            summary = str(self.tool.summarize(as_stored(self.arguments), self.context))
        except Exception as error:  # the approver still sees the arguments
            log.warning("The summary of %s failed: %s", self.name, type(error).__name__)
            return None
        return questions.summary_line(self._contexts.secrets.redacted(summary))


def _as_guarded(step: CallStep, review: Review) -> CallStep:
    if review.denial:
        return step.changed(outcome=Withheld(review.denial, raised=step.is_error), shown=None)
    return _reworded(step, outcome_text(step), str(review.subject))


def _reworded(step: CallStep, old: str, new: str) -> CallStep:
    """What was taken out of the text must leave the outcome too. Words that were only added leave it as it is."""
    if old == new:
        return step
    outcome = step.outcome
    if old not in new:
        match outcome:
            case Returned(value, reconciled):
                outcome = Returned(new if isinstance(value, str) else _parsed(new), reconciled)
            case Answered():
                outcome = Answered(new)
            case Voted(approved):
                outcome = Voted(approved)
            case Refused(reason):
                outcome = Refused(reason)
            case NoEffect():
                outcome = NoEffect()
            case _ if step.is_error:
                outcome = Raised(new.removeprefix(ERROR))
    step = step.changed(outcome=outcome, shown=None)
    return step if outcome_text(step) == new else step.changed(shown=new)


def _parsed(text: str) -> Any:
    try:
        return plain_json(json.loads(text))
    except (ValueError, RecursionError):
        return text
