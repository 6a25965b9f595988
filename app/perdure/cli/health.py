"""A worker's one route, `GET /healthz`. It shares the worker's event loop, so a stalled loop fails the check too."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable
from http import HTTPStatus

from perdure.errors import ConfigError

_PATIENCE_SECONDS = 5
_LONGEST_REQUEST = 16_384


@contextlib.asynccontextmanager
async def health_endpoint(host: str, port: int, is_healthy: Callable[[], bool]) -> AsyncIterator[None]:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        gave_up = (OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError, asyncio.CancelledError)
        with contextlib.closing(writer), contextlib.suppress(*gave_up):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                writer.write(_response(await reader.readuntil(b"\r\n\r\n"), is_healthy()))
                await writer.drain()

    try:
        server = await asyncio.start_server(answer, host, port, limit=_LONGEST_REQUEST)
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        why = os.strerror(number) if number > 0 else error
        raise ConfigError(f"The health check can't listen on {host}:{port}: {why}") from None
    with contextlib.closing(server):
        yield


def _response(request: bytes, healthy: bool) -> bytes:
    method, _, rest = request.partition(b" ")
    if method not in (b"GET", b"HEAD") or not rest.startswith((b"/healthz ", b"/healthz?")):
        status, word = HTTPStatus.NOT_FOUND, "not_found"
    else:
        status, word = (HTTPStatus.OK, "ok") if healthy else (HTTPStatus.SERVICE_UNAVAILABLE, "unavailable")
    body = f'{{"status":"{word}"}}'
    head = f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    return f"{head}\r\nConnection: close\r\n\r\n{'' if method == b'HEAD' else body}".encode()
