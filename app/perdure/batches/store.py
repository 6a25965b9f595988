"""Reads batches. A batch is the sum of its parts, and each part is one tenant's row with its job."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Select, select

from perdure.batches.records import Batch, BatchStatus, without_free_text
from perdure.db.scope import Scope
from perdure.db.tables.batches import batches
from perdure.db.tables.jobs import jobs
from perdure.db.tables.webhooks import OPERATOR
from perdure.db.transaction import Reader, Transaction
from perdure.errors import NotFound
from perdure.ids import is_slug
from perdure.text import Json, printable

_ITS_JOB = (jobs.c.tenant == batches.c.tenant) & (jobs.c.id == batches.c.job_id)
_PARTS = select(batches, *jobs.c["status", "attempts", "problem", "finished_at"]).join_from(batches, jobs, _ITS_JOB)


def visible(scope: Scope, queue: str | None) -> Select[Any]:
    """A user does not see the batches that others have aimed at their runs."""
    query = scope.select(batches)
    query = query if scope.user_id is None else query.where(batches.c.limited_to_user)
    return query if queue is None else query.where(batches.c.queue == queue)


async def get(reader: Reader, scope: Scope, batch_id: str, queue: str | None = None) -> Json:
    row = await reader.first(visible(scope, queue).where(batches.c.id == batch_id)) if is_slug(batch_id) else None
    if row is None:
        raise NotFound(f"There is no batch '{printable(batch_id[:60])}'")
    return row


async def parts_of(reader: Reader, row: Json) -> list[Json]:
    query = _PARTS if row["tenant"] == OPERATOR else _PARTS.where(Scope(row["tenant"]).covers(batches))
    return await reader.all(query.where(batches.c.id == row["id"]).order_by(batches.c.tenant))


async def forget_free_text(tx: Transaction, tenant: str, batch_id: str, only: Json) -> None:
    await tx.execute(
        Scope(tenant).update(batches).where(batches.c.id == batch_id).values(filter=without_free_text(only))
    )


async def shown(reader: Reader, row: Json) -> Batch:
    parts = await parts_of(reader, row)
    skipped = sum((Counter(part["skipped_for"]) for part in parts), Counter[str]())
    ends = [part["finished_at"] for part in parts]
    return Batch(
        **{name: row[name] for name in ("id", "action", "created_by", "created_at")},
        **{name: sum(part[name] for part in parts) for name in ("matched", "eligible", "done")},
        filter=parts[0]["filter"] if parts else row["filter"],
        status=_status(parts),
        skipped=skipped.total(),
        skipped_for=dict(skipped),
        problem=next((part["problem"] for part in parts if part["status"] != "cancelled" and part["problem"]), None),
        finished_at=max(ends, default=row["created_at"]) if all(ends) else None,
    )


def _status(parts: Sequence[Json]) -> BatchStatus:
    found = {part["status"] for part in parts}
    if "pending" in found:
        has_begun = any(part["attempts"] or part["done"] or part["skipped_for"] or part["problem"] for part in parts)
        return "running" if has_begun else "queued"
    return "failed" if "failed" in found else "cancelled" if "cancelled" in found else "completed"
