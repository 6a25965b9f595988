"""Compares an agent's variants, and changes their weights."""

from datetime import datetime, timedelta

from sqlalchemy import select

from perdure.db.database import Database
from perdure.db.tables.tenants import tenants
from perdure.db.transaction import Reader, Transaction
from perdure.errors import InvalidRequest, NotFound
from perdure.requests import checked
from perdure.rollouts import store
from perdure.rollouts.comparison import Sample, compare
from perdure.rollouts.records import AgentVariants, Period, Rollout, WeightsRequest
from perdure.runs import audit
from perdure.spec.definition import Definition
from perdure.spec.problems import suggestion
from perdure.tenants.principal import Principal
from perdure.tenants.store import get_tenant
from perdure.text import printable
from perdure.tools.catalog import Catalog

DEFAULT_PERIOD = timedelta(days=7)


def agents_with_variants(catalog: Catalog) -> dict[str, AgentVariants]:
    declared = {name: agent.definition.spec.variants for name, agent in catalog.agents.items() if agent.public}
    return {
        agent: AgentVariants(agent=agent, variants={name: list(each.changes) for name, each in variants.items()})
        for agent, variants in declared.items()
        if variants
    }


async def get_rollout(
    reader: Reader,
    catalog: Catalog,
    agent: str,
    *,
    tenant: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
) -> Rollout:
    definition = _definition(catalog, agent)
    if tenant is not None:
        await get_tenant(reader, tenant)
    period = checked(Period, since=since, until=until)
    since, until = period.since or (period.until or reader.now) - DEFAULT_PERIOD, period.until
    is_sub_agent = any(agent in other.definition.callees for other in catalog.agents.values())
    weights = await store.weights_of(reader, definition)
    reports = await compare(reader, Sample(agent, is_sub_agent, tenant, since, until), weights)
    percents = {name: weight.percent for name, weight in weights.items()}
    return Rollout(agent=agent, weights=percents, since=since, until=until, variants=reports)


async def set_weights(database: Database, catalog: Catalog, agent: str, request: WeightsRequest, by: str) -> Rollout:
    """Once this returns, the weights hold for the next run that any process starts."""
    definition = _definition(catalog, agent)
    known = definition.spec.variants
    for name in request.weights.keys() - known.keys():
        hint = f"its variants are {', '.join(known)}" if known else "it has no `variants` in the config"
        raise InvalidRequest(f"weights.{name}: the agent {agent} has no such variant; {hint}")
    await database.transact(change_weights, definition, request.weights, by)
    return await get_rollout(database, catalog, agent)


async def change_weights(tx: Transaction, agent: Definition, changes: dict[str, float], by: str) -> None:
    before = {name: weight.percent for name, weight in (await store.weights_of(tx, agent)).items()}
    after = before | changes
    if (total := round(sum(after.values()), 9)) > 100:
        listed = ", ".join(f"{name} {percent:g}" for name, percent in after.items())
        raise InvalidRequest(f"weights: they would add up to {total:g} ({listed}), and the most is 100")
    for name, percent in sorted(changes.items()):
        await store.save(tx, agent, name, percent, by)
    # Each tenant has its own trail. A tenant that is being erased is suspended, and must get no new rows.
    for tenant in await tx.scalars(select(tenants.c.tenant).where(tenants.c.suspended_at.is_(None))):
        who = Principal(tenant, by, frozenset())
        await audit.record_change(tx, who, "rollout.changed", {"weights": after, "before": before}, agent=agent.name)


def _definition(catalog: Catalog, name: str) -> Definition:
    public = {known: agent for known, agent in catalog.agents.items() if agent.public}
    if name not in public:
        raise NotFound(f"There is no agent '{printable(name[:60])}'{suggestion(name, public)}", code="unknown_agent")
    return public[name].definition
