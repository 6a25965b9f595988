"""`perdure usage`."""

import sys
from datetime import date
from typing import Annotated

import typer

from perdure.cli import terminal
from perdure.cli.command import command
from perdure.cli.options import AsJson, Key
from perdure.errors import InvalidRequest

First = Annotated[str | None, typer.Option("--from", metavar="DAY", help="The first day, if not the month's first.")]
Last = Annotated[str | None, typer.Option("--to", metavar="DAY", help="The last day, if not today. Days are in UTC.")]
GroupBy = Annotated[
    list[str] | None,
    typer.Option(metavar="NAMES", help="Any of tenant, day, user, agent and model, with commas. By default, tenant."),
]


def register(app: typer.Typer) -> None:
    app.command()(usage)


@command
async def usage(
    first: First = None,
    last: Last = None,
    group_by: GroupBy = None,
    tenant: Annotated[str | None, typer.Option("--tenant", metavar="NAME", help="Only this tenant's.")] = None,
    key: Key = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: AsJson = False,
) -> None:
    """Report model calls, tokens and cost, for every tenant or one."""
    from perdure.cli import acting
    from perdure.tenants import usage_report

    if as_csv and as_json:
        raise InvalidRequest("Choose one of --csv and --json")
    span, by = (
        (_day("--from", first), _day("--to", last)),
        usage_report.dimensions(group_by or ["tenant"], "--group-by"),
    )
    async with acting.connected(tenant, key) as (database, who):
        who.require("read")
        found = await usage_report.report(database, None if tenant is None and key is None else who.scope, *span, by)
    if as_json:
        terminal.show_json(found)
    elif as_csv:
        sys.stdout.buffer.write(usage_report.as_csv(found).encode())
    elif found.data:
        names, total = usage_report.columns(found), found.total
        terminal.show_table(names, ([row[name] for name in names] for row in found.model_dump(mode="json")["data"]))
        unpriced = f", and {total.unpriced_calls:,} calls with no known price" if total.unpriced_calls else ""
        terminal.note(f"From {found.first_day} to {found.last_day}: ${total.cost_usd}{unpriced}.")
    else:
        terminal.note(f"No model was called from {found.first_day} to {found.last_day}.")


def _day(option: str, text: str | None) -> date | None:
    try:
        return None if text is None else date.fromisoformat(text.strip())
    except ValueError:
        raise InvalidRequest(f"{option}: write a day like 2026-03-31") from None
