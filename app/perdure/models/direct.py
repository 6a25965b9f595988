"""A chat call sent straight to a server that speaks OpenAI's API. `paths.py` says which calls may go this way."""

import asyncio
import json
import os
from contextlib import aclosing
from typing import Any

from multidict import CIMultiDict
from pydantic_core import from_json

from perdure.models import client, host, incoming
from perdure.models.base import ModelError, ModelReply, OnText
from perdure.models.faults import APIError, HTTPStatusError
from perdure.models.messages import MalformedReply
from perdure.models.routes import Route
from perdure.models.streams import StreamedReply
from perdure.text import Json, dumps

_OPENAI = "https://api.openai.com/v1"
_ACCOUNT_HEADERS = {
    "OpenAI-Organization": ("OPENAI_ORGANIZATION", "OPENAI_ORG_ID"),
    "OpenAI-Project": ("OPENAI_PROJECT_ID",),
}
_NOT_IN_THE_BODY = {"api_base", "api_key", "extra_body", "extra_headers", "timeout"}
_MAX_ERROR_BYTES = 2**16


class Direct:
    def __init__(self, route: Route) -> None:
        self._route = route
        self._endpoints: dict[str, client.Endpoint] = {}
        self._headers = {"Accept": "application/json", "Content-Type": "application/json", "User-Agent": "perdure"}
        if route.listed_as == "openai":
            named = {header: _variable(*names) for header, names in _ACCOUNT_HEADERS.items()}
            self._headers |= {header: value for header, value in named.items() if value}

    async def chat(self, sent: Json, on_text: OnText | None) -> ModelReply:
        """`sent` is in the form that litellm takes."""
        body = {name: value for name, value in sent.items() if name not in _NOT_IN_THE_BODY and value is not None}
        headers = CIMultiDict(self._headers, Authorization=f"Bearer {sent['api_key']}")
        headers.update(sent.get("extra_headers", {}))
        endpoint = self._endpoint(sent["api_base"])
        try:
            async with (
                asyncio.timeout(sent["timeout"]) as deadline,
                await endpoint.post(dumps(body | sent.get("extra_body", {})).encode(), headers) as response,
            ):
                if response.status >= 300:
                    said = (await client.body_of(response, _MAX_ERROR_BYTES)).decode(errors="replace")
                    raise HTTPStatusError(response.status, response.headers, said)
                if on_text:
                    answer = await _streamed(response, StreamedReply(on_text), deadline, sent["timeout"])
                else:
                    answer = incoming.of_completion(_parsed(await client.body_of(response)))
            if incoming.only_litellm_can_price(self._route, answer.usage):
                return await host.call(incoming.reply, self._route, sent, *answer)
            return incoming.reply(self._route, sent, *answer)
        except client.TooLarge as error:
            raise ModelError(f"model {self._route.name} failed: {error}") from None
        except (AttributeError, LookupError, RecursionError, TypeError) as error:
            raise MalformedReply(f"it is not a chat completion ({type(error).__name__}: {error})") from None

    def _endpoint(self, url: str | None) -> client.Endpoint:
        url = url or _variable("OPENAI_BASE_URL", "OPENAI_API_BASE") or _OPENAI
        if url not in self._endpoints:
            self._endpoints[url] = client.Endpoint(url)
        return self._endpoints[url]


async def _streamed(response: Any, reply: StreamedReply, deadline: asyncio.Timeout, seconds: float) -> incoming.Answer:
    loop = asyncio.get_running_loop()
    async with aclosing(client.events_of(response)) as arriving:
        async for events in arriving:
            for event in events:
                reply.add(_parsed(event))
            deadline.reschedule(loop.time() + seconds)
    return incoming.Answer(reply.message() if reply.finish_reason else {}, reply.finish_reason, reply.usage)


def _parsed(content: bytes) -> Json:
    """A completion or a chunk. Either can hold an error, although the status was 200."""
    try:
        value: Json = from_json(content)
    except ValueError:
        # The slower parser also takes half of a surrogate pair, which a chunk can end in.
        value = json.loads(content.decode("utf-8-sig", "replace"))
    if (error := value.get("error")) and (not isinstance(error, dict) or any(error.values())):
        raise APIError(error)
    return value


def _variable(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)
