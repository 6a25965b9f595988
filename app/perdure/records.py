"""What callers get back: the same types over HTTP, from the library and from the command line."""

from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from perdure.spec.gate import DecisionKind, Gate
from perdure.text import Json

T = TypeVar("T")

RunStatus = Literal["queued", "running", "waiting", "completed", "failed", "cancelled"]
ApprovalStatus = Literal["pending", "approved", "rejected", "expired", "cancelled"]
ApprovalKind = Literal["tool_call", "unknown_outcome", "changed_tool", "repeated_write", "input"]
StepStatus = Literal["started", "waiting", "finished", "failed"]
Tone = Literal["success", "danger", "warning", "neutral", "active"]
ENDED: frozenset[RunStatus] = frozenset({"completed", "failed", "cancelled"})


class Record(BaseModel):
    model_config = ConfigDict(
        frozen=True, use_attribute_docstrings=True, json_schema_serialization_defaults_required=True
    )


class Usage(Record):
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0
    unpriced_calls: int = 0
    """Model calls with no known price, which `cost_usd` leaves out."""


class RunError(Record):
    code: str
    message: str


class Vote(Record):
    principal: str
    via: str | None = None
    """The backend that cast it on the principal's behalf."""
    in_place_of: str | None = None
    """The person whose say it used: they are away, or they reassigned the approval."""
    roles: tuple[str, ...] = ()
    by_requester: bool = False
    by_user: bool = False
    """The run's user cast it, under their own name or with a credential that is limited to them."""
    stage: int = 1
    """It counts only for the gates of this stage."""
    stage_opened_at: datetime | None = None
    """When its stage opened, if that was not the first stage."""
    decision: DecisionKind
    arguments: Json | None = None
    message: Any = None
    at: datetime
    voided: bool = False
    """It no longer counts: a later edit changed what it was a vote for, or its voter withdrew it."""


class Reassignment(Record):
    by: str
    to: str
    roles: tuple[str, ...] = ()
    """Those that `by` had. Each is looked up again at the vote, in the directory and on their keys."""
    vouched: tuple[str, ...] = ()
    """Those of `roles` that only a token or a backend vouched for, and that can't be looked up."""
    reason: str | None = None
    at: datetime


class Comment(Record):
    principal: str
    via: str | None = None
    text: str | None
    """None once its author has been erased."""
    at: datetime


class Voters(Record):
    """Who can approve now."""

    anyone: bool = False
    """Anyone with the right to decide."""
    roles: tuple[str, ...] = ()
    users: tuple[str, ...] = ()
    """Substitutes and people who were reassigned to are included."""
    excluded: tuple[str, ...] = ()
    """They can't, whatever their roles: they have voted, have reassigned it, or may not approve their own run."""


class Say(Record):
    """What the caller may answer now, by the rule that judges a vote."""

    decisions: tuple[DecisionKind, ...] = ()
    has_voted: bool = False
    """Their vote stands. While the approval is pending, `reject` withdraws it."""
    why_not: str | None = None
    """Why any of the approval's decisions is missing, in words for the caller."""


class GateProgress(Record):
    name: str | None
    stage: int
    status: Literal["met", "open", "upcoming", "unmet"]
    """`upcoming` waits for a lower stage. `unmet` means that the approval was settled without it."""
    quorum: int
    approved_by: tuple[str, ...]
    roles: tuple[str, ...]
    users: tuple[str, ...]
    """These and `roles` include the escalations so far."""
    escalates_at: datetime | None


class OutcomeText(Record):
    """How something stands or ended, in words for a person. The words may change between releases."""

    code: str = ""
    """For programs, such as `approved`, `happened` or `cut_off`. More may be added."""
    label: str = ""
    """A few words, for a badge."""
    tone: Tone = "neutral"
    text: str = ""
    """Sentences that say who did what. It is empty if the label says all."""


class Choice(Record):
    """One answer to offer."""

    decision: DecisionKind
    label: str
    help: str
    """What it does."""
    is_suggested: bool = False
    needs_confirming: bool = False
    """A wrong answer here could repeat or lose a write, so one tap must not send it."""


class Prompt(Record):
    """What an approval asks, in words for a person."""

    label: str = ""
    """Its kind, such as `Outcome unknown`."""
    title: str = ""
    warning: str | None = None
    choices: tuple[Choice, ...] = ()
    """In the order in which to offer them."""


class StoryLine(Record):
    """One thing that happened to an approval."""

    type: Literal["requested", "voted", "reassigned", "commented", "escalated", "ended"]
    at: datetime
    actor: str | None = None
    text: str
    quote: str | None = None
    """The actor's own words."""
    voided: bool = False
    """It is a vote that no longer counts."""


class Approval(Record):
    """One question to a person, about one call."""

    id: str
    run_id: str
    """The run that asks, which may be a sub-agent's."""
    root_id: str
    step: int
    agent: str
    kind: ApprovalKind
    tool: str | None
    arguments: Json
    """Exactly what will run."""
    proposed_arguments: Json | None = None
    """What the model asked for, if a person has edited it."""
    parameters: Json | None = None
    """The JSON Schema that edited arguments must fit."""
    summary: str | None = None
    reason: str | None = None
    status: ApprovalStatus
    decision: DecisionKind | None = None
    message: Any = None
    decisions: tuple[DecisionKind, ...] = ()
    """The decisions that it accepts."""
    gates: tuple[Gate, ...] = ()
    """The policies that must all be met."""
    votes: tuple[Vote, ...] = ()
    progress: tuple[GateProgress, ...] = ()
    """How far each gate has come, in the order of their stages."""
    can_vote: Voters = Voters()
    my_say: Say | None = None
    """Only the HTTP routes for approvals and runs give it. Elsewhere it is null."""
    reassignments: tuple[Reassignment, ...] = ()
    comments: tuple[Comment, ...] = ()
    requested_by: str
    app_id: str | None
    user_id: str | None
    session_id: str
    created_at: datetime
    expires_at: datetime | None = None
    escalated_at: datetime | None = None
    settled_at: datetime | None = None
    prompt: Prompt = Prompt()
    outcome: OutcomeText = OutcomeText()
    """Show this, and not `status`: an unknown outcome that is answered "It happened" has the status `rejected`."""
    story: tuple[StoryLine, ...] = ()
    """Oldest first."""


class WaitingReason(Record):
    """One thing that a queued or waiting run needs before it can go on."""

    kind: Literal["approval", "signal", "timer", "outage", "sub_agent", "start", "session", "worker"]
    run_id: str
    """The run that waits, which may be a sub-agent's. For `sub_agent` and `session`, the run that is waited for."""
    approval_id: str | None = None
    signal: str | None = None
    service: str | None = None
    """For an `outage`, what is down, such as `provider openai`."""
    until: datetime | None = None
    """When a timer, a start or the next try is due, or the wait for a signal times out."""


class Run(Record):
    id: str
    agent: str
    status: RunStatus
    input: str | list[Json] | Json
    output: Any = None
    """The answer. For a cancelled run, the text that had been streamed."""
    parsed: Any = None
    """The checked answer, as plain JSON, if the agent has an output schema, a response model or a validator."""
    error: RunError | None = None
    approvals: list[Approval] = Field(default_factory=list)
    """The pending ones, its sub-agents' too."""
    waiting_for: list[WaitingReason] = Field(default_factory=list)
    """Why it is `queued` or `waiting`."""
    usage: Usage
    """Sub-agents included."""
    app_id: str | None
    user_id: str | None
    session_id: str
    metadata: Json
    parent_id: str | None = None
    root_id: str
    rollback_of: str | None = None
    """The run whose writes this one undoes."""
    rolled_back_by: str | None = None
    """The run that undoes this one's writes."""
    forked_from: str | None = None
    """The run whose steps this one began with."""
    version: str
    """The content hash of the agent definition that it is pinned to."""
    variant: str | None = None
    """The agent's variant that it was given. Null for the base."""
    started_by: str
    created_at: datetime
    start_at: datetime | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None

    @property
    def ended(self) -> bool:
        return self.status in ENDED

    @property
    def settled(self) -> bool:
        """It has ended or needs a person."""
        return self.ended or bool(self.approvals)


class Step(Record):
    seq: int
    """Its place in the run's journal."""
    kind: str
    """`model`, `tool`, a graph's `node`, or `summary` for a model call that shortened the conversation."""
    name: str
    """The model's or the tool's."""
    status: StepStatus
    message: Json | None = None
    """A model's reply, whole."""
    usage: Usage | None = None
    turn: int | None = None
    """For a tool step, the `seq` of the reply that asked for it. Steps of one turn run together."""
    arguments: Any = None
    result: str | None = None
    is_error: bool = False
    error: str | None = None
    waiting_for: str | None = None
    approval_id: str | None = None
    child_run_id: str | None = None
    child_usage: Usage | None = None
    """What that run and its own sub-agents have used so far. A step that a fork kept has none."""
    started_at: datetime
    finished_at: datetime | None
    outcome: OutcomeText = OutcomeText()
    """Show this, and not `status`: a call that was rejected or that failed has the status `finished`."""


class Event(Record):
    id: int
    """Rises within a run and its sub-agents."""
    type: str
    at: datetime
    run_id: str
    agent: str
    parents: list[str] = Field(default_factory=list)
    """The runs that it is nested under, outermost first."""
    parent_step: int | None = None
    data: Json


class Signal(Record):
    run_id: str
    name: str
    number: int
    """Its place among the signals sent to the run and its sub-agents."""
    sent_by: str
    created_at: datetime


class Page(Record, Generic[T]):
    model_config = ConfigDict(use_attribute_docstrings=False)  # pydantic can't find a generic model's source

    data: list[T]
    next_cursor: str | None = None


class ApprovalPage(Page[Approval]):
    total: int = Field(description="How many match, on all pages. Counting stops at 10,000.")
    total_is_exact: bool = Field(default=True, description="False if more than `total` match.")
