"""A strict OpenAI-compatible provider on loopback, whose model follows scripts.

    with ScriptedProvider() as provider:
        config = {"providers": {"test": provider.settings}, "agents": {"clerk": {"model": "test/any", ...}}}
        prompt = provider.script(
            Turn(calls=[Call("refund", {"order": "A-1"})], faults=[Status(429, {"Retry-After": "1"}), Drop()]),
            Turn("Refunded."),
        )
        ...  # start a run whose input contains `prompt`
        provider.wait_for_requests(prompt, 4)
        assert provider.requests_for(prompt)[-1].tool_results == ["paid"]
        assert provider.refusals == []

A request belongs to the script whose prompt is in its latest user message that has one. Its turn is the number of
assistant messages since then, so a replay, a retry or another process gets the same answer, and many runs can share
a script. Past a script's end, or with no script, `provider.default` answers: a Turn, or a function from the Request
to one. A function can stand for a turn in a script too, and a string is short for `Turn(text)`.

A turn's `faults` are served first, one a request: `Status`, `Drop`, `Raw`, or another Turn, such as `Turn()` for an
empty reply. `Turn(..., hold=Hold())` keeps the request open: `hold.wait_until_reached()`, do something, then
`hold.release()`. A streamed reply is held after its text. `delay` is in seconds.

What a strict provider would refuse gets a 400 and is noted in `refusals`: a call without its result, a result without
its call, empty or repeated ids, null or unknown fields. A wrong key gets a 401, and a conversation of more than
`max_chars` a context-length error. Every reply reports `INPUT_TOKENS` and `OUTPUT_TOKENS` unless its turn has `usage`.
"""

from tests.support.provider.scripted import ScriptedProvider
from tests.support.provider.turns import INPUT_TOKENS, OUTPUT_TOKENS, Call, Drop, Hold, Raw, Request, Status, Turn

__all__ = [
    "INPUT_TOKENS",
    "OUTPUT_TOKENS",
    "Call",
    "Drop",
    "Hold",
    "Raw",
    "Request",
    "ScriptedProvider",
    "Status",
    "Turn",
]
