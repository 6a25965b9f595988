"""`perdure serve`: the API, and by default a worker, from start-up to the end of the drain."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import AsyncIterator, Iterator

import uvicorn
from starlette.types import ASGIApp

from perdure.api.app import clean_root_path, create_app
from perdure.api.chat.default_agent import set_default_agent
from perdure.api.listening import allow_many_connections, listen, url_of
from perdure.api.protocol import BoundedHeaders
from perdure.api.studio import mount
from perdure.runtime import DEFAULT_CONCURRENCY, Runtime, spare_the_collector
from perdure.settings import Settings
from perdure.spec.config import Config
from perdure.tenants import tokens
from perdure.tenants.keys import create_first_key, verify
from perdure.tenants.store import DEFAULT_TENANT

log = logging.getLogger(__name__)

_IDLE_CONNECTION_SECONDS = 75
"""Longer than load balancers commonly keep one, so that they never reuse a connection that we are closing."""
_LISTENING_SHARE, _ANSWERING_SHARE = 0.5, 0.25
"""Of the drain time: how long the port stays open while the worker drains, and then requests in flight may take."""


async def serve(
    config: Config,
    settings: Settings,
    stopping: asyncio.Event,
    *,
    host: str,
    port: int,
    worker: bool = True,
    concurrency: int = DEFAULT_CONCURRENCY,
    root_path: str = "",
    studio: bool = False,
    agent: str | None = None,
) -> None:
    """Serve until `stopping` is set, drain, and return. Raises what kept the API or its worker from starting."""
    root_path = clean_root_path(root_path)
    with listen(host, port) as listener:
        allow_many_connections()
        async with contextlib.AsyncExitStack() as stack:
            async with _abandoned_when(stopping):
                runtime = await stack.enter_async_context(Runtime.open(config, settings))
            if not stopping.is_set():
                app = create_app(runtime, root_path=root_path)
                if agent is not None:
                    set_default_agent(app, runtime, agent)
                if studio:
                    mount(app, config)
                await _show_first_key(runtime, f"{url_of(listener)}{root_path}/" if studio else None)
                await _run(
                    runtime, _http_server(runtime, app), listener, root_path, concurrency if worker else None, stopping
                )


class _HttpServer(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the command's. Uvicorn would stop before the worker has drained, and then die of the signal."""
        yield


def _http_server(runtime: Runtime, app: ASGIApp) -> _HttpServer:
    config = uvicorn.Config(
        app,
        http=BoundedHeaders,
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_IDLE_CONNECTION_SECONDS,
        timeout_graceful_shutdown=runtime.database.settings.drain_seconds * _ANSWERING_SHARE,  # type: ignore[arg-type]
    )
    return _HttpServer(config)


async def _run(
    runtime: Runtime,
    server: _HttpServer,
    listener: socket.socket,
    root_path: str,
    concurrency: int | None,
    stopping: asyncio.Event,
) -> None:
    log.info("Perdure is serving at %s%s%s", url_of(listener), root_path, "" if concurrency else ", with no worker")
    spare_the_collector()
    answering = asyncio.create_task(server.serve([listener]))
    working = [] if concurrency is None else [asyncio.create_task(_work(runtime, concurrency, stopping))]
    for task in (answering, *working):
        task.add_done_callback(lambda _: stopping.set())
    try:
        await stopping.wait()
    finally:
        stopping.set()
        if runtime.worker:
            runtime.worker.stop_claiming()
        runtime.watcher.close()
        log.info("Perdure is stopping")
        if working:
            await asyncio.wait(working, timeout=runtime.database.settings.drain_seconds * _LISTENING_SHARE)
        server.should_exit = True
        await asyncio.wait([answering, *working])
    for task in (*working, answering):
        task.result()


async def _work(runtime: Runtime, concurrency: int, stopping: asyncio.Event) -> None:
    async with contextlib.AsyncExitStack() as stack:
        async with _abandoned_when(stopping):
            await stack.enter_async_context(runtime.working(concurrency))
        spare_the_collector()
        await stopping.wait()


@contextlib.asynccontextmanager
async def _abandoned_when(stopping: asyncio.Event) -> AsyncIterator[None]:
    """Cancel the block, but not its task, once told to stop."""

    async def expire(timeout: asyncio.Timeout) -> None:
        await stopping.wait()
        timeout.reschedule(0)

    try:
        async with asyncio.timeout(None) as timeout:
            expiring = asyncio.create_task(expire(timeout))
            try:
                yield
            finally:
                expiring.cancel()
    except TimeoutError:
        if not timeout.expired():
            raise


async def _show_first_key(runtime: Runtime, studio_url: str | None) -> None:
    if key := await runtime.database.transact(create_first_key):
        print(f"The admin key of the tenant '{DEFAULT_TENANT}', shown only this once:\n\n    {key}\n", flush=True)
        if studio_url:
            admin = await verify(runtime.database, key)
            link = await runtime.database.transact(tokens.issue, "link", admin, admin.who, tokens.LINK_SECONDS)
            print(f"Open Studio with this link, which works once: {studio_url}#key={link.token}\n", flush=True)
