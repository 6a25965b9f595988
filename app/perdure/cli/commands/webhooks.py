"""`perdure webhooks`: the operator's view of the outbox, which takes in the config's hooks as well as tenants'."""

from typing import Annotated, Literal

import typer

from perdure.cli import terminal
from perdure.cli.app import group
from perdure.cli.command import command
from perdure.cli.options import DEFAULT_LIMIT, AsJson, Cursor, Limit

Status = Literal["pending", "delivered", "failed"]
Tenant = Annotated[str | None, typer.Option("--tenant", metavar="NAME", help="The tenant, if not `default`.")]


def register(app: typer.Typer) -> None:
    webhooks = group("See and repeat the deliveries of webhooks and messages.")
    webhooks.command("list")(list_hooks)
    for each in (deliveries, redeliver, reencrypt):
        webhooks.command()(each)
    app.add_typer(webhooks, name="webhooks")


@command
async def list_hooks(tenant: Tenant = None, as_json: AsJson = False) -> None:
    """List the config's webhooks and notifications as the database knows them, and a tenant's own webhooks."""
    from perdure.cli import acting
    from perdure.db.paging import MAX_LIMIT
    from perdure.db.tables.webhooks import OPERATOR
    from perdure.records import Page
    from perdure.webhooks import endpoints

    async with acting.connected(tenant, None) as (database, who):
        pages = [await endpoints.page(database, owner, MAX_LIMIT, None) for owner in (OPERATOR, who.tenant)]
    found = [hook for page in pages for hook in page.data]
    if as_json:
        terminal.show_json(Page[endpoints.Webhook](data=found))
    elif found:
        terminal.show_table(
            ("id", "target", "enabled", "events", "description"),
            ((hook.id, hook.target, hook.enabled, ",".join(hook.events), hook.description) for hook in found),
        )
    else:
        terminal.note("There are no webhooks. The config's appear once a server or a worker has started with it.")


@command
async def deliveries(
    webhook: Annotated[str | None, typer.Option(metavar="ID", help="Only this hook's.")] = None,
    status: Annotated[Status | None, typer.Option(case_sensitive=False, help="Only those in this state.")] = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """List the deliveries of a tenant's events, newest first."""
    from perdure.cli import acting, views
    from perdure.webhooks import log

    async with acting.connected(tenant, None) as (database, who):
        page = await log.page(database, who.tenant, webhook, status, limit, cursor)
        if as_json:
            terminal.show_json(page)
        elif page.data:
            errors = {d.id: d.attempts[-1].error for d in page.data if d.attempts}
            terminal.show_table(
                ("id", "hook", "event", "at", "status", "attempts", "error"),
                (
                    (d.id, d.webhook_id, d.type, d.created_at, d.status, len(d.attempts), errors.get(d.id))
                    for d in page.data
                ),
            )
            views.note_next_page(page)
        else:
            await views.note_none(database, "deliveries", who.tenant, chosen=bool(tenant))


@command
async def redeliver(
    delivery_id: Annotated[str, typer.Argument(metavar="ID", help="The delivery's id.")],
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Have a worker send a delivery again."""
    from perdure.cli import acting
    from perdure.webhooks import log

    async with acting.connected(tenant, None) as (database, who):
        delivery = await database.transact(log.redeliver, who.tenant, delivery_id)
    if as_json:
        terminal.show_json(delivery)
    else:
        terminal.say(f"Delivery {delivery.id} is queued again.")


@command
async def reencrypt() -> None:
    """Encrypt every tenant's webhooks under the first key in PERDURE_SECRET_KEY, so that the others can go."""
    from perdure.runtime import open_database
    from perdure.settings import load_settings
    from perdure.webhooks import endpoints

    async with open_database(load_settings()) as database:
        count = await database.transact(endpoints.reencrypt, database.settings)
    terminal.say(f"Webhooks encrypted under the first key: {count}")
