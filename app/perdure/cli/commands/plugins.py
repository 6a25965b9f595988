"""`perdure plugins`: the catalogue, a tenant's choices in it, and drafting a skill.yaml."""

import contextlib
import os
import sys
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from perdure.cli import terminal
from perdure.cli.app import group
from perdure.cli.command import FAILED, command
from perdure.cli.options import DEFAULT_CONFIG, DEFAULT_LIMIT, AsJson, ConfigFile, Key, Tenant
from perdure.errors import InvalidRequest

if TYPE_CHECKING:
    from perdure.marketplace.records import CatalogueCapability, CataloguePlugin
    from perdure.marketplace.service import Marketplace
    from perdure.models.base import Model
    from perdure.records import Record
    from perdure.tenants.principal import Principal

Id = Annotated[str, typer.Argument(metavar="ID", help="A plugin's id or a capability's.")]
SkillPath = Annotated[Path, typer.Argument(metavar="SKILL", help="A skill's folder, or its SKILL.md.")]


def register(app: typer.Typer) -> None:
    plugins = group("List, search, enable and disable plugins, and add skills.")
    plugins.command("list")(list_plugins)
    for each in (search, show, enable, disable, install, add_skill, remove_skill, convert):
        plugins.command()(each)
    app.add_typer(plugins, name="plugins")


@command
async def list_plugins(
    config: ConfigFile = DEFAULT_CONFIG, tenant: Tenant = None, key: Key = None, as_json: AsJson = False
) -> None:
    """List the plugins in the config and in the catalogue."""
    async with _opened(config, tenant, key) as (marketplace, who):
        found = await marketplace.plugins(who)
    if as_json:
        _show_list(found)
    elif found:
        terminal.show_table(
            ("id", "version", "status", "capabilities on", "description"),
            (
                (
                    p.id,
                    p.version,
                    _status(p),
                    f"{sum(c.enabled for c in p.capabilities)} of {len(p.capabilities)}",
                    p.description,
                )
                for p in found
            ),
        )
    else:
        terminal.note("No plugins. The config names them under `plugins`, `skills` and `mcps`.")


@command
async def search(
    words: Annotated[list[str] | None, typer.Argument(metavar="[WORD]...", help="What to look for.")] = None,
    tags: Annotated[list[str] | None, typer.Option("--tag", metavar="TAG", help="Repeatable; any will do.")] = None,
    kind: Annotated[
        Literal["tool", "skill", "sub_agent"] | None, typer.Option("--type", help="Only this type.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="The most to list.")] = DEFAULT_LIMIT,
    config: ConfigFile = DEFAULT_CONFIG,
    tenant: Tenant = None,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Find capabilities, best match first."""
    async with _opened(config, tenant, key) as (marketplace, who):
        found = await marketplace.search(who, " ".join(words or ()), tags or (), kind)
    if as_json:
        _show_list(found[:limit])
    elif found:
        _show_capabilities(found[:limit])
    else:
        terminal.note("Nothing matches.")
    if len(found) > limit:
        terminal.note(f"{len(found) - limit} more match; raise --limit to see them.")


@command
async def show(
    id: Id,
    version: Annotated[str | None, typer.Option("--version", metavar="V", help="The plugin's version.")] = None,
    config: ConfigFile = DEFAULT_CONFIG,
    tenant: Tenant = None,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Show a plugin or a capability."""
    async with _opened(config, tenant, key) as (marketplace, who):
        found, history = await marketplace.resolve(who, id, version), await marketplace.versions(who, id)
    if as_json:
        terminal.show_json(found)
        return
    shown = found.capability or found.plugin
    terminal.show_fields(
        {
            "id": shown.id,
            "type": found.capability.type if found.capability else "plugin",
            "status": _status(shown),
            "version": found.plugin.version,
            "versions": ", ".join(dict.fromkeys(each.plugin.version for each in history)),
            "tags": ", ".join(shown.tags),
            "description": shown.description,
        }
    )
    if not found.capability and found.plugin.capabilities:
        terminal.say()
        _show_capabilities(found.plugin.capabilities)


@command
async def enable(
    id: Id, config: ConfigFile = DEFAULT_CONFIG, tenant: Tenant = None, key: Key = None, as_json: AsJson = False
) -> None:
    """Enable a plugin or a capability again, for one tenant."""
    await _switch(id, True, config, tenant, key, as_json)


@command
async def disable(
    id: Id, config: ConfigFile = DEFAULT_CONFIG, tenant: Tenant = None, key: Key = None, as_json: AsJson = False
) -> None:
    """Disable a plugin or a capability for one tenant, in runs under way too."""
    await _switch(id, False, config, tenant, key, as_json)


@command
async def install(config: ConfigFile = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """Put the config's plugins in the catalogue, as a service does when it starts."""
    async with _opened(config, None, None) as (marketplace, _):
        installed = await marketplace.install()
    if as_json:
        terminal.show_json({"installed": [{"id": plugin.id, "version": plugin.version} for plugin in installed]})
    else:
        lines = [f"Installed {plugin.id} {plugin.version}." for plugin in installed]
        terminal.say("\n".join(lines) or "The catalogue has all of the config's plugins already.")


@command
async def add_skill(
    path: SkillPath,
    agents: Annotated[
        list[str] | None, typer.Option("--agent", metavar="NAME", help="Who gets it; by default all. Repeatable.")
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Update the skill, if the tenant has it.")] = False,
    config: ConfigFile = DEFAULT_CONFIG,
    tenant: Tenant = None,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Add a SKILL.md's text to one tenant's agents."""
    from perdure.capabilities.skills.loading import load_one_skill
    from perdure.marketplace.skills import SkillRequest
    from perdure.requests import checked

    skill = load_one_skill(path)
    if skill.script:
        raise InvalidRequest(
            f"{skill.name!r} runs a script, and a tenant's skill is text; name it in the config instead"
        )
    fields = {"name": skill.name, "description": skill.description, "body": skill.body, "tags": skill.tags}
    request = checked(SkillRequest, **fields, agents=agents or None)
    async with _opened(config, tenant, key) as (marketplace, who):
        saved, is_new = await marketplace.save_skill(who, request, replace=replace)
    if skill.files:
        terminal.note(f"Only its SKILL.md was taken, and not {terminal.one_line(', '.join(skill.files))}", "yellow")
    if as_json:
        terminal.show_json(saved)
    else:
        terminal.say(
            f"{'Added' if is_new else 'Saved'} {saved.id}, version {saved.version}, for the tenant '{who.tenant}'."
        )


@command
async def remove_skill(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The skill's name or id.")],
    config: ConfigFile = DEFAULT_CONFIG,
    tenant: Tenant = None,
    key: Key = None,
) -> None:
    """Remove a skill that a tenant added."""
    async with _opened(config, tenant, key) as (marketplace, who):
        await marketplace.remove_skill(who, name)
    terminal.say(f"Removed {name} from the tenant '{who.tenant}'.")


@command
async def convert(
    path: SkillPath,
    model: Annotated[str | None, typer.Option("--model", metavar="NAME", help="By default, the first agent's.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Accept the draft unseen.")] = False,
    config: ConfigFile = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> int:
    """Have a model draft a skill's skill.yaml, and save it if you accept it."""
    from perdure.capabilities.skills import draft_skill_yaml
    from perdure.capabilities.skills.loading import load_one_skill
    from perdure.models.base import ModelError

    skill = load_one_skill(path)
    assert skill.folder
    if skill.script:
        raise InvalidRequest(f"{skill.name!r} is a tool already; remove its skill.yaml to draft another")
    async with _model(config, model) as drafter:
        try:
            draft = await draft_skill_yaml(skill, drafter)
        except ModelError as error:
            raise InvalidRequest(f"The model gave no draft: {error}", code="model_error") from None
    target = skill.folder / "skill.yaml"
    terminal.say(draft, end="")
    asks = not (yes or as_json) and terminal.is_interactive()
    if accepted := yes or (asks and await _accepts(target)):
        _save(target, draft)
    terminal.note(f"Saved {target}." if accepted else f"Nothing was written. To accept it, save it as {target}.")
    if as_json:
        terminal.show_json({"path": str(target), "draft": draft, "saved": accepted})
    return FAILED if asks and not accepted else 0


@contextlib.asynccontextmanager
async def _opened(
    config: Path, tenant: str | None, key: str | None
) -> AsyncIterator[tuple["Marketplace", "Principal"]]:
    """Not through a `Runtime`, which would install this config's plugins just for being looked at."""
    from perdure.capabilities.assembly import open_catalog
    from perdure.cli.acting import connected
    from perdure.marketplace.service import Marketplace
    from perdure.spec.loader import load_config
    from perdure.tenants.cache import TenantCache

    loaded = load_config(config)
    async with connected(tenant, key) as (database, who), open_catalog(loaded) as catalog:
        yield Marketplace(database, catalog, TenantCache(database)), who


@contextlib.asynccontextmanager
async def _model(config: Path, name: str | None) -> AsyncIterator["Model"]:
    from perdure.capabilities.assembly import open_catalog
    from perdure.cli.provider_keys import require_keys
    from perdure.spec.agent import AgentSpec
    from perdure.spec.config import Config
    from perdure.spec.loader import load_config

    has_config = config != DEFAULT_CONFIG or DEFAULT_CONFIG.exists()
    if not (has_config or name):
        raise InvalidRequest("Name a model with --model, or a config that has one with --config")
    loaded = load_config(config) if has_config else Config(agents={"draft": AgentSpec()})
    if not (name := name or next((agent.model for agent in loaded.agents.values() if agent.model), None)):
        raise InvalidRequest("No agent in the config has a model; name one with --model")
    require_keys(loaded, [name])
    # Only what the model needs: no MCP server is started, and a skill that has no tool yet is no error.
    needed = {"agents": {"draft": AgentSpec(model=name)}, "skills": (), "mcps": (), "mounts": ()}
    async with open_catalog(loaded.model_copy(update=needed)) as catalog:
        yield catalog.models.get(name)


async def _accepts(target: Path) -> bool:
    from perdure.capabilities import threads

    terminal.say(f"\nSave this as {target}? [y/N] ", "bold", end="")
    answer: bytes = await threads.call(os.read, sys.stdin.fileno(), 1024)
    return answer.strip().lower() in (b"y", b"yes")


def _save(target: Path, draft: str) -> None:
    try:
        with target.open("x", encoding="utf-8") as file:
            file.write(draft)
    except OSError as error:
        raise InvalidRequest(f"{target} can't be made: {error.strerror}") from None


async def _switch(id: str, enabled: bool, config: Path, tenant: str | None, key: str | None, as_json: bool) -> None:
    async with _opened(config, tenant, key) as (marketplace, who):
        found = await marketplace.set_enabled(who, id, enabled)
    if as_json:
        terminal.show_json(found)
        return
    terminal.say(
        f"{'Enabled' if enabled else 'Disabled'} {(found.capability or found.plugin).id} for the tenant '{who.tenant}'."
    )
    if enabled and not found.capability and (off := [c.id for c in found.plugin.capabilities if not c.enabled]):
        terminal.say(f"Still disabled, each by its own id: {', '.join(off)}")


def _status(thing: "CataloguePlugin | CatalogueCapability") -> str:
    return ("enabled" if thing.enabled else "disabled") + ("" if thing.loaded else ", not loaded")


def _show_capabilities(capabilities: Sequence["CatalogueCapability"]) -> None:
    terminal.show_table(
        ("id", "type", "status", "tags", "description"),
        ((c.id, c.type, _status(c), ",".join(c.tags), terminal.one_line(c.description, 80)) for c in capabilities),
    )


def _show_list(records: Sequence["Record"]) -> None:
    terminal.show_json({"data": [record.model_dump(mode="json") for record in records], "next_cursor": None})
