"""Who is asked about an approval in a chat, and what an answer there counts for."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from perdure.chat.holdups import Holdup
from perdure.chat.updates import step_id
from perdure.db.database import Database
from perdure.db.transaction import Reader
from perdure.errors import Conflict, Forbidden, InvalidRequest
from perdure.policy import directory, voters, votes
from perdure.records import Approval
from perdure.requests import Decision, checked
from perdure.runs import deciding
from perdure.runs.wording.questions import MAY_REPEAT_A_WRITE
from perdure.tenants.principal import Principal
from perdure.text import Json

_RUNNING = ("approve", "edit")


@dataclass(frozen=True)
class Response:
    """What a client says about one approval."""

    approval_id: str
    choice: bool | Decision
    reason: str | None = None


async def to_ask(
    reader: Reader, who: Principal, run_id: str, holdups: Sequence[Holdup], *, yes_or_no: bool
) -> list[Approval]:
    """Return the run's approvals on which the caller may vote now. With `yes_or_no`, its client has no other answer."""
    pending = [
        approval
        for holdup in holdups
        if (approval := holdup.approval) and approval.root_id == run_id
        if not (yes_or_no and approval.kind in MAY_REPEAT_A_WRITE)
    ]
    if not (pending and who.may("decide")):
        return []
    people = await directory.read(reader, who.tenant, pending)
    return [approval for approval in pending if voters.can_vote(approval, who, reader.now, people)]


async def cast(
    database: Database,
    who: Principal,
    pending: Sequence[Approval],
    responses: Sequence[Response],
    known_calls: Mapping[str, Json | None],
) -> dict[str, str]:
    """Cast the caller's votes, and return why any was refused, by approval id.

    Clients send old responses again, so one to an approval that is not pending is passed over. `known_calls` has
    the arguments in the client's copy of each call. They never run, and only show whether it has seen an edit.
    """
    by_id, refusals = {response.approval_id: response for response in responses}, {}
    for approval in pending:
        if response := by_id.get(approval.id):
            is_edited = approval.proposed_arguments is not None
            seen = known_calls.get(step_id(approval.run_id, approval.step)) if is_edited else None
            try:
                await database.transact(deciding.decide, who, approval.id, _decision(approval, response, seen))
            except (Forbidden, Conflict, InvalidRequest) as error:
                if error.code not in ("already_settled", "already_voted"):
                    refusals[approval.id] = error.message
    return refusals


def _decision(approval: Approval, response: Response, seen: Json | None) -> Decision:
    if isinstance(choice := response.choice, Decision):
        return choice if choice.seen or choice.decision not in _RUNNING else choice.model_copy(update={"seen": seen})
    # Here a yes would mean "do it again". To an unknown outcome, a no would mean "I found that it did not happen".
    if approval.kind == "unknown_outcome" or (choice and approval.kind in MAY_REPEAT_A_WRITE):
        question = MAY_REPEAT_A_WRITE[approval.kind].question
        raise InvalidRequest(f"{question} A bare yes or no can't answer that; give a `decision`")
    if choice and response.reason and approval.kind == "input":
        return checked(Decision, decision="respond", message=_answer(response.reason, approval.parameters))
    if choice:
        return checked(Decision, decision="approve", message=response.reason, seen=seen)
    return checked(Decision, decision="reject", message=response.reason)


def _answer(written: str, schema: Json | None) -> object:
    """A reason is always text, so an answer of another form comes as JSON."""
    with contextlib.suppress(ValueError, RecursionError):
        if votes.misfit(written, schema):
            return json.loads(written)
    return written
