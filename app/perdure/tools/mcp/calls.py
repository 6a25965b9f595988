"""Sends a call to a server, and works out from a failure whether the call may have taken effect."""

import asyncio
from dataclasses import dataclass
from typing import cast

import httpx2
import mcp_types as types
from mcp import Client, MCPError

from perdure.spec.definition import Effect
from perdure.spec.mcp import McpSpec
from perdure.text import Json
from perdure.tools.base import CallFailed, OutcomeUnknown, ServiceDown, ToolContext, ToolError
from perdure.tools.mcp import headers
from perdure.tools.mcp.link import Exchange, Link, Unreachable, watching_http
from perdure.tools.mcp.sessions import Sessions

_NO_ANSWER = (types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT, types.PARSE_ERROR)
_TURNED_AWAY = (301, 307, 308, 401, 402, 403, 404, 405, 406, 407, 410, 411, 413, 414, 415, 421, 426, 429, 431)
"""These HTTP statuses say that a request was not handled."""
_BUSY = (429, 503)
_CONTEXT = ("tenant", "app_id", "user_id", "session_id", "run_id")
_TIMED_OUT = (408, 499)
_NO_ERROR_IN_BODY = "Server returned an error response"
"""The SDK makes up an internal error with this message for an HTTP failure that carries no MCP error."""


class _NotDelivered(Exception):
    """The server certainly did not act on the call."""

    def __init__(self, message: str, *, is_down: bool = True) -> None:
        super().__init__(message)
        self.is_down = is_down


@dataclass(frozen=True)
class ToolCall:
    sessions: Sessions
    spec: McpSpec
    name: str
    effect: Effect
    arguments: Json
    ctx: ToolContext

    @property
    def label(self) -> str:
        return f"The MCP server {self.spec.name!r}"

    async def send(self) -> types.CallToolResult:
        """Send the call, and send it once more if that is known to be safe."""
        # Give up connecting just before the call's deadline, while it is still certain that nothing was sent.
        connect_by = asyncio.get_running_loop().time() + self.ctx.timeout * 0.9
        unknown = None
        try:
            return await self._attempt(connect_by, probe=self.effect == "write")
        except _NotDelivered:
            pass
        except OutcomeUnknown as error:
            if self.effect == "write":
                raise
            unknown = error
        try:
            return await self._attempt(connect_by, probe=False)
        except (_NotDelivered, ToolError) as error:
            if unknown and not (self.effect == "read" and self.spec.retry_for):
                raise OutcomeUnknown(f"{unknown}. A second attempt failed too: {error}") from None
            if isinstance(error, ToolError):
                raise
            message = f"{self.label} can't be reached, so the call was not made: {error}"
            raise (self._down(message) if error.is_down else ToolError(message)) from None

    def _down(self, message: str, retry_after: float | None = None, *, may_have_arrived: bool = False) -> ToolError:
        if not self.spec.retry_for:
            return ToolError(message)
        service = f"MCP server {self.spec.name}"
        return ServiceDown(message, service, self.spec.retry_for, retry_after, may_have_arrived=may_have_arrived)

    def failed(self, message: str) -> Exception:
        """A tool can report an error after it has done its work: SDKs turn any exception into one."""
        return ToolError(message) if self.effect == "read" else CallFailed(message)

    async def _attempt(self, connect_by: float, *, probe: bool) -> types.CallToolResult:
        try:
            async with self.sessions.of(self.ctx.tenant, headers.for_call(self.spec, self.ctx), connect_by) as link:
                async with asyncio.timeout_at(connect_by):
                    client = await link.client()
                    if probe and (link.has_session or self.spec.retry_for):
                        await self._probe(link, client)
                if not link.usable:
                    raise _NotDelivered("the connection was closed")
                return await self._request(link, client)
        except (Unreachable, TimeoutError) as error:
            is_down = not isinstance(error, Unreachable) or error.is_down
            raise _NotDelivered(str(error) or "no session with it was ready in time", is_down=is_down) from None

    async def _probe(self, link: Link, client: Client) -> None:
        """Ping before a write. A 503, or the 400 of a forgotten session, would prove nothing once the write is sent."""
        with watching_http() as http:
            try:
                await client.session.send_ping()
            except (MCPError, ValueError):
                if http.status in _BUSY and self.spec.retry_for:
                    message = f"{self.label} answers HTTP {http.status}, so the call was not made"
                    raise self._down(message, http.retry_after) from None
                if link.has_session and http.status in (400, 404):
                    self.sessions.lost(link)

    async def _request(self, link: Link, client: Client) -> types.CallToolResult:
        sent = ("idempotency_key", *(_CONTEXT if self.spec.send_context else ()))
        meta = cast(types.RequestParamsMeta, {"perdure/context": {key: getattr(self.ctx, key) for key in sent}})
        with watching_http() as http:
            try:
                result = await client.call_tool(self.name, self.arguments, meta=meta)
            except asyncio.CancelledError:
                link.doubt()
                raise
            except MCPError as error:
                failure = self._classify(error, http)
                may_be_forgotten = http.in_session and http.status == 400 and error.code != types.INVALID_PARAMS
                if may_be_forgotten or isinstance(failure, _NotDelivered):
                    self.sessions.lost(link)
                raise failure from None
            except Exception as error:
                kind = type(error).__name__
                raise OutcomeUnknown(f"{self.label} gave an answer that can't be used ({kind})") from None
        if (result.meta or {}).get("perdure/outcome") == "unknown":
            said = "".join(f": {part.text}" for part in result.content if isinstance(part, types.TextContent))
            raise OutcomeUnknown(f"{self.label} does not know whether the call took effect{said}")
        return result

    def _classify(self, error: MCPError, http: Exchange) -> Exception:
        status = http.status
        # With a status, the failed connection was an attempt to resume the answer to a call that did arrive.
        if status is None and isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
            return _NotDelivered("no connection could be made")
        if error.code == types.INTERNAL_ERROR and error.message != _NO_ERROR_IN_BODY:
            return OutcomeUnknown(f"{self.label} had an internal error during the call: {error}")
        if http.in_session and status == 404:
            return _NotDelivered("it has forgotten the session")
        if status in _BUSY and self.spec.retry_for:
            message = f"{self.label} refused the call with HTTP {status}"
            return self._down(message, http.retry_after, may_have_arrived=status == 503)
        if status in _TURNED_AWAY:
            return ToolError(f"{self.label} refused the call with HTTP {status}: {error}")
        if status is not None and (status >= 500 or status in _TIMED_OUT):
            return OutcomeUnknown(f"{self.label} answered HTTP {status} to the call")
        if error.code == types.METHOD_NOT_FOUND:
            return ToolError(error.message)
        if status == 400 and error.code != types.INVALID_PARAMS:
            return OutcomeUnknown(f"{self.label} answered HTTP 400 to the call: {error}")
        if status is not None and status >= 400:
            return self.failed(f"{self.label} answered HTTP {status} to the call: {error}")
        # The SDK reports a 2xx or a redirect with no MCP reply in it as an invalid request.
        if error.code in _NO_ANSWER or (status is not None and error.code == types.INVALID_REQUEST):
            return OutcomeUnknown(f"{self.label} gave no answer to the call: {error}")
        return self.failed(error.message)
