"""A tenant's improvements."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import func

from perdure.db.dialects import Upsert
from perdure.db.paging import newest_first
from perdure.db.scope import Scope
from perdure.db.substrings import has_parts
from perdure.db.tables.improvements import improvements
from perdure.db.transaction import Reader, Transaction
from perdure.errors import NotFound
from perdure.ids import is_label
from perdure.improvements.records import Improvement, ImprovementSignal, ImprovementStatus, improvement_id
from perdure.records import Page
from perdure.text import Json, printable

_ADD = Upsert(improvements, lambda insert: insert.on_conflict_do_nothing())
_COUNT = Upsert(
    improvements,
    lambda insert: insert.on_conflict_do_update(
        index_elements=["tenant", "id"], set_={"occurrences": improvements.c.occurrences + 1}
    ),
)
_AT_ONCE = 500


@dataclass(frozen=True)
class Sighting:
    signal: ImprovementSignal
    at: datetime | None = None
    session_id: str | None = None
    user_id: str | None = None


async def propose(tx: Transaction, tenant: str, sightings: Sequence[Sighting]) -> None:
    """One that is known is counted and keeps its status, so what was dismissed is not proposed again."""
    if rows := _rows(tx, tenant, sightings):
        await tx.execute(_COUNT, rows)


async def add_unknown(tx: Transaction, tenant: str, sightings: Sequence[Sighting]) -> int:
    rows = _rows(tx, tenant, sightings)
    known = {each.id for each in await several(tx, tenant, [row["id"] for row in rows])}
    if new := [row for row in rows if row["id"] not in known]:
        await tx.execute(_ADD, new)
    return len(new)


async def get(reader: Reader, tenant: str, id: str) -> Improvement:
    if not (found := await several(reader, tenant, [id] if is_label(id) else [])):
        raise NotFound(f"There is no improvement '{printable(id[:60])}'")
    return found[0]


async def several(reader: Reader, tenant: str, ids: Sequence[str]) -> list[Improvement]:
    ours, rows = Scope(tenant).select(improvements), []
    for start in range(0, len(ids), _AT_ONCE):
        rows += await reader.all(ours.where(improvements.c.id.in_(ids[start : start + _AT_ONCE])))
    return [Improvement.model_validate(row) for row in rows]


async def page(
    reader: Reader,
    tenant: str,
    statuses: Sequence[str],
    skill: str | None,
    limit: int,
    cursor: str | None,
    contains: str | None = None,
) -> Page[Improvement]:
    query = Scope(tenant).select(improvements)
    if statuses:
        query = query.where(improvements.c.status.in_(statuses))
    if skill is not None:
        query = query.where(func.lower(improvements.c.skill) == func.lower(printable(skill)))
    query = query.where(has_parts("contains", contains, *improvements.c["learning", "context", "skill"]))
    rows, next_cursor = await newest_first(reader, improvements, query, limit, cursor)
    return Page(data=[Improvement.model_validate(row) for row in rows], next_cursor=next_cursor)


async def accepted_lengths(reader: Reader, tenant: str) -> list[tuple[str, int]]:
    query = Scope(tenant).select(improvements, improvements.c.skill, func.length(improvements.c.learning).label("size"))
    return [(row["skill"], row["size"]) for row in await reader.all(query.where(improvements.c.status == "accepted"))]


async def set_status(tx: Transaction, tenant: str, id: str, status: ImprovementStatus, by: str) -> None:
    change = Scope(tenant).update(improvements).where(improvements.c.id == id)
    await tx.execute(change.values(status=status, decided_by=by, decided_at=tx.now))


def _rows(tx: Transaction, tenant: str, sightings: Sequence[Sighting]) -> list[Json]:
    """In order of id, so that two writers can't deadlock."""
    distinct = {improvement_id(tenant, seen.signal): seen for seen in reversed(sightings)}
    new = {"tenant": tenant, "status": "proposed", "occurrences": 1}
    return [
        {
            **new,
            **dict(s.signal),
            "id": id,
            "user_id": s.user_id,
            "session_id": s.session_id,
            "created_at": s.at or tx.now,
        }
        for id, s in sorted(distinct.items())
    ]
