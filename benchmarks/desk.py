"""The plugin behind Perdure's agents in the benchmarks."""

import json
import time

from benchmarks import workload
from perdure import tool


@tool(effect="read")
async def lookup(n: int) -> str:
    """Look up a parcel."""
    return workload.RECORD


@tool
async def redirect(n: int) -> str:
    """Send a parcel elsewhere."""
    return workload.RECORD


@tool
async def stamp() -> str:
    """Say when this started."""
    return repr(time.time())


def calling(name, content=None, **arguments):
    call = {"id": "call", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"role": "assistant", "content": content, "tool_calls": [call]}


def saying(text):
    return {"role": "assistant", "content": text}


async def w(messages, tools):
    n = workload.next_call([message["content"] for message in messages if message["role"] == "tool"])
    return saying(workload.ANSWER) if n is None else calling("lookup", n=n)


async def gated(messages, tools):
    """Answers with the time at which its tool started."""
    return saying(messages[-1]["content"]) if messages[-1]["role"] == "tool" else calling("stamp")


async def sleeper(messages, tools):
    """Sleeps for as many seconds as its input says, and answers with how much longer that took."""
    if messages[-1]["role"] == "tool":
        return saying(repr(time.time() - float(messages[-2]["content"])))
    seconds = float(messages[-1]["content"])
    return calling("sleep", repr(time.time() + seconds), seconds=seconds)
