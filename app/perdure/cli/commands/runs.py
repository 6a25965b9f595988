"""`perdure runs`. These need the database. Only the preview of a rollback needs a config too."""

from pathlib import Path
from typing import Annotated

import typer

from perdure.cli import terminal
from perdure.cli.app import add_group
from perdure.cli.caller import CallerById
from perdure.cli.command import command
from perdure.cli.fork_command import fork
from perdure.cli.listing import Listing, fields, show_list
from perdure.cli.options import DEFAULT_CONFIG, ConfigFile, Cursor, Limit, RunId
from perdure.cli.run_filters import RunFilters


def register(app: typer.Typer) -> None:
    add_group(
        app,
        "runs",
        "List, show, retry, cancel, fork and roll back runs.",
        ("list", list_runs),
        show,
        steps,
        definition,
        actions,
        cancel,
        retry,
        fork,
        rollback,
    )


@command
async def list_runs(*, filters: RunFilters, listing: Listing) -> None:
    """List top-level runs, newest first."""
    from perdure.runs import reading

    only = filters.checked()
    columns = fields("id", "agent", "status", created="created_at", user="user_id")
    columns["input"] = lambda run: terminal.one_line(run.input, 40)
    async with listing.connected() as (database, who):
        page = await reading.list_runs(database, who, only, listing.limit, listing.cursor)
        await listing.show(database, who, page, "runs" if only.is_empty else "such runs", columns)


@command
async def show(run_id: RunId, *, caller: CallerById) -> None:
    """Show a run, and what it waits for."""
    from perdure.cli import views
    from perdure.runs.reading import get_run

    async with caller.connected(("run", run_id)) as (database, who):
        run = await get_run(database, who, run_id)
    if caller.as_json:
        terminal.show_json(run)
    else:
        views.show_run(run)


@command
async def steps(run_id: RunId, limit: Limit = 1000, cursor: Cursor = None, *, caller: CallerById) -> None:
    """List a run's model and tool steps, in order."""
    from perdure.cli import views
    from perdure.runs.reading import list_steps

    async with caller.connected(("run", run_id)) as (database, who):
        page = await list_steps(database, who, run_id, limit, cursor)
    columns = fields(step="seq", kind="kind", name="name")
    columns |= {"outcome": lambda step: step.outcome.label, "detail": views.step_detail}
    show_list(page, columns, caller.as_json, if_none=f"Run {run_id} has no {'more ' if cursor else ''}steps.")


@command
async def definition(run_id: RunId, *, caller: CallerById) -> None:
    """Show the definition that a run is pinned to."""
    from perdure.runs.definitions import get_definition

    async with caller.connected(("run", run_id)) as (database, who):
        pinned = await get_definition(database, who, run_id)
    if caller.as_json:
        terminal.show_json(pinned)
    else:
        shown = pinned.model_dump(mode="json", exclude={"prompt"}, exclude_defaults=True)
        shown["tools"] = ", ".join(tool.name for tool in pinned.tools)
        terminal.show_fields({name: value or None for name, value in shown.items()})


@command
async def actions(
    run_id: RunId,
    from_step: Annotated[int | None, typer.Option(metavar="SEQ", help="Answer for a fork from this step.")] = None,
    *,
    caller: CallerById,
) -> None:
    """Say whether a run can be cancelled, retried, forked or rolled back, and why not."""
    from perdure.runs.actions import get_actions

    async with caller.connected(("run", run_id)) as (database, who):
        found = await get_actions(database, who, run_id, from_step)
    if caller.as_json:
        terminal.show_json(found)
    else:
        answers = {name: "yes" if each.allowed else f"no. {each.message}" for name, each in found if each}
        terminal.show_fields({name.replace("_", " ").capitalize(): answer for name, answer in answers.items()})


@command
async def cancel(run_id: RunId, *, caller: CallerById) -> None:
    """Stop a run and its sub-agents, wherever they run."""
    from perdure.runs import ending
    from perdure.runs.reading import get_run

    async with caller.connected(("run", run_id)) as (database, who):
        await database.transact(ending.cancel, who, run_id)
        run = await get_run(database, who, run_id)
    if caller.as_json:
        terminal.show_json(run)
    elif run.status == "cancelled":
        terminal.say(f"Run {run.id} is cancelled.")
    else:
        terminal.say(f"Run {run.id} had already ended: it is {run.status}.")


@command
async def retry(run_id: RunId, *, caller: CallerById) -> None:
    """Queue a failed or cancelled run again. A worker continues it from its last finished step."""
    from perdure.runs import deciding
    from perdure.runs.reading import get_run

    async with caller.connected(("run", run_id)) as (database, who):
        before = await get_run(database, who, run_id)
        await database.transact(deciding.retry, who, run_id)
        run = await get_run(database, who, run_id)
    if before.status in ("failed", "cancelled"):
        said = f"Run {run.id} is queued again. With no worker running, go on with: perdure resume {run.id}"
    else:
        said = f"Run {run.id} is {run.status}, so there is nothing to retry."
    terminal.show_result(run, caller.as_json, said)


@command
async def rollback(
    run_id: RunId,
    preview: Annotated[
        bool, typer.Option("--preview", help="Only list what would be undone. Reads the config.")
    ] = False,
    config: ConfigFile = DEFAULT_CONFIG,
    *,
    caller: CallerById,
) -> None:
    """Undo the writes of a run that has ended. A worker does it, in a new run."""
    from perdure.runs import rolling_back
    from perdure.runs.reading import read_run

    if preview:
        await _preview(run_id, config, caller)
        return
    async with caller.connected(("run", run_id)) as (database, who):
        started, created = await database.transact(rolling_back.request, who, run_id)
        run = await read_run(database, started)
    if caller.as_json:
        terminal.show_json(run)
    elif created:
        terminal.say(f"Run {run.id} rolls it back. With no worker running, go on with: perdure resume {run.id}")
    else:
        terminal.say(f"It already has a rollback, run {run.id}, which is {run.status}.")


async def _preview(run_id: str, config: Path, caller: CallerById) -> None:
    from perdure.cli import acting
    from perdure.records import Page
    from perdure.runtime import Runtime
    from perdure.settings import load_settings
    from perdure.spec.loader import load_config
    from perdure.worker.rollback_preview import preview_rollback

    async with Runtime.open(load_config(config), load_settings()) as runtime:
        who = await acting.principal(runtime.database, caller.tenant, caller.key, ("run", run_id))
        await runtime.require_servable(who, run_id)
        report = await preview_rollback(runtime.services, who, run_id)
    if caller.as_json:
        terminal.show_json(report)
        return
    columns = fields(run="run_id", step="step", tool="tool")
    columns["arguments"] = lambda write: terminal.one_line(write.arguments, 40)
    columns["rollback"] = lambda write: (
        f"not undone. {write.message}"
        if write.reason
        else f"{'already undone' if write.already_undone else 'would be undone'} by {write.compensation}"
    )
    show_list(Page(data=[*report.undone, *report.not_undone]), columns, False, if_none=f"Run {run_id} made no writes.")
