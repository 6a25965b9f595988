import asyncio
import time
from email.utils import formatdate

import pytest

from tests.models.helpers import ask, failure, models
from tests.support.provider import Drop, Hold, Raw, ScriptedProvider, Status, Turn


@pytest.mark.parametrize("status", [400, 401, 402, 403, 404, 408, 409, 422, 429, 500, 502, 503, 529])
async def test_a_status_is_classified_after_one_request(status, provider, model, on_text):
    provider.default = Status(status)
    error = await failure(model, on_text=on_text)
    assert (error.retryable, error.too_long) == (status in (408, 409, 429) or status >= 500, False)
    assert f"HTTP {status}: a scripted failure" in str(error)
    assert len(provider.requests) == 1


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "7"}, 7),
        ({"Retry-After": "7", "retry-after-ms": "1500"}, 1.5),
        ({"Retry-After": "Mon, 01 Jan 2001 00:00:00 GMT"}, 0),
        ({"Retry-After": "1e99"}, 86400),
        ({"Retry-After": "nan"}, None),
        ({"Retry-After": "soon"}, None),
    ],
)
async def test_retry_after(headers, seconds, provider, model, on_text):
    provider.default = Status(503, headers)
    assert (await failure(model, on_text=on_text)).retry_after == seconds


async def test_retry_after_as_a_date(provider, model):
    provider.default = Status(429, {"Retry-After": formatdate(time.time() + 3600, usegmt=True)})
    assert 3400 < (await failure(model)).retry_after <= 3600


@pytest.mark.parametrize(
    ("fault", "retryable"),
    [
        (Status(429, message="You exceeded your current quota.", code="insufficient_quota"), False),
        (Status(429, message="Quota exceeded for requests per minute."), True),
        (Status(429, message="Rate limit reached. Please reduce the length of the prompt."), True),
        (Status(429, message="Allocated quota exceeded, see error-code#token-limit", code="insufficient_quota"), True),
        (Drop(), True),
        (Drop(clean=True), True),
        (Raw("<html>Bad gateway</html>"), True),
        (Raw({"choices": []}), True),
        (Raw([{"error": {"message": "overloaded"}}]), True),
        (Turn("Half", finish_reason="insufficient_system_resource"), True),
        (Turn("Half", finish_reason="error"), True),
    ],
)
async def test_other_faults(fault, retryable, provider, model, on_text):
    provider.default = fault
    error = await failure(model, on_text=on_text)
    assert (error.retryable, error.too_long) == (retryable, False)


@pytest.mark.parametrize(
    "fault",
    [
        Status(400, code="context_length_exceeded"),
        Status(400, message="This model's maximum context length is 4096 tokens."),
        Status(400, message="request (5000 tokens) exceeds the available context size (4096 tokens)"),
        Status(500, message="Context size has been exceeded."),
        Status(400, message="The decoder prompt (length 9000) is longer than the maximum model length of 8192."),
        Status(500, message="the input length exceeds the context length"),
        Status(400, message="prompt is too long: 210000 tokens > 200000 maximum"),
        Status(400, message="Range of input length should be [1, 30720]"),
        Status(400, message="Your request exceeded model token limit: 8192"),
        Status(429, message="Request too large for gpt-4o on tokens per min (TPM)"),
        Status(413),
    ],
)
async def test_too_long(fault, provider, model):
    provider.default = fault
    error = await failure(model)
    assert (error.too_long, error.retryable) == (True, False)


async def test_too_long_inside_a_stream(provider, model):
    provider.default = Raw([{"error": {"code": 400, "message": "the request exceeds the available context size"}}])
    assert (await failure(model, on_text=print)).too_long


async def test_a_silent_provider_times_out(provider, on_text):
    provider.default = Turn("Late", hold=Hold())
    error = await failure(models(slow=provider.settings | {"timeout": 0.1}).get("slow/m"), on_text=on_text)
    assert error.retryable


async def test_errors_hold_no_secrets(provider, dead_url):
    echoed = await failure(models(a={"base_url": provider.url, "api_key": "sk-wrong-secret"}).get("a/m"))
    assert "Unknown key" in str(echoed) and "sk-wrong-secret" not in str(echoed)
    unreachable = await failure(models(a={"base_url": dead_url.replace("//", "//me:hunter2@")}).get("a/m"))
    assert unreachable.retryable and "can't be reached" in str(unreachable) and "hunter2" not in str(unreachable)
    pasted = await failure(models(a={"base_url": provider.url, "api_key": "sk-one\nsk-two"}).get("a/m"))
    assert not pasted.retryable and "sk-one" not in str(pasted)


async def test_the_fallback_url_is_found_once_for_all_of_a_providers_models(provider, on_text):
    with ScriptedProvider("another-regions-key") as wrong:
        registry = models(acme=provider.settings | {"base_url": wrong.url, "fallback_base_url": provider.url})
        for name in ("acme/a", "acme/a", "acme/b"):
            await registry.get(name).complete(ask(), on_text)
        assert (len(wrong.requests), len(provider.requests)) == (1, 3)


async def test_the_fallback_url_is_for_a_wrong_endpoint_only(provider, dead_url):
    down = models(acme=provider.settings | {"base_url": dead_url, "fallback_base_url": provider.url}).get("acme/m")
    assert (await down.complete(ask())).message["content"] == "Done."
    with ScriptedProvider() as busy:
        busy.default = Status(429)
        model = models(acme=busy.settings | {"fallback_base_url": provider.url}).get("acme/m")
        assert (await failure(model)).retryable
    assert len(provider.requests) == 1


async def test_a_provider_is_held_to_its_limit_and_a_cancelled_call_frees_its_place(provider):
    prompt = provider.script(Turn("Held", hold=(hold := Hold())))
    registry = models(acme=provider.settings | {"max_concurrency": 2}, other=provider.settings)
    calls = [asyncio.create_task(registry.get(f"acme/m{n}").complete(ask(prompt))) for n in range(4)]
    await asyncio.to_thread(provider.wait_for_requests, prompt, 2)
    await registry.get("other/m").complete(ask())
    assert len(provider.requests_for(prompt)) == 2
    calls[0].cancel()
    await asyncio.to_thread(provider.wait_for_requests, prompt, 3)
    hold.release()
    assert [reply.message["content"] for reply in await asyncio.gather(*calls[1:])] == ["Held"] * 3
