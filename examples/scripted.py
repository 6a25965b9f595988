"""The examples' stand-in for a model, so that they run with no key. Set MODEL to any litellm model to use that."""

import functools
import json
import os
import sys


def call(tool, /, **arguments):
    """A turn that calls one tool. Add two of them for two calls in one turn."""
    return [{"name": tool, "arguments": json.dumps(arguments)}]


def reply(turn):
    """The assistant's message for a text, or for calls."""
    if isinstance(turn, str):
        return {"role": "assistant", "content": turn}
    calls = [{"id": f"call_{n}", "type": "function", "function": function} for n, function in enumerate(turn)]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def model(*turns):
    """Plays these turns. In a text, `{results}` stands for what the last calls returned."""

    async def play(messages, tools):
        # Its place comes from the conversation, so it is right in whichever process continues the run.
        asked = max(index for index, message in enumerate(messages) if message["role"] == "user")
        replies = [index for index, message in enumerate(messages) if index > asked and message["role"] == "assistant"]
        results = " ".join(message["content"].strip() for message in messages[max(replies, default=asked) + 1 :])
        turn = turns[len(replies)]
        return reply(turn.replace("{results}", results) if isinstance(turn, str) else turn)

    return unless_real(play)


def unless_real(function):
    if real := os.environ.get("MODEL"):
        return real
    _say_so()
    return function


@functools.cache
def _say_so():
    print("(The model is scripted. Set MODEL=openai/gpt-4o, or another, for a real one.)", file=sys.stderr)
