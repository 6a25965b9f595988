"""A provider's model, called through litellm."""

import asyncio

from perdure.models import host
from perdure.models.base import ModelError, ModelReply, ModelRequest, OnText
from perdure.models.faults import classify
from perdure.models.messages import assistant_message
from perdure.models.routes import Route
from perdure.text import as_stored


class RemoteModel:
    def __init__(self, route: Route) -> None:
        self._route = route

    async def complete(self, request: ModelRequest, on_text: OnText | None = None) -> ModelReply:
        loop = asyncio.get_running_loop()

        def relay(text: str) -> None:
            assert on_text
            loop.call_soon_threadsafe(on_text, text)

        return await host.run(self._attempt(request, relay if on_text else None))

    async def _attempt(self, request: ModelRequest, on_text: OnText | None) -> ModelReply:
        route, litellm = self._route, host.library()
        key = request.api_key or route.key
        if route.needs_key and not key:
            raise ModelError(route.missing_key)
        try:
            response = await litellm.acompletion(
                model=f"{route.api}/{route.model}",
                messages=as_stored(request.messages),
                tools=request.tools or None,
                api_key=key or ("none" if route.base_url else None),
                api_base=route.base_url,
                max_retries=0,
                timeout=route.spec.timeout,
                **request.params,
                **({"stream": True, "stream_options": {"include_usage": True}} if on_text else {}),
            )
            if on_text:
                chunks = []
                async for chunk in response:
                    chunks.append(chunk)
                    if chunk.choices and chunk.choices[0].delta.content:
                        on_text(chunk.choices[0].delta.content)
                response = litellm.stream_chunk_builder(chunks)
        except Exception as error:
            raise classify(error, route.name, [key]) from None
        raw = response.choices[0].message.model_dump()
        raw.pop("provider_specific_fields", None)
        usage = response.usage
        return ModelReply(
            assistant_message(raw), response.choices[0].finish_reason, usage.prompt_tokens, usage.completion_tokens
        )
