"""Protocols other than chat completions, against stand-ins."""

import json

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from perdure.models.base import ModelRequest
from perdure.models.registry import Models
from perdure.spec.provider import ProviderSpec
from tests.models.helpers import LOOKUP, ask, failure, follow_up, models
from tests.support.provider import Raw, Status

THINKING = [
    {"type": "thinking", "thinking": "Look it up.", "signature": "c2ln"},
    {"type": "redacted_thinking", "data": "eHl6"},
]
USE = {"type": "tool_use", "id": "toolu_1", "name": "lookup", "input": {"order": "A"}}
USAGE = {"input_tokens": 10, "cache_read_input_tokens": 1000, "output_tokens": 7}
MESSAGE = {"id": "m", "type": "message", "role": "assistant", "model": "claude", "usage": USAGE}


def block(index, start, *deltas):
    yield {"type": "content_block_start", "index": index, "content_block": start}
    yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
    yield {"type": "content_block_stop", "index": index}


EVENTS = [
    {"type": "message_start", "message": MESSAGE | {"content": []}},
    *block(
        0,
        {"type": "thinking", "thinking": ""},
        {"type": "thinking_delta", "thinking": "Look "},
        {"type": "thinking_delta", "thinking": "it up."},
        {"type": "signature_delta", "signature": "c2ln"},
    ),
    *block(1, THINKING[1]),
    *block(2, USE | {"input": {}}, {"type": "input_json_delta", "partial_json": '{"order": "A"}'}),
    {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 7}},
    {"type": "message_stop"},
]


@pytest.fixture
def claude(provider, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_BASE", provider.origin)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-test")
    whole = MESSAGE | {"content": [*THINKING, USE], "stop_reason": "tool_use"}
    provider.default = lambda request: Raw(EVENTS if request.body.get("stream") else whole)
    return models().get("anthropic/claude-sonnet-4-6")


async def test_anthropic_gets_its_thinking_back_and_marks_for_its_cache(provider, claude, on_text):
    messages = [{"role": "system", "content": "Be brief."}, *ask().messages]
    request = ModelRequest(messages, [LOOKUP], {"thinking": {"type": "enabled", "budget_tokens": 1024}})
    reply = await claude.complete(request, on_text)
    assert (reply.finish_reason, reply.input_tokens, reply.output_tokens) == ("tool_calls", 1010, 7)
    assert reply.cost_usd == pytest.approx((10 * 3 + 1000 * 0.3 + 7 * 15) / 1e6)
    await claude.complete(follow_up(request, reply), on_text)
    sent = provider.requests[1]
    assert (sent.path, sent.headers["x-api-key"]) == ("/v1/messages", "sk-ant-test")
    assert sent.messages[1]["content"] == [*THINKING, USE | {"id": "own_0"}]
    assert "cache_control" in sent.body["system"][-1] and "cache_control" in sent.messages[-1]["content"][-1]
    assert json.dumps(sent.body).count("cache_control") == 2


@pytest.mark.parametrize(
    "events",
    [EVENTS[:-2], [*EVENTS[:3], {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}]],
)
async def test_an_unfinished_anthropic_stream_is_retried(events, provider, claude):
    provider.default = Raw(events)
    assert (await failure(claude, on_text=lambda text: None)).retryable


async def test_anthropic_faults(provider, claude, on_text):
    provider.default = Status(529, {"Retry-After": "9"})
    error = await failure(claude, on_text=on_text)
    assert (error.retryable, error.retry_after, len(provider.requests)) == (True, 9, 1)
    provider.default = Status(400, message="prompt is too long: 250000 tokens > 200000 maximum")
    assert (await failure(claude, on_text=on_text)).too_long
    provider.default = Status(401)
    assert not (await failure(claude, on_text=on_text)).retryable


CALL = {"functionCall": {"name": "lookup", "args": {"order": "A"}}, "thoughtSignature": "c2ln"}
CANDIDATES = {
    "candidates": [{"content": {"role": "model", "parts": [CALL]}, "finishReason": "STOP"}],
    "usageMetadata": {"promptTokenCount": 11, "candidatesTokenCount": 3, "totalTokenCount": 14},
}


def google(request):
    if request.path == "/token":
        return Raw({"access_token": "test-key", "expires_in": 3600})
    if "chat/completions" in request.path:
        return "Done."
    return Raw([CANDIDATES] if "stream" in request.path else CANDIDATES)


@pytest.fixture(scope="module")
def private_key():
    encoding = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return rsa.generate_private_key(65537, 2048).private_bytes(*encoding).decode()


@pytest.fixture
def vertex(provider, tmp_path, private_key):
    account = {"type": "service_account", "project_id": "shop", "client_email": "bot@shop.test"}
    account |= {"private_key": private_key, "token_uri": f"{provider.origin}/token"}
    (tmp_path / "account.json").write_text(json.dumps(account))
    provider.default = google
    return lambda **more: Models({"google": ProviderSpec(vertex_credentials_file="account.json", **more)}, {}, tmp_path)


async def test_vertex_signs_in_and_gets_its_thought_signature_back(provider, vertex, monkeypatch, on_text):
    monkeypatch.setenv("VERTEXAI_API_BASE", provider.origin)
    model = vertex().get("google/gemini-2.5-pro")
    request = ask(tools=[LOOKUP], params={"vertex_location": "europe-west4"})
    reply = await model.complete(request, on_text)
    assert (reply.finish_reason, reply.input_tokens, reply.cost_usd > 0) == ("tool_calls", 11, True)
    await model.complete(follow_up(request, reply), on_text)
    sent = provider.requests[-1]
    assert "/projects/shop/locations/europe-west4/publishers/google/models/gemini-2.5-pro:" in sent.path
    assert sent.headers["authorization"] == "Bearer test-key"
    assert sent.body["contents"][1]["parts"][0]["thoughtSignature"] == "c2ln"


async def test_a_service_account_signs_in_to_a_base_url_once(provider, vertex):
    model = vertex(base_url=provider.url).get("google/google/gemini-2.5-pro")
    for _ in range(2):
        await model.complete(ask())
    assert [request.path for request in provider.requests] == ["/token", *["/v1/chat/completions"] * 2]
    assert "tenant's key" in str(await failure(model, ask(api_key="theirs")))


async def test_gemini_faults(provider, monkeypatch, on_text):
    monkeypatch.setenv("GEMINI_API_BASE", provider.origin)
    monkeypatch.setenv("GEMINI_API_KEY", "AIza-secret")
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "34s"}]
    provider.default = Raw({"error": {"message": "You exceeded your current quota", "details": details}}, 429)
    error = await failure(models().get("gemini/gemini-2.5-pro"), on_text=on_text)
    assert (error.retryable, error.retry_after) == (True, 34)
    assert "AIza-secret" not in str(error)


async def test_openais_responses_api_gets_its_reasoning_back(provider, on_text):
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2VjcmV0"}
    call = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "lookup", "arguments": '{"order":"A"}'}
    response = {"id": "resp_1", "object": "response", "created_at": 1, "model": "gpt-5-pro", "status": "completed"}
    response |= {"output": [reasoning, call], "usage": {"input_tokens": 9, "output_tokens": 4, "total_tokens": 13}}
    place = {"output_index": 1, "item_id": "fc_1"}
    events = [
        {"type": "response.output_item.added", **place, "item": call | {"arguments": ""}},
        {"type": "response.function_call_arguments.delta", **place, "delta": call["arguments"]},
        {"type": "response.output_item.done", **place, "item": call},
        {"type": "response.completed", "response": response},
    ]
    provider.default = lambda request: Raw(events if request.body.get("stream") else response)
    model, request = models(openai=provider.settings | {"api": "openai"}).get("openai/gpt-5-pro"), ask(tools=[LOOKUP])
    reply = await model.complete(request, on_text)
    assert [made["function"] for made in reply.message["tool_calls"]] == [
        {"name": "lookup", "arguments": call["arguments"]}
    ]
    assert (reply.finish_reason, reply.input_tokens, reply.cost_usd > 0) == ("tool_calls", 9, True)
    await model.complete(follow_up(request, reply), on_text)
    assert provider.requests[-1].path == "/v1/responses"
    assert "c2VjcmV0" in json.dumps(provider.requests[-1].body["input"])


async def test_ollamas_own_api_takes_its_own_parameters(provider, on_text):
    answer = {"model": "qwen3", "message": {"role": "assistant", "content": "Hi"}, "done": True, "done_reason": "stop"}
    provider.default = Raw(answer | {"prompt_eval_count": 8, "eval_count": 2})
    model = models(local={"base_url": provider.origin, "api": "ollama_chat"}).get("local/qwen3:4b")
    reply = await model.complete(ask(params={"num_ctx": 32768}), on_text)
    assert (reply.message["content"], reply.input_tokens) == ("Hi", 8)
    [sent] = [request for request in provider.requests if request.path == "/api/chat"]
    assert (sent.body["model"], sent.body["options"]["num_ctx"]) == ("qwen3:4b", 32768)
