"""A scripted stand-in for a model, so that these examples run with no key."""

import sys


def call(tool, /, **arguments):
    return {"tool_calls": [{"function": {"name": tool, "arguments": arguments}}]}


def model(*turns):
    """Plays these turns, each for 100 tokens. A turn is text, a call, or a function of the messages."""
    print("(The model is scripted.)", file=sys.stderr)
    left = iter(turns)

    async def play(messages, tools):
        turn = next(left)
        turn = turn(messages) if callable(turn) else turn
        return ({"content": turn} if isinstance(turn, str) else turn) | {"usage": {"input_tokens": 100}}

    return play
