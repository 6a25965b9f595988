"""The ASGI application."""

import re
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from starlette.routing import Match
from starlette.types import Scope

from perdure.api import event_schemas
from perdure.api.admission import AdmissionMiddleware
from perdure.api.auth import OPERATOR_PATH, Authenticator
from perdure.api.body_budget import BodyBudget
from perdure.api.changes import Changes
from perdure.api.cors import allow_origins
from perdure.api.errors import HANDLERS
from perdure.api.examples import EXAMPLES
from perdure.api.followers import Followers
from perdure.api.routes import routers
from perdure.errors import ConfigError
from perdure.runtime import Runtime
from perdure.text import printable

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
_ROOT_PATH = re.compile(r"(/(?!\.\.?(/|$))[\w.~@:+=,-]+)*", re.ASCII)


class Api(FastAPI):
    def __init__(self, runtime: Runtime, root_path: str) -> None:
        super().__init__(
            title="Perdure",
            summary="Start agent runs, follow them, and decide what they ask.",
            version=version("perdure"),
            docs_url=None,  # both pages would load scripts from a CDN
            redoc_url=None,
            redirect_slashes=False,
            exception_handlers=HANDLERS,
        )
        self.runtime = runtime
        self.authenticator = Authenticator(runtime.database)
        self.followers = Followers(runtime.database, self.authenticator)
        self.changes = Changes(runtime.database, runtime.watcher)
        self.body_budget = BodyBudget()
        self.add_middleware(AdmissionMiddleware, runtime=runtime, authenticator=self.authenticator, root_path=root_path)
        if origins := runtime.database.settings.cors_origins:
            allow_origins(self, origins)
        for router in routers():
            if router.prefix != OPERATOR_PATH or self.authenticator.has_operator:
                # `include_router` would build every route a second time, which takes seconds.
                self.router.routes.extend(router.routes)

    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema:
            return self.openapi_schema
        document = super().openapi()
        event_schemas.add_to(document)
        for name, example in EXAMPLES.items():
            document["components"]["schemas"][name]["examples"] = [example]
        return document

    def methods_of(self, scope: Scope) -> list[str]:
        """Those that the request's path takes. Starlette knows only the first route's."""
        asked: dict[str, Any] = {name: scope[name] for name in ("type", "path", "root_path", "headers")}
        return [
            method
            for method in _METHODS
            if any(route.matches({**asked, "method": method})[0] is Match.FULL for route in self.routes)
        ]


def create_app(runtime: Runtime, *, root_path: str = "") -> Api:
    """The caller opens and closes the runtime. With `root_path`, nothing is served outside that prefix."""
    return Api(runtime, clean_root_path(root_path))


def clean_root_path(given: str) -> str:
    path = f"/{given.strip().strip('/')}".rstrip("/")
    if not _ROOT_PATH.fullmatch(path):
        raise ConfigError(f"The root path '{printable(given[:200])}' should look like /team/agents")
    return path
