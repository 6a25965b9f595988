"""`perdure worker`."""

import contextlib
import logging
from typing import Annotated

import typer

from perdure.cli import logs, signals
from perdure.cli.command import command
from perdure.cli.options import DEFAULT_CONCURRENCY, DEFAULT_CONFIG, Concurrency, ConfigFile

log = logging.getLogger("perdure.worker")


def register(app: typer.Typer) -> None:
    app.command()(worker)


@command
async def worker(
    config: ConfigFile = DEFAULT_CONFIG,
    concurrency: Concurrency = DEFAULT_CONCURRENCY,
    health_port: Annotated[
        int | None, typer.Option(min=1, max=65535, metavar="N", help="Answer GET /healthz and /metrics on this port.")
    ] = None,
    health_host: Annotated[str, typer.Option(metavar="ADDRESS", help="The address for --health-port.")] = "127.0.0.1",
) -> None:
    """Claim runs from the database and drive them.

    SIGTERM or Ctrl-C finishes the steps in flight, hands the runs back and exits 0. Ctrl-C again exits at once.
    """
    import asyncio

    from perdure.cli.health import health_endpoint
    from perdure.monitoring.scraping import Scraper
    from perdure.runtime import Runtime, spare_the_collector
    from perdure.settings import load_settings
    from perdure.spec.loader import load_config

    logs.as_a_service()
    settings, stopped = load_settings(), asyncio.Event()
    on_signals = signals.stopping_with(lambda _: stopped.set(), exit_within=settings.drain_seconds)

    def is_healthy() -> bool:
        return runtime.worker is not None and runtime.worker.is_healthy

    async with Runtime.open(load_config(config), settings) as runtime, contextlib.AsyncExitStack() as stack:
        if health_port:
            scraper = Scraper(runtime.database, runtime.queue)
            await stack.enter_async_context(health_endpoint(health_host, health_port, is_healthy, scraper))
        with contextlib.ExitStack() as until_drained:
            async with runtime.working(concurrency) as started:
                until_drained.enter_context(on_signals)  # it has claimed nothing yet
                spare_the_collector()
                log.info(
                    "Worker %s is ready for %d runs at once, on %s", started.id, concurrency, runtime.database.location
                )
                await stopped.wait()
                log.info("Worker %s is draining", started.id)
    log.info("Worker %s has stopped", started.id)
