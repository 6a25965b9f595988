"""Hands queued runs to workers, tenant by tenant in turn."""

from dataclasses import dataclass
from functools import cache

from sqlalchemy import Executable, Integer, Text, bindparam, func, literal_column, select

from perdure.db.scope import BOUND
from perdure.db.tables.runs import runs
from perdure.db.transaction import Reader, Transaction
from perdure.runs.rows import RunRow

_READY = (runs.c.queue == bindparam("of_queue")) & runs.c.ready_at.is_not(None)


def _tenants_with_work() -> Executable:
    """Hops through the index from one tenant to the next, however many runs each has queued."""

    def next_after(tenant: object) -> object:
        first = select(runs.c.tenant).where(_READY, runs.c.tenant > tenant).order_by(runs.c.tenant)
        return first.limit(literal_column("1")).scalar_subquery().label("tenant")

    one = literal_column("1", Integer)
    hops = select(next_after(bindparam("after", type_=Text)), one.label("count")).cte("hops", recursive=True)  # type: ignore[call-overload]
    further = select(next_after(hops.c.tenant), hops.c.count + one)  # type: ignore[call-overload]
    hops = hops.union_all(further.where(hops.c.tenant.is_not(None), hops.c.count < bindparam("limit")))
    return select(hops.c.tenant).where(hops.c.tenant.is_not(None))


_TENANTS_WITH_WORK = _tenants_with_work()


@dataclass(frozen=True)
class Wanted:
    """Which runs a worker will take."""

    queue: str
    refused_versions: tuple[str, ...] = ()
    max_crashes: int = 1000
    root_id: str | None = None


async def tenants_with_work(reader: Reader, queue: str, after: str, limit: int) -> list[str]:
    """Up to `limit` tenants, in turn from the one after `after` and round again."""
    found = await reader.scalars(_TENANTS_WITH_WORK, {"of_queue": queue, "after": after, "limit": limit})
    if after and len(found) < limit:
        found += await reader.scalars(_TENANTS_WITH_WORK, {"of_queue": queue, "after": "", "limit": limit - len(found)})
    return list(dict.fromkeys(found))


@cache
def _claim(refusing: bool, one_tree: bool) -> Executable:
    ready = BOUND.select(runs, runs.c.id).where(_READY, runs.c.crashes <= bindparam("max_crashes"))
    if refusing:
        ready = ready.where(runs.c.version.not_in(bindparam("refused", expanding=True)))
    if one_tree:
        ready = ready.where(runs.c.root_id == bindparam("of_root"))
    chosen = (
        ready.order_by(runs.c.priority, runs.c.ready_at)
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


async def claim(tx: Transaction, worker_id: str, wanted: Wanted, tenant: str, limit: int) -> list[RunRow]:
    """Raising `attempt` fences off whoever held each run before."""
    parameters = {
        "of_tenant": tenant,
        "of_queue": wanted.queue,
        "max_crashes": wanted.max_crashes,
        "limit": limit,
        "now": tx.now,
        "worker_id": worker_id,
    }
    if wanted.refused_versions:
        parameters["refused"] = wanted.refused_versions
    if wanted.root_id:
        parameters["of_root"] = wanted.root_id
    return [
        RunRow(**row) for row in await tx.all(_claim(bool(wanted.refused_versions), bool(wanted.root_id)), parameters)
    ]
