"""A chat call made by litellm, on its loop."""

import asyncio
from contextlib import aclosing
from typing import Any

from perdure.models import finishes, host, incoming
from perdure.models.base import ModelReply, OnText
from perdure.models.bookkeeping import without_accounts
from perdure.models.messages import MalformedReply
from perdure.models.routes import Route
from perdure.models.streams import StreamedReply
from perdure.text import Json, as_stored


async def chat(route: Route, sent: Json, on_text: OnText | None) -> ModelReply:
    """`on_text` is called on the caller's loop."""
    loop = asyncio.get_running_loop()

    def deliver(text: str) -> None:
        if on_text and not call.done():
            on_text(text)

    def relay(text: str) -> None:
        loop.call_soon_threadsafe(deliver, text)

    # litellm gets a copy, since it changes what it is given.
    own = as_stored(sent) | {"model": f"{route.api}/{route.model}", "max_retries": 0, "num_retries": 0}
    call = host.run(_chat(route, own, relay if on_text else None))
    return await call


def refuses(route: Route, params: Json) -> bool:
    """Whether litellm knows that the model doesn't take these parameters. Give this to `host.call`."""
    litellm = host.library()
    try:
        litellm.get_optional_params(model=route.model, custom_llm_provider=route.api, **as_stored(params))
    except litellm.UnsupportedParamsError:
        return True
    return False


async def _chat(route: Route, sent: Json, on_text: OnText | None) -> ModelReply:
    litellm = host.library()
    # litellm's timeout is on each read, which a server's keep-alive bytes can satisfy for ever.
    async with asyncio.timeout(sent["timeout"]) as deadline:
        with finishes.untranslated() as reasons:
            response = await litellm.acompletion(**without_accounts(sent))
            if on_text:
                return await _read(route, response, sent, StreamedReply(on_text), deadline, reasons)
    if not response.choices:
        raise MalformedReply("it has no choices")
    choice = response.choices[0]
    finish_reason = finishes.deciding([*reasons, finishes.of_choice(choice)])
    usage = response.usage.model_dump() if response.get("usage") else {}
    return incoming.reply(route, sent, choice.message.model_dump(), finish_reason, usage)


async def _read(
    route: Route, stream: Any, sent: Json, reply: StreamedReply, deadline: asyncio.Timeout, reasons: list[object]
) -> ModelReply:
    from openai import AsyncStream

    # OpenAI's chunks need no translation. litellm's would cost most of the call's CPU, and drop unknown fields.
    untranslated = isinstance(stream.completion_stream, AsyncStream)
    loop = asyncio.get_running_loop()
    async with aclosing(stream):
        async for chunk in stream.completion_stream if untranslated else stream:
            reply.add(chunk.model_dump(exclude_none=True, warnings=False))
            deadline.reschedule(loop.time() + sent["timeout"])
    finish_reason = reply.finish_reason
    if not untranslated and not stream.is_mock:
        # litellm ends every stream with "stop", even one that the provider didn't finish.
        received = stream.received_finish_reason or stream.intermittent_finish_reason
        has_ended = finish_reason and (received or stream.received_any_finish_reason)
        finish_reason = finishes.deciding([*reasons, received, finish_reason]) if has_ended else None
    message = reply.message() if finish_reason else {}
    return incoming.reply(route, sent, message, finish_reason, reply.usage)
