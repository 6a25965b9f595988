"""From a model's name to where its requests go."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches

from perdure.models import catalog
from perdure.models.vendors import ALIASES, OPENAI_COMPATIBLE, SERVICES, Service, native
from perdure.spec.provider import Price, ProviderSpec
from perdure.text import Json

_NAME = re.compile(r"([^/:\s]+)[/:](\S(?:.*\S)?)")


class UnknownModel(Exception):
    """A name leads to no model."""


@dataclass(frozen=True, slots=True)
class Route:
    name: str
    provider: str
    model: str
    api: str
    spec: ProviderSpec
    base_url: str | None = field(repr=False)
    key_variables: tuple[str, ...]
    needs_key: bool
    listed_as: str | None

    @property
    def key(self) -> str | None:
        if self.spec.api_key:
            return self.spec.api_key.get_secret_value()
        return next((key for name in self.key_variables if (key := os.environ.get(name, "").strip())), None)

    @property
    def missing_key(self) -> str:
        variables = " or ".join(self.key_variables)
        return f"model {self.name} has no key: set {variables}, or providers.{self.provider}.api_key in the config"

    @property
    def price(self) -> Price | None:
        return self.spec.prices.get(self.model) or self.spec.prices.get(self.name) or self.spec.prices.get("*")

    @property
    def facts(self) -> Json:
        return catalog.find(self.listed_as, self.model)[1]


def resolve(name: str, providers: Mapping[str, ProviderSpec]) -> Route:
    written, model = _split(name)
    known_as = _canonical(written)
    provider = written if written in providers else next((p for p in providers if _canonical(p) == known_as), known_as)
    spec = providers.get(provider) or ProviderSpec()
    service = SERVICES.get(known_as) or (native(known_as) if known_as in catalog.providers() else None)
    if spec.api:
        if spec.api not in catalog.providers():
            raise UnknownModel(f"providers.{provider}.api: litellm has no provider {spec.api!r}")
        # Another name for a known API has its prices, but its variables are not this provider's own.
        own_variables = service.key_variables if service else ()
        service = Service(
            spec.api, service and service.base_url, own_variables, service.listed_as if service else spec.api
        )
    elif spec.vertex_credentials_file and not spec.base_url:
        service = native("vertex_ai")
    elif spec.base_url and not (service and service.api == "deepseek"):
        service = Service(
            OPENAI_COMPATIBLE, None, service.key_variables if service else (), service and service.listed_as
        )
    if service is None:
        raise UnknownModel(_no_such_provider(name, written, providers))
    base_url = spec.base_url or service.base_url
    # A server of one's own may well ask for no key.
    needs_key = bool(service.key_variables) and not spec.base_url and not _redirected(service.api)
    return Route(
        name, provider, model, service.api, spec, base_url, service.key_variables, needs_key, service.listed_as
    )


def _canonical(provider: str) -> str:
    return ALIASES.get(provider.lower(), provider.lower())


def _redirected(api: str) -> bool:
    return api == "openai" and bool(os.environ.get("OPENAI_BASE_URL") or os.environ.get("OPENAI_API_BASE"))


def _split(name: str) -> tuple[str, str]:
    if "/" not in name and ("." in name.partition(":")[0] or ":" not in name) and (owner := catalog.provider_of(name)):
        return owner, name
    if not (match := _NAME.fullmatch(name.strip())):
        raise UnknownModel(f"{name!r} is not a model's name; write provider/model, such as openai/gpt-4o")
    if match[1] == "python":
        raise UnknownModel(f"model {name}: no loaded plugin has that function (the form is python/FILE:FUNCTION)")
    return match[1], match[2]


def _no_such_provider(name: str, provider: str, providers: Mapping[str, ProviderSpec]) -> str:
    if provider in providers:
        return f"model {name}: providers.{provider} needs a base_url, since no vendor has that name"
    known = [*providers, *map(str, SERVICES), *catalog.providers()]
    hint = "".join(f" (did you mean {near!r}?)" for near in get_close_matches(provider, known, 1, 0.75))
    return f"model {name}: unknown provider {provider!r}{hint}; declare it under providers, with a base_url"
