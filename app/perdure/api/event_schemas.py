"""The fields of each event, so that the OpenAPI document gives clients exact types for streams and webhooks."""

from typing import Any, Literal, NotRequired

from pydantic import TypeAdapter
from typing_extensions import TypedDict

from perdure.records import ApprovalKind, ApprovalStatus, Comment, Event, OutcomeText, Reassignment, RunError, Vote
from perdure.runs.waits import WaitKind
from perdure.spec import webhooks
from perdure.spec.gate import DecisionKind
from perdure.text import Json

_REF = "#/components/schemas/{model}"
_MAY_BE_OMITTED = ("arguments", "summary", "reason", "vote", "error")
"""A webhook sends these as null when they are very long."""


class StepUsage(TypedDict):
    input_tokens: int
    output_tokens: int
    cost_usd: NotRequired[float]
    unpriced_calls: NotRequired[int]


class StepPlace(TypedDict):
    run_id: str
    step: int


class EventReassignment(Reassignment):
    via: str | None


# Each group maps a field to its type.
_CALL = {"step": int, "approval_id": NotRequired[str], "undoes": NotRequired[StepPlace]}
_STARTED = _CALL | {"arguments": Any, "child_run_id": NotRequired[str]}
_FLAGS = ("ran", "rejected", "responded", "reconciled", "outcome_unknown", "timed_out", "late")
_FINISHED = _CALL | {"is_error": bool, "result": str, "outcome": NotRequired[OutcomeText]}
_FINISHED |= dict.fromkeys(_FLAGS, NotRequired[bool])
_APPROVAL = {
    "approval_id": str,
    "step": int,
    "kind": ApprovalKind,
    "tool": str | None,
    "arguments": Json,
    "summary": str | None,
    "reason": str | None,
    "status": ApprovalStatus,
    "decision": DecisionKind | None,
    "expires_at": str | None,
}
_ENDED = {"output": NotRequired[Any], "error": NotRequired[RunError]}
_USAGE = {"usage": NotRequired[StepUsage]}

FIELDS: dict[str, dict[str, Any]] = {
    "run.queued": {"resumed": NotRequired[bool]},
    "run.started": {"attempt": int},
    "run.waiting": {"for": list[WaitKind]},
    "run.taken_over": {"from_worker": str | None},
    "run.nudged": {"step": int, "reason": Literal["errors", "repeating"]},
    "run.completed": {"output": NotRequired[Any]},
    "run.failed": _ENDED | {"error": RunError},
    "run.cancelled": _ENDED,
    "model.started": {"step": int, "model": str},
    "model.delta": {"step": int, "text": str},
    "model.finished": {"step": int, "text": NotRequired[str], "tools": NotRequired[list[str]], **_USAGE},
    "model.retrying": {"step": int, "error": str, "wait_seconds": float, "fallback": NotRequired[str]},
    "model.failed": {"step": int, "model": str, "error": str},
    "tool.started": _STARTED | {"tool": str},
    "tool.retrying": {"step": int, "tool": str, "error": str, "wait_seconds": float},
    "tool.finished": _FINISHED | {"tool": str},
    "step.started": _STARTED | {"kind": str, "name": str},
    "step.finished": _FINISHED | {"kind": str, "name": str},
    "approval.requested": _APPROVAL,
    "approval.expired": _APPROVAL,
    "approval.cancelled": _APPROVAL | {"message": str | None},
    "approval.voted": _APPROVAL | {"vote": Vote},
    "approval.decided": _APPROVAL | {"vote": Vote},
    "approval.escalated": _APPROVAL | {"roles": list[str], "users": list[str]},
    "approval.stage_opened": _APPROVAL | {"stage": int, "gate_names": list[str]},
    "approval.reassigned": _APPROVAL | {"reassignment": EventReassignment},
    "approval.commented": _APPROVAL | {"comment": Comment},
    "signal.received": {"name": str, "sent_by": str},
    "node.started": {"node": str},
    "node.finished": {"node": str, "is_error": bool},
    "guard.decided": {
        "step": NotRequired[int],
        "guard": str,
        "hook": Literal["call", "output", "answer"],
        "tool": NotRequired[str],
        "decision": Literal["allow", "change", "ask", "deny"],
        "reason": NotRequired[str],
        **_USAGE,
    },
    "output.invalid": {"step": int, "error": str},
    "context.reduced": {"step": int, "max_tokens": int},
    "context.summarized": {"step": int, "messages": int, **_USAGE},
    "context.summary_failed": {"step": int},
    "memory.recalled": {"memories": list[str]},
    "memory.unavailable": {"error": str},
    "improvements.used": {"improvements": list[str]},
}

_OF_EVERY_EVENT = {name: field.annotation for name, field in Event.model_fields.items() if name != "data"}
_OF_EVERY_WEBHOOK = {
    **dict.fromkeys(("tenant", "run_id", "root_id", "agent", "session_id"), str),
    **dict.fromkeys(("app_id", "user_id"), str | None),
    "metadata": Json,
    "omitted": NotRequired[list[str]],
}


def streamed(event: str) -> Any:
    """The type of the JSON object that a run's event stream sends."""
    return _typed(event, "Event", _OF_EVERY_EVENT | {"type": Literal[event]} | FIELDS[event])


def posted(event: str) -> Any:
    """The type of a webhook's body."""
    data: dict[str, Any] = {"tenant": str}
    if fields := FIELDS.get(event):
        data = _OF_EVERY_WEBHOOK | {
            name: _or_null(kind) if name in _MAY_BE_OMITTED else kind for name, kind in fields.items()
        }
        data |= {"requested_by": str} if event.startswith("approval.") else {"rollback_of": NotRequired[str]}
    return _typed(event, "Webhook", {"type": Literal[event], "timestamp": str, "data": _typed(event, "Data", data)})


def add_to(document: Json) -> None:
    unions = {"RunEvent": map(streamed, FIELDS), "WebhookBody": map(posted, (*webhooks.EVENTS, "webhook.test"))}
    inputs = [((union, kind), TypeAdapter(kind)) for union, kinds in unions.items() for kind in kinds]
    refs, shared = TypeAdapter.json_schemas([(key, "serialization", each) for key, each in inputs], ref_template=_REF)
    schemas = document["components"]["schemas"]
    schemas |= shared["$defs"] | schemas
    for union in unions:
        schemas[union] = {"oneOf": [ref for ((name, _), _), ref in refs.items() if name == union]}
    body = {"required": True, "content": {"application/json": {"schema": {"$ref": _REF.format(model="WebhookBody")}}}}
    responses = {"2XX": {"description": "The receiver has it. After any other answer, it is sent again."}}
    document["webhooks"] = {"event": {"post": {"requestBody": body, "responses": responses}}}


def _typed(event: str, suffix: str, fields: dict[str, Any]) -> Any:
    name = event.title().replace(".", "").replace("_", "") + suffix
    return TypedDict(name, fields)  # type: ignore[operator]


def _or_null(kind: Any) -> Any:
    is_optional = getattr(kind, "__origin__", None) is NotRequired
    return NotRequired[kind.__args__[0] | None] if is_optional else kind | None
