"""`perdure improvements`: review what sessions suggest about skills."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.cli import terminal
from perdure.cli.app import group
from perdure.cli.command import command
from perdure.cli.options import DEFAULT_LIMIT, AsJson, Cursor, Key, Limit, Tenant

if TYPE_CHECKING:
    from perdure.operations.improving import Verdict


class Status(StrEnum):
    proposed = "proposed"
    accepted = "accepted"
    dismissed = "dismissed"


_Id = Annotated[str, typer.Argument(metavar="ID", help="As `perdure improvements list` shows it.")]
_Status = Annotated[Status | None, typer.Option(case_sensitive=False, help="Only those in this state.")]
_Skill = Annotated[str | None, typer.Option(metavar="NAME", help="Only this skill's.")]


def register(app: typer.Typer) -> None:
    improvements = group("Review, import and export what sessions suggest about skills.")
    improvements.command("list")(list_improvements)
    for each in (show, accept, dismiss, withdraw, export):
        improvements.command()(each)
    improvements.command("import")(import_file)
    app.add_typer(improvements, name="improvements")


@command
async def list_improvements(
    status: _Status = None,
    skill: _Skill = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
    tenant: Tenant = None,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """List improvements, newest first."""
    from perdure.cli import acting, views
    from perdure.operations import improving

    async with acting.connected(tenant, key) as (database, who):
        page = await improving.list_improvements(database, who, status.value if status else None, skill, limit, cursor)
        if as_json:
            terminal.show_json(page)
        elif page.data:
            rows = ((i.id, i.status, i.skill, i.type, i.occurrences, terminal.one_line(i.learning)) for i in page.data)
            terminal.show_table(("id", "status", "skill", "type", "seen", "learning"), rows)
            views.note_next_page(page)
        else:
            what = "such improvements" if status or skill else "improvements"
            await views.note_none(database, what, who.tenant, chosen=bool(tenant or key))


@command
async def show(id: _Id, tenant: Tenant = None, key: Key = None, as_json: AsJson = False) -> None:
    """Show one whole, with its context."""
    from perdure.cli import acting
    from perdure.operations import improving

    async with acting.connected(tenant, key) as (database, who):
        improvement = await improving.get_improvement(database, who, id)
    if as_json:
        terminal.show_json(improvement)
    else:
        terminal.show_fields(dict(improvement))


@command
async def accept(id: _Id, tenant: Tenant = None, key: Key = None, as_json: AsJson = False) -> None:
    """Put it in the prompt of the tenant's agents that have the skill."""
    await _judge(id, "accept", tenant, key, as_json)


@command
async def dismiss(id: _Id, tenant: Tenant = None, key: Key = None, as_json: AsJson = False) -> None:
    """Turn it down, so that it is not proposed again."""
    await _judge(id, "dismiss", tenant, key, as_json)


@command
async def withdraw(id: _Id, tenant: Tenant = None, key: Key = None, as_json: AsJson = False) -> None:
    """Take an accepted one out of the prompt."""
    await _judge(id, "withdraw", tenant, key, as_json)


async def _judge(id: str, verdict: "Verdict", tenant: str | None, key: str | None, as_json: bool) -> None:
    from perdure.cli import acting
    from perdure.operations import improving

    async with acting.connected(tenant, key) as (database, who):
        improvement = await database.transact(improving.judge, who, id, verdict)
    if as_json:
        terminal.show_json(improvement)
    else:
        terminal.say(f"{improvement.id} is {improvement.status}. {improvement.skill}: {improvement.learning}")


@command
async def import_file(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="An improvements.jsonl.")],
    tenant: Tenant = None,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Propose the signals in a file. A bad line changes nothing."""
    from perdure.cli import acting
    from perdure.learning.jsonl import read_bytes
    from perdure.operations import improving

    content = read_bytes(file)
    async with acting.connected(tenant, key) as (database, who):
        imported = await improving.import_file(database, who, content)
    if as_json:
        terminal.show_json(imported)
    else:
        terminal.say(f"Proposed: {imported.added}. Already known: {imported.duplicates}.")


@command
async def export(status: _Status = None, skill: _Skill = None, tenant: Tenant = None, key: Key = None) -> None:
    """Print them as improvements.jsonl. With no status, all but the dismissed."""
    from perdure.cli import acting
    from perdure.operations import improving

    async with acting.connected(tenant, key) as (database, who):
        terminal.say(await improving.export_file(database, who, status.value if status else None, skill), end="")
