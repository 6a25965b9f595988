"""Starts, reads and cancels batches. With a `queue`, each function reaches only one library agent's."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, func, insert, select

from perdure.batches import store
from perdure.batches.records import APPLIES_TO, Action, Batch, BatchRequest, without_free_text
from perdure.db.database import Database
from perdure.db.paging import DEFAULT_LIMIT, checked_limit, cursor_after, newest_first
from perdure.db.scope import Scope
from perdure.db.tables.batches import batches
from perdure.db.tables.runs import runs
from perdure.db.tables.tenants import tenants
from perdure.db.tables.webhooks import OPERATOR
from perdure.db.transaction import Reader, Transaction
from perdure.ids import is_label, new_id
from perdure.records import Page
from perdure.runs import audit, jobs
from perdure.runs.search import RunFilter, Search
from perdure.tenants.principal import Principal
from perdure.tenants.store import ensure_tenant
from perdure.text import Json

JOB_KIND = "batch"
_SERVICE_QUEUE = "default"
_SEARCHED_AT_ONCE = 100


def operator(name: str = "operator") -> Principal:
    """The caller of a batch that reaches every tenant."""
    return Principal(OPERATOR, name, frozenset({"admin"}))


@dataclass(frozen=True)
class _Part:
    who: Principal
    matched: int
    eligible: int
    user_id: str | None
    """The user whose erasure takes this part with it."""


async def start(database: Database, who: Principal, request: BatchRequest, queue: str | None = None) -> Batch:
    who.require("read" if request.dry_run else "run")
    # Counting may take a while, so it is done outside the transaction, which on SQLite would hold up every writer.
    if who.tenant == OPERATOR:
        names = await database.scalars(select(tenants.c.tenant).order_by(tenants.c.tenant))
        counted = [await _count(database, _within(name, who), request, queue) for name in names]
        parts = [part for part in counted if part.matched]
    else:
        parts = [await _count(database, who, request, queue)]
    if not request.dry_run:
        return await database.transact(_create, who, request, parts, queue)
    return Batch(
        id=None,
        action=request.action,
        filter=_filter(request),
        dry_run=True,
        status="completed",
        matched=sum(part.matched for part in parts),
        eligible=sum(part.eligible for part in parts),
        created_by=who.name,
        created_at=database.now,
    )


def _within(tenant: str, who: Principal) -> Principal:
    return Principal(tenant, who.name, who.roles) if who.tenant == OPERATOR else who


def _filter(request: BatchRequest) -> Json:
    return request.filter.model_dump(mode="json", exclude_none=True)


def started_by(only: RunFilter, moment: datetime) -> RunFilter:
    """Narrow the filter to the runs that existed at that moment."""
    until = moment + timedelta(microseconds=1)
    return only.model_copy(update={"until": min(only.until or until, until)})


async def _count(reader: Reader, who: Principal, request: BatchRequest, queue: str | None) -> _Part:
    applies: ColumnElement[bool] = runs.c.status.in_(APPLIES_TO[request.action])
    if request.as_of and request.action == "retry":
        applies &= runs.c.finished_at <= request.as_of
    only = started_by(request.filter, request.as_of) if request.as_of else request.filter
    eligible = func.count().filter(applies)
    query = Search(who.scope, only, queue).select(func.count().label("matched"), eligible.label("eligible"))
    user_id = None if request.dry_run else who.user_id or await _aimed_at(reader, who.scope, request.filter)
    return _Part(who, user_id=user_id, **await reader.one(query))


async def _aimed_at(reader: Reader, scope: Scope, only: RunFilter) -> str | None:
    """Return the user whom the filter is about. Text that is in nobody else's runs may be their name or address."""
    if only.user_id and is_label(only.user_id):
        return only.user_id
    values = (RunFilter(metadata={key: value}) for key, value in (only.metadata or {}).items())
    for each in (RunFilter(q=only.q), RunFilter(session_id=only.session_id), *values):
        if each.is_empty:
            continue
        users = Search(scope, each).select(runs.c.user_id).where(runs.c.user_id != "")
        user_id: str | None = await reader.scalar(users.limit(1))
        others = Search(scope, each).select(runs.c.id).where(runs.c.user_id != user_id)
        if user_id and not await reader.first(others.limit(1)):
            return user_id
    return None


async def _create(
    tx: Transaction, who: Principal, request: BatchRequest, parts: list[_Part], queue: str | None
) -> Batch:
    batch_id = new_id("bat")
    row: Json = {"id": batch_id, "action": request.action, "filter": _filter(request), "queue": queue}
    row |= {"limited_to_user": who.user_id is not None, "created_by": who.name}
    row |= {"created_at": tx.now, "matched": 0, "eligible": 0, "done": 0, "skipped_for": {}}
    if who.tenant == OPERATOR:
        # The filter may name a person, so it is kept in the tenants' rows, where erasure finds it.
        await tx.execute(insert(batches), row | {"tenant": OPERATOR, "user_id": None, "filter": None})
    else:
        await ensure_tenant(tx, who.tenant)
    payload = {"batch": batch_id} | ({"as_of": min(request.as_of, tx.now).isoformat()} if request.as_of else {})
    for part in parts:
        tenant, counts = part.who.tenant, {"matched": part.matched, "eligible": part.eligible}
        job_id = await jobs.enqueue_standalone(tx, tenant, queue or _SERVICE_QUEUE, JOB_KIND, payload)
        await tx.execute(insert(batches), row | counts | {"tenant": tenant, "job_id": job_id, "user_id": part.user_id})
        content = {"batch_id": batch_id, "action": request.action, "filter": without_free_text(row["filter"]), **counts}
        await audit.record_change(tx, part.who, "batch.started", content, user_id=part.user_id)
    return await store.shown(tx, await store.get(tx, Scope(who.tenant), batch_id))


async def get_batch(reader: Reader, who: Principal, batch_id: str, queue: str | None = None) -> Batch:
    who.require("read")
    return await store.shown(reader, await store.get(reader, who.scope, batch_id, queue))


async def list_batches(
    reader: Reader,
    who: Principal,
    limit: int = DEFAULT_LIMIT,
    cursor: str | None = None,
    queue: str | None = None,
    *,
    q: str | None = None,
    action: Action | None = None,
) -> Page[Batch]:
    """Newest first."""
    who.require("read")
    query = store.visible(who.scope, queue)
    query = query.where(batches.c.action == action) if action else query
    words = (q or "").casefold().split()
    size = max(checked_limit(limit), _SEARCHED_AT_ONCE) if words else limit
    found: list[Json] = []
    # A tenant has few batches, so they are searched here, where case is folded alike for both databases.
    while True:
        page, cursor = await newest_first(reader, batches, query, size, cursor)
        found += [row for row in page if all(word in _searched_text(row) for word in words)]
        if len(found) >= limit or not cursor:
            break
    next_cursor = cursor_after(found[limit - 1]) if len(found) > limit else cursor
    return Page(data=[await store.shown(reader, row) for row in found[:limit]], next_cursor=next_cursor)


def _searched_text(row: Json) -> str:
    values = (row["filter"] or {}).values()
    return " ".join(map(str, [row["id"], row["action"], row["created_by"], *values])).casefold()


async def cancel(tx: Transaction, who: Principal, batch_id: str, queue: str | None = None) -> Batch:
    """Once this commits, the batch changes no more runs. One that has ended stays as it is."""
    who.require("run")
    row = await store.get(tx, who.scope, batch_id, queue)
    for part in await store.parts_of(tx, row):
        job = await jobs.find(tx, part["tenant"], part["job_id"])
        if job and await jobs.cancel(tx, job):
            await store.forget_free_text(tx, job.tenant, batch_id, part["filter"])
            content = {"batch_id": batch_id, "action": part["action"]}
            await audit.record_change(tx, _within(job.tenant, who), "batch.cancelled", content, user_id=part["user_id"])
    return await store.shown(tx, row)
