"""How a feature declares its routes."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response, params
from fastapi.routing import APIRoute
from starlette.datastructures import MutableHeaders

from perdure.api.body import parse_json
from perdure.api.errors import documented


def api_router(tag: str) -> APIRouter:
    """For routes under /v1, where a key is always needed. A route's function name is its operation id."""
    return APIRouter(prefix="/v1", tags=[tag], route_class=_Route, responses=documented(401, 403, 422, 503))


class _ParsedRequest(Request):
    parsed: Any = None

    async def json(self) -> Any:
        return self.parsed


class _Route(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        if self.body_field is None or isinstance(self.body_field.field_info, params.Form):
            return handle

        async def handle_json(original: Request) -> Response:
            # `curl -d` calls JSON a form. Believing the body is safe here, since no cookie ever stands for a key.
            MutableHeaders(scope=original.scope)["content-type"] = "application/json"
            request = _ParsedRequest(original.scope, original.receive)
            if raw := await request.body():
                request.parsed = parse_json(raw)
            return await handle(request)

        return handle_json
