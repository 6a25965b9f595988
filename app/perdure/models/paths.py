"""Which calls go straight to the provider, and which through litellm.

A call goes straight only if litellm would send the same request and nobody has asked litellm to see it.
"""

import os
import re
from typing import Any

from perdure.models import host
from perdure.models.routes import Route
from perdure.models.vendors import OPENAI_COMPATIBLE
from perdure.text import Json

_OURS = frozenset({"extra_body", "extra_headers", "timeout"})
_FOR_LITELLM_ALONE = frozenset({"metadata", "mock_response"})
# litellm passes these on unchanged to OpenAI's models that don't reason.
_SAMPLING = frozenset(
    {"frequency_penalty", "max_completion_tokens", "max_tokens", "parallel_tool_calls", "presence_penalty", "seed"}
    | {"stop", "temperature", "tool_choice", "top_p"}
)
_SAMPLES = re.compile(r"gpt-(3\.5-turbo|4-turbo|4o|4\.1)(-mini|-nano)?(-[\d-]+)?")
# litellm renames or refuses some parameters of these. It also rewrites the o series' system prompts, and moves later
# models to the Responses API when they have tools.
_REASONS = re.compile(r"gpt-5(\.[1-5])?(-mini|-nano)?(-[\d-]+)?")
_COMBINATORS = frozenset({"$ref", "allOf", "anyOf", "const", "enum", "not", "oneOf"})
_LITELLMS_VARIABLES = re.compile(
    r"LITELLM_\w+(?<!_KEY)(?<!_URL)(?<!_BASE)|(DISABLE_)?AIOHTTP_\w+|SSL_(VERIFY|CERTIFICATE|SECURITY_LEVEL|ECDH_CURVE)"
    r"|OPENAI_(CUSTOM_HEADERS|IDENTITY_\w+)|EXPERIMENTAL_OPENAI_\w+"
)


class Paths:
    def __init__(self, route: Route) -> None:
        self._is_openai = route.api == "openai"
        self._passed_on: frozenset[str] = frozenset()
        """The parameters that OpenAI's own model gets unchanged."""
        if self._is_openai:
            is_chat = route.listing.facts.get("mode") == "chat"
            self._may_go_straight = is_chat and bool(_SAMPLES.fullmatch(route.model) or _REASONS.fullmatch(route.model))
            self._passed_on = _SAMPLING if is_chat and _SAMPLES.fullmatch(route.model) else frozenset()
        else:
            self._may_go_straight = route.api == OPENAI_COMPATIBLE and not route.model.startswith("responses/")
        if any(_LITELLMS_VARIABLES.fullmatch(name) for name in os.environ.keys() - host.ENVIRONMENT.keys()):
            self._may_go_straight = False

    def passes_on(self, param: str) -> bool:
        """Whether the model is known to take the parameter as it is, so that litellm need not be asked."""
        return param in self._passed_on

    def goes_straight(self, params: Json, messages: list[Json], tools: list[Json]) -> bool:
        if not self._may_go_straight or host.is_customised() or params.keys() & _FOR_LITELLM_ALONE:
            return False
        if self._is_openai and not (params.keys() <= _OURS | self._passed_on and all(map(_is_plain_tool, tools))):
            return False
        return all(_is_plain_message(message, place) for place, message in enumerate(messages))


def _is_plain_message(message: Json, place: int) -> bool:
    """litellm moves instructions and tools' images for some models, fetches linked files, and removes cache marks."""
    role, content = message["role"], message.get("content")
    if "cache_control" in message or not (role in ("user", "assistant", "tool") or (role, place) == ("system", 0)):
        return False
    return not isinstance(content, list) or all(_is_plain_part(part, role) for part in content)


def _is_plain_part(part: Any, role: str) -> bool:
    match part:
        case {"type": "text", "text": str(), **others}:
            return not others
        case {"type": "image_url", "image_url": {"url": str(), **options}, **others}:
            return role == "user" and not others and options.keys() <= {"detail"}
    return False


def _is_plain_tool(tool: Json) -> bool:
    """For OpenAI, litellm flattens a union at the top of a schema, and drops patterns that Python can't compile."""
    schema = tool.get("function", {}).get("parameters") or {}
    return not schema.keys() & _COMBINATORS and _patterns_compile(schema)


def _patterns_compile(schema: Any) -> bool:
    if isinstance(schema, list):
        return all(map(_patterns_compile, schema))
    if not isinstance(schema, dict):
        return True
    try:
        for pattern in (schema.get("pattern"), *(schema.get("patternProperties") or ())):
            if isinstance(pattern, str):
                re.compile(pattern)
    except (re.error, OverflowError, RecursionError, TypeError):
        return False
    return all(map(_patterns_compile, schema.values()))
