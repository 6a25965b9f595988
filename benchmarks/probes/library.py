"""Perdure through `Agent`."""

import base64
import gc
import random
import time

import psutil

from benchmarks import desk, meters, workload
from perdure import Agent, tool


def _one_w(agent):
    async def one():
        run = await agent.run(workload.QUESTION)
        workload.expect(run.error or run.output, workload.ANSWER)

    return one


async def w(url, runs, profile=None):
    async with Agent(desk.w, tools=[desk.lookup], database_url=url) as agent:
        return await meters.drive(_one_w(agent), url, runs, profile)


async def memory(url, marks):
    """Resident megabytes after each of these numbers of runs."""
    done, megabytes = 0, []
    async with Agent(desk.w, tools=[desk.lookup], database_url=url) as agent:
        for mark in marks:
            await meters.closed_loop(_one_w(agent), mark - done, 50)
            gc.collect()
            done = mark
            megabytes.append(psutil.Process().memory_info().rss / 1e6)
    return megabytes


async def long_runs(url, steps, runs):
    """Runs in which each model reply and each tool result is 1 KB of noise."""
    noise, replies = random.Random(0), []

    def kilobyte():
        return base64.b64encode(noise.randbytes(768)).decode()

    @tool(effect="read")
    async def fetch(n: int) -> str:
        """Fetch a page."""
        return kilobyte()

    async def model(messages, tools):
        return replies.pop()

    async def seconds_for(steps):
        replies[:] = [
            desk.saying(workload.ANSWER),
            *(desk.calling("fetch", kilobyte(), n=n) for n in range(steps // 2)),
        ]
        began = time.perf_counter()
        run = await agent.run(workload.QUESTION)
        seconds = time.perf_counter() - began
        workload.expect(run.error or run.output, workload.ANSWER)
        workload.expect(sum(not step.is_error for step in await agent.steps(run.id)), steps + 1)
        return seconds

    async with Agent(model, tools=[fetch], max_iterations=steps, database_url=url) as agent:
        await seconds_for(2)
        before = meters.stored_bytes(url)
        seconds = sum([await seconds_for(steps) for _ in range(runs)])
    return {"stored_kb": (meters.stored_bytes(url) - before) / runs / 1000, "step_ms": seconds * 1000 / runs / steps}
