"""Models that draw, through litellm's image API."""

import asyncio
import base64
from typing import Any

import httpx

from perdure.models import host
from perdure.models.base import ModelError, ModelReply
from perdure.models.incoming import caption
from perdure.models.routes import Route
from perdure.models.vendors import OPENAI_COMPATIBLE
from perdure.text import Json, well_formed

MAX_IMAGE_BYTES = 50 * 2**20
_MAX_REDIRECTS = 5


async def draw(route: Route, messages: list[Json], arguments: Json) -> ModelReply:
    litellm = host.library()
    api = "openai" if route.api == OPENAI_COMPATIBLE else route.api
    response = await litellm.aimage_generation(
        model=f"{api}/{route.model}", prompt=_prompt(route, messages), **arguments
    )
    media = []
    for image in response.data or ():
        if image.b64_json or (image.url or "").startswith("data:"):
            content = base64.b64decode(image.b64_json or image.url.partition(",")[2])
        else:
            content = await _download(route, image.url or "", arguments["api_base"])
        media.append((_mime_type(route, content), content))
    if not media:
        raise ModelError(f"model {route.name} made no image", retryable=True)
    tokens_in, tokens_out = (getattr(response.usage, name, 0) or 0 for name in ("input_tokens", "output_tokens"))
    message = {"role": "assistant", "content": caption(len(media))}
    return ModelReply(message, "stop", tokens_in, tokens_out, _cost(route, response, tokens_in, tokens_out), media)


def _prompt(route: Route, messages: list[Json]) -> str:
    content = next((message["content"] for message in reversed(messages) if message["role"] == "user"), "")
    prompt: str = content if isinstance(content, str) else "\n".join(p["text"] for p in content if "text" in p)
    if not prompt.strip():
        raise ModelError(f"model {route.name} draws from a text prompt, and the input has no text")
    return well_formed(prompt)


def _cost(route: Route, response: Any, tokens_in: int, tokens_out: int) -> float | None:
    if price := route.price:
        return (tokens_in * price.input + tokens_out * price.output) / 1e6 + len(response.data) * price.image
    return response._hidden_params.get("response_cost") if route.listing.priced else None


def _mime_type(route: Route, content: bytes) -> str:
    from litellm.litellm_core_utils.token_counter import get_image_type

    if kind := get_image_type(content):
        return f"image/{kind}"
    raise ModelError(f"model {route.name} sent something that is not a PNG, JPEG, GIF, WebP or HEIC image")


async def _download(route: Route, address: str, base_url: str | None) -> bytes:
    """The link comes from outside, so it may lead only to the provider's own server or to a public address."""
    from litellm.litellm_core_utils.url_utils import SSRFError, validate_url

    url, own = httpx.URL(address), httpx.URL(base_url or "")
    async with httpx.AsyncClient(timeout=route.spec.timeout) as client:
        for _ in range(_MAX_REDIRECTS):
            target, headers = str(url), {}
            if (url.scheme, url.netloc) != (own.scheme, own.netloc):
                try:
                    target, headers["Host"] = await asyncio.to_thread(validate_url, str(url))
                except SSRFError as error:
                    raise ModelError(f"model {route.name} linked to an image that won't be fetched: {error}") from None
            async with client.stream("GET", target, headers=headers) as response:
                if not response.has_redirect_location:
                    return await _body(route, response)
                url = url.join(response.headers["location"])
    raise ModelError(f"model {route.name} linked to an image behind too many redirects")


async def _body(route: Route, response: httpx.Response) -> bytes:
    if not response.is_success:
        raise ModelError(f"model {route.name} linked to an image that gave HTTP {response.status_code}", retryable=True)
    content = bytearray()
    async for piece in response.aiter_bytes():
        content += piece
        if len(content) > MAX_IMAGE_BYTES:
            raise ModelError(f"model {route.name} made an image of more than {MAX_IMAGE_BYTES // 2**20} MB")
    return bytes(content)
