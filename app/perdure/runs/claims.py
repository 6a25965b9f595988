"""Hands queued runs to workers, tenant by tenant in turn."""

import time
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Executable,
    Select,
    Text,
    bindparam,
    case,
    func,
    literal_column,
    null,
    or_,
    select,
)

from perdure.db.epochs import INTO_EPOCH
from perdure.db.scope import BOUND, Scope
from perdure.db.tables.limits import limits
from perdure.db.tables.runs import runs
from perdure.db.tables.tenants import tenants
from perdure.db.transaction import Reader, Transaction
from perdure.runs.rows import THIS_RUN, RunRow
from perdure.runs.transitions import queue_topic
from perdure.text import Json

_ONE: ColumnElement[int] = literal_column("1")
_READY = (runs.c.queue == bindparam("of_queue")) & runs.c.ready_at.is_not(None)
_SERVABLE = runs.c.version.not_in(bindparam("refused", expanding=True))
_SUSPECTED = runs.c.crashes > _ONE
_HELD = select(*runs.c["tenant", "id", "attempt"]).where(runs.c.worker_id == bindparam("worker_id"))
_GLANCE: ColumnElement[int] = literal_column("20")
"""How many of a tenant's runs the hop reads, looking for one that the worker doesn't refuse."""


def _suspended(tenant: Any) -> ColumnElement[bool]:
    # A scalar, since Postgres may turn EXISTS into a pass over every tenant.
    return Scope(tenant).select(tenants, tenants.c.suspended_at).scalar_subquery().is_not(None)


def _count_running(tenant: Any) -> Select[Any]:
    return Scope(tenant).select(runs, func.count()).where(runs.c.worker_id.is_not(None))


def _has_room(tenant: Any) -> ColumnElement[bool]:
    """This takes no lock, so the claim counts again under one."""
    full = limits.c.max_running <= _count_running(limits.c.tenant).correlate(limits).scalar_subquery()
    at_limit = Scope(tenant).select(limits, full).where(limits.c.max_running.is_not(None)).scalar_subquery()
    return ~_suspended(tenant) & at_limit.is_not(True)


_MAX_RUNNING = BOUND.select(limits, limits.c.max_running)
# Nobody waits for this lock, or one frozen process would stop every worker's claims. Its holder is filling the slots.
_LOCK_SLOTS = _MAX_RUNNING.with_for_update(skip_locked=True)
_COUNT_RUNNING = _count_running(BOUND.tenant)
_ANY_READY = BOUND.select(runs, runs.c.ready_at).where(_READY).order_by(runs.c.priority, runs.c.ready_at).limit(_ONE)


@cache
def _tenants_with_work(refusing: bool) -> Executable:
    """Hops through the index from one tenant to the next, however many runs each has queued.

    Both databases make a recursive query's rows only as they are asked for, so the limit ends the hopping. If it
    doesn't, the last row has no tenant. Each row says how many hops led to it.
    """

    def next_after(tenant: ColumnElement[str]) -> ColumnElement[str]:
        first = select(runs.c.tenant).where(_READY, runs.c.tenant > tenant).order_by(runs.c.tenant)
        return first.limit(_ONE).scalar_subquery()

    first_hop = select(next_after(bindparam("after", type_=Text)).label("tenant"), _ONE.label("number"))
    hops = first_hop.cte("hops", recursive=True)
    following = case((hops.c.tenant >= bindparam("last", type_=Text), null()), else_=next_after(hops.c.tenant))
    hops = hops.union_all(select(following, hops.c.number + _ONE).where(hops.c.tenant.is_not(None)))
    tenant: ColumnElement[str] = literal_column("hops.tenant")
    can_start = _has_room(tenant)
    if refusing:
        theirs = select(runs.c.priority).where(runs.c.tenant == tenant, _READY)
        theirs = theirs.order_by(runs.c.priority, runs.c.ready_at).limit(_ONE)
        many, servable = theirs.offset(_GLANCE).scalar_subquery(), theirs.where(_SERVABLE).scalar_subquery()
        can_start &= case((many.is_not(None), True), else_=servable.is_not(None))
    return select(hops).where(or_(hops.c.tenant.is_(None), can_start)).limit(bindparam("limit"))


@dataclass(frozen=True)
class Wanted:
    """Which runs a worker will take."""

    queue: str
    refused_versions: tuple[str, ...] = ()
    root_id: str | None = None

    @property
    def parameters(self) -> Json:
        given = {"of_queue": self.queue, "refused": self.refused_versions, "of_root": self.root_id}
        return {name: value for name, value in given.items() if value}


class Found(NamedTuple):
    tenants: list[str]
    blocked: int
    """How many tenants the search read past, because they can start none of their queued runs."""


async def tenants_with_work(reader: Reader, wanted: Wanted, after: str, limit: int) -> Found:
    """Up to `limit` tenants that may start a run, in turn from the one after `after` and round again."""
    statement, given = _tenants_with_work(bool(wanted.refused_versions)), wanted.parameters
    found, blocked = list[str](), 0
    for start, last in ((after, None), ("", after)) if after else (("", None),):
        if len(found) < limit:
            rows = await reader.all(statement, given | {"after": start, "last": last, "limit": limit - len(found)})
            found += [row["tenant"] for row in rows if row["tenant"]]
            blocked += rows[-1]["number"] - len(rows)
    return Found(list(dict.fromkeys(found)), blocked)


def _narrowed(query: Select[Any], refusing: bool, one_tree: bool) -> Select[Any]:
    if refusing:
        query = query.where(_SERVABLE)
    return query.where(runs.c.root_id == bindparam("of_root")) if one_tree else query


@cache
def _claim(refusing: bool, one_tree: bool, by_id: bool, counted: bool) -> Executable:
    """It takes no run of a tenant with `max_running` unless its runs were `counted`, so it relies on no cache."""
    allowed = ~_suspended(BOUND.tenant)
    if not counted:
        allowed &= _MAX_RUNNING.scalar_subquery().is_(None)
    ready = BOUND.select(runs, runs.c.id).where(_READY, THIS_RUN if by_id else ~_SUSPECTED, allowed)
    chosen = (
        _narrowed(ready, refusing, one_tree)
        .order_by(runs.c.priority, runs.c.ready_at)
        .limit(bindparam("limit"))
        .with_for_update(skip_locked=True, key_share=True)
        .cte("chosen")
        .prefix_with("MATERIALIZED", dialect="postgresql")
    )
    started_at = func.coalesce(runs.c.started_at, bindparam("now", type_=runs.c.started_at.type))
    return (
        BOUND.update(runs)
        .where(runs.c.id.in_(select(chosen.c.id)))
        .values(status="running", ready_at=None, attempt=runs.c.attempt + 1, started_at=started_at)
        .values(claimed_attempt=runs.c.attempt + 1)  # this keeps the run from workers of 0.1.0; see migration 0017
        .values(INTO_EPOCH)
        .returning(runs)
    )


async def claim(
    tx: Transaction, worker_id: str, wanted: Wanted, tenant: str, limit: int, run_id: str | None = None
) -> list[RunRow]:
    """Raising `attempt` fences off whoever held each run before. A suspect is claimed only by its id."""
    parameters = {**wanted.parameters, "of_tenant": tenant, "limit": limit, "now": tx.now, "worker_id": worker_id}
    parameters |= tx.epoch.parameters | ({"of_run": run_id} if run_id else {})
    if time.monotonic() < tx.epoch.claims_from:
        return []
    kind = bool(wanted.refused_versions), bool(wanted.root_id), bool(run_id)
    claimed = await tx.all(_claim(*kind, counted=False), parameters)
    if not claimed and (room := await _lock_free_slots(tx, tenant)):
        claimed = await tx.all(_claim(*kind, counted=True), parameters | {"limit": min(limit, room)})
        if claimed and room > limit:
            tx.notify(queue_topic(wanted.queue, tenant))  # another worker may have passed over the lock
    return [RunRow(**row) for row in claimed]


async def may_start_at_once(tx: Transaction, tenant: str, queue: str) -> bool:
    """Whether a slot under `max_running` is free and no run waits for it. The slot is kept until the commit."""
    if await tx.first(_ANY_READY, {"of_tenant": tenant, "of_queue": queue}):
        return False
    return await _lock_free_slots(tx, tenant) > 0


async def _lock_free_slots(tx: Transaction, tenant: str) -> int:
    """The count is a statement of its own, so that it sees what the lock's last holder claimed."""
    most: int | None = await tx.scalar(_LOCK_SLOTS, {"of_tenant": tenant})
    return max(0, most - int(await tx.scalar(_COUNT_RUNNING, {"of_tenant": tenant}))) if most else 0


async def suspects(reader: Reader, wanted: Wanted, limit: int) -> list[Json]:
    """Queued runs that more than one worker has died with: `tenant`, `id` and `crashes`."""
    statement = _suspects(bool(wanted.refused_versions), bool(wanted.root_id))
    return await reader.all(statement, wanted.parameters | {"limit": limit})


@cache
def _suspects(refusing: bool, one_tree: bool) -> Executable:
    query = select(*runs.c["tenant", "id", "crashes"])
    query = query.where(_READY, _SUSPECTED, _has_room(literal_column(f"{runs.name}.tenant")))
    return _narrowed(query, refusing, one_tree).order_by(runs.c.ready_at).limit(bindparam("limit"))


async def held_by(reader: Reader, worker_id: str) -> set[tuple[str, str, int]]:
    """Tenant, id and attempt of each run that the database says the worker has."""
    return {(row["tenant"], row["id"], row["attempt"]) for row in await reader.all(_HELD, {"worker_id": worker_id})}
