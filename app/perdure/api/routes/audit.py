"""The audit trail of approvals."""

from collections.abc import AsyncIterator
from datetime import datetime
from typing import Annotated

from fastapi import Query
from fastapi.responses import StreamingResponse
from pydantic import Field

from perdure.api.dependencies import Caller, Running
from perdure.api.routing import api_router
from perdure.db.paging import DEFAULT_LIMIT, MAX_LIMIT
from perdure.requests import Request
from perdure.runs import audit
from perdure.runs.audit import AuditFilter, AuditPage, EntryType
from perdure.runs.audit_export import Format, export
from perdure.runs.inbox import Order
from perdure.spec.gate import DecisionKind

router = api_router("audit")

_MEDIA_TYPES: dict[Format, str] = {"jsonl": "application/x-ndjson", "csv": "text/csv"}


class _Filters(Request):
    type: EntryType | None = None
    decision: DecisionKind | None = None
    approval_id: str | None = None
    run_id: str | None = None
    """A top-level run's entries include its sub-agents'."""
    agent: str | None = None
    tool: str | None = None
    user_id: str | None = None
    actor: str | None = None
    via: str | None = None
    since: datetime | None = None
    """At or after this time, which is in UTC unless it says otherwise."""
    until: datetime | None = None
    """Before this time."""
    settled: bool = False
    """Only the entries that end an approval: it was decided, expired or was withdrawn."""
    contains: str | None = None
    """Each of these words is part of its tool, agent, actor, user or content, in any case."""
    tool_contains: str | None = None
    person: str | None = None
    """Part of its actor's name, in any case. An entry that ends an approval is found by any of its voters."""

    def chosen(self) -> AuditFilter:
        return AuditFilter(**self.model_dump(include=set(_Filters.model_fields)))


class _Listing(_Filters):
    order: Order = "newest"
    limit: int = Field(default=DEFAULT_LIMIT, ge=1, le=MAX_LIMIT)
    """The most items on a page."""
    cursor: str | None = None
    """The `next_cursor` of the page before."""


class _Export(_Filters):
    format: Format = "jsonl"
    order: Order = "oldest"


@router.get("/audit")
async def list_audit_entries(query: Annotated[_Listing, Query()], who: Caller, runtime: Running) -> AuditPage:
    """Each request, vote, edit, escalation and expiry, and the execution that followed."""
    return await audit.page(runtime.database, who, query.chosen(), query.limit, query.cursor, query.order)


@router.get(
    "/audit/export",
    response_class=StreamingResponse,
    responses={200: {"content": {media_type: {"schema": {"type": "string"}} for media_type in _MEDIA_TYPES.values()}}},
)
async def export_audit_entries(query: Annotated[_Export, Query()], who: Caller, runtime: Running) -> StreamingResponse:
    """All that match, as JSON Lines or CSV."""
    pieces = export(runtime.database, who, query.chosen(), query.format, query.order)
    first = await anext(pieces)  # while a refusal can still be the answer

    async def whole() -> AsyncIterator[bytes]:
        yield first
        async for piece in pieces:
            yield piece

    headers = {"Content-Disposition": f'attachment; filename="audit.{query.format}"', "Cache-Control": "no-store"}
    return StreamingResponse(whole(), headers=headers, media_type=_MEDIA_TYPES[query.format])
