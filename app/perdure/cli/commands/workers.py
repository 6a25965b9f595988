"""`perdure workers`. It needs the database and no config."""

import typer

from perdure.cli.command import command
from perdure.cli.listing import fields, show_list
from perdure.cli.options import AsJson


def register(app: typer.Typer) -> None:
    app.command()(workers)


@command
async def workers(as_json: AsJson = False) -> None:
    """List the live workers, with their versions."""
    from perdure.cli.acting import as_operator
    from perdure.monitoring.workers import live_workers

    async with as_operator() as database:
        found = await live_workers(database)
    columns = fields("id", "host", "pid", "version", agents="agents_version", queue="queue")
    columns["running"] = lambda worker: f"{worker.running}/{worker.concurrency}"
    columns["refused"] = lambda worker: len(worker.refused)
    none = f"No worker is alive on {database.location}. Start one with `perdure worker` or `perdure serve`."
    show_list(found, columns | fields(started="started_at"), as_json, if_none=none)
