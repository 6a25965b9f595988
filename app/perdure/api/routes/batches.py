"""Retry or cancel every run that matches a filter."""

from typing import Annotated

from fastapi import Query, Request, Response

from perdure.api.dependencies import Caller, Cursor, Limit, Running
from perdure.api.errors import documented
from perdure.api.routing import api_router
from perdure.batches import service
from perdure.batches.records import Action, Batch, BatchRequest
from perdure.db.paging import DEFAULT_LIMIT
from perdure.records import Page

router = api_router("batches")

STARTED = documented(413) | {200: {"model": Batch, "description": "A dry run's counts."}}


def located(batch: Batch, request: Request, response: Response) -> Batch:
    if batch.dry_run:
        response.status_code = 200
    else:
        response.headers["Location"] = f"{request.url.path}/{batch.id}"
    return batch


@router.post("/batches", status_code=201, responses=STARTED)
async def create_batch(
    body: BatchRequest, who: Caller, runtime: Running, request: Request, response: Response
) -> Batch:
    """Retry or cancel the runs that the list gives for this filter. A worker does it, in the background."""
    return located(await service.start(runtime.database, who, body), request, response)


@router.get("/batches")
async def list_batches(
    who: Caller,
    runtime: Running,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
    q: Annotated[
        str | None, Query(max_length=200, description="Parts of its id, its action, who started it or its filter.")
    ] = None,
    action: Action | None = None,
) -> Page[Batch]:
    """Newest first."""
    return await service.list_batches(runtime.database, who, limit, cursor, q=q, action=action)


@router.get("/batches/{batch_id}", responses=documented(404))
async def get_batch(batch_id: str, who: Caller, runtime: Running) -> Batch:
    """One batch, with its progress."""
    return await service.get_batch(runtime.database, who, batch_id)


@router.post("/batches/{batch_id}/cancel", responses=documented(404))
async def cancel_batch(batch_id: str, who: Caller, runtime: Running) -> Batch:
    """Stop the batch. The runs that it has already retried or cancelled stay so."""
    return await runtime.database.transact(service.cancel, who, batch_id)
