"""Casting a vote, and settling an approval. Every way of deciding goes through `cast`."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from perdure.errors import Conflict, Forbidden, InvalidRequest
from perdure.policy import stages, voters
from perdure.policy.stages import is_met as is_met
from perdure.policy.voters import Directory
from perdure.records import Approval, ApprovalKind, Vote
from perdure.requests import Decision
from perdure.spec.gate import ALL_DECISIONS, DecisionKind, Gate
from perdure.tenants.principal import Principal
from perdure.text import Json, same_json
from perdure.tools.base import InvalidArguments

NO_RUNNING: tuple[DecisionKind, ...] = ("reject", "respond")
"""A gate with these decisions lets nobody run its call, even after an unknown outcome."""


def allowed_decisions(kind: ApprovalKind, gates: Iterable[Gate]) -> tuple[DecisionKind, ...]:
    if kind == "unknown_outcome":
        may_run_again = not any(gate.decisions == NO_RUNNING for gate in gates)
        return ("approve", *NO_RUNNING) if may_run_again else NO_RUNNING
    offered = [d for d in ALL_DECISIONS if d != "edit" or kind not in ("repeated_write", "input")]
    return tuple(d for d in offered if d == "reject" or all(d in gate.decisions for gate in gates))


def expiry(kind: ApprovalKind, gates: Iterable[Gate], asked_at: datetime) -> datetime | None:
    limits = [gate.expires_in for gate in gates if gate.expires_in and kind != "unknown_outcome"]
    return asked_at + timedelta(seconds=min(limits)) if limits else None


def next_deadline(approval: Approval) -> datetime | None:
    return min(filter(None, [approval.expires_at, *(at for at, _ in stages.escalations(approval))]), default=None)


def require_pending(approval: Approval) -> None:
    if approval.status != "pending":
        raise Conflict(f"Approval {approval.id} is already {approval.status}", code="already_settled")


def cast(approval: Approval, who: Principal, decision: Decision, now: datetime, directory: Directory) -> Approval:
    """The approval with this vote added, settled if that is enough."""
    vote, is_withdrawn = _admitted(approval, who, decision.decision, now, directory)
    if is_withdrawn:
        _check_view(approval, decision)
        return _withdrawn(approval, vote, who, decision, now)
    vote = vote.model_copy(update={"message": decision.message})
    if decision.decision not in approval.decisions:
        raise InvalidRequest(f"This approval takes only these decisions: {', '.join(approval.decisions)}")
    _check_view(approval, decision)
    if decision.decision == "edit":
        approval = _edited(approval, decision.arguments or {})
        vote = vote.model_copy(update={"arguments": approval.arguments})
    elif decision.arguments is not None and not same_json(decision.arguments, approval.arguments):
        raise InvalidRequest("arguments: these are not the call's; to change them, use the decision `edit`")
    if approval.kind == "input" and vote.decision != "reject":
        approval = _answered(approval, _answer(vote))
    return _tallied(approval.model_copy(update={"votes": (*approval.votes, vote)}), vote)


def _admitted(
    approval: Approval, who: Principal, decision: DecisionKind, now: datetime, directory: Directory
) -> tuple[Vote, bool]:
    """The vote that this person would cast, or with True the one that they would withdraw. Raises if they may not."""
    who.require("decide")
    require_pending(approval)
    if decision == "reject" and (earlier := voters.standing_vote(approval, who.name, who.user_id)):
        return earlier, True
    return voters.vote_of(approval, who, decision, now, directory), False


def refusals(
    approval: Approval, who: Principal, now: datetime, directory: Directory
) -> dict[DecisionKind, Forbidden | Conflict]:
    """The approval's decisions that `cast` would refuse from this person, each with its error."""
    refused: dict[DecisionKind, Forbidden | Conflict] = {}
    for decision in approval.decisions:
        try:
            _admitted(approval, who, decision, now, directory)
        except (Forbidden, Conflict) as error:
            refused[decision] = error
    return refused


def has_voted(approval: Approval, principal: str) -> bool:
    return voters.standing_vote(approval, principal) is not None


def _check_view(approval: Approval, decision: Decision) -> None:
    """A vote is for the arguments that its voter saw. Nobody can tell which those were unless the vote says so."""
    is_edited, seen = approval.proposed_arguments is not None, decision.seen
    if seen is None and is_edited and decision.decision == "approve":
        seen = decision.arguments
    if seen is not None and not same_json(seen, approval.arguments):
        why = "have been edited since you saw them" if is_edited else "are not those that you saw"
        raise Conflict(f"The arguments {why}", code="arguments_changed")
    if seen is None and is_edited and stages.is_in_favour(approval, decision.decision):
        message = "The arguments have been edited, so your vote must give those that you saw, as `seen`"
        raise Conflict(message, code="arguments_changed")


def _withdrawn(approval: Approval, earlier: Vote, who: Principal, decision: Decision, now: datetime) -> Approval:
    """The voter's earlier vote no longer counts. The rejection settles it only if they could have rejected anyway."""
    changes = {"decision": "reject", "message": decision.message, "arguments": None, "via": who.via, "at": now}
    # Their own say is checked as it is now. A borrowed one was theirs for the vote that they take back.
    roles = earlier.roles if earlier.in_place_of else tuple(sorted(who.roles))
    rejection = earlier.model_copy(update=changes | {"principal": who.name, "roles": roles})
    votes = [_voided(vote) if vote is earlier else vote for vote in approval.votes]
    if not voters.has_say(approval, rejection):
        return approval.model_copy(update={"votes": (*votes, _voided(rejection))})
    return _tallied(approval.model_copy(update={"votes": (*votes, rejection)}), rejection)


def _voided(vote: Vote) -> Vote:
    return vote.model_copy(update={"voided": True})


def _answer(vote: Vote) -> object:
    return vote.message if vote.decision == "respond" else True


def _answered(approval: Approval, answer: object) -> Approval:
    """A quorum must agree on one answer, so a different one voids the votes before it, as an edit does."""
    if problem := misfit(answer, approval.parameters):
        raise InvalidRequest(f"The answer is not of the form asked for: {problem}")
    votes = tuple(vote if same_json(_answer(vote), answer) else _voided(vote) for vote in approval.votes)
    return approval.model_copy(update={"votes": votes})


def _edited(approval: Approval, arguments: Json) -> Approval:
    from perdure.tools.schema_tool import json_schema_validator  # jsonschema is slow to import

    try:
        validate = json_schema_validator(approval.parameters or {"type": "object"}, formats=True, coerce=True)
        arguments = validate(arguments)
    except InvalidArguments as error:
        raise InvalidRequest(f"arguments: they don't fit {approval.tool}: {error}", code="invalid_arguments") from None
    proposed = approval.arguments if approval.proposed_arguments is None else approval.proposed_arguments
    votes = tuple(map(_voided, approval.votes))
    # The summary described the old arguments, and would now mislead the next voter.
    changed = {"arguments": arguments, "proposed_arguments": proposed, "summary": None, "votes": votes}
    return approval.model_copy(update=changed)


def _tallied(approval: Approval, last: Vote) -> Approval:
    in_favour = stages.is_in_favour(approval, last.decision)
    if in_favour and not all(is_met(gate, approval) for gate in approval.gates):
        return approval
    return approval.model_copy(
        update={
            "status": "approved" if in_favour else "rejected",
            "decision": "edit" if in_favour and approval.proposed_arguments is not None else last.decision,
            "message": last.message,
            "settled_at": last.at,
        }
    )


def misfit(answer: object, schema: Json | None) -> str | None:
    """What is wrong with an answer to a question that has a schema."""
    from perdure.tools.schema_tool import json_schema_validator  # jsonschema is slow to import

    if schema:
        wrapped = {"type": "object", "properties": {"answer": schema}, "$defs": schema.get("$defs", {})}
        try:
            json_schema_validator(wrapped)({"answer": answer})
        except InvalidArguments as error:
            return str(error)
    return None
