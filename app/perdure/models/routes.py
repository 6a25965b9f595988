"""From a model's name to where its requests go."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from urllib.parse import urlsplit

from perdure.errors import InvalidRequest
from perdure.ids import checked_slug
from perdure.models import catalog
from perdure.models.vendors import ALIASES, OPENAI_COMPATIBLE, SERVICES, Service, Vendor, native
from perdure.spec.provider import Price, ProviderSpec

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
    urls: tuple[str | None, ...] = field(repr=False)
    """The base URL, then any fallback. None leaves it to litellm."""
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
    def listing(self) -> catalog.Listing:
        return catalog.find(self.listed_as, self.model)


def resolve(name: str, providers: Mapping[str, ProviderSpec]) -> Route:
    written, model = _split(name, providers)
    vendor = _canonical(written)
    provider = written if written in providers else next((p for p in providers if _canonical(p) == vendor), vendor)
    spec = providers.get(provider) or ProviderSpec()
    if spec.api and spec.api not in catalog.providers():
        raise UnknownModel(f"model {name}: providers.{provider}.api is {spec.api!r}, which litellm doesn't know")
    service = SERVICES.get(vendor) or (native(vendor) if vendor in catalog.providers() else None)
    api = _api(vendor, spec, service)
    if api is None:
        raise UnknownModel(_no_such_provider(name, written, providers))
    # A provider under a name of its own has no variables: another vendor's key must not reach its URL.
    service = service or Service(api, listed_as=None if api == OPENAI_COMPATIBLE else api)
    urls = [spec.base_url or service.base_url, *filter(None, [spec.fallback_base_url])]
    if vendor == Vendor.OLLAMA and api == OPENAI_COMPATIBLE:
        urls[0] = spec.base_url or os.environ.get("OLLAMA_API_BASE", "").rstrip("/") or service.base_url
        urls = [f"{url}/v1" if url and not urlsplit(url).path else url for url in urls]
    # A server of one's own may well ask for no key.
    needs_key = bool(service.key_variables) and not (spec.base_url or spec.vertex_credentials_file or _redirected(api))
    return Route(name, provider, model, api, spec, tuple(urls), service.key_variables, needs_key, service.listed_as)


def _api(vendor: str, spec: ProviderSpec, service: Service | None) -> str | None:
    if spec.api:
        return spec.api
    if spec.base_url:
        if f".{urlsplit(spec.base_url).hostname}".endswith(".api.openai.com"):
            return "openai"
        # These two serve their own API at the root of a host, and OpenAI's only under a path.
        return vendor if vendor in ("anthropic", "azure") and not urlsplit(spec.base_url).path else OPENAI_COMPATIBLE
    if spec.vertex_credentials_file:
        return "vertex_ai"
    return service.api if service else None


def _canonical(provider: str) -> str:
    return ALIASES.get(provider.lower(), provider.lower())


def _redirected(api: str) -> bool:
    return api == "openai" and bool(os.environ.get("OPENAI_BASE_URL") or os.environ.get("OPENAI_API_BASE"))


def _split(name: str, providers: Mapping[str, ProviderSpec]) -> tuple[str, str]:
    match = _NAME.fullmatch(name.strip())
    may_be_bare = not match or (match[1] not in providers and _canonical(match[1]) not in SERVICES)
    if may_be_bare and "/" not in name and (owner := catalog.provider_of(name)):
        return owner, name
    if not match:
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


def provider_named(name: str, providers: Mapping[str, ProviderSpec]) -> str:
    """As a run will look it up. Under a misspelt name a key would go unused, in silence."""
    checked_slug(name, "The provider")
    written = name if name in providers else next((p for p in providers if p.lower() == name.lower()), name)
    try:
        return resolve(f"{written}/model", providers).provider
    except UnknownModel:
        known = f" or one of {', '.join(providers)}" if providers else ""
        raise InvalidRequest(f"There is no provider '{name}'. Name a vendor, such as openai{known}") from None
