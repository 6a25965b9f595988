"""`perdure memory`: what is remembered of users."""

import contextlib
from collections.abc import AsyncIterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.cli import terminal
from perdure.cli.app import group
from perdure.cli.command import command
from perdure.cli.options import DEFAULT_CONFIG, DEFAULT_LIMIT, AsJson, Cursor, Key, Limit, Tenant

if TYPE_CHECKING:
    from perdure.operations.memories import Memories
    from perdure.tenants.principal import Principal


class Kind(StrEnum):
    summary = "summary"
    fact = "fact"
    exchange = "exchange"


_App = Annotated[str | None, typer.Option("--app", metavar="ID", help="Only this app's.")]
_Kind = Annotated[Kind | None, typer.Option(case_sensitive=False, help="Only this kind.")]
_User = Annotated[str, typer.Option("--user", metavar="ID", help="Whose.")]
_Config = Annotated[
    Path | None,
    typer.Option("--config", "-c", metavar="FILE", help="Needed only if it names a `memory.backend` of your own."),
]


def register(app: typer.Typer) -> None:
    memory = group("List, add and delete what is remembered of users.")
    memory.command("list")(list_memories)
    for each in (add, delete, forget):
        memory.command()(each)
    app.add_typer(memory, name="memory")


@contextlib.asynccontextmanager
async def _opened(
    file: Path | None, tenant: str | None, key: str | None
) -> AsyncIterator[tuple["Memories", "Principal"]]:
    from perdure.capabilities.assembly import open_catalog
    from perdure.cli import acting
    from perdure.operations.memories import Memories
    from perdure.spec.loader import load_config
    from perdure.spec.memory import IN_DATABASE

    config = load_config(file or DEFAULT_CONFIG) if file or DEFAULT_CONFIG.is_file() else None
    plugins = open_catalog(config) if config and config.memory.backend not in IN_DATABASE else contextlib.nullcontext()
    async with plugins, acting.connected(tenant, key) as (database, who):
        yield Memories(database, config), who


@command
async def list_memories(
    user: Annotated[str | None, typer.Option("--user", metavar="ID", help="Only this user's.")] = None,
    app: _App = None,
    kind: _Kind = None,
    query: Annotated[str | None, typer.Option(metavar="TEXT", help="What a run with this input would find.")] = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
    config: _Config = None,
    tenant: Tenant = None,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """List memories, newest first."""
    from perdure.cli import views

    async with _opened(config, tenant, key) as (memories, who):
        page = await memories.list(who, user, app, kind.value if kind else None, query, limit, cursor)
    if as_json:
        terminal.show_json(page)
    elif page.data:
        rows = ((m.id, m.user_id, m.app_id, m.kind, m.created_at, terminal.one_line(m.text)) for m in page.data)
        terminal.show_table(("id", "user", "app", "kind", "created", "text"), rows)
        views.note_next_page(page)
    else:
        terminal.note(f"No such memories in the tenant '{who.tenant}'.")


@command
async def add(
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The fact.")],
    user: _User,
    app: Annotated[str | None, typer.Option("--app", metavar="ID", help="The app that it is for.")] = None,
    config: _Config = None,
    tenant: Tenant = None,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Add a fact about a user."""
    from perdure.operations.memories import FactRequest
    from perdure.requests import checked

    async with _opened(config, tenant, key) as (memories, who):
        memory = await memories.add(who, checked(FactRequest, text=text, user_id=user, app_id=app))
    if as_json:
        terminal.show_json(memory)
    else:
        terminal.say(memory.id)


@command
async def delete(
    memory_id: Annotated[str, typer.Argument(metavar="ID", help="As `perdure memory list` shows it.")],
    config: _Config = None,
    tenant: Tenant = None,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Delete one memory."""
    async with _opened(config, tenant, key) as (memories, who):
        await memories.delete(who, memory_id)
    _show_deleted(1, as_json)


@command
async def forget(
    user: _User,
    app: _App = None,
    kind: _Kind = None,
    config: _Config = None,
    tenant: Tenant = None,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Delete all of a user's memories. Their runs stay."""
    from perdure.operations.memories import Whose
    from perdure.requests import checked

    whose = checked(Whose, user_id=user, app_id=app, kind=kind.value if kind else None)
    async with _opened(config, tenant, key) as (memories, who):
        _show_deleted((await memories.forget(who, whose)).deleted, as_json)


def _show_deleted(count: int, as_json: bool) -> None:
    if as_json:
        terminal.show_json({"deleted": count})
    else:
        terminal.say(f"Deleted {count} {'memory' if count == 1 else 'memories'}.")
