"""Workloads W and R: four model turns and three read-only tool calls, all instant. Peers import this too.

In W the model is a function. In R it is behind an OpenAI-compatible API, in another process.
"""

import hashlib

QUESTION = "Fetch the three parcels and tell me how they are doing."
ANSWER = "The three parcels are on their way, and on time."
CALLS = 3
RECORD = hashlib.shake_128(b"parcel").hexdigest(100)
"""A tool's result, 200 characters."""


def expect(got, wanted):
    if got != wanted:
        raise AssertionError(f"a run gave {got!r}, not {wanted!r}")


def next_call(results):
    """The number to look up, given the tool results so far. None means that the model answers."""
    expect(results, [RECORD] * len(results))
    return len(results) if len(results) < CALLS else None


PIECES = [f"word{n:02} " for n in range(100)]
"""Each streamed reply of R has this text, one piece to a chunk, before its call if it makes one."""
STREAMED_ANSWER = "".join(PIECES)
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": description,
            "parameters": {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]},
        },
    }
    for name, description in (("lookup", "Look up a parcel."), ("redirect", "Send a parcel elsewhere."))
]
"""R offers the first. The run with an approval offers both, and its second call is to `redirect`."""


def expect_streamed(pieces):
    """The caller of a streamed run got the text of all four replies."""
    expect("".join(pieces), STREAMED_ANSWER * (CALLS + 1))
