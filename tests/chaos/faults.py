"""The faults. Each repairs what it broke, and they overlap. To add one, add a row to `FAULTS`."""

import asyncio
import contextlib
import random
import time
import traceback

from tests.support.postgres import query
from tests.support.waiting import async_until


class Saboteur:
    def __init__(self, fleet, cluster, ledger, lease):
        self._fleet, self._cluster, self._ledger, self._lease = fleet, cluster, ledger, lease
        self._database_busy, self._deploying = asyncio.Lock(), asyncio.Lock()

    async def kill_worker(self, rng):
        await self._kill(await self._working_member(rng))

    async def kill_server(self, rng):
        await self._kill(rng.choice([member for member in self._fleet.members if member.serves]))

    async def long_freeze(self, rng):
        await self._freeze(await self._working_member(rng), self._lease + rng.uniform(1, 3))

    async def short_freeze(self, rng):
        await self._freeze(await self._working_member(rng), self._lease * rng.uniform(0.1, 0.6))

    async def deploy(self, rng, *, new_release=False, spawn=None):
        async with self._deploying:
            self._fleet.release += new_release
            for member in rng.sample(self._fleet.members, len(self._fleet.members)):
                await self._fleet.replace(member, spawn)

    async def deploy_new_version(self, rng):
        await self.deploy(rng, new_release=True, spawn=self._fleet.spawn_afresh)

    async def crash_postgres(self, rng):
        async with self._database_busy:
            with self._fleet.outage("database"):
                await asyncio.to_thread(self._cluster.crash)
                await asyncio.sleep(rng.choice([0, self._lease + 0.5]))
                await asyncio.to_thread(self._cluster.start)

    async def drop_connections(self, rng):
        others = "backend_type = 'client backend' AND pid <> pg_backend_pid()"
        statement = f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}"
        async with self._database_busy:
            with self._fleet.outage("database"):
                for _ in range(rng.randint(1, 4)):
                    await asyncio.to_thread(query, self._cluster.url, statement)
                    await asyncio.sleep(rng.uniform(0, 0.2))

    async def _kill(self, member):
        async with self._fleet.holding(member) as process:
            with self._fleet.outage("killed", process):
                process.kill()
            await self._fleet.start(member)

    async def _freeze(self, member, seconds):
        async with self._fleet.holding(member) as process:
            # On SQLite it may be holding the one write lock.
            blocked = contextlib.nullcontext() if self._cluster else self._fleet.outage("database")
            with self._fleet.outage("frozen", process), blocked:
                process.freeze()
                await asyncio.sleep(seconds)
                process.thaw()

    async def _working_member(self, rng):
        """A worker that has only just called something, since killing an idle one proves little."""
        workers, offset = [member for member in self._fleet.members if member.works], self._ledger.size

        def active():
            free = {member.process.pid: member for member in workers if not member.busy.locked()}
            return next((free[entry["pid"]] for entry in self._ledger.since(offset) if entry["pid"] in free), None)

        try:
            return await async_until(active, "a worker at work", timeout=self._lease)
        except AssertionError:
            return rng.choice(workers)


FAULTS = {
    # name: (weight, needs Postgres)
    "kill_worker": (34, False),
    "kill_server": (10, False),
    "long_freeze": (18, False),
    "short_freeze": (12, False),
    "deploy": (3, False),
    "deploy_new_version": (4, False),
    "crash_postgres": (8, True),
    "drop_connections": (9, True),
}


def schedule(seed, count, *, postgres):
    """The faults' names, in order."""
    weights = {name: weight for name, (weight, needs_postgres) in FAULTS.items() if postgres or not needs_postgres}
    return draw(random.Random(f"{seed}/faults"), weights, count)


def draw(rng, weights, count):
    """Each kind comes once before any comes twice."""
    names = [*rng.sample(list(weights), len(weights)), *rng.choices(list(weights), list(weights.values()), k=count)]
    return names[:count]


async def strike(saboteur, name, rng, evidence):
    """A fault that goes wrong is a violation, but the experiment goes on."""
    evidence.faults.append({"kind": name, "at": time.time()})
    try:
        await getattr(saboteur, name)(rng)
    except Exception:
        evidence.surprises.append(f"{name} went wrong: {traceback.format_exc()}")
