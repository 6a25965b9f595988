"""Requests, replies, streams and faults in the shapes that OpenAI-compatible servers use.

They were written from the providers' documented formats. None was captured from a hosted provider.
"""

import json

from perdure.models.base import ModelRequest
from tests.models.helpers import LOOKUP, ask
from tests.support.provider import Drop, Raw, Status, Turn

USAGE = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
DETAILED = USAGE | {
    "prompt_tokens_details": {"cached_tokens": 600, "audio_tokens": 0},
    "completion_tokens_details": {"reasoning_tokens": 60},
}
SIGNATURE = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}


def call(arguments='{"order": "A-1"}', name="lookup", **more):
    return {"id": "call_1", "type": "function", "function": {"name": name, "arguments": arguments}, **more}


def completion(reason="stop", usage=USAGE, beside=None, **message):
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason, **(beside or {})}
    return Raw(
        {"id": "c", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice], "usage": usage}
    )


def chunk(reason=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": reason}
    return {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}


def stream(*chunks, reason="stop", usage=USAGE):
    return Raw([*chunks, chunk(reason), chunk() | {"choices": [], "usage": usage}, "[DONE]"])


def framed(form, end="data: [DONE]\n\n"):
    return Raw("".join(form % json.dumps(each) for each in (chunk(content="Hi"), chunk("stop"))) + end)


_PACKED = {"tool_uses": [{"recipient_name": "functions.lookup", "parameters": {"order": n}} for n in "AB"]}

REPLIES = {
    "text": completion(content="Hello, wörld \x00 😀"),
    "openai's empty fields": completion(content="Hi", refusal=None, annotations=[], usage=DETAILED),
    "vllm's empty fields": completion(content="Hi", tool_calls=[], reasoning_content=None, audio=None),
    "ollama's empty reasoning": completion(content="Hi", reasoning=""),
    "deepseek's empty reasoning": completion(content="", reasoning_content="", tool_calls=[call(index=0)]),
    "reasoning": completion(content="Hi", reasoning="Hm.", reasoning_details=[{"type": "reasoning.text", "text": "a"}]),
    "reasoning content": completion(content="<think>a</think>b", reasoning_content="Hm."),
    "think tags": completion(content="<think>Hm.</think>\n\nFour."),
    "thinking tags": completion(content="<thinking>Hm.</thinking>Four."),
    "an open think tag": completion(content="<think>Hm."),
    "thinking blocks": completion(
        content="a", thinking_blocks=[{"type": "thinking", "thinking": "b", "signature": "c"}]
    ),
    "a gateway's fields": completion(content="a", provider_specific_fields={"thought_signatures": ["c"], "own": 1}),
    "a refusal": completion(content=None, refusal="No."),
    "calls": completion("tool_calls", content=None, tool_calls=[call(), call("", **SIGNATURE)]),
    "calls that end in stop": completion(content=None, tool_calls=[call()]),
    "broken arguments": completion("tool_calls", content=None, tool_calls=[call('{"order": ')]),
    "packed calls": completion("tool_calls", tool_calls=[call(json.dumps(_PACKED), "multi_tool_use.parallel")]),
    "half a surrogate pair": completion(content="a\ud800b"),
    "no reason": completion(None, content="Hi"),
    "cut off": completion("length", content="Ha"),
    "an unknown reason": completion("never_seen_before", content="Ha"),
    "a gateway's reason": completion(content="Ha", beside={"native_finish_reason": "MAX_TOKENS"}),
    "no usage": completion(content="Hi", usage=None),
    "deepseek's usage": completion(content="Hi", usage=USAGE | {"prompt_cache_hit_tokens": 640}),
    "an image": completion(content=None, images=[PICTURE | {"index": 0}]),
}

STREAMS = {
    "text": Turn("Hello, wörld \x00 😀, in several pieces"),
    "null fields": stream(chunk(role="assistant", content="", refusal=None), chunk(content="Hi"), usage=DETAILED),
    "azure's first chunk": stream(chunk() | {"choices": [], "prompt_filter_results": []}, chunk(content="Hi")),
    "reasoning": stream(chunk(reasoning_content="H"), chunk(reasoning_content="m."), chunk(content="Hi")),
    "think tags": stream(chunk(content="<thi"), chunk(content="nk>Hm.</think>\n"), chunk(content="Four.")),
    "a split emoji": stream(chunk(tool_calls=[call('"\ud83d', index=0)]), chunk(tool_calls=[call('\ude00"', index=0)])),
    "calls": stream(
        chunk(tool_calls=[call("", index=0, **SIGNATURE)]),
        chunk(tool_calls=[{"index": 0, "id": None, "function": {"name": None, "arguments": "{}"}}]),
        reason="tool_calls",
    ),
    "cut off": stream(chunk(content="Ha"), reason="length"),
    "no usage": stream(chunk(content="Hi"), usage=None),
    "no last event": framed("data: %s\n\n", end=""),
    "crlf": framed("data: %s\r\n\r\n"),
    "cr": framed("data: %s\r\r"),
    "no space": framed("data:%s\n\n"),
    "comments and names": framed(": waiting\n\nevent: message\ndata: %s\n\n"),
    "several lines": framed("data: \ndata: %s\n\n"),
}

FAULTS = {
    **{str(status): Status(status) for status in (400, 401, 402, 403, 404, 408, 413, 422, 429, 500, 503)},
    "retry after": Status(429, {"Retry-After": "7"}),
    "no credit": Status(429, message="You exceeded your current quota.", code="insufficient_quota"),
    "too long": Status(400, code="context_length_exceeded"),
    "too long for tgi": Status(422, message="`inputs` tokens + `max_new_tokens` must be <= 4096"),
    "too long for cerebras": Status(400, message="Current length is 9000 while limit is 8192"),
    "too long for gpt-5": Status(400, message="Input tokens exceed the configured limit of 272000 tokens."),
    "google's list": Raw('[{"error": {"code": 429, "details": [{"retryDelay": "12s"}]}}]', 429),
    "a gateway's page": Raw("<html>Bad gateway</html>", 502),
    "a page with 200": Raw("<html>Sign in</html>"),
    "an empty body": Raw(""),
    "no choices": Raw({"choices": []}),
    "no message": Raw({"choices": [{"finish_reason": "stop"}]}),
    "an error with 200": Raw({"error": {"code": 502, "message": "The upstream is down"}}),
    "an error in a stream": Raw([chunk(content="Ha"), {"error": {"message": "overloaded"}}]),
    "a refusal in a stream": Raw([{"error": {"code": 400, "message": "no such parameter"}}]),
    "a cut connection": Drop(),
    "an early end": Drop(clean=True),
    "broken off": Turn("Half", finish_reason="error"),
}

_EARLIER = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "Wörld \x00\udfff"}, PICTURE]},
    {"role": "assistant", "content": None, "tool_calls": [call(**SIGNATURE)], "reasoning_content": "Hm."},
    {"role": "tool", "tool_call_id": "call_1", "content": "shipped"},
    {"role": "assistant", "content": None, "reasoning_content": "Hm.", "served_by": "another"},
    {"role": "user", "content": "And?", "name": "ann"},
]
_SAMPLING = {
    "temperature": 0,
    "top_p": 0.5,
    "max_tokens": 9,
    "seed": 1,
    "stop": ["."],
    "frequency_penalty": 0.1,
    "presence_penalty": 0.1,
    "tool_choice": "required",
    "parallel_tool_calls": False,
}

REQUESTS = {
    "a conversation": ModelRequest(_EARLIER, [LOOKUP]),
    "sampling": ask(tools=[LOOKUP], params=_SAMPLING),
    "choices with no tools": ask(params={"tool_choice": "auto", "max_completion_tokens": 9, "stop": "."}),
    "a null": ask(params={"temperature": None}),
    "extras": ask(params={"extra_body": {"own": {"a": 1}}, "extra_headers": {"X-Team": "a"}, "timeout": 30}),
    "a number in a header": ask(params={"extra_headers": {"X-Team": 7}}),
    "another authorization": ask(params={"extra_headers": {"authorization": "Token own"}}),
    "a schema": ask(output_schema={"type": "object", "properties": {"total": {"type": "number"}}}),
    "a tool with no parameters": ask(tools=[{"type": "function", "function": {"name": "now"}}]),
    "a tenant's key": ask(api_key="the-tenants"),
}
