"""The models that one process can call, by name."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from perdure.models.base import Model, ModelError
from perdure.models.catalog import Listing
from perdure.models.function import FunctionModel
from perdure.models.langchain import LangChainModel, is_chat_model
from perdure.models.params import SECRET, why_dropped
from perdure.models.provider import Provider
from perdure.models.remote import RemoteModel
from perdure.models.routes import Route, UnknownModel, resolve
from perdure.spec.provider import ProviderSpec
from perdure.text import Json

log = logging.getLogger(__name__)

Problem = tuple[Literal["error", "warning"], str]


class Models:
    """`functions` holds models given as objects: functions, `Model`s and LangChain chat models. Their names win.

    Only `warm` and a call import litellm, and only for a model that needs it.
    """

    def __init__(
        self, providers: Mapping[str, ProviderSpec], functions: Mapping[str, Any], base_dir: Path | None = None
    ) -> None:
        self._specs = providers
        self._functions = functions
        self._base_dir = base_dir or Path.cwd()
        self._models: dict[str, Model] = {}
        self._routes: dict[str, Route] = {}
        self._providers: dict[str, Provider] = {}

    def get(self, name: str) -> Model:
        """Raises `ModelError` for a name that this process lacks."""
        if name not in self._models:
            if reason := self.lacks(name):
                raise ModelError(reason)
            self._models[name] = self._make(name)
        return self._models[name]

    def lacks(self, name: str) -> str | None:
        """Why this process can't serve the name, if it can't."""
        if name in self._functions:
            given = self._functions[name]
            if callable(given) or hasattr(given, "complete") or is_chat_model(given):
                return None
            return f"model {name} is a {type(given).__name__}, not a function or a chat model"
        if name not in self._routes:
            try:
                self._routes[name] = resolve(name, self._specs)
            except UnknownModel as error:
                return str(error)
        return None

    def problems(self, name: str, params: Json | None = None) -> list[Problem]:
        if reason := self.lacks(name):
            return [("error", reason)]
        params = params or {}
        problems: list[Problem] = [
            ("error", f"model_params.{key} would be stored with every run; keys belong under providers")
            for key in params
            if key in SECRET
        ]
        if route := self._route(name):
            problems += self._route_problems(route, params)
        elif params and isinstance(self.get(name), FunctionModel):
            problems.append(("warning", f"model_params are dropped: model {name} is a function"))
        return problems

    def provider_of(self, name: str) -> str | None:
        """The name under `providers`, or else the vendor's: what a tenant's own key is for. None for an object."""
        route = self._route(name)
        return route.provider if route else None

    def retry_for(self, name: str) -> float | None:
        route = self._route(name)
        return route.spec.retry_for if route else None

    def price_known(self, name: str) -> bool:
        """True too for a function or a `Model`, since each states its own cost."""
        if route := self._route(name):
            return route.price is not None or route.listing.priced
        if listing := self._listing(name):
            return listing.priced
        return not self.lacks(name)

    def cost(self, name: str, tokens_in: int, tokens_out: int) -> float | None:
        """What a call of this size would cost with nothing cached. None if no price is listed."""
        if (route := self._route(name)) and (price := route.price):
            return float(tokens_in * price.input + tokens_out * price.output) / 1e6
        listing = self._listing(name)
        return listing.cost(tokens_in, tokens_out) if listing else None

    def context_window(self, name: str) -> int | None:
        """The most input tokens that the model is listed to take."""
        listing = self._listing(name)
        return listing.context_window if listing else None

    async def warm(self, names: Iterable[str], params: Json | None = None) -> None:
        """Pay now for the imports that calls with these parameters will need. Nothing is sent."""
        for name in names:
            if self._route(name) and isinstance(model := self.get(name), RemoteModel):
                try:
                    await model.warm(params or {})
                except Exception as error:  # the first real call meets the same trouble, and reports it on its run
                    log.warning("model %s could not be warmed up: %r", name, error)

    async def close(self) -> None:
        """Forget credentials and working URLs. Connections belong to the event loop, and close with it."""
        self._models.clear()
        self._providers.clear()

    def _make(self, name: str) -> Model:
        if route := self._route(name):
            return RemoteModel(route, self._provider(route))
        given = self._functions[name]
        if is_chat_model(given):
            return LangChainModel(name, given)
        return given if hasattr(given, "complete") else FunctionModel(name, given)

    def _route(self, name: str) -> Route | None:
        return None if name in self._functions or self.lacks(name) else self._routes[name]

    def _provider(self, route: Route) -> Provider:
        if route.provider not in self._providers:
            self._providers[route.provider] = Provider(route.spec, self._base_dir)
        return self._providers[route.provider]

    def _listing(self, name: str) -> Listing | None:
        if route := self._route(name):
            return route.listing
        model = None if self.lacks(name) else self.get(name)
        return model.listing if isinstance(model, LangChainModel) else None

    def _route_problems(self, route: Route, params: Json) -> Iterable[Problem]:
        if (account := self._provider(route).account) and (problem := account.problem()):
            yield "error", f"providers.{route.provider}: {problem}"
        if route.needs_key and not route.key:
            yield "warning", route.missing_key
        for key in params:
            if key not in SECRET and (reason := why_dropped(route, key)):
                yield "warning", f"model_params.{key} is dropped: {reason}"
        timeout = params.get("timeout", 1)
        if not isinstance(timeout, int | float) or not timeout > 0:
            yield "error", "model_params.timeout must be a number of seconds"
        for key in ("extra_body", "extra_headers"):
            if not isinstance(params.get(key, {}), dict):
                yield "error", f"model_params.{key} must be a mapping"
