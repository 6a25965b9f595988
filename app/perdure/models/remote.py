"""A provider's model. `paths.py` chooses between a direct call and litellm, and everything else is shared."""

import asyncio
import logging
from functools import cached_property, partial
from importlib import import_module
from typing import TYPE_CHECKING

from perdure.models import host, outgoing, params, through_litellm
from perdure.models.base import ModelError, ModelReply, ModelRequest, OnText
from perdure.models.faults import BadRequest
from perdure.models.messages import MalformedReply
from perdure.models.paths import Paths
from perdure.models.provider import Provider
from perdure.models.routes import Route
from perdure.models.thinking import BoundThinking
from perdure.models.vendors import OPENAI_COMPATIBLE
from perdure.text import Json, as_stored, digest

if TYPE_CHECKING:
    from perdure.models.direct import Direct

log = logging.getLogger(__name__)

_STREAMED = {"stream": True, "stream_options": {"include_usage": True}}


class RemoteModel:
    def __init__(self, route: Route, provider: Provider) -> None:
        self._route = route
        self._provider = provider
        self._paths = Paths(route)
        self._accepted_params: dict[str, Json] = {}
        self._refused_schemas: set[str] = set()
        self._thinking = BoundThinking(route.model)

    async def complete(self, request: ModelRequest, on_text: OnText | None = None) -> ModelReply:
        return await self._thinking.complete(request, partial(self._attempt, on_text=on_text))

    async def warm(self, given: Json) -> None:
        """Load what a call with these parameters needs, off the loop."""
        sent = {name: value for name, value in given.items() if not params.why_dropped(self._route, name)}
        if self._paths.goes_straight(sent, [], []):
            await asyncio.to_thread(import_module, "perdure.models.direct")
        else:
            await host.run(host.warm())
        await asyncio.to_thread(lambda: self._route.listing)

    @cached_property
    def _direct(self) -> "Direct":
        from perdure.models.direct import Direct

        return Direct(self._route)

    async def _attempt(self, request: ModelRequest, on_text: OnText | None) -> ModelReply:
        call = partial(self._provider.call, self._route, request.api_key)
        if request.output_format == "image" and self._route.listing.facts.get("mode") not in ("chat", "responses"):
            return await call(partial(self._draw, request))
        shape = outgoing.response_format(self._route, request.output_schema, bool(request.tools))
        if not shape or digest(shape) in self._refused_schemas:
            return await call(partial(self._chat, request, on_text, None))
        try:
            return await call(partial(self._chat, request, on_text, shape))
        except BadRequest:
            # Providers enforce different subsets of JSON Schema, and there is no asking which.
            reply = await call(partial(self._chat, request, on_text, None))
            log.warning("model %s refuses the output schema, so it is not sent again", self._route.name)
            self._refused_schemas.add(digest(shape))
            return reply

    async def _draw(self, request: ModelRequest, access: Json) -> ModelReply:
        from perdure.models import images

        options = {"timeout": self._route.spec.timeout, **as_stored(await self._params(request.params, drawing=True))}
        arguments = _with_access(options, access) | {"max_retries": 0}
        return await host.run(images.draw(self._route, request.messages, arguments))

    async def _chat(
        self, request: ModelRequest, on_text: OnText | None, shape: Json | None, access: Json
    ) -> ModelReply:
        route, accepted = self._route, await self._params(request.params)
        options = ({"response_format": shape} if shape else {}) | accepted
        if not request.tools:
            options = {
                name: value for name, value in options.items() if name not in ("tool_choice", "parallel_tool_calls")
            }
        sent: Json = {
            "timeout": route.spec.timeout,
            **_with_access(params.in_body(options) if route.api == OPENAI_COMPATIBLE else options, access),
            "model": route.model,
            "messages": outgoing.conversation(route, request.messages, bool(request.tools)),
            "tools": request.tools or None,
            **(_STREAMED if on_text else {}),
        }
        try:
            # With no key of ours, litellm finds one in its own settings or in the environment.
            if sent.get("api_key") and self._paths.goes_straight(accepted, sent["messages"], request.tools):
                return await self._direct.chat(sent, on_text)
            return await through_litellm.chat(route, sent, on_text)
        except TimeoutError:
            raise ModelError(f"model {route.name} gave no reply within {sent['timeout']:g} s", retryable=True) from None
        except MalformedReply as error:
            raise ModelError(f"model {route.name} gave a malformed reply: {error}", retryable=True) from None

    async def _params(self, given: Json, drawing: bool = False) -> Json:
        """Those that the model takes. Each set is judged, and warned of, once."""
        if not given:
            return {}
        key = digest([given, drawing])
        if key not in self._accepted_params:
            accepted: Json = {}
            dropped: dict[str, str] = {}
            # What a model allows can depend on its reasoning settings, so they go first.
            for name in sorted(given, key=lambda name: name not in ("reasoning_effort", "thinking")):
                if reason := await self._why_dropped(name, accepted | {name: given[name]}, drawing):
                    dropped[name] = reason
                else:
                    accepted[name] = given[name]
            if key not in self._accepted_params:  # Another call may have judged them meanwhile.
                self._accepted_params[key] = as_stored(accepted)
                for name, reason in dropped.items():
                    log.warning("model %s: model_params.%s is dropped: %s", self._route.name, name, reason)
        return self._accepted_params[key]

    async def _why_dropped(self, name: str, together: Json, drawing: bool) -> str | None:
        route = self._route
        if reason := params.why_dropped(route, name):
            return reason
        if drawing:
            return "it is for chat models" if name in params.STANDARD - {"response_format", "seed", "user"} else None
        if name in params.IMAGE:
            return "it is for image models"
        if name in params.STANDARD and route.api != OPENAI_COMPATIBLE and not self._paths.passes_on(name):
            standard = {name: value for name, value in together.items() if name in params.STANDARD}
            if await host.call(through_litellm.refuses, route, standard):
                return "the model doesn't support it, or not with this value"
        return None


def _with_access(options: Json, access: Json) -> Json:
    given = options.get("extra_headers", {}) | access.get("extra_headers", {})
    headers = {name: str(value) for name, value in given.items()}  # YAML reads an unquoted id as a number
    return options | access | ({"extra_headers": headers} if headers else {})
