"""From a config to the catalog of agents that a process can run."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace

from perdure.capabilities import mcp
from perdure.capabilities.agent_models import models_for, unpriced_budgets
from perdure.capabilities.catalog import Catalog, Predicate
from perdure.capabilities.decorators import as_plugin
from perdure.capabilities.graphs import with_graphs
from perdure.capabilities.index import Entry, Index, entries_of, listing_of, switches_of
from perdure.capabilities.listing import TENANT_PLUGIN, MarketplaceStore, PluginListing
from perdure.capabilities.parts import Parts
from perdure.capabilities.plugin import PluginDescriptor
from perdure.capabilities.roster import Roster
from perdure.capabilities.skill_plugins import skill_plugins
from perdure.capabilities.sources import Sources
from perdure.errors import ConfigError
from perdure.models.base import ModelFunction
from perdure.spec.agent import AgentSpec
from perdure.spec.config import Config
from perdure.spec.mcp import McpSpec
from perdure.spec.problems import InvalidConfig, Problem, has_errors
from perdure.spec.schedules import schedule_problems

logger = logging.getLogger(__name__)
_Placed = list[tuple[str, PluginDescriptor]]


@dataclass(frozen=True, kw_only=True)
class Objects:
    """What a program gives in code, beside its config."""

    plugins: Sequence[object] = ()
    """Descriptors, or `@plugin`, `@agent_skill` and `@agent_subagent` classes or their instances."""
    functions: Mapping[str, ModelFunction] = field(default_factory=dict)
    """By the name in an agent's `model`."""
    predicates: Mapping[str, Predicate] = field(default_factory=dict)
    """By the `when` of a gate."""
    marketplace: MarketplaceStore | None = None
    """Keeps the catalogue of plugins, in place of the database."""
    parts: Mapping[str, object] = field(default_factory=dict)
    """Guards, response models, validators and context strategies, by the names that specs give them."""


@dataclass(frozen=True)
class Assembly:
    catalog: Catalog | None
    """None if there is an error."""
    plugins: tuple[PluginListing, ...]
    problems: list[Problem]


@asynccontextmanager
async def open_catalog(config: Config, objects: Objects | None = None) -> AsyncIterator[Catalog]:
    """Raises `InvalidConfig` on any error. MCP connections last until the block ends."""
    async with assemble(config, objects) as assembly:
        if assembly.catalog is None:
            raise InvalidConfig(assembly.problems, config.file)
        for problem in assembly.problems:
            logger.warning("%s", problem)
        yield assembly.catalog


@asynccontextmanager
async def assemble(config: Config, objects: Objects | None = None) -> AsyncIterator[Assembly]:
    """Load all that can be loaded, and collect every problem."""
    objects, problems = objects or Objects(), config.warnings
    async with AsyncExitStack() as stack:
        sources = Sources(config, problems)
        placed = [*(("plugins", as_plugin(plugin)) for plugin in objects.plugins), *sources.plugins]
        placed += await _servers(config, stack, problems)
        placed += [("skills", p) for p in skill_plugins(config, {plugin.id for _, plugin in placed}, problems)]
        plugins = _distinct(placed, problems)
        index = Index((entry for plugin in plugins for entry in entries_of(plugin)), (p.id for p in plugins))
        roster = Roster(config, index, sources.function_names, problems)
        if roster.builtins.capabilities:
            plugins = _distinct([("the built-in tools", roster.builtins), *placed], problems)
        problems += _mount_problems(config)
        models = models_for(config, list(roster.members.values()), sources, objects.functions, problems)
        stack.push_async_callback(models.close)
        problems += unpriced_budgets(roster, models)
        problems += config.parts.find(config.memory, config.improvement, sources.find, models.problems)
        problems += schedule_problems(config.schedules, list(config.agents))
        parts = Parts(objects.parts, sources.find)
        for member in roster.members.values():
            member.spec = parts.checked(_with_default_summaries(member.spec, config), member.where, problems)
        agents = {name: roster.loaded(member, objects.predicates) for name, member in roster.members.items()}
        agents = with_graphs(agents, sources, objects.functions, problems)
        entries: list[Entry] = [*index.by_id.values(), *(e for m in roster.members.values() for e in m.tools.values())]
        tools = {entry.id: entry.tool for entry in entries if entry.tool}
        listings = tuple(listing_of(plugin) for plugin in plugins)
        catalog = Catalog(
            agents=agents,
            models=models,
            tools=tools,
            plugins=listings,
            switches=switches_of(plugins),
            parts=parts,
            marketplace=_store(config, sources, objects, problems),
        )
        yield Assembly(None if has_errors(problems) else catalog, listings, list(dict.fromkeys(problems)))


async def _servers(config: Config, stack: AsyncExitStack, problems: list[Problem]) -> _Placed:
    async def reach(where: str, server: McpSpec) -> _Placed:
        try:
            tools = await stack.enter_async_context(mcp.connect(server, config.base_dir))
            return [(where, replace(PluginDescriptor.of_tools(server.name, tools), description="An MCP server."))]
        except ConfigError as error:
            problems.append(Problem("error", where, error.message))
            return []

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(reach(f"mcps[{position}]", server)) for position, server in enumerate(config.mcps)]
    return [placed for task in tasks for placed in task.result()]


def _mount_problems(config: Config) -> Iterator[Problem]:
    names = set()
    for position, mount in enumerate(config.mounts):
        try:
            if not (path := mount.under(config.base_dir).path).is_dir():
                yield Problem("error", f"mounts[{position}]", f"{path} is not a folder")
        except (OSError, ValueError, RuntimeError) as error:
            yield Problem("error", f"mounts[{position}]", f"{mount.path} can't be read: {error}")
        if mount.name in names:
            yield Problem("error", f"mounts[{position}]", f"two mounts are named {mount.name!r}; give one an `at`")
        names.add(mount.name)


def _distinct(placed: _Placed, problems: list[Problem]) -> list[PluginDescriptor]:
    kept: dict[str, tuple[str, PluginDescriptor]] = {}
    for where, plugin in placed:
        if plugin.id == TENANT_PLUGIN:
            problems.append(Problem("error", where, f"the plugin id {plugin.id!r} is kept for tenants' own skills"))
        elif plugin.id in kept:
            message = f"the plugin id {plugin.id!r} is already taken by {kept[plugin.id][0]}; give one of them another"
            problems.append(Problem("error", where, message))
        else:
            kept[plugin.id] = where, plugin
    return [plugin for _, plugin in kept.values()]


def _with_default_summaries(spec: AgentSpec, config: Config) -> AgentSpec:
    if spec.context.summarize or spec.graph or "memory" not in config.model_fields_set:
        return spec
    return spec.model_copy(update={"context": spec.context.model_copy(update={"summarize": config.memory.compression})})


def _store(config: Config, sources: Sources, objects: Objects, problems: list[Problem]) -> MarketplaceStore | None:
    store: object = objects.marketplace
    try:
        if store is None and (reference := config.marketplace):
            store = sources.find(reference)
        if store is None or (isinstance(store, MarketplaceStore) and not isinstance(store, type)):
            return store
        raise ConfigError("should be an instance with the async methods install, current and versions")
    except ConfigError as error:
        problems.append(Problem("error", "marketplace", error.message))
        return None
