import copy
import json

import pytest

from perdure.models.base import ModelRequest
from perdure.models.streams import StreamedReply
from tests.models.helpers import LOOKUP, ask, follow_up, models
from tests.support.provider import Call, Raw, Turn

SIGNATURE = {"extra_content": {"google": {"thought_signature": "c2ln"}}}


async def test_text_usage_and_an_unknown_price(provider, model, on_text):
    reply = await model.complete(ask(provider.script("Hello, wörld \x00")), on_text)
    assert reply.message == {"role": "assistant", "content": "Hello, wörld \x00"}
    assert (reply.finish_reason, reply.input_tokens, reply.output_tokens, reply.cost_usd) == ("stop", 20, 5, None)


async def test_streamed_text_arrives_in_order_however_repetitive(provider, model):
    text, pieces = "=" * 900 + " the end", []
    reply = await model.complete(ask(provider.script(text)), pieces.append)
    assert len(pieces) > 100
    assert "".join(pieces) == reply.message["content"] == text


@pytest.mark.parametrize("call_id", ["", "same"])
async def test_calls_with_one_id_stay_apart(call_id, provider, model, on_text):
    calls = [Call("lookup", {"order": order}, id=call_id) for order in "AAB"]
    reply = await model.complete(ask(provider.script(Turn(calls=calls)), [LOOKUP]), on_text)
    assert [json.loads(call["function"]["arguments"])["order"] for call in reply.message["tool_calls"]] == list("AAB")


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_content": "Let me see."},
        {"reasoning": "Hm.", "reasoning_details": [{"type": "reasoning.encrypted", "data": "eHl6", "index": 0}]},
        {"thinking_blocks": [{"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}]},
        {"provider_specific_fields": {"thought_signatures": ["c2ln"]}},
        SIGNATURE,
    ],
)
async def test_a_providers_own_fields_go_back_unchanged(fields, provider, model, on_text):
    request = ask(provider.script(Turn(calls=[Call("lookup", fields=SIGNATURE)], fields=fields)), [LOOKUP])
    second = follow_up(request, await model.complete(request, on_text))
    before = copy.deepcopy(second)
    await model.complete(second, on_text)
    call = {"id": "own_0", "type": "function", "function": {"name": "lookup", "arguments": "{}"}, **SIGNATURE}
    assert {"content": None} | provider.requests[1].messages[1] == {
        "role": "assistant",
        "content": None,
        "tool_calls": [call],
        **fields,
    }
    assert second == before


async def test_another_provider_is_not_sent_those_fields(provider, model):
    turn = Turn(calls=[Call("lookup", fields=SIGNATURE)], fields={"reasoning_content": "Hm."})
    request = ask(provider.script(turn), [LOOKUP])
    second = follow_up(request, await model.complete(request))
    await models(other=provider.settings).get("other/m").complete(second)
    sent = json.dumps(provider.requests[1].messages)
    assert "own_0" in sent and "reasoning_content" not in sent and "extra_content" not in sent


async def test_broken_arguments_reach_the_engine_as_they_are(provider, model, on_text):
    request = ask(provider.script(Turn(calls=[Call("lookup", '{"order": ')])), [LOOKUP])
    reply = await model.complete(request, on_text)
    assert reply.message["tool_calls"][0]["function"]["arguments"] == '{"order": '


async def test_empty_and_cut_off_replies_are_left_to_the_engine(provider, model, on_text):
    empty = await model.complete(ask(provider.script(Turn())), on_text)
    cut = await model.complete(ask(provider.script(Turn("Half", finish_reason="length"))), on_text)
    assert (empty.message, cut.finish_reason) == ({"role": "assistant", "content": None}, "length")
    await model.complete(ModelRequest([*ask().messages, empty.message, *ask().messages], []))


async def test_lone_surrogates_pass_in_neither_direction(provider, model, on_text):
    provider.default = Turn("a\ud800b")
    reply = await model.complete(ask("c\udfffd"), on_text)
    assert (provider.requests[0].texts("user"), reply.message["content"]) == (["c\ufffdd"], "a\ufffdb")


async def test_a_leading_think_block_is_reasoning(provider, model, on_text):
    reply = await model.complete(ask(provider.script("<think>Two and two.</think>Four, <think> said.")), on_text)
    assert (reply.message["reasoning_content"], reply.message["content"]) == ("Two and two.", "Four, <think> said.")


async def test_config_prices_win_and_count_cached_tokens(provider, on_text):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 600}}
    provider.default = Turn("ok", usage=usage)
    prices = {"gpt-4o": {"input": 10, "output": 30, "cached_input": 1}}
    registry = models(own=provider.settings | {"prices": prices}, openai=provider.settings)
    own, listed = [await registry.get(name).complete(ask(), on_text) for name in ("own/gpt-4o", "openai/gpt-4o")]
    assert own.cost_usd == pytest.approx((400 * 10 + 600 * 1 + 100 * 30) / 1e6)
    assert listed.cost_usd == pytest.approx((400 * 2.5 + 600 * 1.25 + 100 * 10) / 1e6)


@pytest.mark.parametrize(
    "name", ["aliyun/qwen3-coder-plus", "deepseek/deepseek-r1", "zhipu/glm-5", "moonshot/kimi-latest"]
)
async def test_a_known_price_gives_a_cost(name, provider):
    registry = models(**{name.partition("/")[0]: provider.settings})
    assert registry.price_known(name)
    assert (await registry.get(name).complete(ask())).cost_usd > 0


async def test_missing_usage_is_estimated(provider, model):
    provider.default = Raw(
        {"choices": [{"message": {"role": "assistant", "content": "y" * 400}, "finish_reason": "stop"}]}
    )
    reply = await model.complete(ask("x" * 4000))
    assert 1000 <= reply.input_tokens < 1050 and 100 <= reply.output_tokens < 120


def assembled(*deltas):
    reply = StreamedReply(lambda text: None)
    for delta in deltas:
        reply.add({"choices": [{"delta": delta}]})
    return reply.message()


def piece(arguments, name="f", **more):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **more}]}


@pytest.mark.parametrize(
    ("deltas", "arguments"),
    [
        ([piece('{"a":1}', id="x"), piece('{"a":2}', id="y")], ['{"a":1}', '{"a":2}']),
        ([piece('{"a":1}', index=0), piece('{"a":1}', index=0)], ['{"a":1}', '{"a":1}']),
        ([piece('{"a"', index=0, id="x"), piece(":1}", index=0, id="x"), piece("", index=0, id="x")], ['{"a":1}']),
        ([piece("[", index=0), piece("{", index=1), piece("]", "", index=0), piece("}", "", index=1)], ["[]", "{}"]),
        ([piece('"\ud83d', index=0), piece('\ude00"', None, index=0)], ['"😀"']),
    ],
)
def test_the_ways_in_which_servers_stream_calls(deltas, arguments):
    assert [call["function"]["arguments"] for call in assembled(*deltas)["tool_calls"]] == arguments


@pytest.mark.parametrize("text", ["<", "<thin air", " <think>never closed", "\n\nplain"])
def test_text_that_only_looks_like_thinking_is_kept(text):
    assert assembled(*({"content": letter} for letter in text))["content"] == text
