"""The HTTP client for calls that go straight to a provider. Each event loop has one pool of connections."""

import asyncio
import atexit
import os
import ssl
from collections.abc import AsyncGenerator, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from functools import cache
from pathlib import Path
from urllib.request import getproxies, proxy_bypass

import aiohttp
import certifi
from yarl import URL

MAX_REPLY_BYTES = 128 * 2**20
# uvicorn and llama.cpp close a connection after five idle seconds, and a request sent at that moment would be lost.
_IDLE_SECONDS = 4
_END_OF_STREAM_SECONDS = 0.25

# The process id is in the key because a fork must not use its parent's connections, and must not close them.
_pools: dict[tuple[int, asyncio.AbstractEventLoop], tuple[aiohttp.ClientSession, AsyncGenerator[None]]] = {}


class TooLarge(Exception):
    """A reply is longer than any model writes."""


class Endpoint:
    """A URL, with the proxy and the certificates that the environment names for it."""

    def __init__(self, url: str) -> None:
        base = URL(url)
        self._url = base.with_path(f"{base.raw_path.rstrip('/')}/chat/completions", encoded=True, keep_query=True)
        proxies = {} if proxy_bypass(base.host_port_subcomponent or "") else getproxies()
        proxy = proxies.get(base.scheme) or proxies.get("all")
        self._proxy = f"http://{proxy}" if proxy and "://" not in proxy else proxy
        self._tls = _tls(os.environ.get("SSL_CERT_FILE", "")) if base.scheme == "https" else True

    async def post(
        self, body: bytes, headers: Mapping[str, str]
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        session = await _session()
        return session.post(self._url, data=body, headers=headers, proxy=self._proxy, ssl=self._tls)


async def body_of(response: aiohttp.ClientResponse, first: int | None = None) -> bytes:
    """All of it, or about its `first` bytes."""
    body = bytearray()
    while (first is None or len(body) < first) and (piece := await response.content.readany()):
        body += piece
        _require_within_limit(len(body))
    return bytes(body)


async def events_of(response: aiohttp.ClientResponse) -> AsyncGenerator[list[bytes]]:
    """The data of server-sent events, up to `[DONE]`. Events that arrive together come in one list."""
    size, data = 0, list[bytes]()
    unfinished: list[bytes] = []
    while True:
        piece = await response.content.readany()
        _require_within_limit(size := size + len(piece))
        unfinished.append(piece or b"\n\n")
        if piece and b"\n" not in piece and b"\r" not in piece:
            continue
        lines = b"".join(unfinished).splitlines(keepends=True)
        unfinished = [] if lines[-1].endswith(b"\n") else [lines.pop()]
        events: list[bytes] = []
        for line in lines:
            if line.startswith((b"data:", b"\xef\xbb\xbfdata:")):
                data.append(line.partition(b":")[2])
            elif data and line.isspace():
                event, data = b"".join(data).strip(), []
                if event.startswith(b"[DONE]"):
                    yield events
                    await _read_to_the_end(response)
                    return
                if event:
                    events.append(event)
        if events:
            yield events
        if not piece:
            return


async def _read_to_the_end(response: aiohttp.ClientResponse) -> None:
    """A connection can be used again only after the end of the body, which may come just after the last event."""
    if not response.content.is_eof():
        with suppress(TimeoutError, aiohttp.ClientError):
            async with asyncio.timeout(_END_OF_STREAM_SECONDS):
                await response.content.wait_eof()


def _require_within_limit(size: int) -> None:
    if size > MAX_REPLY_BYTES:
        raise TooLarge(f"its reply is longer than {MAX_REPLY_BYTES // 2**20} MB")


@cache
def _tls(bundle: str) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=bundle if bundle and Path(bundle).exists() else certifi.where())


async def _session() -> aiohttp.ClientSession:
    key = (os.getpid(), asyncio.get_running_loop())
    if pool := _pools.get(key):
        return pool[0]
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),  # Tenants share the pool.
        timeout=aiohttp.ClientTimeout(),  # The caller has its own.
    )

    async def lifetime() -> AsyncGenerator[None]:
        """A loop closes its async generators when it shuts down. It offers no other notice."""
        try:
            yield
        finally:
            _pools.pop(key, None)
            await session.close()

    _pools[key] = session, lifetime()
    await anext(_pools[key][1])
    for (process, loop), (_, left) in list(_pools.items()):
        if process == key[0] and loop.is_closed():
            await left.aclose()
    return session


@atexit.register
def _close_what_is_left() -> None:
    """For loops that were never shut down. aiohttp would complain of their sessions on standard error."""
    for (process, loop), (session, _) in list(_pools.items()):
        if process != os.getpid():
            continue
        with suppress(TimeoutError):
            if loop.is_running():
                asyncio.run_coroutine_threadsafe(session.close(), loop).result(2)
            else:
                (asyncio.run if loop.is_closed() else loop.run_until_complete)(session.close())
