from dataclasses import replace
from urllib.parse import urlsplit

import pytest
from pydantic import ValidationError

from perdure.models.registry import Models
from perdure.models.vendors import SERVICES, Vendor
from perdure.spec.provider import ProviderSpec
from tests.models.helpers import LOOKUP, ask, failure, models

VENDORS = {
    "aliyun": ("https://dashscope.aliyuncs.com/compatible-mode/v1", "ALIYUN_KEY"),
    "deepseek": ("https://api.deepseek.com/v1", "DEEPSEEK_KEY"),
    "doubao": ("https://ark.cn-beijing.volces.com/api/v3", "DOUBAO_KEY"),
    "hunyuan": ("https://api.hunyuan.cloud.tencent.com/v1", "HUNYUAN_KEY"),
    "lingyi": ("https://api.lingyiwanwu.com/v1", "LINGYI_KEY"),
    "minimax": ("https://api.minimax.chat/v1", "MINIMAX_KEY"),
    "moonshot": ("https://api.moonshot.cn/v1", "MOONSHOT_KEY"),
    "qianfan": ("https://qianfan.baidubce.com/v2", "QIANFAN_KEY"),
    "stepfun": ("https://api.stepfun.com/v1", "STEPFUN_KEY"),
    "zhipu": ("https://open.bigmodel.cn/api/paas/v4", "ZHIPU_KEY"),
}


def test_there_are_twelve_vendors():
    assert set(Vendor) == {*VENDORS, "ollama", "openai"}


@pytest.mark.parametrize("vendor", VENDORS)
async def test_a_vendor_gets_its_own_url_key_and_request(vendor, provider, monkeypatch):
    url, variable = VENDORS[vendor]
    assert SERVICES[vendor].base_url == url
    path = urlsplit(url).path
    monkeypatch.setitem(SERVICES, vendor, replace(SERVICES[vendor], base_url=provider.origin + path))
    for other in {"OPENAI_API_KEY", *(name for _, name in VENDORS.values())} - {variable}:
        monkeypatch.setenv(other, "another-vendors-key")

    error = await failure(models().get(f"{vendor}:m-1"))
    assert variable in str(error)
    assert not error.retryable
    assert provider.requests == []

    monkeypatch.setenv(variable, provider.api_key + "\n")
    for name in (f"{vendor}:m-1", Vendor(vendor).model("m-1"), f"{vendor.upper()}/m-1"):
        await models().get(name).complete(ask(tools=[LOOKUP]))
        assert provider.requests[-1].path == f"{path}/chat/completions"
        assert provider.requests[-1].body == {"model": "m-1", "messages": ask().messages, "tools": [LOOKUP]}


@pytest.mark.parametrize("name", ["openai/gpt-4o", "openai:gpt-4o", "gpt-4o"])
async def test_openai(name, provider, monkeypatch, on_text):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", provider.api_key)
    reply = await models().get(name).complete(ask(), on_text)
    assert provider.requests[0].body["model"] == "gpt-4o"
    assert reply.cost_usd == pytest.approx((20 * 2.5 + 5 * 10) / 1e6)


async def test_openai_under_another_name_has_its_key_from_the_environment(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", provider.api_key)
    await models(work={"api": "openai"}).get("work/gpt-4o").complete(ask())
    assert provider.requests[0].headers["authorization"] == f"Bearer {provider.api_key}"


@pytest.mark.parametrize(
    ("name", "sent"),
    [("ollama/qwen3:4b", "qwen3:4b"), ("ollama:qwen3:4b", "qwen3:4b"), ("ollama:hf.co/a/b:Q4", "hf.co/a/b:Q4")],
)
async def test_ollama(name, sent, provider, monkeypatch):
    provider.api_key = None
    monkeypatch.setenv("OLLAMA_API_BASE", provider.origin)
    assert models().problems(name) == []
    await models().get(name).complete(ask())
    assert (provider.requests[0].path, provider.requests[0].body["model"]) == ("/v1/chat/completions", sent)


@pytest.mark.parametrize("sent", ["openai/gpt-5", "anthropic/claude-x", "gpt-5-codex"])
async def test_a_gateway_gets_the_model_as_written_and_never_openais_key(sent, provider, monkeypatch):
    provider.api_key = None
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-openai-only")
    await models(gateway={"base_url": provider.url}).get(f"gateway/{sent}").complete(ask(tools=[LOOKUP]))
    assert (provider.requests[0].path, provider.requests[0].body["model"]) == ("/v1/chat/completions", sent)
    assert "sk-for-openai-only" not in str(provider.requests[0].headers)


async def test_another_litellm_provider_needs_its_own_key(provider, monkeypatch, on_text):
    monkeypatch.setenv("TOGETHER_AI_API_BASE", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-openai-only")
    model = models().get("together_ai/some/model")
    error = await failure(model)
    assert "TOGETHER" in str(error)
    assert (error.retryable, provider.requests) == (False, [])
    monkeypatch.setenv("TOGETHERAI_API_KEY", provider.api_key)
    assert (await model.complete(ask(), on_text)).message["content"] == "Done."


async def test_a_tenants_key_replaces_the_operators(provider):
    registry = models(acme={"base_url": provider.url, "api_key": "the-operators"})
    request = ask(api_key=provider.api_key)
    assert (await registry.get("acme/m").complete(request)).message["content"] == "Done."
    assert "HTTP 401" in str(await failure(registry.get("acme/m")))
    assert provider.api_key not in repr(request)
    assert [registry.provider_of(name) for name in ("acme/m", "qwen:m", "gpt-4o", "?")] == [
        "acme",
        "aliyun",
        "openai",
        None,
    ]


@pytest.mark.parametrize(
    ("name", "level", "cause"),
    [
        ("", "error", "provider/model"),
        ("openai/", "error", "provider/model"),
        ("no-such-model", "error", "provider/model"),
        ("antropic/claude", "error", "did you mean 'anthropic'"),
        ("python/shop:gone", "error", "no loaded plugin"),
        ("bare/m", "error", "providers.bare needs a base_url"),
        ("odd/m", "error", "providers.odd.api"),
        ("google/gemini-x", "error", "nowhere.json can't be read"),
        ("anthropic/claude-x", "warning", "ANTHROPIC_API_KEY"),
        ("qwen:qwen-max", "warning", "ALIYUN_KEY"),
    ],
)
def test_problems_name_their_cause(name, level, cause):
    registry = models(bare={"api_key": "k"}, odd={"api": "smoke"}, google={"vertex_credentials_file": "nowhere.json"})
    [(found, message)] = registry.problems(name)
    assert found == level
    assert cause in message


def test_only_a_name_that_leads_nowhere_is_lacking():
    registry = Models({}, {"python/shop:clerk": lambda messages, tools: {}, "number": 5})
    assert [bool(registry.lacks(n)) for n in ("python/shop:clerk", "openai/x", "gone/x", "number")] == [0, 0, 1, 1]
    assert registry.get("openai/x") is registry.get("openai/x")


def test_prices_and_windows():
    registry = models(acme={"base_url": "http://127.0.0.1:1/v1", "prices": {"priced": {"input": 1, "output": 2}}})
    known = ["acme/priced", "acme/gpt-4o", "openai:gpt-4o", "deepseek/deepseek-r1", "claude-sonnet-latest"]
    assert all(map(registry.price_known, known))
    assert not any(map(registry.price_known, ["acme/other", "openai/unheard-of", "stepfun/gpt-4o-x", "gone/x"]))
    assert (registry.context_window("openai/gpt-4o"), registry.context_window("acme/other")) == (128_000, None)


def test_settings_are_taken_as_people_type_them():
    spec = ProviderSpec(
        api_key=" sk-abc\n", base_url="http://me:pw@127.0.0.1/v1/chat/completions/", fallback_base_url=""
    )
    assert spec.api_key.get_secret_value() == "sk-abc"
    assert (spec.base_url, spec.fallback_base_url) == ("http://me:pw@127.0.0.1/v1", None)
    assert "sk-abc" not in repr(spec) and "pw" not in repr(spec)
    assert ProviderSpec(api_key="").api_key is None
    with pytest.raises(ValidationError, match="http or https URL"):
        ProviderSpec(base_url="localhost:8080")
