"""What a provider's models share: a limit on calls at once, credentials, and the URL that works."""

import asyncio
import os
from base64 import b64encode
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit
from weakref import WeakKeyDictionary

from perdure.models import host
from perdure.models.base import ModelError, ModelReply
from perdure.models.faults import WrongEndpoint, classify
from perdure.models.routes import Route
from perdure.models.vendors import OPENAI_COMPATIBLE
from perdure.models.vertex import ServiceAccount
from perdure.spec.provider import ProviderSpec
from perdure.text import Json, digest

Send = Callable[[Json], Awaitable[ModelReply]]
"""Makes the call, given litellm's arguments for where and as whom."""

_NO_KEY = "none"  # Given none at all, litellm would send OPENAI_API_KEY.


class Provider:
    def __init__(self, spec: ProviderSpec, base_dir: Path) -> None:
        file = spec.vertex_credentials_file
        self.account = ServiceAccount(base_dir / Path(file).expanduser()) if file else None
        self._limit = spec.max_concurrency
        self._semaphores: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()
        self._working_url: dict[str, str | None] = {}  # by key, since a key belongs to one region

    async def call(self, route: Route, own_key: str | None, send: Send) -> ModelReply:
        """Fails only with `ModelError`."""
        async with self._slot():
            try:
                identity = await self._identity(route, own_key and own_key.strip())
            except ModelError:
                raise
            except Exception as error:
                raise classify(error, route.name) from None
            if len(route.urls) == 1:
                return await _send(route, route.urls[0], identity, send)
            return await self._send_to_either(route, digest(own_key), identity, send)

    def _slot(self) -> AbstractAsyncContextManager[None]:
        """A worker or an `Agent` has one loop, and a semaphore can't be shared with another."""
        if not self._limit:
            return nullcontext()
        return self._semaphores.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(self._limit))

    async def _send_to_either(self, route: Route, whose: str, identity: Json, send: Send) -> ModelReply:
        first = self._working_url.get(whose, route.urls[0])
        other = route.urls[first == route.urls[0]]
        found = whose in self._working_url
        try:
            reply = await _send(route, first, identity, send)
        except WrongEndpoint as failure:
            if found and not failure.retryable:
                raise
            try:
                reply = await _send(route, other, identity, send)
            except WrongEndpoint as second:
                message = f"{failure} (and at its other URL: {second})"
                raise ModelError(message, retryable=failure.retryable or second.retryable) from None
            first = other
        self._working_url[whose] = first
        return reply

    async def _identity(self, route: Route, own_key: str | None) -> Json:
        if own_key and (self.account or route.api == "vertex_ai"):
            raise ModelError(f"model {route.name} signs in with a service account, and can't use a tenant's key")
        if self.account:
            if problem := self.account.problem():
                raise ModelError(f"model {route.name}: {problem}")
            if route.api == OPENAI_COMPATIBLE:
                return {"api_key": await self.account.token()}
            return {"vertex_credentials": str(self.account.file)}
        key = own_key or route.key
        if key and not (key.isascii() and key.isprintable()):
            raise ModelError(f"model {route.name}: its key holds a line break or another character that no key has")
        if not key and route.needs_key:
            raise ModelError(route.missing_key)
        if not key and route.api not in ("vertex_ai", "bedrock", "azure"):  # those have other ways to sign in
            key = _NO_KEY if route.urls[0] or route.key_variables else await host.call(_litellm_key, route)
        return {"api_key": key}


def _litellm_key(route: Route) -> str | None:
    """For a provider that only litellm knows. Its OpenAI-compatible ones would fall back on OpenAI's key."""
    litellm, name = host.library(), f"{route.api}/{route.model}"
    if route.api not in litellm.openai_compatible_providers:
        return None
    usual = f"{route.api.upper()}_API_KEY"
    if key := litellm.get_llm_provider(name)[2] or os.environ.get(usual):
        return str(key)
    variables = [variable for variable in litellm.validate_environment(name)["missing_keys"] if "KEY" in variable]
    raise ModelError(replace(route, key_variables=tuple(variables or [usual])).missing_key)


async def _send(route: Route, url: str | None, identity: Json, send: Send) -> ModelReply:
    access, secrets = identity | {"api_base": url}, [identity.get("api_key")]
    parts = urlsplit(url or "")
    if parts.username is not None:
        # litellm's client refuses a URL that holds a password, and its errors would quote it.
        password = unquote(parts.password or "")
        basic = b64encode(f"{unquote(parts.username)}:{password}".encode()).decode()
        access["api_base"] = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        access["extra_headers"] = {"Authorization": f"Basic {basic}"}
        secrets += [password, basic]
    try:
        return await send(access)
    except ModelError:
        raise
    except Exception as error:
        raise classify(error, route.name, [secret for secret in secrets if secret != _NO_KEY]) from None
