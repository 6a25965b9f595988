"""`perdure approvers`."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.cli import terminal
from perdure.cli.app import add_group
from perdure.cli.caller import Caller
from perdure.cli.command import command
from perdure.cli.listing import Listing, fields
from perdure.errors import InvalidRequest
from perdure.text import Json

if TYPE_CHECKING:
    from perdure.approvers.records import Approver

Name = Annotated[str, typer.Argument(metavar="NAME", help="The name under which they vote.")]


def register(app: typer.Typer) -> None:
    summary = "Keep the directory of who approves, and who stands in for them."
    add_group(app, "approvers", summary, ("list", list_approvers), show, ("set", set_approver), delete)


@command
async def list_approvers(
    search: Annotated[
        str | None, typer.Option("--search", "-q", metavar="WORDS", help="Parts of a name, role or address.")
    ] = None,
    *,
    listing: Listing,
) -> None:
    """List a tenant's approvers, newest first."""
    from perdure.approvers import service

    columns = fields("name") | {"roles": _roles} | fields("email") | {"away": _away}
    async with listing.connected() as (database, who):
        page = await service.list_approvers(database, who, listing.limit, listing.cursor, q=search)
        await listing.show(database, who, page, "approvers", columns)


@command
async def show(name: Name, *, caller: Caller) -> None:
    """Show one approver."""
    from perdure.approvers import service

    async with caller.connected() as (database, who):
        _show(await service.get(database, who, name), caller.as_json)


@command
async def set_approver(
    name: Name,
    roles: Annotated[
        list[str] | None, typer.Option("--role", metavar="ROLE", help="All their roles. Repeatable; '' clears them.")
    ] = None,
    email: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Where they are told; '' clears it.")] = None,
    away_until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Such as 2030-08-17 or 2030-08-17T09:00+02:00. UTC by default.")
    ] = None,
    substitute: Annotated[str | None, typer.Option(metavar="NAME", help="Who votes for them until then.")] = None,
    back: Annotated[bool, typer.Option("--back", help="End their absence.")] = False,
    *,
    caller: Caller,
) -> None:
    """Add or change an approver. What you leave out stays as it is."""
    from perdure.approvers import service
    from perdure.approvers.records import ApproverChange
    from perdure.requests import checked

    if (away_until is None) != (substitute is None) or (back and away_until is not None):
        raise InvalidRequest("Give --away-until together with --substitute, or else --back")
    given: Json = {"away": None} if back else {}
    if roles:
        given["roles"] = list(filter(None, roles))
    if email is not None:
        given["email"] = email or None
    if away_until is not None:
        given["away"] = {"until": _moment(away_until), "substitute": substitute}
    change = checked(ApproverChange, **given)
    async with caller.connected() as (database, who):
        _show(await database.transact(service.put, who, name, change), caller.as_json)


@command
async def delete(name: Name, *, caller: Caller) -> None:
    """Take an approver out of the directory. Their keys stay."""
    from perdure.approvers import service

    async with caller.connected() as (database, who):
        await database.transact(service.delete, who, name)
    terminal.show_result(
        {"deleted": name}, caller.as_json, f"'{terminal.one_line(name)}' is no longer in the directory."
    )


def _moment(typed: str) -> datetime:
    try:
        moment = datetime.fromisoformat(typed.strip())
    except ValueError:
        raise InvalidRequest("--away-until: write it like 2030-08-17 or 2030-08-17T09:00+02:00") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _roles(approver: "Approver") -> str:
    return ", ".join(approver.roles)


def _away(approver: "Approver") -> str | None:
    away = approver.away
    return f"until {terminal.one_line(away.until)}; {terminal.one_line(away.substitute)} stands in" if away else None


def _show(approver: "Approver", as_json: bool) -> None:
    if as_json:
        terminal.show_json(approver)
    else:
        terminal.show_fields(
            {"Approver": approver.name, "Roles": _roles(approver), "Email": approver.email, "Away": _away(approver)}
        )
