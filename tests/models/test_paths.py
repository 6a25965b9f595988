"""A direct call and a call through litellm send the same request, and give the same result."""

import copy
import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from perdure.models import catalog, host, incoming, through_litellm
from perdure.models.base import ModelError, ModelRequest
from perdure.models.paths import Paths
from perdure.models.routes import resolve
from perdure.models.vendors import OPENAI_COMPATIBLE, SERVICES
from tests.models import recorded
from tests.models.helpers import LOOKUP, ask, models

HEADERS = ("authorization", "content-type", "openai-organization", "openai-project", "x-team")


@pytest.fixture
async def litellm():
    return await host.call(host.library)


@pytest.fixture
def by_litellm(monkeypatch):
    """The calls that went through litellm."""
    calls, chat = [], through_litellm.chat
    monkeypatch.setattr(through_litellm, "chat", lambda *arguments: calls.append(arguments) or chat(*arguments))
    return calls


@pytest.fixture
def registry(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", provider.api_key)
    return lambda: models(acme=provider.settings, deepseek=provider.settings)


@pytest.fixture
def both(provider, registry, by_litellm, monkeypatch):
    """Makes a call each way, and returns what was sent and what came of it."""

    async def once(name, request, streamed):
        pieces, before = [], copy.deepcopy(request)
        try:
            result = await registry().get(name).complete(request, pieces.append if streamed else None)
        except ModelError as error:
            result = (type(error), error.retryable, error.retry_after, error.too_long)
        assert request == before
        [sent], provider.requests[:] = provider.requests, []
        return sent.path, sent.body, [sent.headers.get(name) for name in HEADERS], "".join(pieces), result

    async def call(name, request, streamed=False):
        by_litellm.clear()
        straight = await once(name, request, streamed)
        assert not by_litellm
        with monkeypatch.context() as patch:
            patch.setattr(Paths, "goes_straight", lambda *_: False)
            through = await once(name, request, streamed)
        assert by_litellm
        return straight, through

    return call


@pytest.mark.parametrize("case", recorded.REPLIES)
async def test_replies(case, provider, both):
    provider.default = recorded.REPLIES[case]
    straight, through = await both("acme/gpt-4o", ask(tools=[LOOKUP]))
    assert straight == through
    assert not isinstance(straight[-1], tuple)


@pytest.mark.parametrize("case", recorded.STREAMS)
async def test_streams(case, provider, both):
    provider.default = recorded.STREAMS[case]
    straight, through = await both("acme/gpt-4o", ask(tools=[LOOKUP]), streamed=True)
    assert straight == through
    assert straight[-1].message["content"] == (straight[-2] or None)


@pytest.mark.parametrize("case", recorded.FAULTS)
async def test_faults(case, provider, both, on_text):
    provider.default = recorded.FAULTS[case]
    straight, through = await both("acme/m", ask(), streamed=bool(on_text))
    assert straight == through
    assert isinstance(straight[-1], tuple)


@pytest.mark.parametrize("name", ["acme/m", "openai/gpt-4o"])
@pytest.mark.parametrize("case", recorded.REQUESTS)
async def test_requests(case, name, provider, both):
    provider.default, provider.api_key = recorded.REPLIES["text"], None
    provider._own_fields |= {"reasoning_content", "extra_content"}
    straight, through = await both(name, recorded.REQUESTS[case])
    assert straight == through


async def test_openais_account_is_named_to_openai_alone(provider, registry, both, monkeypatch):
    monkeypatch.setenv("OPENAI_ORGANIZATION", "org-1")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj-1")
    straight, through = await both("openai/gpt-4o", ask())
    assert straight == through and {"org-1", "proj-1"} <= set(straight[2])
    await registry().get("acme/m").complete(ask())
    assert "org-1" not in str(provider.requests[0].headers)


async def test_every_model_of_openais_that_goes_straight(both):
    routes = [resolve(f"openai/{name}", {}) for name in catalog._models() if catalog.provider_of(name) == "openai"]
    taken = [(route, paths) for route in routes if (paths := Paths(route)).goes_straight({}, [], [])]
    assert {"gpt-4o", "gpt-4.1-mini", "gpt-5"} <= {route.model for route, _ in taken}
    request = recorded.REQUESTS["sampling"]
    for route, paths in taken:
        params = {name: value for name, value in request.params.items() if paths.passes_on(name)}
        messages = [{"role": "system", "content": "Be brief."}, *request.messages]
        straight, through = await both(route.name, replace(request, messages=messages, params=params))
        assert straight == through, route.name


def said(*parts, role="user"):
    return ModelRequest([*ask().messages, {"role": role, "content": list(parts)}], [])


def with_schema(**schema):
    return ask(tools=[{"type": "function", "function": {"name": "f", "parameters": {"type": "object", **schema}}}])


@pytest.mark.parametrize(
    ("name", "asked"),
    [
        ("acme/m", ask(params={"metadata": {"team": "a"}})),
        ("acme/m", said({"type": "file", "file": {"file_data": "data:application/pdf;base64,JVBERg=="}})),
        ("acme/m", said({"type": "text", "text": "Later.", "cache_control": {"type": "ephemeral"}})),
        ("acme/m", said({"type": "text", "text": "Later."}, role="system")),
        ("openai/o3-mini", ask(params={"max_tokens": 50})),
        ("openai/unheard-of", ask()),
        ("openai/gpt-5.6", ask()),
        ("openai/gpt-4o", with_schema(anyOf=[{"required": ["a"]}, {"required": ["b"]}])),
        ("openai/gpt-4o", with_schema(properties={"a": {"type": "string", "pattern": r"^\p{L}+$"}})),
    ],
)
async def test_what_litellm_changes_is_left_to_it(name, asked, registry, by_litellm):
    assert (await registry().get(name).complete(asked)).message["content"] == "Done."
    assert len(by_litellm) == 1


async def test_litellms_settings_and_variables_are_honoured(provider, registry, litellm, monkeypatch, by_litellm):
    assert [name for name in host._SETTINGS if name not in vars(litellm)] == []
    model = registry().get("acme/m")
    with monkeypatch.context() as patch:
        patch.setattr(litellm, "headers", {"X-Team": "refunds"})
        await model.complete(ask())
    await model.complete(ask())
    assert [request.headers.get("x-team") for request in provider.requests] == ["refunds", None]
    monkeypatch.setenv("SSL_VERIFY", "True")
    await registry().get("acme/m").complete(ask())
    assert len(by_litellm) == 2


USAGES = [
    {"prompt_tokens": 1000, "completion_tokens": 100},
    {
        "prompt_tokens": 300_000,
        "completion_tokens": 900,
        "prompt_tokens_details": {"cached_tokens": 200_000},
        "completion_tokens_details": {"reasoning_tokens": 700},
    },
    {"prompt_tokens": 40_000, "completion_tokens": 10, "prompt_cache_hit_tokens": 64},
    {"prompt_tokens": 5000, "completion_tokens": 10, "cache_creation_input_tokens": 3000},
]


async def test_prices_are_litellms(litellm):
    vendors = {service.listed_as: name for name, service in SERVICES.items() if service.api == OPENAI_COMPATIBLE}
    vendors |= {"openai": "openai", "anthropic": "acme"}
    providers = {"acme": models(acme={"base_url": "http://127.0.0.1:1"})._specs["acme"]}
    wrong, compared = [], 0
    for name, facts in catalog._models().items():
        if facts.get("mode") != "chat" or facts.get("litellm_provider") not in vendors:
            continue
        route = resolve(f"{vendors[facts['litellm_provider']]}/{name.rpartition('/')[2]}", providers)
        if not (listing := route.listing).priced:
            continue
        for usage in USAGES:
            theirs = litellm.cost_per_token(
                listing.name, custom_llm_provider=listing.provider, usage_object=litellm.Usage(**usage)
            )
            compared += 1
            if (ours := incoming._cost(route, usage)) != pytest.approx(sum(theirs)):
                wrong.append((name, json.dumps(usage), ours, sum(theirs)))
    assert compared > 500 and wrong == []


async def test_off_peak_prices_are_litellms(litellm):
    from litellm.cost.shared.utils import generic_cost_per_token

    listing, usage, costs = catalog.find("deepseek", "deepseek-v4-pro"), litellm.Usage(1000, 100), set()
    for hours in range(0, 7 * 24, 5):
        at = datetime(2026, 12, 7, tzinfo=UTC) + timedelta(hours=hours)
        costs.add(ours := listing.cost(1000, 100, at=at))
        assert ours == pytest.approx(sum(generic_cost_per_token(listing.name, usage, "deepseek", current_time=at)))
    assert len(costs) == 2
