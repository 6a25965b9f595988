"""`perdure audit`."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

import typer

from perdure.cli import data, terminal
from perdure.cli.command import command
from perdure.cli.commands.approvals import Contains
from perdure.cli.listing import Listing, fields
from perdure.cli.options import OfRun
from perdure.errors import InvalidRequest

Kind = Annotated[str | None, typer.Option("--type", metavar="TYPE", help="Such as approval.decided or tool.finished.")]
Decision = Literal["approve", "edit", "reject", "respond"]
Moment = Annotated[str | None, typer.Option(metavar="TIME", help="A date or an ISO 8601 time; UTC unless it says.")]
Export = Annotated[
    Literal["jsonl", "csv"] | None,
    typer.Option(case_sensitive=False, help="Write all that match, oldest first, instead of listing a page."),
]


def register(app: typer.Typer) -> None:
    app.command()(audit)


@command
async def audit(
    approval: Annotated[str | None, typer.Option(metavar="ID", help="Only this approval's.")] = None,
    run: OfRun = None,
    kind: Kind = None,
    decision: Annotated[Decision | None, typer.Option(case_sensitive=False, help="Only such votes.")] = None,
    actor: Annotated[str | None, typer.Option(metavar="NAME", help="Who asked or voted.")] = None,
    via: Annotated[str | None, typer.Option(metavar="NAME", help="The backend that voted for them, or link.")] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="The agent that asked.")] = None,
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="The tool that was asked for.")] = None,
    user: Annotated[str | None, typer.Option(metavar="ID", help="The run's user.")] = None,
    contains: Contains = None,
    person: Annotated[str | None, typer.Option(metavar="TEXT", help="Part of an actor's or any voter's name.")] = None,
    settled: Annotated[bool, typer.Option("--settled", help="Only the entries that end an approval.")] = False,
    since: Moment = None,
    until: Moment = None,
    export: Export = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Export to this file.")] = None,
    *,
    listing: Listing,
) -> None:
    """List or export who was asked, who decided, and what then ran."""
    from typing import get_args

    from perdure.runs import audit as trail
    from perdure.runs.audit_export import export as pieces_of
    from perdure.spec.problems import suggestion

    if (export and (listing.as_json or listing.cursor)) or (output and not export):
        raise InvalidRequest("--output needs --export, which goes with neither --json nor --cursor")
    if kind is not None and kind not in get_args(trail.EntryType):
        raise InvalidRequest(f"--type: there is no '{kind[:60]}'{suggestion(kind, get_args(trail.EntryType))}")
    names = {"approval_id": approval, "run_id": run, "actor": actor, "via": via, "agent": agent, "tool": tool}
    names |= {"contains": contains, "person": person}
    times = {"since": _moment("--since", since), "until": _moment("--until", until)}
    only = trail.AuditFilter(type=kind, decision=decision, user_id=user, settled=settled, **names, **times)  # type: ignore[arg-type]
    columns = fields(time="created_at", type="type", approval="approval_id")
    columns |= fields("tool", "actor", "via", outcome="outcome.label")
    columns["story"] = lambda entry: terminal.one_line(entry.outcome.text, 200)
    async with listing.connected() as (database, who):
        if export:
            await data.write(pieces_of(database, who, only, export), output)
        else:
            page = await trail.page(database, who, only, listing.limit, listing.cursor)
            await listing.show(database, who, page, "audit entries", columns)


def _moment(option: str, text: str | None) -> datetime | None:
    try:
        return None if text is None else datetime.fromisoformat(text.strip())
    except ValueError:
        raise InvalidRequest(f"{option}: write it like 2026-03-31 or 2026-03-31T17:00+01:00") from None
