"""R as a DBOS workflow whose steps call the openai client.

Streamed text reaches the caller in memory. DBOS's own streams would write each piece to the database, which is slower.
"""

import uuid

from dbos import DBOS
from openai import AsyncOpenAI

from benchmarks import meters, workload
from benchmarks.probes.on_dbos import launched, lookup

_PATIENCE = 120


async def r(url, model, kinds, **size):
    client, listeners = AsyncOpenAI(base_url=model, api_key="unused"), {}

    @DBOS.step()
    async def ask(messages, tools):
        completion = await client.chat.completions.create(model="r", messages=messages, tools=tools)
        return completion.choices[0].message.model_dump(exclude_none=True)

    @DBOS.step()
    async def ask_streamed(messages, tools, listener):
        text, calls = [], []
        async for chunk in await client.chat.completions.create(model="r", messages=messages, tools=tools, stream=True):
            for choice in chunk.choices:
                text.append(choice.delta.content or "")
                listeners[listener].append(text[-1])
                calls += [call.model_dump(exclude={"index"}) for call in choice.delta.tool_calls or ()]
        return {"role": "assistant", "content": "".join(text)} | ({"tool_calls": calls} if calls else {})

    @DBOS.workflow()
    async def agent(question, tools, listener=None):
        messages = [{"role": "user", "content": question}]
        offered = workload.TOOLS[:tools]
        while True:
            reply = await (ask_streamed(messages, offered, listener) if listener else ask(messages, offered))
            if not (calls := reply.get("tool_calls")):
                return reply["content"]
            if calls[0]["function"]["name"] == "redirect":
                await DBOS.set_event_async("question", calls[0])
                workload.expect(await DBOS.recv_async("decision", _PATIENCE), "approve")
            messages += [reply, await lookup(calls[0])]

    async def plain():
        handle = await DBOS.start_workflow_async(agent, workload.QUESTION, 1)
        workload.expect(await handle.get_result(polling_interval_sec=0.01), workload.ANSWER)

    async def streamed():
        listeners[listener := str(uuid.uuid4())] = []
        handle = await DBOS.start_workflow_async(agent, workload.QUESTION, 1, listener)
        workload.expect(await handle.get_result(polling_interval_sec=0.01), workload.STREAMED_ANSWER)
        workload.expect_streamed(listeners.pop(listener))

    async def approval():
        handle = await DBOS.start_workflow_async(agent, workload.QUESTION, 2)
        question = await DBOS.get_event_async(handle.workflow_id, "question", _PATIENCE)
        workload.expect(question["function"]["name"], "redirect")
        await DBOS.send_async(handle.workflow_id, "approve", "decision")
        workload.expect(await handle.get_result(polling_interval_sec=0.01), workload.ANSWER)

    async with launched(url):
        return await meters.drive_each([plain, streamed, approval], kinds, url, **size)
