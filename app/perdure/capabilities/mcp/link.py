"""One connection to a server. A task of its own holds it, since the SDK must open and close a client in one task."""

import asyncio
import logging
import os
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import Context, ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from perdure.spec.mcp import McpSpec

logger = logging.getLogger(__name__)

_MAX_REPLY_BYTES = 32 * 1024**2


class Unreachable(Exception):
    """No connection could be made. The message holds no secret."""


@dataclass
class Exchange:
    """What HTTP said to a request. The SDK reports a refused key and a gateway's timeout as the same error."""

    status: int | None = None
    in_session: bool = False


exchange: ContextVar[Exchange] = ContextVar("exchange")


async def _note_response(response: httpx2.Response) -> None:
    if response.request.method == "POST" and (current := exchange.get(None)):
        current.status = response.status_code
        current.in_session = "mcp-session-id" in response.request.headers


class Link:
    def __init__(self, spec: McpSpec, base_dir: Path) -> None:
        self._spec, self._base_dir = spec, base_dir
        self._client: Client | None = None
        self._failure = "the connection was closed"
        self._settled = asyncio.Event()
        self._scope = anyio.CancelScope()
        self._release = asyncio.Event()
        self._calls = 0
        self._probe: asyncio.Task[None] | None = None
        self.usable = True
        self.task = asyncio.create_task(self._hold(), name=f"mcp:{spec.name}", context=Context())

    async def client(self) -> Client:
        await self._settled.wait()
        if self._client is None:
            raise Unreachable(self._failure)
        return self._client

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._calls += 1
        try:
            yield
        finally:
            self._calls -= 1
            if not self.usable:
                self.retire()

    def doubt(self) -> None:
        """A call went unanswered. If the server answers nothing else either, every later call would go that way."""
        if self.usable and self._client and not (self._probe and not self._probe.done()):
            self._probe = asyncio.create_task(self._retire_if_silent(self._client), context=Context())

    async def _retire_if_silent(self, client: Client) -> None:
        with anyio.move_on_after(self._spec.connect_timeout) as waiting, suppress(Exception):  # an error is an answer
            await client.list_tools()
        if waiting.cancelled_caught:
            logger.warning("The MCP server %r has stopped answering, so its connection is closed", self._spec.name)
            self.retire()

    def retire(self) -> None:
        """Take no more calls, and close after those in flight: cutting them off would make their outcome unknown."""
        self.usable = False
        if not self._calls:
            self.close()

    def close(self) -> None:
        self.usable = False
        self._release.set()
        # Time for an open connection to say goodbye; none for one that is still being made.
        self._scope.deadline = anyio.current_time() + (5 if self._client else 0)

    async def _hold(self) -> None:
        handshake = Exchange()
        exchange.set(handshake)
        transport = self._stdio() if self._spec.command else self._http()
        try:
            with self._scope, anyio.fail_after(self._spec.connect_timeout) as connecting:
                # A result that misses its declared schema is still what happened, so the model gets it.
                async with Client(transport, cache=None, validate_tool_results=False) as self._client:
                    connecting.deadline = float("inf")
                    self._settled.set()
                    await self._release.wait()
        except Exception as error:
            self._failure = self._explain(error, handshake)
        finally:
            self.usable, self._client = False, None
            if self._probe:
                self._probe.cancel()
            self._settled.set()

    @asynccontextmanager
    async def _stdio(self) -> AsyncIterator[Any]:
        # The SDK passes on only HOME, PATH and the like. `python` should mean the one that Perdure is installed in.
        env = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])}
        env |= {name: value.get_secret_value() for name, value in self._spec.env.items()}
        command = self._spec.command or ""
        process = StdioServerParameters(command=command, args=list(self._spec.args), env=env, cwd=self._base_dir)
        relayed, received = anyio.create_memory_object_stream[Any]()

        async def relay(messages: Any) -> None:
            """Notice that the server has gone, so that the next call is known not to have reached it."""
            with relayed, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in messages:
                    await relayed.send(message)
            if self._client:
                self.retire()

        with relayed, received:
            async with (
                stdio_client(process, errlog=sys.__stderr__ or sys.stderr) as (messages, requests),
                anyio.create_task_group() as tasks,
            ):
                tasks.start_soon(relay, messages)
                yield received, requests
                tasks.cancel_scope.cancel()

    @asynccontextmanager
    async def _http(self) -> AsyncIterator[Any]:
        logging.getLogger("httpx2").setLevel(logging.WARNING)  # below that it logs each URL, which may hold a key
        url = self._spec.url.get_secret_value() if self._spec.url else ""
        async with (
            httpx2.AsyncClient(
                headers={name: value.get_secret_value() for name, value in self._spec.headers.items()},
                timeout=httpx2.Timeout(None, connect=10),  # a call is bounded by its own deadline
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=2),
                event_hooks={"response": [_note_response]},
            ) as http,
            streamable_http_client(
                url, http_client=http, keep_open_on_network_error=True, max_sse_event_size=_MAX_REPLY_BYTES
            ) as streams,
        ):
            yield streams

    def _explain(self, error: BaseException, handshake: Exchange) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError):
            return f"it did not answer within {self._spec.connect_timeout:g} s (`connect_timeout`)"
        if self._spec.command:
            if isinstance(error, OSError):
                return f"the command {self._spec.command!r} could not be started: {error.strerror}"
            if isinstance(error, MCPError):
                return f"{self._spec.command!r} failed to start up ({error}); what it printed is on standard error"
        elif handshake.status and handshake.status >= 300:
            return f"it answered HTTP {handshake.status}; check its `url` and `headers`"
        # Other errors' own words may quote a header or the URL.
        return str(error) if isinstance(error, MCPError) else f"connecting failed with {type(error).__name__}"
