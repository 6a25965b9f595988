"""Calls to one server, over a connection that is kept and made again when it is lost."""

import asyncio
from pathlib import Path

import httpx2
import mcp_types as types
from mcp import Client, MCPError
from pydantic import ValidationError

from perdure.capabilities.base import OutcomeUnknown, ToolError
from perdure.capabilities.mcp.link import Exchange, Link, Unreachable, exchange
from perdure.errors import ConfigError
from perdure.spec.mcp import McpSpec
from perdure.text import Json

_MAX_PAGES = 1000
_NO_ANSWER = (types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT, types.PARSE_ERROR)


class _NotDelivered(Exception):
    """The server certainly did not act on the call."""


class Server:
    def __init__(self, spec: McpSpec, base_dir: Path) -> None:
        self.spec = spec
        self._base_dir = base_dir
        self._label = f"The MCP server {spec.name!r}"
        self._links: list[Link] = []
        self._closed = False

    async def list_tools(self) -> list[types.Tool]:
        try:
            client = await self._link().client()
            async with asyncio.timeout(self.spec.connect_timeout):
                return await self._all_pages(client)
        except Unreachable as error:
            raise ConfigError(f"{self._label} can't be reached: {error}") from None
        except TimeoutError:
            raise ConfigError(f"{self._label} did not list its tools within {self.spec.connect_timeout:g} s") from None
        except (MCPError, ValidationError) as error:
            raise ConfigError(f"{self._label} could not list its tools: {error}") from None

    async def call(self, name: str, arguments: Json, *, repeatable: bool, timeout: float) -> types.CallToolResult:
        """Send a call, and once more on a new connection if that is known to be safe."""
        # Give up connecting just before the call's deadline, while it is still certain that nothing was sent.
        connect_by = asyncio.get_running_loop().time() + timeout * 0.9
        try:
            return await self._send(name, arguments, connect_by)
        except _NotDelivered:
            pass
        except OutcomeUnknown:
            if not repeatable:
                raise
            try:
                return await self._send(name, arguments, connect_by)
            except _NotDelivered as error:
                raise OutcomeUnknown(f"{self._label} was lost during the call, and is not back: {error}") from None
        try:
            return await self._send(name, arguments, connect_by)
        except _NotDelivered as error:
            raise ToolError(f"{self._label} can't be reached, so the call was not made: {error}") from None

    async def close(self) -> None:
        self._closed = True
        for link in self._links:
            link.close()
        if self._links:
            await asyncio.wait([link.task for link in self._links])

    def _link(self) -> Link:
        if self._closed:
            raise Unreachable("its connection has been shut down")
        if not self._links or not self._links[-1].usable:
            self._links = [*(link for link in self._links if not link.task.done()), Link(self.spec, self._base_dir)]
        return self._links[-1]

    async def _all_pages(self, client: Client) -> list[types.Tool]:
        tools: list[types.Tool] = []
        cursor = None
        for _ in range(_MAX_PAGES):
            page = await client.list_tools(cursor=cursor)
            tools += page.tools
            if not (cursor := page.next_cursor):
                return tools
        raise ConfigError(f"{self._label} has a list of tools that goes on past {_MAX_PAGES} pages")

    async def _send(self, name: str, arguments: Json, connect_by: float) -> types.CallToolResult:
        try:
            link = self._link()
            async with asyncio.timeout_at(connect_by):
                client = await link.client()
        except (Unreachable, TimeoutError) as error:
            raise _NotDelivered(str(error) or "it did not answer in time") from None
        if not link.usable:
            raise _NotDelivered("the connection was closed")
        http = Exchange()
        token = exchange.set(http)
        try:
            with link.in_use():
                return await client.call_tool(name, arguments)
        except asyncio.CancelledError:
            link.doubt()
            raise
        except MCPError as error:
            failure = self._classify(error, http)
            if isinstance(failure, _NotDelivered):
                link.retire()
            raise failure from None
        except Exception as error:
            raise OutcomeUnknown(f"{self._label} gave an answer that can't be used ({type(error).__name__})") from None
        finally:
            exchange.reset(token)

    def _classify(self, error: MCPError, http: Exchange) -> Exception:
        status = http.status
        # With a status, the failed connection was an attempt to resume the answer to a call that did arrive.
        if status is None and isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
            return _NotDelivered("no connection could be made")
        # The protocol says 404 for a forgotten session; many servers say 400.
        if http.in_session and status in (400, 404):
            return _NotDelivered(f"it answered HTTP {status}: {error}")
        if status is not None and 300 <= status < 500:
            return ToolError(f"{self._label} refused the call with HTTP {status}: {error}")
        if status is not None and status >= 500:
            return OutcomeUnknown(f"{self._label} answered HTTP {status} to the call")
        # The SDK reports a 2xx with no MCP reply in it as an invalid request.
        if error.code in _NO_ANSWER or (status is not None and error.code == types.INVALID_REQUEST):
            return OutcomeUnknown(f"{self._label} gave no answer to the call: {error}")
        return ToolError(error.message)
