"""The models that one process can call, by name."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from perdure.models import host
from perdure.models.base import Model, ModelError
from perdure.models.function import FunctionModel
from perdure.models.remote import RemoteModel
from perdure.models.routes import Route, UnknownModel, resolve
from perdure.spec.provider import ProviderSpec
from perdure.text import Json

Problem = tuple[Literal["error", "warning"], str]


class Models:
    """`functions` holds models given as objects: functions, `Model`s and LangChain chat models. Their names win."""

    def __init__(
        self, providers: Mapping[str, ProviderSpec], functions: Mapping[str, Any], base_dir: Path | None = None
    ) -> None:
        self._providers = providers
        self._functions = functions
        self._base_dir = base_dir or Path.cwd()
        self._models: dict[str, Model] = {}
        self._routes: dict[str, Route] = {}

    def get(self, name: str) -> Model:
        """Raises `ModelError` for a name that this process lacks."""
        if name not in self._models:
            if reason := self.lacks(name):
                raise ModelError(reason)
            if name in self._functions:
                given = self._functions[name]
                self._models[name] = given if hasattr(given, "complete") else FunctionModel(name, given)
            else:
                self._models[name] = RemoteModel(self._route(name))
        return self._models[name]

    def lacks(self, name: str) -> str | None:
        """Why this process can't serve the name, if it can't."""
        try:
            if name not in self._functions:
                self._route(name)
        except UnknownModel as error:
            return str(error)
        return None

    def problems(self, name: str, params: Json | None = None) -> list[Problem]:
        if reason := self.lacks(name):
            return [("error", reason)]
        if name not in self._functions and (route := self._route(name)).needs_key and not route.key:
            return [("warning", route.missing_key)]
        return []

    async def warm(self, names: Iterable[str]) -> None:
        """Pay litellm's import and first-call costs now, if one of the names needs it."""

        async def load() -> None:
            host.library()

        if any(name not in self._functions and not self.lacks(name) for name in names):
            await host.run(load())

    async def close(self) -> None:
        self._models.clear()

    def _route(self, name: str) -> Route:
        if name not in self._routes:
            self._routes[name] = resolve(name, self._providers)
        return self._routes[name]
