"""A worker's `/healthz` and `/metrics`. They share the worker's event loop, so a stalled loop fails the check too."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable
from http import HTTPStatus

from perdure.errors import ConfigError
from perdure.monitoring.scraping import CONTENT_TYPE, Scraper

_PATIENCE_SECONDS = 5
_LONGEST_REQUEST = 16_384


@contextlib.asynccontextmanager
async def health_endpoint(
    host: str, port: int, is_healthy: Callable[[], bool], scraper: Scraper
) -> AsyncIterator[None]:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        gave_up = (OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError, asyncio.CancelledError)
        with contextlib.closing(writer), contextlib.suppress(*gave_up):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                writer.write(await _response(await reader.readuntil(b"\r\n\r\n"), is_healthy(), scraper))
                await writer.drain()

    try:
        server = await asyncio.start_server(answer, host, port, limit=_LONGEST_REQUEST)
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        why = os.strerror(number) if number > 0 else error
        raise ConfigError(f"The health check can't listen on {host}:{port}: {why}") from None
    with contextlib.closing(server):
        yield


async def _response(request: bytes, healthy: bool, scraper: Scraper) -> bytes:
    method, _, rest = request.partition(b" ")
    path = rest.partition(b" ")[0].partition(b"?")[0] if method in (b"GET", b"HEAD") else None
    status, kind = HTTPStatus.OK, "application/json"
    if path == b"/metrics":
        kind, body = CONTENT_TYPE, await scraper.scrape()
    elif path != b"/healthz":
        status, body = HTTPStatus.NOT_FOUND, b'{"status":"not_found"}'
    elif healthy:
        body = b'{"status":"ok"}'
    else:
        status, body = HTTPStatus.SERVICE_UNAVAILABLE, b'{"status":"unavailable"}'
    head = f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}"
    return f"{head}\r\nConnection: close\r\n\r\n".encode() + (b"" if method == b"HEAD" else body)
