"""R through `Agent`, with default settings."""

import contextlib

from benchmarks import desk, meters, sampling, workload
from perdure import Agent


@contextlib.asynccontextmanager
async def _runs(url, model):
    options = {"providers": {"local": {"base_url": model, "api_key": "unused"}}, "database_url": url}
    agent = Agent("local/r", tools=[desk.lookup], **options)
    gated = Agent("local/r", name="gated", tools=[desk.lookup, desk.redirect], approvals={"redirect": True}, **options)

    async def plain():
        run = await agent.run(workload.QUESTION)
        workload.expect(run.error or run.output, workload.ANSWER)

    async def streamed():
        stream = agent.stream(workload.QUESTION)
        workload.expect_streamed([event.data["text"] async for event in stream if event.type == "model.delta"])
        workload.expect(stream.run.output, workload.STREAMED_ANSWER)

    async def approval():
        run = await gated.run(workload.QUESTION)
        workload.expect(run.error or run.status, "waiting")
        run = await gated.resume(run.id, {run.approvals[0].id: True})
        workload.expect(run.error or run.output, workload.ANSWER)

    async with agent, gated:
        yield [plain, streamed, approval]


async def r(url, model, kinds, **size):
    async with _runs(url, model) as runs:
        return await meters.drive_each(runs, kinds, url, **size)


async def profile(url, model, runs):
    """CPU milliseconds a run at 50 at once, by package."""

    async def sampled(one):
        await meters.closed_loop(one, max(2, runs // 6), 50)
        with sampling.by_package() as seconds:
            await meters.closed_loop(one, runs, 50)
        return {package: each * 1000 / runs for package, each in seconds.items()}

    async def w():
        workload.expect((await agent.run(workload.QUESTION)).output, workload.ANSWER)

    async with _runs(url, model) as (plain, streamed, _):
        found = {"R": await sampled(plain), "R, streamed": await sampled(streamed)}
    async with Agent(desk.w, tools=[desk.lookup], database_url=url) as agent:
        return found | {"W": await sampled(w)}
