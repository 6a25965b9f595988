"""The faults that need a cluster. To add one, add a method here and a row to `FAULTS` or `FAILOVERS`."""

import asyncio
import contextlib
import itertools
import random
import time

from tests.chaos import faults
from tests.chaos.cluster.database import PORT
from tests.support.waiting import async_until

FAULTS = {
    # name: weight
    "kill_worker": 30,
    "kill_server": 6,
    "long_freeze": 12,
    "short_freeze": 12,
    "cut_off_worker": 12,
    "lose_packets": 10,
    "delay_packets": 10,
    "deploy_new_version": 2,
    "drop_connections": 3,
    "fill_disk": 2,
}
FAILOVERS = ("crash_primary", "lose_primary_host", "cut_off_primary", "switch_over")


class Saboteur(faults.Saboteur):
    def __init__(self, fleet, database, network, probe, ledger, lease):
        super().__init__(fleet, database, ledger, lease)
        self._database, self._network, self._probe = database, network, probe
        self._database_hosts = [*database.nodes, database.pooler]

    async def deploy_new_version(self, rng):
        """By forks, since only they enter a host's namespace, and a long run can't afford new interpreters."""
        await self.deploy(rng, new_release=True)

    async def cut_off_worker(self, rng):
        """It still reaches the outside world, so its calls in flight take effect."""
        async with self._troubling("cut off", rng) as host:
            with self._network.partition([host], self._database_hosts):
                await asyncio.sleep(self._lease + rng.uniform(1, 3))

    async def lose_packets(self, rng):
        async with self._troubling("slowed", rng) as host:
            with self._network.losing(*self._one_way(host, rng), percent=rng.choice([5, 10, 30, 100])):
                await asyncio.sleep(rng.uniform(2, 5))

    async def delay_packets(self, rng):
        async with self._troubling("slowed", rng) as host:
            with self._network.delaying(*self._one_way(host, rng), rng.choice([0.02, 0.1, 0.5])):
                await asyncio.sleep(rng.uniform(2, 5))

    async def fill_disk(self, rng):
        async with self._breaking_the_database():
            with self._database.full_disk(self._database.primary):
                await asyncio.sleep(rng.uniform(2, 5))

    async def switch_over(self, rng):
        async with self._breaking_the_database():
            old = self._database.primary
            await self._database.switch_over()
            await self._until_replaced(old)

    async def crash_primary(self, rng):
        """Its host stays up, and refuses connections."""
        await self._kill_primary(rng, is_silent=False)

    async def lose_primary_host(self, rng):
        """Nothing comes from its host any more, so connections to it hang."""
        await self._kill_primary(rng, is_silent=True)

    async def cut_off_primary(self, rng):
        """From its replicas and etcd. Perdure still reaches it, until Patroni makes it stand down."""
        async with self._breaking_the_database():
            database = self._database
            with self._network.partition([database.primary], [*database.replicas, database.etcd]):
                await self._until_replaced(database.primary)

    async def _kill_primary(self, rng, *, is_silent):
        database, network = self._database, self._network
        async with self._breaking_the_database() as outage:
            old = database.primary
            others = [*database.replicas, database.etcd, database.pooler, *(m.host for m in self._fleet.members)]
            with contextlib.ExitStack() as rules:
                if not database.synchronous:
                    rules.enter_context(network.losing([old], database.replicas, port=PORT))
                    # Schedules fire as a minute begins, so the lost time includes that moment if it is near.
                    to_next_minute = 60 - time.time() % 60
                    await asyncio.sleep(rng.uniform(0.5, 3) + (to_next_minute if to_next_minute < 5 else 0))
                if is_silent:
                    rules.enter_context(network.partition([old], others))
                database.kill_node(old)
                try:
                    await self._until_replaced(old)
                    outage["until"] = time.time()
                    await asyncio.sleep(rng.uniform(6, 9))  # runs must go on without its return
                finally:
                    database.start_node(old)

    async def _until_replaced(self, old):
        await async_until(lambda: self._database.primary != old, "a new primary", interval=0.1)

    @contextlib.asynccontextmanager
    async def _breaking_the_database(self):
        async with self._database_busy:
            await self._database.until_healthy()
            with self._fleet.outage("database") as outage:
                yield outage
                await self._probe.until_writing()

    @contextlib.asynccontextmanager
    async def _troubling(self, how, rng):
        member = await self._working_member(rng)
        async with self._fleet.holding(member) as process:
            with self._fleet.outage(how, process):
                yield member.host

    def _one_way(self, host, rng):
        return rng.sample([[host], self._database_hosts], 2)


def schedule(seed, count, failovers):
    """The faults' names, in order, with the failovers evenly spaced among them."""
    names = faults.draw(random.Random(f"{seed}/faults"), FAULTS, count - failovers)
    kinds = itertools.islice(itertools.cycle(FAILOVERS), (seed - 1) % len(FAILOVERS), None)
    for number in range(failovers):
        names.insert(int((number + 0.5) * count / failovers), next(kinds))
    return names
