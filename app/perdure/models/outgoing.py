"""A conversation as one provider needs it."""

from perdure.models.messages import BOUND_TO, SERVED_BY
from perdure.models.routes import Route
from perdure.models.vendors import OPENAI_COMPATIBLE
from perdure.text import Json

# litellm builds these APIs' requests from the fields it knows. The other routes pass a message on as it is.
_TRANSLATED = {"anthropic", "bedrock", "gemini", "vertex_ai"}
_CACHE_MARK = {"type": "ephemeral"}


def conversation(route: Route, messages: list[Json], has_tools: bool) -> list[Json]:
    """The given messages are not changed. Fields that are null are left out."""
    messages = [{name: value for name, value in m.items() if value is not None} for m in messages]
    messages = [_sendable(route, m) if m["role"] == "assistant" else m for m in messages]
    # Anthropic's APIs refuse an empty system prompt.
    messages = [m for m in messages if m.get("content") or m["role"] != "system"]
    if _caches_on_request(route) and messages:
        if messages[0]["role"] == "system":
            _mark(messages[0])
        # Writing to the cache costs extra, which a lone question never earns back.
        if has_tools or any(message["role"] == "assistant" for message in messages):
            _mark(messages[-1])
    return messages


def response_format(route: Route, schema: Json | None, has_tools: bool) -> Json | None:
    if not schema or schema.get("type") != "object":
        return None
    # Elsewhere a schema constrains every turn, and the model can no longer call a tool.
    if has_tools and route.api not in ("openai", "azure"):
        return None
    facts = route.listing.facts
    if facts.get("supports_response_schema") or (route.api == OPENAI_COMPATIBLE and not facts):
        return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    return None


def _sendable(route: Route, message: Json) -> Json:
    message.pop(BOUND_TO, None)
    if message.pop(SERVED_BY, route.provider) != route.provider and route.api not in _TRANSLATED:
        # After a fallback: one provider's own fields are unknown fields to the next.
        calls = [{key: call[key] for key in ("id", "type", "function")} for call in message.get("tool_calls", ())]
        message = {key: message[key] for key in ("role", "content") if key in message}
        message |= {"tool_calls": calls} if calls else {}
    if message.get("content") is None and not message.get("tool_calls"):
        message["content"] = ""
    return message


def _caches_on_request(route: Route) -> bool:
    if route.api == "anthropic":
        return True
    is_claude = route.api in ("bedrock", "vertex_ai", "openrouter") and "claude" in route.model
    return is_claude and bool(route.listing.facts.get("supports_prompt_caching"))


def _mark(message: Json) -> None:
    content = message.get("content")
    if content and isinstance(content, list):
        message["content"] = [*content[:-1], content[-1] | {"cache_control": _CACHE_MARK}]
    elif content:
        message["cache_control"] = _CACHE_MARK
