"""DBOS, with a workflow started directly, which is faster than through its queue."""

import asyncio
import contextlib

from dbos import DBOS

from benchmarks import meters, workload


@DBOS.step()
async def model(messages):
    n = workload.next_call([message["content"] for message in messages if message["role"] == "tool"])
    if n is None:
        return {"role": "assistant", "content": workload.ANSWER}
    return {"role": "assistant", "content": None, "call": {"id": "call", "name": "lookup", "arguments": {"n": n}}}


@DBOS.step()
async def lookup(call):
    return {"role": "tool", "tool_call_id": call["id"], "content": workload.RECORD}


@DBOS.workflow()
async def converse(question):
    messages = [{"role": "user", "content": question}]
    while "call" in (reply := await model(messages)):
        messages += [reply, await lookup(reply["call"])]
    return reply["content"]


@DBOS.step()
async def nothing(n):
    return n


@DBOS.workflow()
async def count(steps):
    return [await nothing(n) for n in range(steps)]


async def w(url, runs):
    return await _drive(url, runs, converse, workload.QUESTION, workload.ANSWER)


async def workflow(url, runs, steps):
    return await _drive(url, runs, count, steps, list(range(steps)))


async def _drive(url, runs, function, given, wanted):
    async def one():
        handle = await DBOS.start_workflow_async(function, given)
        workload.expect(await handle.get_result(polling_interval_sec=0.01), wanted)

    async with launched(url):
        return await meters.drive(one, url, runs)


@contextlib.asynccontextmanager
async def launched(url):
    DBOS(config={"name": "benchmark", "system_database_url": url, "enable_otlp": False, "log_level": "ERROR"})
    DBOS.launch()
    try:
        yield
    finally:
        await asyncio.to_thread(DBOS.destroy)
