import asyncio
import copy
import threading

import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from pydantic import SecretStr

from perdure.models.base import ModelError, ModelRequest
from perdure.models.registry import Models
from tests.models.helpers import LOOKUP, ask, failure, follow_up


def as_model(given):
    return Models({}, {"mine": given}).get("mine")


def answering(answer):
    async def model(messages, tools):
        if isinstance(answer, BaseException):
            raise answer
        return answer

    return as_model(model)


async def test_a_loose_message_is_made_well_formed():
    loose = {"tool_calls": [{"function": {"name": "lookup", "arguments": {"order": "\ud800"}}}], "audio": None}
    reply = await answering(loose | {"usage": {"input_tokens": 3, "output_tokens": 4, "cost_usd": 0.5}}).complete(ask())
    call = {"id": "", "type": "function", "function": {"name": "lookup", "arguments": '{"order":"\ufffd"}'}}
    assert reply.message == {"role": "assistant", "content": None, "tool_calls": [call]}
    assert (reply.finish_reason, reply.input_tokens, reply.output_tokens, reply.cost_usd) == ("tool_calls", 3, 4, 0.5)


async def test_a_whole_completion_is_accepted_and_its_text_given_once():
    choice = {"message": {"role": "assistant", "content": "Hi", "tool_calls": []}, "finish_reason": "length"}
    texts = []
    model = answering({"choices": [choice], "usage": {"prompt_tokens": 7, "completion_tokens": 1}})
    reply = await model.complete(ask(), texts.append)
    assert (reply.message, texts) == ({"role": "assistant", "content": "Hi"}, ["Hi"])
    assert (reply.finish_reason, reply.input_tokens, reply.cost_usd) == ("length", 7, None)


async def test_a_sync_function_runs_off_the_event_loop():
    reply = await as_model(lambda messages, tools: {"content": threading.current_thread().name}).complete(ask())
    assert reply.message["content"] != threading.current_thread().name


async def test_slow_sync_functions_do_not_wait_for_each_other():
    all_in = threading.Barrier(40, timeout=20)  # more than the loop's own pool ever has

    def slow(messages, tools):
        return {"content": str(all_in.wait())}

    model = as_model(slow)
    replies = await asyncio.gather(*(model.complete(ask()) for _ in range(all_in.parties)))
    assert len({reply.message["content"] for reply in replies}) == all_in.parties


async def test_a_sync_function_that_runs_out_of_replies_fails_rather_than_hangs():
    async with asyncio.timeout(10):
        error = await failure(as_model(lambda messages, tools: next(iter([]))))
    assert "raised StopIteration" in str(error)


async def test_cancelling_a_call_is_no_failure_of_the_model():
    async def stuck(messages, tools):
        await asyncio.Event().wait()

    call = asyncio.create_task(as_model(stuck).complete(ask()))
    await asyncio.sleep(0)
    call.cancel()
    await asyncio.wait([call])
    assert call.cancelled()


async def test_a_functions_finish_reason_means_what_a_providers_does():
    assert (await answering({"content": "Ha", "finish_reason": "max_tokens"}).complete(ask())).finish_reason == "length"


async def test_a_function_cannot_change_the_callers_messages():
    def wreck(value):
        for child in list(value.values() if isinstance(value, dict) else value):
            if isinstance(child, dict | list):
                wreck(child)
        value.clear()

    async def model(messages, tools):
        wreck([messages, tools])
        return {"content": "ok"}

    call = {"id": "1", "type": "function", "function": {"name": "lookup", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "x"},
        {"role": "assistant", "content": None, "tool_calls": [call | {"extra_content": {"a": 1}}]},
        {"role": "assistant", "content": "x", "thinking_blocks": [{"thinking": "y"}]},
    ]
    request = ModelRequest(messages, [copy.deepcopy(LOOKUP)])
    before = copy.deepcopy(request)
    await as_model(model).complete(request)
    assert request == before


async def test_a_long_conversation_is_seen_as_it_is_on_every_turn():
    history, faithful = [], []

    async def meddler(messages, tools):
        faithful.append(messages == history)
        if len(messages) % 3 == 0:
            messages[1]["content"][0]["text"] = "changed"
        messages.pop()
        return {"content": "ok"}

    model = as_model(meddler)
    for turn in range(80):
        history.append({"role": "user", "content": [{"type": "text", "text": str(turn)}]})
        await model.complete(ModelRequest(history, []))
    assert faithful == [True] * 80
    assert [message["content"][0]["text"] for message in history] == [str(turn) for turn in range(80)]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (KeyError("order"), "raised KeyError: 'order'"),
        (SystemExit(1), "raised SystemExit"),
        (asyncio.CancelledError(), "raised CancelledError"),
        (None, "got NoneType"),
        ({"text": "hi"}, "only ['text']"),
        ({"role": "user", "content": "hi"}, "role is 'user'"),
        ({"content": 5}, "content must be a string"),
        ({"choices": []}, "choices"),
        ({"tool_calls": [{"name": "lookup"}]}, "tool_calls[0]"),
        ({"tool_calls": [{"function": {"name": "a", "arguments": {"x": {1}}}}]}, "not JSON"),
        ({"content": "hi", "usage": {"cost_usd": float("nan")}}, "usage.cost_usd"),
        ({"content": "hi", "usage": {"prompt_tokens": -1}}, "usage.prompt_tokens"),
    ],
)
async def test_a_broken_function_fails_for_good_and_says_why(answer, cause):
    error = await failure(answering(answer))
    assert cause in str(error)
    assert not error.retryable


async def test_a_model_error_passes_through():
    raised = ModelError("busy", retryable=True)
    assert await failure(answering(raised)) is raised


class Throttled(Exception):
    status_code = 429


class Clerk(BaseChatModel):
    model_name: str = "gpt-4o"
    key: SecretStr = SecretStr("sk-very-secret")
    seen: list = []  # noqa: RUF012 (pydantic copies it)
    _llm_type = "clerk"

    def bind_tools(self, tools):
        return self.bind(tools=tools)

    def _answer(self, messages, options):
        self.seen.append((messages, options))
        if messages[-1].content == "throttle":
            raise Throttled(f"slow down, {self.key.get_secret_value()}")
        return {
            "content": [{"type": "thinking", "thinking": "Hm", "signature": "s"}, {"type": "text", "text": "Looking"}],
            "usage_metadata": {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100},
        }

    def _generate(self, messages, stop=None, run_manager=None, **options):
        calls = [{"id": "a", "name": "lookup", "args": {"order": "A"}}]
        message = AIMessage(**self._answer(messages, options), tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _stream(self, messages, stop=None, run_manager=None, **options):
        yield ChatGenerationChunk(message=AIMessageChunk(**self._answer(messages, options)))
        for piece in ({"id": "a", "name": "lookup", "args": '{"order":'}, {"args": '"A"}'}):
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[piece | {"index": 0}]))


class Stopping(BaseChatModel):
    ending: dict
    _llm_type = "stopping"

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return ChatResult(generations=[ChatGeneration(message=AIMessage("Half", response_metadata=self.ending))])

    def _stream(self, messages, stop=None, run_manager=None, **options):
        for text in ("Half", ""):  # some gateways repeat the reason in the piece that has the usage
            yield ChatGenerationChunk(message=AIMessageChunk(text, response_metadata=self.ending))


async def test_a_langchain_model_calls_tools_and_gets_its_thinking_back(on_text):
    clerk = Clerk()
    model, request = as_model(clerk), ask(tools=[LOOKUP], params={"temperature": 0})
    reply = await model.complete(request, on_text)
    assert reply.message["content"] == "Looking"
    assert reply.message["tool_calls"][0]["function"] == {"name": "lookup", "arguments": '{"order":"A"}'}
    assert (reply.input_tokens, reply.output_tokens, reply.cost_usd > 0) == (1000, 100, True)
    await model.complete(follow_up(request, reply), on_text)
    (_, earlier, result), options = clerk.seen[-1]
    assert earlier.content[0] == {"type": "thinking", "thinking": "Hm", "signature": "s"}
    assert earlier.tool_calls[0]["id"] == result.tool_call_id == "own_0"
    assert options == {"tools": [LOOKUP], "temperature": 0}


async def test_a_langchain_models_faults_are_classified_without_its_key():
    error = await failure(as_model(Clerk()), ask("throttle"))
    assert error.retryable
    assert "slow down" in str(error)
    assert "sk-very-secret" not in str(error)


@pytest.mark.parametrize(
    ("metadata", "meaning"),
    [
        ({"finish_reason": "MAX_TOKENS"}, "length"),
        ({"stop_reason": "model_context_window_exceeded"}, "length"),
        ({"stopReason": "max_tokens"}, "length"),
        ({"incomplete_details": {"reason": "max_output_tokens"}}, "length"),
        ({"stop_reason": "refusal"}, "content_filter"),
        ({"finish_reason": "SAFETY"}, "content_filter"),
        ({"stopReason": "guardrail_intervened"}, "content_filter"),
        ({"stop_reason": "end_turn"}, "stop"),
        ({}, "stop"),
    ],
)
async def test_a_langchain_reply_that_was_cut_short_is_not_taken_for_whole(metadata, meaning, on_text):
    assert (await as_model(Stopping(ending=metadata)).complete(ask(), on_text)).finish_reason == meaning


async def test_a_langchain_reply_that_broke_off_is_retried(on_text):
    model = as_model(Stopping(ending={"finish_reason": "MALFORMED_FUNCTION_CALL"}))
    assert (await failure(model, on_text=on_text)).retryable
