"""CPU for one model call on loopback, each way that it can be made: python -m benchmarks.model_calls"""

import asyncio
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import aiohttp
import httpx

from benchmarks import workload
from benchmarks.lab import model_server
from benchmarks.report import figure
from perdure.models import host
from perdure.models.base import ModelRequest
from perdure.models.registry import Models
from perdure.spec.provider import ProviderSpec

PASSES, CALLS = 3, 30
MESSAGES, TOOLS = [{"role": "user", "content": workload.QUESTION}], workload.TOOLS[:1]


async def with_aiohttp(session, url, stream):
    request = {"messages": MESSAGES, "tools": TOOLS, "stream": stream}
    async with session.post(f"{url}/chat/completions", json=request) as response:
        await response.read()


async def with_httpx(client, url, stream):
    await client.post(f"{url}/chat/completions", json={"messages": MESSAGES, "tools": TOOLS, "stream": stream})


async def with_perdure(model, params, stream):
    await model.complete(ModelRequest(MESSAGES, TOOLS, params), len if stream else None)


async def with_litellm(url, stream):
    litellm = host.library()
    response = await litellm.acompletion(
        "openai/r", MESSAGES, tools=TOOLS, stream=stream, api_base=url, api_key="unused"
    )
    if stream:
        litellm.stream_chunk_builder([chunk async for chunk in response])


async def cpu_ms(call):
    await call()
    began = time.process_time()
    for _ in range(CALLS):
        await call()
    return (time.process_time() - began) * 1000 / CALLS


async def main(url):
    model = Models({"local": ProviderSpec(base_url=url, api_key="unused")}, {}).get("local/r")
    async with aiohttp.ClientSession() as session, httpx.AsyncClient(trust_env=False) as client:
        ways = {
            "aiohttp alone, with the reply unread": partial(with_aiohttp, session, url),
            "httpx alone, with the reply unread": partial(with_httpx, client, url),
            "Perdure, direct": partial(with_perdure, model, {}),
            # Only litellm knows `metadata`, so the call goes through it.
            "Perdure, through litellm": partial(with_perdure, model, {"metadata": {}}),
            "litellm alone": lambda stream: host.run(with_litellm(url, stream)),
        }
        passes = [
            {name: [await cpu_ms(partial(way, stream)) for stream in (False, True)] for name, way in ways.items()}
            for _ in range(PASSES)
        ]
    print("| Way | Plain, ms | 100 chunks, ms |\n|---|---|---|")
    for name in ways:
        plain, streamed = map(statistics.median, zip(*(each[name] for each in passes), strict=True))
        print(f"| {name} | {figure(plain)} | {figure(streamed)} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, model_server(Path(folder)) as address:
        asyncio.run(main(address))
