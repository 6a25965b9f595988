"""Checks whether a tenant may start or resume a run now."""

from sqlalchemy import bindparam, func, literal_column, select

from perdure.db.scope import BOUND
from perdure.db.tables.runs import runs
from perdure.db.tables.tenants import tenants
from perdure.db.transaction import Reader, Transaction
from perdure.errors import LimitReached
from perdure.tenants.budget import require_budget
from perdure.tenants.limits import TenantLimits, get_limits

_LOCK_TENANT = BOUND.select(tenants, tenants.c.tenant).with_for_update(key_share=True)
_QUEUED = select(func.count()).select_from(
    BOUND.select(runs, runs.c.status)
    .where(runs.c.status == literal_column("'queued'"), runs.c.parent_id.is_(None))
    .limit(bindparam("limit"))
    .subquery()
)
_QUEUE_RETRY_SECONDS = 2


async def hold_queue(tx: Transaction, tenant: str, limits: TenantLimits) -> None:
    """Under `max_queued`, make a tenant's starts take turns. Take this lock before any other."""
    if limits.effective.max_queued is not None:
        await tx.first(_LOCK_TENANT, {"of_tenant": tenant})


async def require_room(reader: Reader, tenant: str, limits: TenantLimits) -> None:
    """Raise unless the queue has room for one more run. Call `hold_queue` first."""
    most = limits.effective.max_queued
    if most is not None and await reader.scalar(_QUEUED, {"of_tenant": tenant, "limit": most}) >= most:
        message = f"The tenant's queue is full, at {most:,} runs (max_queued)"
        raise LimitReached(message, code="queue_full", retry_after=_QUEUE_RETRY_SECONDS)


async def require_resumable(reader: Reader, tenant: str, *, spends: bool = True) -> None:
    """Raise unless a failed or cancelled run may resume. It was admitted once, so a full queue doesn't refuse it."""
    limits = await get_limits(reader, tenant)
    limits.require_active()
    if spends:
        await require_budget(reader, tenant, limits)
