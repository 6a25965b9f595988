"""A LangChain chat model object as a model."""

import json
from typing import Any

from perdure.models import catalog, finishes
from perdure.models.base import ModelError, ModelReply, ModelRequest, OnText
from perdure.models.faults import classify
from perdure.models.messages import SERVED_BY, assistant_message, detached
from perdure.text import Json, well_formed

_KEPT = "langchain"
_REBUILT_BLOCKS = ("text", "tool_use", "tool_call", "function_call")


def is_chat_model(candidate: object) -> bool:
    return hasattr(candidate, "ainvoke") and hasattr(candidate, "astream")


class LangChainModel:
    def __init__(self, name: str, chat_model: Any) -> None:
        self._name = name
        self._chat_model = chat_model

    @property
    def listing(self) -> catalog.Listing:
        model = getattr(self._chat_model, "model_name", None) or getattr(self._chat_model, "model", None)
        return catalog.find(None, str(model))

    async def complete(self, request: ModelRequest, on_text: OnText | None = None) -> ModelReply:
        try:
            model = self._chat_model.bind_tools(detached(request.tools)) if request.tools else self._chat_model
            messages = [_to_langchain(message) for message in detached(request.messages)]
            if not on_text:
                answer = await model.ainvoke(messages, **request.params)
                return self._reply(answer, _finish_reason(answer))
            chunks, reason = [], None
            async for chunk in model.astream(messages, **request.params):
                chunks.append(chunk)
                reason = _finish_reason(chunk) or reason  # adding chunks up would join a repeated one to itself
                if text := str(chunk.text):
                    on_text(well_formed(text))
            return self._reply(chunks[0] + chunks[1:] if len(chunks) > 1 else chunks[0], reason)
        except ModelError:
            raise
        except NotImplementedError:
            raise ModelError(f"model {self._name} can't call tools: it doesn't implement bind_tools") from None
        except Exception as error:
            raise classify(error, self._name, self._secrets()) from None

    def _secrets(self) -> list[str]:
        fields = vars(getattr(self._chat_model, "bound", self._chat_model)).values()
        return [field.get_secret_value() for field in fields if hasattr(field, "get_secret_value")]

    def _reply(self, answer: Any, reason: object) -> ModelReply:
        # A chunk's `tool_calls` are parsed leniently: half an argument list would look whole.
        calls = getattr(answer, "tool_call_chunks", None) or [*answer.tool_calls, *answer.invalid_tool_calls]
        message: Json = {
            "content": str(answer.text) or None,
            "tool_calls": [
                {"id": c["id"], "function": {"name": c["name"] or "", "arguments": c["args"]}} for c in calls
            ],
        }
        blocks = [b for b in answer.content if isinstance(b, dict) and b.get("type") not in _REBUILT_BLOCKS]
        fields = {k: v for k, v in answer.additional_kwargs.items() if v and k not in ("tool_calls", "function_call")}
        if blocks or fields:
            message |= {_KEPT: {"blocks": blocks, "fields": fields}, SERVED_BY: _KEPT}
        message = assistant_message(message)
        usage = answer.usage_metadata or {}
        tokens_in, tokens_out = usage.get("input_tokens", 0), usage.get("output_tokens", 0)
        facts, cost = self.listing.facts, None
        if usage and "input_cost_per_token" in facts:
            cost = tokens_in * facts["input_cost_per_token"] + tokens_out * facts.get("output_cost_per_token", 0)
        return ModelReply(message, finishes.meaning(self._name, reason, bool(calls)), tokens_in, tokens_out, cost)


def _finish_reason(answer: Any) -> object:
    """Each integration keeps its provider's own name for it."""
    metadata = answer.response_metadata
    named = (metadata.get(name) for name in ("finish_reason", "stop_reason", "stopReason", "done_reason"))
    return next(filter(None, named), None) or (metadata.get("incomplete_details") or {}).get("reason")


def _to_langchain(message: Json) -> Any:
    from langchain_core.messages import AIMessage, convert_to_messages

    if message["role"] != "assistant":
        return convert_to_messages([message])[0]
    kept, text = message.get(_KEPT, {}), message.get("content") or ""
    content = [*kept["blocks"], *([{"type": "text", "text": text}] if text else [])] if kept.get("blocks") else text
    calls = [
        {
            "id": call["id"],
            "name": call["function"]["name"],
            "args": json.loads(call["function"]["arguments"]),
        }
        for call in message.get("tool_calls", ())
    ]
    return AIMessage(content, tool_calls=calls, additional_kwargs=kept.get("fields", {}))
