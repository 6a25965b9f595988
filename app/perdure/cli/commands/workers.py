"""`perdure workers`. It needs the database and no config."""

import typer

from perdure.cli import terminal
from perdure.cli.command import command
from perdure.cli.options import AsJson


def register(app: typer.Typer) -> None:
    app.command()(workers)


@command
async def workers(as_json: AsJson = False) -> None:
    """List the live workers, with their versions."""
    from perdure.monitoring.workers import LiveWorker, live_workers
    from perdure.records import Page
    from perdure.runtime import open_database
    from perdure.settings import load_settings

    async with open_database(load_settings()) as database:
        found = await live_workers(database)
    if as_json:
        terminal.show_json(Page[LiveWorker](data=found))
    elif found:
        headings = ("id", "host", "pid", "version", "agents", "queue", "running", "refused", "started")
        rows = (
            (
                *(w.id, w.host, w.pid, w.version, w.agents_version, w.queue),
                *(f"{w.running}/{w.concurrency}", len(w.refused), w.started_at),
            )
            for w in found
        )
        terminal.show_table(headings, rows)
    else:
        terminal.note(f"No worker is alive on {database.location}. Start one with `perdure worker` or `perdure serve`.")
