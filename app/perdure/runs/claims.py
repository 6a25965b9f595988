"""Hands queued runs to workers, tenant by tenant in turn."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, Executable, Integer, Select, Text, bindparam, func, literal_column, select

from perdure.db.scope import BOUND
from perdure.db.tables.runs import runs
from perdure.db.transaction import Reader, Transaction
from perdure.runs.rows import THIS_RUN, RunRow
from perdure.text import Json

_READY = (runs.c.queue == bindparam("of_queue")) & runs.c.ready_at.is_not(None)
_SUSPECTED = runs.c.crashes > literal_column("1")
_HELD = select(*runs.c["tenant", "id", "attempt"]).where(runs.c.worker_id == bindparam("worker_id"))


def _tenants_with_work() -> Executable:
    """Hops through the index from one tenant to the next, however many runs each has queued."""

    def next_after(tenant: ColumnElement[str]) -> ColumnElement[str]:
        first = select(runs.c.tenant).where(_READY, runs.c.tenant > tenant).order_by(runs.c.tenant)
        return first.limit(literal_column("1")).scalar_subquery().label("tenant")

    one = literal_column("1", Integer)
    hops = select(next_after(bindparam("after", type_=Text)), one.label("count")).cte("hops", recursive=True)
    further = select(next_after(hops.c.tenant), hops.c.count + one)
    hops = hops.union_all(further.where(hops.c.tenant.is_not(None), hops.c.count < bindparam("limit")))
    return select(hops.c.tenant).where(hops.c.tenant.is_not(None))


_TENANTS_WITH_WORK = _tenants_with_work()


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


async def tenants_with_work(reader: Reader, queue: str, after: str, limit: int) -> list[str]:
    """Up to `limit` tenants, in turn from the one after `after` and round again."""
    found = await reader.scalars(_TENANTS_WITH_WORK, {"of_queue": queue, "after": after, "limit": limit})
    if after and len(found) < limit:
        found += await reader.scalars(_TENANTS_WITH_WORK, {"of_queue": queue, "after": "", "limit": limit - len(found)})
    return list(dict.fromkeys(found))


def _narrowed(query: Select[Any], refusing: bool, one_tree: bool) -> Select[Any]:
    if refusing:
        query = query.where(runs.c.version.not_in(bindparam("refused", expanding=True)))
    return query.where(runs.c.root_id == bindparam("of_root")) if one_tree else query


@cache
def _claim(refusing: bool, one_tree: bool, by_id: bool) -> Executable:
    ready = BOUND.select(runs, runs.c.id).where(_READY, THIS_RUN if by_id else ~_SUSPECTED)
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
        .returning(runs)
    )


async def claim(
    tx: Transaction, worker_id: str, wanted: Wanted, tenant: str, limit: int, run_id: str | None = None
) -> list[RunRow]:
    """Raising `attempt` fences off whoever held each run before. A suspect is claimed only by its id."""
    parameters = {**wanted.parameters, "of_tenant": tenant, "limit": limit, "now": tx.now, "worker_id": worker_id}
    statement = _claim(bool(wanted.refused_versions), bool(wanted.root_id), bool(run_id))
    return [RunRow(**row) for row in await tx.all(statement, parameters | ({"of_run": run_id} if run_id else {}))]


async def suspects(reader: Reader, wanted: Wanted, limit: int) -> list[Json]:
    """Queued runs that more than one worker has died with: `tenant`, `id` and `crashes`."""
    query = select(*runs.c["tenant", "id", "crashes"]).where(_READY, _SUSPECTED)
    query = _narrowed(query, bool(wanted.refused_versions), bool(wanted.root_id))
    return await reader.all(query.order_by(runs.c.ready_at).limit(limit), wanted.parameters)


async def held_by(reader: Reader, worker_id: str) -> set[tuple[str, str, int]]:
    """Tenant, id and attempt of each run that the database says the worker has."""
    return {(row["tenant"], row["id"], row["attempt"]) for row in await reader.all(_HELD, {"worker_id": worker_id})}
