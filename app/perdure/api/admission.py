"""What every request passes before it is routed: the root path, the key, the rate, and the limit on its body."""

import asyncio
import logging

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from perdure.api import auth
from perdure.api.body import BODY, Body
from perdure.api.errors import failure, no_route, response_to
from perdure.errors import PerdureError, Unavailable
from perdure.ids import new_id
from perdure.runtime import Runtime
from perdure.tenants.rate import RateLimiter

log = logging.getLogger(__name__)

ARRIVED_AT = "perdure.arrived_at"
"""The key in a request's scope of the time at which it came, before anything waited for the database."""

_CLOSE = (b"connection", b"close")
_NO_SNIFFING = (b"x-content-type-options", b"nosniff")


class AdmissionMiddleware:
    def __init__(self, app: ASGIApp, runtime: Runtime, authenticator: auth.Authenticator, root_path: str) -> None:
        self._app, self._runtime, self._root_path = app, runtime, root_path
        self._authenticator = authenticator
        self._rate = RateLimiter(runtime.database, runtime.tenants)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        scope[ARRIVED_AT] = self._runtime.database.now
        body = scope[BODY] = Body(scope, receive)
        answered = False

        async def answer(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                answered = True
                # While it drains, the client's next request should go to another server.
                hang_up = [_CLOSE] if self._runtime.watcher.closing else []
                message["headers"] = [*message.get("headers", ()), _NO_SNIFFING, *hang_up]
            elif body.is_unread and not message.get("more_body") and _will_hang_up(scope):
                await send({**message, "more_body": True})
                await body.discard()
                message = {"type": "http.response.body"}
            await send(message)

        try:
            await self._admit(scope, body, answer)
        except ClientDisconnect:
            pass
        except asyncio.CancelledError:
            if answered or not self._runtime.watcher.closing:
                raise
            # The drain is over. Uvicorn would answer with a bare 500.
            await response_to(Unavailable("The server stopped in the middle of a request"))(scope, body, answer)
        except Exception as error:
            if answered:
                raise
            await (response_to(error) if isinstance(error, PerdureError) else _fault(error))(scope, body, answer)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = f"{scope['path']}/"
        if not path.startswith(f"{self._root_path}/"):
            await no_route(scope["method"], scope["path"])(scope, receive, send)
            return
        scope["root_path"] = self._root_path
        if self._authenticator.has_operator and path.startswith(f"{auth.OPERATOR_PATH}/", len(self._root_path)):
            self._authenticator.require_operator(scope)
        elif path.startswith("/v1/", len(self._root_path)) and not auth.is_signin(scope, "DELETE"):
            await self._rate.check((await self._authenticator.caller(scope)).who.tenant)
        await self._app(scope, receive, send)


def _will_hang_up(scope: Scope) -> bool:
    """On a connection that stays open, the server drops the rest of a body by itself."""
    return scope["http_version"] == "1.0" or _CLOSE in ((name, value.lower()) for name, value in scope["headers"])


def _fault(error: Exception) -> ASGIApp:
    reference = new_id("err")
    log.error("A request failed (%s)", reference, exc_info=error)
    return failure(500, "internal_error", f"The server failed. Its log has the cause, under {reference}")
