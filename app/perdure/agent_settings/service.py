"""Reads, changes and tests a tenant's settings for an agent."""

import asyncio

from perdure.agent_settings import options, store
from perdure.agent_settings.records import (
    AgentSettings,
    SettingsOptions,
    SettingsRequest,
    SettingsTest,
    SettingsTestRequest,
)
from perdure.agent_settings.validation import as_policy, checked_settings
from perdure.db.database import Database
from perdure.db.paging import DEFAULT_LIMIT
from perdure.db.transaction import Reader, Transaction
from perdure.errors import InvalidRequest, NotFound, StaleRevision
from perdure.policy.resolver import PolicyResolver, TenantPolicy
from perdure.records import Page
from perdure.runs import audit
from perdure.spec.problems import suggestion
from perdure.tenants.cache import RECENT, touch
from perdure.tenants.principal import Principal
from perdure.tenants.store import ensure_tenant
from perdure.text import printable
from perdure.tools.base import InvalidArguments, ToolContext
from perdure.tools.catalog import Catalog, LoadedAgent


async def get_settings(reader: Reader, who: Principal, catalog: Catalog, agent: str) -> AgentSettings:
    tenant = who.whole_tenant("read")
    return await store.in_force(reader, tenant, _agent(catalog, agent).definition.name)


async def get_options(reader: Reader, who: Principal, catalog: Catalog, agent: str) -> SettingsOptions:
    tenant = who.whole_tenant("read")
    return options.describe(_agent(catalog, agent), catalog, await load_policies(reader, tenant))


def check_settings(who: Principal, catalog: Catalog, agent: str, request: SettingsRequest) -> AgentSettings:
    """Raise what `set_settings` would for a mistake in them."""
    who.whole_tenant()
    return checked_settings(request, _agent(catalog, agent))


async def list_revisions(
    reader: Reader,
    who: Principal,
    catalog: Catalog,
    agent: str,
    limit: int = DEFAULT_LIMIT,
    cursor: str | None = None,
    q: str | None = None,
) -> Page[AgentSettings]:
    tenant = who.whole_tenant("read")
    return await store.revisions(reader, tenant, _agent(catalog, agent).definition.name, limit, cursor, q)


async def set_settings(
    database: Database,
    who: Principal,
    catalog: Catalog,
    agent: str,
    request: SettingsRequest,
    if_revision: int | None = None,
) -> AgentSettings:
    """Once this returns, the settings hold in every process."""
    settings = check_settings(who, catalog, agent, request)
    saved = await database.transact(change_settings, who, settings, if_revision)
    # A worker trusts its view of a tenant for this long. Waiting here spares every tool call a query.
    await asyncio.sleep(RECENT)
    return saved


async def change_settings(
    tx: Transaction, who: Principal, settings: AgentSettings, if_revision: int | None
) -> AgentSettings:
    await ensure_tenant(tx, who.tenant)
    await touch(tx, who.tenant)
    current = await store.in_force(tx, who.tenant, settings.agent)
    if if_revision not in (None, current.revision):
        raise StaleRevision(f"The settings are at revision {current.revision}, not {if_revision}. Read them again")
    saved = settings.model_copy(update={"revision": current.revision + 1, "updated_by": who.name, "updated_at": tx.now})
    await store.add(tx, who.tenant, saved)
    # The entry has the whole policy, since it outlives the revision.
    content = saved.model_dump(exclude={"agent", "updated_by", "updated_at"})
    await audit.record_change(tx, who, "settings.changed", content, agent=saved.agent)
    return saved


async def load_policies(reader: Reader, tenant: str) -> dict[str, TenantPolicy]:
    """Return what the policy resolver needs of the tenant's settings, by agent."""
    return {agent: as_policy(settings) for agent, settings in (await store.all_in_force(reader, tenant)).items()}


async def try_call(
    reader: Reader, who: Principal, catalog: Catalog, agent: str, request: SettingsTestRequest
) -> SettingsTest:
    """Ask the policy resolver about a call, as a run would. No tool or guard is called, and nothing is stored."""
    tenant, top = who.whole_tenant(), _agent(catalog, agent)
    policies = await load_policies(reader, tenant)
    if request.settings:
        policies[agent] = as_policy(checked_settings(request.settings, top))
    lineage = _lineage_to(request.tool, top, catalog)
    tool = lineage[-1].tools.get(request.tool)
    try:
        arguments = tool.validate(request.arguments) if tool else request.arguments
    except InvalidArguments as error:
        raise InvalidRequest(f"arguments: they don't fit {request.tool}: {error}", code="invalid_arguments") from None
    resolver = PolicyResolver([each.definition for each in lineage], catalog.agents).with_tenant(policies)
    context = ToolContext(
        tenant=tenant,
        app_id=request.app_id,
        user_id=request.user_id,
        session_id="test",
        run_id="test",
        idempotency_key="test",
        agent=lineage[-1].definition.name,
        metadata=request.metadata,
        vars=resolver.vars,
    )
    gates = await resolver.gates(request.tool, arguments, lambda: context)
    return SettingsTest(gates=gates, prohibited=resolver.prohibits(request.tool))


def _agent(catalog: Catalog, name: str) -> LoadedAgent:
    """An internal agent has settings too. A plugin's skill has those of the agents above it."""
    public = {known: agent for known, agent in catalog.agents.items() if agent.public}
    if name not in public:
        raise NotFound(f"There is no agent '{printable(name[:60])}'{suggestion(name, public)}", code="unknown_agent")
    return public[name]


def _lineage_to(tool: str, top: LoadedAgent, catalog: Catalog) -> list[LoadedAgent]:
    """Return the shortest chain of agents from `top` down to one that has the tool."""
    chains = options.lineages(top, catalog)
    for chain in chains:
        if tool in chain[-1].tools:
            return chain
    # A gate can also name a call that no agent lists, such as a compensation.
    if tool in options.tools_named(tool, top):
        return [top]
    known = [name for chain in chains for name in chain[-1].tools]
    raise InvalidRequest(f"tool: neither this agent nor its sub-agents have a tool {tool!r}{suggestion(tool, known)}")
