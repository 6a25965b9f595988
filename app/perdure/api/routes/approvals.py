"""The inbox, and decisions."""

from typing import Annotated

from fastapi import Query

from perdure.api import says
from perdure.api.dependencies import Caller, Cursor, Limit, Running
from perdure.api.errors import documented
from perdure.api.routing import api_router
from perdure.db.paging import DEFAULT_LIMIT
from perdure.policy.delegation import CommentRequest, DecisionRequest, ReassignRequest, voter
from perdure.records import Approval, ApprovalKind, ApprovalPage, ApprovalStatus
from perdure.runs import deciding, reading
from perdure.runs.inbox import Order

router = api_router("approvals")


@router.get("/approvals")
async def list_approvals(
    who: Caller,
    runtime: Running,
    status: ApprovalStatus | None = None,
    run_id: str | None = None,
    q: Annotated[
        str | None, Query(description="Only those with all of these words in their arguments or summary.")
    ] = None,
    agent: str | None = None,
    tool: str | None = None,
    kind: ApprovalKind | None = None,
    contains: Annotated[
        str | None,
        Query(description="Each of these words is part of its summary, arguments, tool, agent, requester or user."),
    ] = None,
    tool_contains: str | None = None,
    agent_contains: str | None = None,
    ids: Annotated[str | None, Query(description="Only these, with commas between them. At most 100.")] = None,
    mine: Annotated[bool, Query(description="Only those that the caller can approve now.")] = False,
    order: Order = "newest",
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> ApprovalPage:
    """The inbox. A top-level run's approvals include its sub-agents'."""
    filters = {"q": q, "agent": agent, "tool": tool, "kind": kind, "mine": mine, "order": order}
    parts = {"contains": contains, "tool_contains": tool_contains, "agent_contains": agent_contains}
    listed = None if ids is None else [each.strip() for each in ids.split(",")]
    database = runtime.database
    page = await reading.list_approvals(database, who, status, run_id, limit, cursor, ids=listed, **filters, **parts)
    return page.model_copy(update={"data": await says.in_approvals(database, who, page.data)})


@router.get("/approvals/{approval_id}", responses=documented(404))
async def get_approval(approval_id: str, who: Caller, runtime: Running) -> Approval:
    """One approval, with its votes, its comments and who can vote now."""
    return await says.in_approval(runtime.database, who, await reading.get_approval(runtime.database, who, approval_id))


@router.post("/approvals/{approval_id}/decision", responses=documented(404, 409, 413))
async def decide_approval(approval_id: str, body: DecisionRequest, who: Caller, runtime: Running) -> Approval:
    """Cast one vote. If it is short of the quorum, the approval stays `pending`."""
    who = voter(who, body.on_behalf_of)
    approval = await runtime.database.transact(deciding.decide, who, approval_id, body)
    return await says.in_approval(runtime.database, who, approval)


@router.post("/approvals/{approval_id}/reassign", responses=documented(404, 409, 413))
async def reassign_approval(approval_id: str, body: ReassignRequest, who: Caller, runtime: Running) -> Approval:
    """`to` may then vote in the caller's place, and the caller no longer may."""
    who = voter(who, body.on_behalf_of)
    approval = await runtime.database.transact(deciding.reassign, who, approval_id, body)
    return await says.in_approval(runtime.database, who, approval)


@router.post("/approvals/{approval_id}/comments", responses=documented(404, 409, 413))
async def comment_on_approval(approval_id: str, body: CommentRequest, who: Caller, runtime: Running) -> Approval:
    """Everyone who can see the approval sees its comments. The model does not."""
    who = voter(who, body.on_behalf_of)
    approval = await runtime.database.transact(deciding.comment, who, approval_id, body)
    return await says.in_approval(runtime.database, who, approval)
