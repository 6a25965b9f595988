import pytest

from perdure.models.base import ModelError, ModelRequest
from perdure.models.registry import Models
from perdure.spec.provider import ProviderSpec

LOOKUP = {
    "type": "function",
    "function": {
        "name": "lookup",
        "description": "Find an order.",
        "parameters": {"type": "object", "properties": {"order": {"type": "string"}}},
    },
}


def models(**providers):
    return Models({name: ProviderSpec(**settings) for name, settings in providers.items()}, {})


def ask(text="Hello", tools=(), **options):
    return ModelRequest([{"role": "user", "content": text}], list(tools), **options)


def follow_up(request, reply):
    """The next request, with the engine's own call ids."""
    calls = [call | {"id": f"own_{n}"} for n, call in enumerate(reply.message["tool_calls"])]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "shipped"} for call in calls]
    messages = [*request.messages, reply.message | {"tool_calls": calls}, *results]
    return ModelRequest(messages, request.tools, request.params)


async def failure(model, request=None, on_text=None):
    with pytest.raises(ModelError) as caught:
        await model.complete(request or ask(), on_text)
    return caught.value
