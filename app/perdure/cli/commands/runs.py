"""`perdure runs`. These need the database and no config."""

from typing import Annotated, Literal

import typer

from perdure.cli import terminal
from perdure.cli.app import group
from perdure.cli.command import command
from perdure.cli.options import DEFAULT_LIMIT, AsJson, Cursor, Key, Limit, OwningTenant, RunId, Tenant

Status = Literal["queued", "running", "waiting", "completed", "failed", "cancelled"]


def register(app: typer.Typer) -> None:
    runs = group("List, show and cancel runs.")
    runs.command("list")(list_runs)
    runs.command()(show)
    runs.command()(steps)
    runs.command()(cancel)
    app.add_typer(runs, name="runs")


@command
async def list_runs(
    status: Annotated[Status | None, typer.Option(case_sensitive=False, help="Only those in this state.")] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent's.")] = None,
    user: Annotated[str | None, typer.Option(metavar="ID", help="Only this user's.")] = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="Only this session's.")] = None,
    app: Annotated[str | None, typer.Option(metavar="ID", help="Only this app's.")] = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
    tenant: Tenant = None,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """List top-level runs, newest first."""
    from perdure.cli import acting, views
    from perdure.operations import reading

    only = reading.RunFilter(status=status, agent=agent, app_id=app, user_id=user, session_id=session)
    async with acting.connected(tenant, key) as (database, who):
        page = await reading.list_runs(database, who, only, limit, cursor)
        if as_json:
            terminal.show_json(page)
        elif page.data:
            rows = (
                (r.id, r.agent, r.status, r.created_at, r.user_id, terminal.one_line(r.input, 40)) for r in page.data
            )
            terminal.show_table(("id", "agent", "status", "created", "user", "input"), rows)
            views.note_next_page(page)
        else:
            what = "runs" if only == reading.RunFilter() else "such runs"
            await views.note_none(database, what, who.tenant, chosen=bool(tenant or key))


@command
async def show(run_id: RunId, tenant: OwningTenant = None, key: Key = None, as_json: AsJson = False) -> None:
    """Show a run, and what it waits for."""
    from perdure.cli import acting, standstill, views
    from perdure.operations.reading import get_run
    from perdure.runs import rows

    async with acting.connected(tenant, key, ("run", run_id)) as (database, who):
        run = await get_run(database, who, run_id)
        if as_json:
            terminal.show_json(run)
        else:
            waits = await standstill.waits_within(database, await rows.get(database, who.scope, run_id))
            views.show_run(run, list(map(standstill.describe, waits)))


@command
async def steps(
    run_id: RunId,
    limit: Limit = 1000,
    cursor: Cursor = None,
    tenant: OwningTenant = None,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """List a run's model and tool steps, in order."""
    from perdure.cli import acting, views
    from perdure.operations.reading import list_steps

    async with acting.connected(tenant, key, ("run", run_id)) as (database, who):
        page = await list_steps(database, who, run_id, limit, cursor)
    if as_json:
        terminal.show_json(page)
    elif page.data:
        rows = ((s.seq, s.kind, s.name, "error" if s.is_error else s.status, views.step_detail(s)) for s in page.data)
        terminal.show_table(("step", "kind", "name", "status", "detail"), rows)
        views.note_next_page(page)
    else:
        terminal.note(f"Run {run_id} has no {'more ' if cursor else ''}steps.")


@command
async def cancel(run_id: RunId, tenant: OwningTenant = None, key: Key = None, as_json: AsJson = False) -> None:
    """Stop a run and its sub-agents, wherever they run."""
    from perdure.cli import acting
    from perdure.operations import ending
    from perdure.operations.reading import get_run

    async with acting.connected(tenant, key, ("run", run_id)) as (database, who):
        await database.transact(ending.cancel, who, run_id)
        run = await get_run(database, who, run_id)
    if as_json:
        terminal.show_json(run)
    elif run.status == "cancelled":
        terminal.say(f"Run {run.id} is cancelled.")
    else:
        terminal.say(f"Run {run.id} had already ended: it is {run.status}.")
