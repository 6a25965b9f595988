import asyncio
from importlib import import_module

import pytest

from perdure.models import host
from tests.models.helpers import ask, models


@pytest.fixture
async def litellm():
    return await host.call(host.library)


async def test_litellm_prices_a_call_only_for_a_callback(provider, litellm, monkeypatch):
    from litellm.litellm_core_utils.litellm_logging import Logging

    priced, costs, heard, loop = [], [], asyncio.Event(), asyncio.get_running_loop()
    monkeypatch.setattr(Logging, "response_cost_calculator", lambda *_, **__: priced.append(True) or 0.5)
    model = models(acme=provider.settings | {"api": "hosted_vllm"}).get("acme/m")
    await model.complete(ask())
    assert not priced

    async def callback(kwargs, response_obj, start_time, end_time):
        costs.append(kwargs["response_cost"])
        loop.call_soon_threadsafe(heard.set)

    for name in host._SETTINGS:
        if name.endswith(("callback", "callbacks")):  # litellm copies a callback to its other lists
            monkeypatch.setattr(litellm, name, [])
    monkeypatch.setattr(litellm, "success_callback", [callback])
    await models(acme=provider.settings).get("acme/m").complete(ask())
    await heard.wait()
    assert costs[0] == 0.5


async def test_the_callback_that_litellm_adds_for_gemini_is_not_the_programs(litellm, monkeypatch):
    await host.call(import_module, "litellm.llms.vertex_ai.context_caching.vertex_ai_context_caching")
    assert litellm.success_callback == ["cache"]
    assert not host.is_customised()
    monkeypatch.setattr(litellm, "cache", litellm.Cache())
    assert host.is_customised()
