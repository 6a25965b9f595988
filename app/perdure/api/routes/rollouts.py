"""The operator's comparison of an agent's variants, and their weights."""

from datetime import datetime

from perdure.api.dependencies import Cursor, Limit, Running
from perdure.api.errors import documented
from perdure.api.paging import page_by_name
from perdure.api.routing import operator_router
from perdure.db.paging import MAX_LIMIT
from perdure.records import Page
from perdure.rollouts import service
from perdure.rollouts.records import AgentVariants, Rollout, WeightsRequest

router = operator_router()


@router.get("/rollouts")
async def list_rollouts(runtime: Running, limit: Limit = MAX_LIMIT, cursor: Cursor = None) -> Page[AgentVariants]:
    """The agents that have variants, by name."""
    return page_by_name(service.agents_with_variants(runtime.catalog), limit, cursor)


@router.get("/rollouts/{agent}", responses=documented(404))
async def get_rollout(
    agent: str,
    runtime: Running,
    tenant: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
) -> Rollout:
    """Compare the agent's variants. By default it counts the runs of all tenants that began in the last 7 days."""
    return await service.get_rollout(runtime.database, runtime.catalog, agent, tenant=tenant, since=since, until=until)


@router.put("/rollouts/{agent}", responses=documented(404, 413))
async def set_rollout(agent: str, body: WeightsRequest, runtime: Running) -> Rollout:
    """Set the share of new sessions that each variant gets. A weight of 0 also moves its sessions back to the base."""
    return await service.set_weights(runtime.database, runtime.catalog, agent, body, "operator")
