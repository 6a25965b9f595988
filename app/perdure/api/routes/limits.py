"""The tenant's limits."""

from datetime import datetime

from pydantic import ConfigDict

from perdure.api.dependencies import Caller, Running
from perdure.api.routing import api_router
from perdure.db.transaction import Reader
from perdure.records import Record
from perdure.tenants import limits
from perdure.tenants.budget import this_month
from perdure.tenants.limits import Limits, TenantLimits
from perdure.tenants.principal import Principal
from perdure.tenants.usage import to_dollars

router = api_router("limits")


class MonthSoFar(Record):
    tokens: int
    cost_usd: str
    """An exact decimal with nine places."""
    resets_at: datetime


class LimitsInForce(Limits):
    """Each is the lower of the tenant's own and the operator's ceiling."""

    model_config = ConfigDict(json_schema_extra=None)

    own: Limits
    ceilings: Limits
    month: MonthSoFar


@router.get("/limits")
async def get_limits(who: Caller, runtime: Running) -> LimitsInForce:
    """The tenant's own limits, the operator's ceilings, and what holds of the two."""
    who.whole_tenant("read")
    return await _shown(runtime.database, who, await limits.get_limits(runtime.database, who.tenant))


@router.put("/limits")
async def set_limits(body: Limits, who: Caller, runtime: Running) -> LimitsInForce:
    """Replace all of the tenant's own limits. Runs that are already running or queued stay so."""
    who.whole_tenant()
    changed = await runtime.database.transact(limits.set_limits, who.tenant, body)
    await runtime.tenants.view(who.tenant)  # so that this process, at least, applies them to the very next request
    return await _shown(runtime.database, who, changed)


async def _shown(reader: Reader, who: Principal, found: TenantLimits) -> LimitsInForce:
    month = await this_month(reader, who.tenant)
    so_far = MonthSoFar(tokens=month.tokens, cost_usd=to_dollars(month.nanodollars), resets_at=month.ends_at)
    return LimitsInForce(**found.effective.model_dump(), own=found.own, ceilings=found.ceilings, month=so_far)
