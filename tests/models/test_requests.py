import base64

import pytest

from tests.models.helpers import LOOKUP, ask, failure, models
from tests.support.provider import Raw, Status

SCHEMA = {"type": "object", "properties": {"total": {"type": "number"}}}
PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)
GIF = "GIF89a" + "." * 16


async def test_params_are_sent_or_dropped_with_one_warning(provider, caplog):
    sent = {"temperature": 0.2, "top_k": 5, "thinking": {"type": "enabled"}}
    dropped = {"temprature": 1, "stream": True, "num_retries": 9, "made_up": 1}
    params = sent | dropped | {"extra_body": {"own": 1}, "tool_choice": "auto"}
    registry = models(acme=provider.settings)
    for _ in range(2):
        await registry.get("acme/m").complete(ask(params=params))
    assert provider.requests[1].body == {"model": "m", "messages": ask().messages, "own": 1, **sent}
    for warnings in (caplog.messages, [message for _, message in registry.problems("acme/m", params)]):
        assert len(warnings) == len(dropped)
        assert all(f"model_params.{name} is dropped" in text for name, text in zip(dropped, warnings, strict=True))


async def test_what_one_model_refuses_is_dropped(provider, monkeypatch, caplog):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", provider.api_key)
    await models().get("openai/o3-mini").complete(ask(params={"temperature": 0.2, "seed": 1}))
    assert "temperature" not in provider.requests[0].body and provider.requests[0].body["seed"] == 1
    assert "model_params.temperature is dropped" in caplog.text


def test_a_key_among_the_params_is_an_error():
    [(level, message)] = models().problems("ollama/m", {"api_key": "sk-secret"})
    assert level == "error" and "sk-secret" not in message


async def test_a_schema_is_sent_unless_it_would_keep_the_model_from_its_tools(provider, model):
    await model.complete(ask(output_schema=SCHEMA))
    await model.complete(ask(tools=[LOOKUP], output_schema=SCHEMA))
    assert provider.requests[0].body["response_format"]["json_schema"]["schema"] == SCHEMA
    assert "response_format" not in provider.requests[1].body


async def test_a_refused_schema_is_not_sent_again(provider, model):
    provider.default = lambda request: Status(400) if "response_format" in request.body else "{}"
    for _ in range(2):
        assert (await model.complete(ask(output_schema=SCHEMA))).message["content"] == "{}"
    assert ["response_format" in request.body for request in provider.requests] == [True, False, False]


async def test_an_image_model_gives_media(provider):
    images = [{"b64_json": base64.b64encode(PNG).decode()}, {"url": f"{provider.origin}/made.gif"}]
    provider.default = lambda request: Raw(GIF if request.path == "/made.gif" else {"created": 1, "data": images})
    prices = {"*": {"input": 0, "output": 0, "image": 0.04}}
    model = models(acme=provider.settings | {"prices": prices}).get("acme/painter")
    reply = await model.complete(ask("A heron", output_format="image", params={"size": "512x512", "temperature": 1}))
    assert reply.media == [("image/png", PNG), ("image/gif", GIF.encode())]
    assert (reply.message["content"], reply.cost_usd) == ("Made 2 images.", pytest.approx(0.08))
    request, download = provider.requests
    assert (request.path, request.headers["authorization"]) == ("/v1/images/generations", "Bearer test-key")
    assert request.body == {"model": "painter", "prompt": "A heron", "size": "512x512"}
    assert "authorization" not in download.headers


async def test_an_image_is_not_fetched_from_another_private_server(provider, model):
    with type(provider)() as private:
        provider.default = Raw({"created": 1, "data": [{"url": f"{private.origin}/secret"}]})
        assert "won't be fetched" in str(await failure(model, ask(output_format="image")))
        assert private.requests == []


async def test_an_image_models_faults_are_classified(provider, model):
    provider.default = Status(429, {"Retry-After": "4"})
    error = await failure(model, ask(output_format="image"))
    assert (error.retryable, error.retry_after, len(provider.requests)) == (True, 4, 1)


async def test_a_password_in_the_url_becomes_basic_authentication(provider):
    provider.api_key = None
    model = models(acme={"base_url": provider.url.replace("//", "//me:p%40ss@")}).get("acme/m")
    await model.complete(ask(params={"extra_headers": {"X-Team": "refunds"}}))
    headers = provider.requests[0].headers
    assert (headers["authorization"], headers["x-team"]) == (
        f"Basic {base64.b64encode(b'me:p@ss').decode()}",
        "refunds",
    )
