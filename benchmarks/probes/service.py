"""Works on a service's database as its API does, without the HTTP."""

import asyncio
import contextlib

from benchmarks import meters, workload
from perdure.requests import Decision, RunRequest
from perdure.runs import claims, deciding, reading
from perdure.runtime import SERVICE_QUEUE, Runtime
from perdure.settings import load_settings
from perdure.spec.loader import load_config
from perdure.tenants.principal import Principal

WHO = Principal("default", "benchmark", frozenset({"admin"}))
PATIENCE = 120


def open_runtime(url, config, queue=SERVICE_QUEUE):
    return Runtime.open(load_config(config), load_settings(database_url=url), queue=queue)


async def _submit(runtime, agent, text=workload.QUESTION):
    return (await runtime.submit(WHO, RunRequest(agent=agent, input=text)))[0]


async def _settled(runtime, agent):
    return await runtime.wait(WHO, (await _submit(runtime, agent)).id, PATIENCE)


async def originals(url, config):
    """The ids of real runs to copy: one parked, one approved and finished, and one finished W."""
    async with open_runtime(url, config) as runtime, runtime.working():
        parked, approved, finished = [await _settled(runtime, agent) for agent in ("gated", "gated", "w")]
        await runtime.database.transact(deciding.decide, WHO, approved.approvals[0].id, Decision(decision="approve"))
        approved = await runtime.wait(WHO, approved.id, PATIENCE)
    workload.expect((parked.status, approved.status, finished.output), ("waiting", "completed", workload.ANSWER))
    return {"parked": parked.id, "approved": approved.id, "finished": finished.id}


async def enqueue(url, config, agent, runs, queue=SERVICE_QUEUE, text=workload.QUESTION):
    async with open_runtime(url, config, queue) as runtime:
        await meters.closed_loop(lambda: _submit(runtime, agent, text), runs, 10)


class _Undo(Exception):
    pass


async def reads(url, config, times, claiming):
    """Milliseconds, p50, for the first page of the inbox and of the run list, and for a claim of ten runs."""
    async with open_runtime(url, config) as runtime:
        database, wanted = runtime.database, claims.Wanted(SERVICE_QUEUE)

        async def inbox():
            workload.expect(len((await reading.list_approvals(database, WHO, "pending")).data), 50)

        async def run_list():
            workload.expect(len((await reading.list_runs(database, WHO, reading.RunFilter())).data), 50)

        async def claim_and_undo(tx):
            [tenant], _ = await claims.tenants_with_work(tx, wanted, "", 10)
            workload.expect(len(await claims.claim(tx, "benchmark", wanted, tenant, 10)), 10)
            raise _Undo

        async def claim():
            with contextlib.suppress(_Undo):
                await database.transact(claim_and_undo)

        return {read.__name__: await meters.p50_ms(read, times) for read in [inbox, run_list, claim][: 2 + claiming]}


async def timers(url, config, sleeps):
    """For a worker elsewhere: how many seconds after its time each sleeping run reached its next model call."""
    async with open_runtime(url, config) as runtime:
        started = []
        for seconds in sleeps:
            started.append(await _submit(runtime, "sleeper", str(seconds)))
            await asyncio.sleep(0.02)
        ended = [await runtime.wait(WHO, run.id, PATIENCE) for run in started]
    workload.expect({run.error or run.status for run in ended}, {"completed"})
    workload.expect([run.output for run in ended if float(run.output) < -0.1], [])
    return [float(run.output) for run in ended]


async def finish_a_copy(url, config):
    """Shows that copies are true parked runs: one is approved, and a worker elsewhere finishes it."""
    async with open_runtime(url, config) as runtime:
        approval = (await reading.list_approvals(runtime.database, WHO, "pending")).data[-1]
        await runtime.database.transact(deciding.decide, WHO, approval.id, Decision(decision="approve"))
        workload.expect((await runtime.wait(WHO, approval.run_id, PATIENCE)).status, "completed")
