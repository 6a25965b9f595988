"""A model that plays a script, given as JSON in the user's message.

    script(call("refund", order="A-1", amount=5), say("Refunded."))

Its place in the script comes from the conversation alone, so any process can continue a run. Past the script's end
it answers as `results()` does. It repeats a message that is no script.
"""

import json

_KEY = "script"


def script(*turns):
    """The user's message that makes `model` play these turns."""
    return json.dumps({_KEY: turns})


def say(text):
    return {"text": text}


def call(tool, /, **arguments):
    return {"calls": [{"name": tool, "arguments": json.dumps(arguments)}]}


def calls(*turns):
    """Several `call`s in one turn."""
    return {"calls": [one for turn in turns for one in turn["calls"]]}


def results():
    """Answer with a JSON list of every tool result that the model was sent since the script."""
    return {"show": "results"}


def transcript():
    """Answer with all that the model was sent, as JSON: `{"messages": [...], "tools": [...]}`."""
    return {"show": "transcript"}


def fail(message):
    return {"raise": message}


async def model(messages, tools):
    start = max(index for index, message in enumerate(messages) if message["role"] == "user")
    turns = _turns(messages[start]["content"])
    since = messages[start + 1 :]
    played = sum(message["role"] == "assistant" for message in since)
    match turns[played] if played < len(turns) else results():
        case {"calls": wanted}:
            tool_calls = [
                {"id": f"call_{played}_{index}", "type": "function", "function": function}
                for index, function in enumerate(wanted)
            ]
            return {"role": "assistant", "content": None, "tool_calls": tool_calls}
        case {"text": text}:
            return _answer(text)
        case {"show": "results"}:
            return _answer(json.dumps([message["content"] for message in since if message["role"] == "tool"]))
        case {"show": "transcript"}:
            return _answer(json.dumps({"messages": messages, "tools": tools}))
        case {"raise": message}:
            raise RuntimeError(message)
        case turn:
            raise ValueError(f"not a turn of a script: {turn!r}")


def _turns(content):
    try:
        return json.loads(content)[_KEY]
    except (ValueError, TypeError, KeyError):
        return [say(content)]


def _answer(text):
    return {"role": "assistant", "content": text}
