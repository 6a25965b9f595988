"""A tenant's directory of approvers."""

from typing import Annotated

from fastapi import Query

from perdure.api.dependencies import Caller, Cursor, Limit, Running
from perdure.api.errors import documented
from perdure.api.routing import api_router
from perdure.approvers import service
from perdure.approvers.records import Approver, ApproverChange, ApproverPage
from perdure.db.paging import DEFAULT_LIMIT

router = api_router("approvers")


@router.get("/approvers")
async def list_approvers(
    who: Caller,
    runtime: Running,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
    q: Annotated[str | None, Query(max_length=200, description="Parts of a name, a role or an address.")] = None,
    away: bool | None = None,
) -> ApproverPage:
    """Newest first."""
    return await service.list_approvers(runtime.database, who, limit, cursor, q=q, away=away)


@router.get("/approvers/{name:path}", responses=documented(404))
async def get_approver(name: str, who: Caller, runtime: Running) -> Approver:
    """One approver, with their absence if they are away."""
    return await service.get(runtime.database, who, name)


@router.put("/approvers/{name:path}", responses=documented(404, 409, 413))
async def set_approver(name: str, body: ApproverChange, who: Caller, runtime: Running) -> Approver:
    """Add or change an approver. It needs `admin`, but an approver may set their own `away`."""
    return await runtime.database.transact(service.put, who, name, body)


@router.delete("/approvers/{name:path}", status_code=204, responses=documented(404))
async def delete_approver(name: str, who: Caller, runtime: Running) -> None:
    """Their absence ends, and the links that were sent to their address stop working."""
    await runtime.database.transact(service.delete, who, name)
