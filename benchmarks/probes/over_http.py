"""Clients of Perdure's API and of Aegra's."""

import statistics
import time
import uuid

import aiohttp

from benchmarks import meters, workload


class _Client:
    def __init__(self, session):
        self.session = session

    async def send(self, method, path, body=None):
        async with self.session.request(method, path, json=body) as response:
            return await response.json()


class _Perdure(_Client):
    async def run(self, agent):
        run = await self.send("POST", "/v1/runs", {"agent": agent, "input": workload.QUESTION})
        return await self.send("GET", f"/v1/runs/{run['id']}?wait=60")

    async def approve(self, run):
        await self.send("POST", f"/v1/approvals/{run['approvals'][0]['id']}/decision", {"decision": "approve"})
        return await self.send("GET", f"/v1/runs/{run['id']}?wait=60")

    def output(self, run):
        return run["error"] or run["output"]


class _Aegra(_Client):
    async def run(self, agent):
        path, message = f"/threads/{uuid.uuid4()}/runs/wait", {"role": "user", "content": workload.QUESTION}
        return await self.send("POST", path, {"assistant_id": agent, "input": {"messages": [message]}}) | {"at": path}

    async def approve(self, run):
        return await self.send("POST", run["at"], {"assistant_id": "gated", "command": {"resume": True}})

    def output(self, run):
        return run["messages"][-1]["content"] if "messages" in run else run


_CLIENTS = {"perdure": _Perdure, "aegra": _Aegra}


def _session(origin, key):
    return aiohttp.ClientSession(origin, headers=key and {"Authorization": f"Bearer {key}"}, raise_for_status=True)


async def w(system, origin, key, url, runs):
    async with _session(origin, key) as session:
        client = _CLIENTS[system](session)

        async def one():
            workload.expect(client.output(await client.run("w")), workload.ANSWER)

        return await meters.drive(one, url, runs)


async def approval_ms(system, origin, key, runs):
    """From just before the approval is posted to the tool's first line, by this machine's clock."""
    async with _session(origin, key) as session:
        client, delays = _CLIENTS[system](session), []
        for _ in range(runs + 1):
            parked = await client.run("gated")
            posted = time.time()
            delays.append(float(client.output(await client.approve(parked))) - posted)
    workload.expect([delay for delay in delays if delay <= 0], [])
    return statistics.median(delays[1:]) * 1000
