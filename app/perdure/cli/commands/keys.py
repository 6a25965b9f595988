"""`perdure keys`: for the operator, who has the database. They take no key themselves."""

from typing import Annotated

import typer

from perdure.cli import terminal
from perdure.cli.app import group
from perdure.cli.command import command
from perdure.cli.options import AsJson, OwningTenant
from perdure.errors import InvalidRequest


def register(app: typer.Typer) -> None:
    keys = group("Make, list and revoke API keys.")
    keys.command()(create)
    keys.command("list")(list_keys)
    keys.command()(revoke)
    app.add_typer(keys, name="keys")


@command
async def create(
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="The person or program that it stands for.")],
    roles: Annotated[
        list[str],
        typer.Option("--role", metavar="ROLE", help="admin, runner, approver, viewer, delegate, or your own."),
    ],
    tenant: Annotated[str, typer.Option("--tenant", metavar="NAME", help="It is made if it is new.")] = "default",
    user: Annotated[str | None, typer.Option(metavar="ID", help="Let it see only this user's data.")] = None,
    expires_in: Annotated[str | None, typer.Option(metavar="DURATION", help="Such as 12h or 90d.")] = None,
    as_json: AsJson = False,
) -> None:
    """Make a key and print it. It can't be shown again."""
    from datetime import timedelta

    from perdure.runtime import open_database
    from perdure.settings import load_settings
    from perdure.tenants.keys import create_key
    from perdure.tenants.principal import Principal

    lifetime = None if expires_in is None else timedelta(seconds=_seconds(expires_in))
    names = [role.strip() for given in roles for role in given.split(",")]
    async with open_database(load_settings()) as database:
        expires_at = None if lifetime is None else database.now + lifetime
        key, secret = await database.transact(create_key, tenant, name, names, user, expires_at)
    if as_json:
        terminal.show_json(key.model_dump(mode="json") | {"key": secret})
    else:
        terminal.say(secret)
    if not Principal(tenant, name, frozenset(key.roles)).may("read"):
        terminal.note("This key can do nothing: it has none of the roles admin, runner, approver and viewer.", "yellow")


def _seconds(duration: str) -> float:
    from pydantic import TypeAdapter, ValidationError

    from perdure.requests import describe
    from perdure.spec.base import Duration

    try:
        seconds: float = TypeAdapter(Duration).validate_python(duration)
    except ValidationError as error:
        raise InvalidRequest(f"--expires-in: {describe(error.errors())}") from None
    return seconds


@command
async def list_keys(
    tenant: Annotated[str | None, typer.Option("--tenant", metavar="NAME", help="Only this tenant's.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the keys of every tenant, without their secrets."""
    from perdure.cli.acting import connected
    from perdure.tenants import keys

    async with connected(tenant, None) as (database, who):
        found, now = await keys.list_keys(database, who.scope if tenant else None), database.now

    def status(key: keys.Key) -> str:
        return "revoked" if key.revoked_at else "expired" if key.expires_at and key.expires_at <= now else "active"

    if as_json:
        terminal.show_json({"data": [key.model_dump(mode="json") for key in found], "next_cursor": None})
    elif found:
        terminal.show_table(
            ("id", "tenant", "name", "ends in", "status", "user", "roles"),
            ((key.id, key.tenant, key.name, key.hint, status(key), key.user_id, ",".join(key.roles)) for key in found),
        )
    else:
        terminal.note("No keys. Make one with `perdure keys create`.")


@command
async def revoke(
    key_id: Annotated[str, typer.Argument(metavar="ID", help="As `perdure keys list` shows it.")],
    tenant: OwningTenant = None,
    as_json: AsJson = False,
) -> None:
    """Revoke a key, for good."""
    from perdure.cli.acting import connected
    from perdure.tenants.keys import revoke_key

    if key_id.strip().startswith("pdk_"):
        raise InvalidRequest("That is the key itself. Give its id: `perdure keys list` shows it, beside the key's end")
    async with connected(tenant, None, ("key", key_id)) as (database, who):
        key = await database.transact(revoke_key, who.scope, key_id)
    if as_json:
        terminal.show_json(key)
    else:
        terminal.say(f"Revoked {key.id}, a key of '{key.name}' in the tenant '{key.tenant}'.")
