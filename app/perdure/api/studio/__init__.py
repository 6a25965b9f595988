"""Studio: static files, which use only the public API."""

import logging
from pathlib import Path

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import BaseRoute, Match
from starlette.types import Receive, Scope, Send

from perdure.api import cookies
from perdure.api.errors import failure
from perdure.api.studio.assets import bundled, custom_page
from perdure.errors import ConfigError
from perdure.spec.config import Config

__all__ = ["mount"]

log = logging.getLogger(__name__)


def mount(app: FastAPI, config: Config) -> None:
    """Serve the page at `/`, and what it loads under `/studio/`. They hold no data, so they need no key."""
    assets = bundled(Path(__file__).with_name("static"))
    own_page = assets.pop("index.html")
    variants_page = assets.pop("variants/index.html")
    custom = config.locate(config.studio.custom_ui) if config.studio.custom_ui else None
    if custom:
        custom_page(custom)  # a file that can't be read stops the start, not the first visitor

    def show_page(request: Request) -> Response:
        try:
            return (custom_page(custom) if custom else own_page).response(request.headers)
        except ConfigError as error:
            log.error("%s", error)  # it names a path on the server, which a visitor must not learn
            return failure(503, "unavailable", "The page can't be read just now. The server's log says why")

    async def show_asset(request: Request) -> Response:
        if not (asset := assets.get(request.path_params["name"])):
            raise HTTPException(404)
        return asset.response(request.headers)

    app.add_route("/", show_page, include_in_schema=False)
    # The operator belongs to no tenant, so their page is apart from the one that a tenant's key signs in to.
    app.add_route("/variants", lambda request: variants_page.response(request.headers), include_in_schema=False)
    app.add_route("/studio/credential", _credential, include_in_schema=False)
    app.add_route("/studio/{name:path}", show_asset, include_in_schema=False)
    app.router.routes.append(_BarePrefix())


async def _credential(request: Request) -> Response:
    """A script can't see the cookie, and asking the API without one would put an error in every newcomer's console.

    The CSRF token is here so that a page can sign out when `GET /v1/me` refuses it. Other sites can't read this.
    """
    cookie = cookies.sent_with(request.scope)
    found = {"is_sent": bool(cookie) or "authorization" in request.headers, "csrf": cookie and cookies.csrf_of(cookie)}
    return JSONResponse(found, headers={"Cache-Control": "no-store"})


class _BarePrefix(BaseRoute):
    """`/team` goes to `/team/`, since the page's addresses are relative. A browser keeps the fragment."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        is_bare = scope["path"] == scope.get("root_path") and scope["method"] in ("GET", "HEAD")
        return (Match.FULL if is_bare else Match.NONE), {}

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        await RedirectResponse(f"{scope['root_path']}/")(scope, receive, send)
