"""The steps of a run's journal. Only `step_data` knows how they are stored."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self

from perdure.records import StepStatus
from perdure.runs.outcomes import Failure, Outcome
from perdure.spec.definition import Effect
from perdure.text import Json

MAX_CALLS_IN_A_TURN = 256
WaitingFor = Literal["approval", "child", "timer", "signal", "retry", "reconcile", "calls"]


@dataclass(frozen=True, kw_only=True)
class _Step:
    seq: int
    kind: str
    name: str = ""
    status: StepStatus = "started"
    started_at: datetime
    finished_at: datetime | None = None

    @property
    def finished(self) -> bool:
        return self.status == "finished"

    def changed(self, **changes: Any) -> Self:
        """Does what `dataclasses.replace` does, in a fifth of the time. A step changes several times in each call."""
        step = object.__new__(type(self))
        vars(step).update(vars(self), **changes)
        return step


@dataclass(frozen=True)
class Intent:
    """Recorded before a call that can have an effect. While it is there, the call may have taken effect."""

    id: str
    """Names the attempt, so that a worker that lost the run can report only on its own."""
    deadline: datetime
    still_running: bool = False
    """The call timed out in a thread, which nothing can stop."""
    lost: str | None = None
    """It says why the call may have been made with no record, if the database has lost commits."""
    may_differ: bool = False
    """The call that was lost may have had other arguments, or another idempotency key."""


@dataclass(frozen=True, kw_only=True)
class CallStep(_Step):
    """Any step but a model's reply: a tool call, a question, a sleep, a signal, a function or a graph's node."""

    arguments: Json | None = None
    """Exactly what runs, once they have been validated. None if a model sent no JSON object."""
    proposed: Json | None = None
    """The arguments as they were asked for, if a person has edited them."""
    turn: int | None = None
    """The place of the reply that asked for the call."""
    scope: str = ""
    """The part of a graph that made the request."""
    key: str | None = None
    """A hash of the request as code made it. It is how the code finds this step again."""
    undoes: str | None = None
    """The write that a step of a rollback settles or undoes, as `run id/place`."""

    approval_id: str | None = None
    down_since: float | None = None
    """The Unix time at which the call first found its server down."""
    fingerprint: str | None = None
    """Of the tool that a person was last asked about."""
    repeats: str | None = None
    """The key of the write that a person was asked about as a repeat."""
    stands_for: dict[str, int] | None = None
    """In a fork, how many writes of this tool each other run of its family had made when a person was asked."""
    copied_from: str | None = None
    """In a fork, the step that really made the call, as `run id/place`."""
    made_after: int = 0
    """The epoch of the loss after which the call was first asked for. A lost call may have had the same place."""
    doubted_in: int = 0
    """The epoch of the latest loss for which the call has been given an open intent."""
    verdicts: Json | None = None
    """What judges have said, so that none is asked twice."""

    effect: Effect | None = None
    """As the tool had it when the call last began. None if it never began, or if release 0.1.0 finished it."""
    tries: int = 0
    intent: Intent | None = None
    waiting_for: WaitingFor | None = None
    due_at: datetime | None = None
    child_run_id: str | None = None
    restarts: int = 0
    """How often the run had been resumed when the step last began."""
    is_unhandled: bool = False
    """It failed, and the workflow then raised without making another call."""

    outcome: Outcome | None = None
    """An unfinished step has one only while its output waits for a judge."""
    took_effect: bool | None = False
    """None if nobody knows."""
    shown: str | None = None
    """What a model is sent, if a guard or the tool chose other words than the outcome's own."""
    attachment: str | None = None
    """What a driver needs, beside the outcome, to give a framework its tool's reply again."""

    @property
    def is_error(self) -> bool:
        return isinstance(self.outcome, Failure)

    @property
    def may_have_taken_effect(self) -> bool:
        return self.intent is not None or self.took_effect is not False


@dataclass(frozen=True, kw_only=True)
class ModelStep(_Step):
    """A model's reply, or a summary of the conversation. A reply keeps the next places for its calls, in order."""

    message: Json | None = None
    provider_fields: Json | None = None
    """Parts of the message that the provider needs back, and that guards keep from callers."""
    usage: Json | None = None
    parsed: Any = None
    correction: str | None = None
    """What the model was told about an answer that was not valid."""
    error: str | None = None
    refused: bool = False
    """The provider refused the request itself, so sending it again would fail too."""
    tries: int = 0
    due_at: datetime | None = None
    held: Json | None = None
    """The message, while it waits for a judge."""
    verdicts: Json | None = None
    room: int | None = None
    """The size of request that the provider's refusals have brought this run down to."""
    session_room: int | None = None
    text: str | None = None
    """Of a summary."""
    before: list[int] | None = None
    """A summary stands for every message before this origin."""
    native: Json | None = None
    """The reply or the error of a call that another framework made, in that framework's form. Callers never see it."""
    scope: str = ""
    key: str | None = None
    restarts: int = 0
    is_unhandled: bool = False
    """These four are as in a `CallStep`. Only a call that another framework made has a scope and a key."""

    @property
    def calls(self) -> list[Json]:
        return (self.message.get("tool_calls") or []) if self.message and self.finished else []

    @property
    def content(self) -> str:
        return (self.message and self.message.get("content")) or ""


@dataclass(frozen=True, kw_only=True)
class NoteStep(_Step):
    """Something that a replay must see again and callers need not: a briefing, a nudge, or a cancelled call."""

    status: StepStatus = "finished"
    text: str = ""
    of: int | None = None
    """The place of a call that the code stopped waiting for, or whose cancelling a resume took back."""
    seconds: float = 0
    """How long the code had waited for it."""


JournalStep = CallStep | ModelStep | NoteStep
MODEL_KINDS = ("model", "summary")
NOTE_KINDS = ("briefing", "nudge", "cancel", "reopen", "patch", "subgraph", "outage")
