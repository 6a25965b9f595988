"""The floor of R: the same requests with aiohttp, and nothing durable."""

import json

import aiohttp

from benchmarks import meters, workload


async def r(url, model, kinds, **size):
    async with aiohttp.ClientSession() as http:

        async def ask(messages, pieces):
            request = {"model": "r", "messages": messages, "tools": workload.TOOLS[:1], "stream": pieces is not None}
            async with http.post(f"{model}/chat/completions", json=request) as response:
                if pieces is None:
                    return (await response.json())["choices"][0]["message"]
                events = (await response.read()).split(b"\n\n")[:-2]
            deltas = [choice["delta"] for event in events for choice in json.loads(event[6:])["choices"]]
            pieces += (text := [delta.get("content", "") for delta in deltas])
            calls = [call for delta in deltas for call in delta.get("tool_calls", ())]
            return {"role": "assistant", "content": "".join(text), "tool_calls": calls}

        async def converse(pieces=None):
            messages = [{"role": "user", "content": workload.QUESTION}]
            while calls := (reply := await ask(messages, pieces)).get("tool_calls"):
                messages += [reply, {"role": "tool", "tool_call_id": calls[0]["id"], "content": workload.RECORD}]
            return reply["content"]

        async def plain():
            workload.expect(await converse(), workload.ANSWER)

        async def streamed():
            await converse(pieces := [])
            workload.expect_streamed(pieces)

        return await meters.drive_each([plain, streamed], kinds, url, **size)
