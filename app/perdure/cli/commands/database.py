"""`perdure database`: for the operator, after a failover, a restore or a move."""

from typing import Annotated

import typer

from perdure.cli import terminal
from perdure.cli.app import add_group
from perdure.cli.command import command
from perdure.cli.options import AsJson, Key, Tenant
from perdure.errors import InvalidRequest

Yes = Annotated[bool, typer.Option("--yes", help="Don't ask for confirmation.")]


def register(app: typer.Typer) -> None:
    summary = "See whether the database went back in time, or say that it did or did not."
    add_group(app, "database", summary, status, restored, ("nothing-lost", nothing_lost), ("clear-run", clear_run))


@command
async def status(as_json: AsJson = False) -> None:
    """Say whether commits may have been lost, and list the failovers and restores."""
    from perdure.cli.acting import as_operator
    from perdure.runs import losses

    async with as_operator() as database:
        loss, epochs = await losses.last_loss(database), await losses.list_epochs(database)
    server = database.epochs.current.server
    assert server, "opening the database inspects it"
    trusted = server.is_synchronous and database.settings.synchronous_failover
    facts = {
        "database": str(database.primary.server if database.primary else database.location),
        "timeline": server.timeline or None,
        "waits_for_a_standby": server.is_synchronous,
        "failover_loses_nothing": trusted,
    }
    if as_json:
        listed = [epoch.model_dump(mode="json") for epoch in epochs]
        terminal.show_json(facts | {"last_loss": loss and loss.model_dump(mode="json"), "epochs": listed})
        return
    shown = facts if database.is_postgres else {"database": facts["database"]}
    terminal.show_fields({name.replace("_", " "): value for name, value in shown.items()})
    terminal.show_table(("noticed", "what happened"), [(epoch.began_at, epoch.reason) for epoch in epochs])
    if loss:
        terminal.say(
            f"Commits from before {loss.began_at:%Y-%m-%d %H:%M:%S} UTC may be missing. Before a run from then makes "
            "a write, its reconcile function or a person must say whether that write was already made."
        )
    else:
        terminal.say("No commit is known to be missing.")
    if server.is_synchronous and not trusted:
        terminal.note(
            "Commits wait for a standby, but a failover still counts as a loss. If yours only ever promotes a "
            "synchronous standby, set PERDURE_SYNCHRONOUS_FAILOVER=true for every process."
        )
    if database.is_postgres and not server.timeline:
        terminal.note("This server does not tell its timeline. After a failover, run `perdure database restored`.")


@command
async def restored() -> None:
    """Say that the database went back in time, after a restore that Perdure can't notice.

    Run it before you start any worker.
    """
    from perdure.cli.acting import as_operator

    async with as_operator() as database:
        await database.transact(database.epochs.declare_loss)
    terminal.say("Recorded. Each write of a run from before now will be settled before it is made.")


@command
async def nothing_lost(yes: Yes = False) -> None:
    """Say that the latest restore or failover lost no commit, as after a move with every process stopped."""
    from perdure.cli.acting import as_operator

    async with as_operator() as database:
        if not (loss := database.epochs.current.loss):
            terminal.say("No commit is known to be missing, so there is nothing to do.")
            return
        terminal.note(f"Perdure has recorded that {loss}.")
        _confirm("If a commit was lost after all, a write can be made twice with nobody asked.", yes)
        await database.transact(database.epochs.lift, loss)
        earlier = (await database.inspect()).loss
    terminal.say(f"Recorded. An earlier loss still stands: {earlier}." if earlier else "Recorded. No run is in doubt.")


@command
async def clear_run(
    run_id: Annotated[str, typer.Argument(metavar="RUN", help="A top-level run.")],
    yes: Yes = False,
    tenant: Tenant = None,
    key: Key = None,
) -> None:
    """Say that you have checked a run, and that it made no write which its journal lacks."""
    from perdure.cli.acting import connected
    from perdure.runs import losses

    async with connected(tenant, key, ("run", run_id)) as (database, who):
        _confirm("If the run did make such a write, it can make it again with nobody asked.", yes)
        await database.transact(losses.clear_run, who, run_id)
    terminal.say("Recorded. Questions that are already open still need an answer.")


def _confirm(risk: str, yes: bool) -> None:
    if not yes and not (terminal.is_interactive() and typer.confirm(f"{risk} Are you sure?", err=True)):
        raise InvalidRequest(f"Nothing was changed. {risk} If you are sure, add --yes")
