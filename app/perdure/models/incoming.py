"""A provider's answer as a `ModelReply`: its own fields, its tokens and its cost."""

import base64
import json
import logging
import re
from datetime import UTC, datetime
from typing import NamedTuple

from perdure.models import finishes, host
from perdure.models.base import ModelError, ModelReply
from perdure.models.messages import SERVED_BY, MalformedReply, assistant_message
from perdure.models.routes import Route
from perdure.models.vendors import OPENAI_COMPATIBLE
from perdure.text import Json, dumps

log = logging.getLogger(__name__)

_NESTED = ("thought_signature", "thought_signatures", "citations")  # as a litellm gateway sends and expects them
_CHARS_PER_TOKEN = 4
_TOKENS_PER_ATTACHMENT = 1000
_OPENAIS_FORMAT = (OPENAI_COMPATIBLE, "openai", "azure")
_THOUGHTS = re.compile(r"<(?:think|thinking|budget:thinking)>(.*?)</(?:think|thinking|budget:thinking)>", re.DOTALL)


class Answer(NamedTuple):
    message: Json
    finish_reason: object
    usage: Json


def of_completion(completion: Json) -> Answer:
    """Reads a reply that was not streamed, as litellm does."""
    if not completion.get("choices"):
        raise MalformedReply("it has no choices")
    choice = completion["choices"][0]
    message = choice["message"]
    content, has_reasoning = message.get("content"), "reasoning_content" in message or "reasoning" in message
    if not has_reasoning and isinstance(content, str) and (thoughts := _THOUGHTS.match(content)):
        message |= {"reasoning_content": thoughts[1], "content": content[thoughts.end() :]}
    if calls := message.get("tool_calls"):
        message["tool_calls"] = [each for call in calls for each in _unpacked(call)]
    return Answer(message, finishes.of_choice(choice) or "stop", completion.get("usage") or {})


def _unpacked(call: Json) -> list[Json]:
    """OpenAI's models sometimes pack several calls into one call to a tool that doesn't exist."""
    if call["function"].get("name") != "multi_tool_use.parallel":
        return [call]
    try:
        uses = json.loads(call["function"]["arguments"])["tool_uses"]
    except ValueError:
        return [call]
    names = [use["recipient_name"].removeprefix("functions.") for use in uses]
    return [
        {"id": f"{call.get('id')}_{n}", "function": {"name": name, "arguments": json.dumps(use["parameters"])}}
        for n, (name, use) in enumerate(zip(names, uses, strict=True))
    ]


def reply(route: Route, sent: Json, raw: Json, finish_reason: object, usage: Json) -> ModelReply:
    if not finish_reason:
        raise ModelError(f"model {route.name} gave no whole reply: the stream ended early", retryable=True)
    meant = finishes.meaning(route.name, finish_reason, bool(raw.get("tool_calls")))
    media = [_decoded(image["image_url"]["url"]) for image in raw.pop("images", None) or ()]
    message = _message(route, raw)
    if not usage.get("prompt_tokens") and not usage.get("completion_tokens"):
        usage = _estimate(sent, message)
    usage = usage | {kind: max(int(usage.get(kind) or 0), 0) for kind in ("prompt_tokens", "completion_tokens")}
    if media and not message["content"]:
        message["content"] = caption(len(media))
    return ModelReply(message, meant, usage["prompt_tokens"], usage["completion_tokens"], _cost(route, usage), media)


def caption(images: int) -> str:
    return "Made 1 image." if images == 1 else f"Made {images} images."


def _message(route: Route, raw: Json) -> Json:
    given = raw.pop("provider_specific_fields", None) or {}
    own = {name: value for name, value in given.items() if value}
    if route.api in _OPENAIS_FORMAT:
        # litellm moved these here, and copied `reasoning` to a name that the same server may refuse.
        raw |= {name: value for name, value in own.items() if name not in _NESTED}
        raw["provider_specific_fields"] = {name: value for name, value in own.items() if name in _NESTED}
        if "reasoning" in given and raw.get("reasoning_content") == given["reasoning"]:
            del raw["reasoning_content"]
        # DeepSeek wants its reasoning back even when that is empty.
        raw = {name: value for name, value in raw.items() if value or name == "reasoning_content"}
    elif own := {name: value for name, value in own.items() if name not in raw and name != "reasoning"}:
        raw["provider_specific_fields"] = own
    raw.pop("annotations", None)  # only ever output
    refusal = raw.pop("refusal", None)
    raw["content"] = raw.get("content") or refusal or None
    message = assistant_message({name: value for name, value in raw.items() if value not in ([], {})})
    calls = message.get("tool_calls", ())
    for call in calls:
        if call.get("provider_specific_fields", {}).get("thought_signature"):
            call["id"] = call["id"].partition("__thought__")[0]  # litellm's second copy, too long for other providers
    if message.keys() - {"role", "content", "tool_calls"} or any(len(call) > 3 for call in calls):
        message[SERVED_BY] = route.provider
    return message


def _decoded(data_url: str) -> tuple[str, bytes]:
    head, _, data = data_url.partition(",")
    return head.removeprefix("data:").partition(";")[0], base64.b64decode(data)


def _estimate(sent: Json, message: Json) -> Json:
    """For a server that reports no usage, so that budgets still count something."""
    size = len(dumps(sent.get("tools") or ""))
    for earlier in sent["messages"]:
        if isinstance(parts := earlier.get("content"), list):
            size += sum(len(p["text"]) if "text" in p else _TOKENS_PER_ATTACHMENT * _CHARS_PER_TOKEN for p in parts)
        else:
            size += len(dumps(earlier))
    return {"prompt_tokens": size // _CHARS_PER_TOKEN, "completion_tokens": len(dumps(message)) // _CHARS_PER_TOKEN}


def only_litellm_can_price(route: Route, usage: Json) -> bool:
    """It knows what the other APIs count, and the prices of sound and pictures. It is used only on its own loop."""
    if route.price or not (listing := route.listing).priced:
        return False
    if route.api not in (OPENAI_COMPATIBLE, "openai"):
        return True
    return any(
        (usage.get(details) or {}).get(f"{kind}_tokens") and f"{side}_cost_per_{kind}_token" in listing.facts
        for side, details in (("input", "prompt_tokens_details"), ("output", "completion_tokens_details"))
        for kind in ("audio", "image", "video")
    )


def _cost(route: Route, usage: Json) -> float | None:
    tokens_in, tokens_out = usage["prompt_tokens"], usage["completion_tokens"]
    of_input, of_output = usage.get("prompt_tokens_details") or {}, usage.get("completion_tokens_details") or {}
    cached = of_input.get("cached_tokens"), usage.get("prompt_cache_hit_tokens"), usage.get("cache_read_input_tokens")
    read = _count(tokens_in, *cached)
    if price := route.price:
        cached_price = price.input if price.cached_input is None else price.cached_input
        return float((tokens_in - read) * price.input + read * cached_price + tokens_out * price.output) / 1e6
    listing = route.listing
    if not only_litellm_can_price(route, usage):
        writes = (of_input.get(name) for name in ("cache_write_tokens", "cache_creation_tokens"))
        written = _count(tokens_in - read, *writes, usage.get("cache_creation_input_tokens"))
        reasoning = _count(tokens_out, of_output.get("reasoning_tokens"), usage.get("reasoning_tokens"))
        return listing.cost(tokens_in, tokens_out, read, written, reasoning, datetime.now(UTC))
    litellm = host.library()
    try:
        costs = litellm.cost_per_token(
            listing.name,
            tokens_in,
            tokens_out,
            custom_llm_provider=listing.provider,
            usage_object=litellm.Usage(**usage),
        )
    except Exception as error:  # the reply is paid for, and must not be lost over its price
        log.warning("model %s: litellm could not price a call: %s", route.name, error)
        return None
    return float(sum(costs))


def _count(at_most: int, *reported: object) -> int:
    """Providers report the same count under different names."""
    return min(next((count for count in reported if isinstance(count, int) and count > 0), 0), at_most)
