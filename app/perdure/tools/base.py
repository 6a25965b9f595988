"""Defines a tool as the engine sees it, wherever it came from."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from perdure.errors import PerdureError
from perdure.spec.definition import ToolSchema
from perdure.text import Json, digest

if TYPE_CHECKING:
    from perdure.files.workspace import Workspace


@dataclass(frozen=True, kw_only=True)
class ToolContext:
    """Says who a call is for. A tool gets it by declaring a parameter of this type, which the model never sees."""

    tenant: str
    app_id: str | None
    user_id: str | None
    session_id: str
    run_id: str
    idempotency_key: str
    """It is unique to this call, and the same on each attempt of it."""
    agent: str = ""
    metadata: Json = field(default_factory=dict)
    vars: Json = field(default_factory=dict)
    """The agent's `vars`, with the tenant's values in place of the defaults. No caller of a run can set them."""
    timeout: float = 60
    """This call may take this many seconds."""
    files: "Workspace | None" = field(default=None, repr=False, compare=False)
    """It is None only in a context made by hand, as in a tool's unit test. Tools use `workspace`."""
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    """These are the tenant's own tool secrets, by name."""

    def secret(self, name: str) -> str:
        """Return one of `secrets`. If the tenant hasn't set it, the call fails and the model is told why."""
        if name not in self.secrets:
            raise ToolError(f"This tool needs the secret '{name}', which the tenant has not set")
        return self.secrets[name]

    @property
    def workspace(self) -> "Workspace":
        """Return the files that the run and its sub-agents share."""
        if self.files is None:
            raise ToolError("This call has no workspace")
        return self.files


class InvalidArguments(Exception):
    """Arguments don't fit a tool. The message tells the model what to correct."""


class ToolError(Exception):
    """Raise it to say that the call did nothing, and to give the model an error in exactly these words."""


class ServiceDown(ToolError):
    """The call was not made, because a service that has `retry_for` is down. The run waits for it.

    With `may_have_arrived`, the refusal may be a proxy's, whose backend died during the call.
    """

    def __init__(
        self,
        message: str,
        service: str,
        retry_for: float,
        retry_after: float | None = None,
        *,
        may_have_arrived: bool = False,
    ) -> None:
        super().__init__(message)
        self.may_have_arrived = may_have_arrived
        self.service, self.retry_for, self.retry_after = service, retry_for, retry_after


class CallFailed(PerdureError):
    """A script or a server reported an error. Unlike a `ToolError`, this does not prove that the call had no effect."""


class OutcomeUnknown(Exception):
    """Raise it when a call may or may not have taken effect, such as after a connection broke mid-request."""


class Paused(Exception):
    """A framework's tool has stopped to ask a question. Its step stays open, and its driver asks for it again."""


@dataclass(frozen=True)
class Retry:
    """Try a call again, with growing pauses, when it raises one of `on`.

    A `write` must name `on`: the errors that prove that nothing happened. One that lost its answer is never retried.
    """

    attempts: int = 3
    backoff: float = 1.0
    max_backoff: float = 300.0
    on: tuple[type[BaseException], ...] = (Exception,)


@dataclass(frozen=True)
class Happened:
    """A `reconcile` function returns this to say that the call took effect, with this result."""

    result: Any


@dataclass(frozen=True)
class DidNotHappen:
    """A `reconcile` function returns this to say that the outside system has no trace of the call."""

    with_any_arguments: bool = False
    """Nor has it a trace of the same work under other arguments or another key. That matters after a restore."""


Reconciled = Happened | DidNotHappen | None
"""None means that the function can't tell."""


@dataclass(frozen=True, kw_only=True)
class Tool:
    schema: ToolSchema
    validate: Callable[[Json], Json]
    """Returns plain JSON, coerced and with defaults applied, or raises `InvalidArguments`. Its result is what a
    gate and an approver see, and validating that again changes nothing."""
    invoke: Callable[[Json, ToolContext], Awaitable[Any]]
    """Runs validated arguments without blocking the event loop. Cancelling it abandons a thread, never waits."""
    timeout: float | None = None
    retry: Retry | None = None
    reconcile: Callable[[Json, ToolContext], Awaitable[Reconciled]] | None = None
    compensate: "Tool | None" = None
    """It undoes a call. It gets that call's arguments, and its value as `result` if its schema has that property."""
    on_unknown: Literal["ask", "tell_model"] = "ask"
    repeatable: bool = False
    """A model may ask for this write again with the same arguments, and nobody is asked about the repeat."""
    summarize: Callable[[Json, ToolContext], str] | None = None
    tags: tuple[str, ...] = ()
    suspends: bool = False
    """It does nothing itself, and returns something from `suspension` that says what the run is to wait for."""

    @property
    def name(self) -> str:
        return self.schema.name

    @cached_property
    def fingerprint(self) -> str:
        """It changes when an approval given for the old tool should not carry over."""
        return digest([self.schema.parameters, self.schema.version])
