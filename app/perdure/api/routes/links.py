"""An approver's link. The link is the credential, so these routes are outside /v1."""

import contextlib
import json
from typing import Annotated, Any

from fastapi import Form
from fastapi.responses import HTMLResponse, Response

from perdure.api.dependencies import Running
from perdure.api.errors import documented, response_to
from perdure.api.link_page import Visit, approval_page, confirmation_page, refusal_page, see_again
from perdure.api.routing import new_router
from perdure.errors import Conflict, Forbidden, InvalidRequest, NotFound
from perdure.policy import directory
from perdure.policy.votes import has_voted, misfit, refusals
from perdure.records import Approval
from perdure.requests import Decision, checked
from perdure.runs import deciding, reading
from perdure.runtime import Runtime
from perdure.spec.gate import DecisionKind
from perdure.tenants.limits import get_limits
from perdure.tenants.principal import Principal
from perdure.text import Json, digest, same_json
from perdure.webhooks import links

_REFUSALS = (NotFound, Forbidden, Conflict, InvalidRequest)
_PAGES: dict[int | str, dict[str, Any]] = {
    status: {"description": "A page that says why not", "content": {"text/html": {"schema": {"type": "string"}}}}
    for status in (403, 404, 409)
}
_RECORDED: dict[int | str, dict[str, Any]] = {303: {"description": "The vote is recorded, and the link shows it"}}

router = new_router("links", default_response_class=HTMLResponse, responses=_PAGES | documented(422, 503))


@router.get("/links/{token}")
async def open_link(token: str, runtime: Running) -> HTMLResponse:
    """Show the approval. Opening the link decides nothing."""
    try:
        who, approval = await _opened(runtime, token)
    except _REFUSALS as error:
        return refusal_page(error.message, response_to(error).status_code)
    return approval_page(approval, Visit(who.name, await _barred(runtime, who, approval)))


@router.post("/links/{token}", responses=documented(413) | _RECORDED)
async def decide_by_link(
    token: str,
    runtime: Running,
    decision: Annotated[str, Form()] = "",
    shown: Annotated[str, Form(description="From the page: it stands for the arguments that were shown.")] = "",
    message: Annotated[str, Form()] = "",
    confirmed: Annotated[str, Form(description="The decision again, where the page asks to confirm it.")] = "",
) -> Response:
    """What the page's buttons send: one vote, under the same rules as any other."""
    message = message.replace("\r\n", "\n").strip()
    try:
        who, approval = await _opened(runtime, token)
        try:
            vote = _decision(approval, decision, shown, message)
            choice = next((each for each in approval.prompt.choices if each.decision == decision), None)
            if choice and choice.needs_confirming and confirmed != decision and approval.status == "pending":
                return confirmation_page(approval, choice, Visit(who.name, message=message))
            await runtime.database.transact(deciding.decide, who, approval.id, vote)
        except _REFUSALS as error:
            current = await reading.get_approval(runtime.database, who, approval.id)
            if not _is_recorded(current, who, decision, message):
                why = "It had already ended" if error.code == "already_settled" else error.message
                visit = Visit(who.name, await _barred(runtime, who, current), f"Not recorded. {why}.", message, shown)
                return approval_page(current, visit, response_to(error).status_code)
    except _REFUSALS as error:
        return refusal_page(error.message, response_to(error).status_code)
    return see_again(token)


async def _opened(runtime: Runtime, token: str) -> tuple[Principal, Approval]:
    who, approval_id = await links.opened(runtime.database, runtime.config, token)
    (await get_limits(runtime.database, who.tenant)).require_active()
    return who, await reading.get_approval(runtime.database, who, approval_id)


async def _barred(runtime: Runtime, who: Principal, approval: Approval) -> dict[DecisionKind, str]:
    """Why each decision would be refused, so that the page offers no button for it."""
    if approval.status != "pending" or has_voted(approval, who.name):
        return {}
    people = await directory.read(runtime.database, who.tenant, [approval])
    refused = refusals(approval, who, runtime.database.now, people)
    return {decision: error.message for decision, error in refused.items()}


def _is_recorded(approval: Approval, who: Principal, decision: str, message: str) -> bool:
    """A second tap sends the same vote again, and must not be told that the first was lost."""
    last = next((vote for vote in reversed(approval.votes) if vote.principal == who.name), None)
    if last is None or last.decision != decision or (last.voided and decision != "reject"):
        return False
    return same_json(last.message, _message(approval, decision, message) if message else None)


def _message(approval: Approval, decision: str, typed: str) -> Any:
    if decision == "respond" and approval.kind == "input" and misfit(typed, approval.parameters):
        with contextlib.suppress(ValueError, RecursionError):  # a form sends text, and the question wants a value
            return json.loads(typed)
    return typed


def _decision(approval: Approval, decision: str, shown: str, message: str) -> Decision:
    if decision not in ("approve", "reject", "respond"):
        raise InvalidRequest("Choose one of the buttons")
    if decision == "respond" and not message:
        raise InvalidRequest("Write your answer in the box first")
    fields: Json = {"message": _message(approval, decision, message)} if message else {}
    if shown or decision == "approve":
        if shown != digest(approval.arguments):
            raise Conflict("The arguments have been edited since you saw them")
        fields["seen"] = approval.arguments  # so that they are compared again under the lock
    return checked(Decision, decision=decision, **fields)
