"""`perdure serve`."""

from typing import Annotated

import typer

from perdure.cli import logs, signals
from perdure.cli.command import command
from perdure.cli.options import DEFAULT_CONCURRENCY, DEFAULT_CONFIG, Concurrency, ConfigFile


def register(app: typer.Typer) -> None:
    app.command()(serve)


@command
async def serve(
    config: ConfigFile = DEFAULT_CONFIG,
    host: Annotated[str | None, typer.Option(metavar="ADDRESS", help="By default serve.host, or 127.0.0.1.")] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="N", help="By default serve.port, or 8000.")
    ] = None,
    no_worker: Annotated[bool, typer.Option("--no-worker", help="Leave the runs to `perdure worker`.")] = False,
    studio: Annotated[bool, typer.Option("--studio", help="Serve Studio, the web app, at /.")] = False,
    agent: Annotated[
        str | None, typer.Option(metavar="NAME", help="The agent of a chat that names none. By default the first.")
    ] = None,
    concurrency: Concurrency = DEFAULT_CONCURRENCY,
    root_path: Annotated[str, typer.Option(metavar="/PREFIX", help="Serve everything under this prefix.")] = "",
) -> None:
    """Serve the HTTP API, with a worker inside.

    On a database that has never had a key, it makes an admin key and prints it once.
    """
    import asyncio

    from perdure.settings import load_settings
    from perdure.spec.loader import load_config

    logs.as_a_service()
    loaded, settings = load_config(config), load_settings()

    from perdure.api import server

    stopping = asyncio.Event()
    with signals.stopping_with(lambda _: stopping.set(), exit_within=settings.drain_seconds):
        await server.serve(
            loaded,
            settings,
            stopping,
            host=host or loaded.serve.host or "127.0.0.1",
            port=loaded.serve.port if port is None else port,
            worker=not no_worker,
            concurrency=concurrency,
            root_path=root_path,
            studio=studio,
            agent=agent,
        )
