"""Sets everything up, plays the workload under the faults, and gathers the evidence."""

import asyncio
import contextlib
import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tests.chaos import faults
from tests.chaos.api import Api
from tests.chaos.effects import Effects
from tests.chaos.evidence import Evidence
from tests.chaos.fleet import DRAIN_SECONDS, Fleet
from tests.chaos.people import PEOPLE, People
from tests.chaos.scenarios import AGENTS, workload
from tests.support.deployment import Deployment
from tests.support.postgres import Cluster
from tests.support.waiting import async_until

_WORLD = Path(__file__).with_name("world.py")
_FAULTS_AT_ONCE = 3
_JOBS_LEFT_OVER = 60
"""The next burst waits until no more than this many jobs are under way."""


@dataclass(frozen=True)
class Options:
    seed: int = 1
    runs: int = 5000
    faults: int = 100
    database: str = "postgres"
    workers: int = 2
    tenants: int = 3
    lease: float = 3
    patience: float = 90
    no_fence: bool = False


def conduct(options, folder, progress=lambda text: None):
    """Return the evidence. Whatever happens, every process that this started has ended."""
    evidence = Evidence()
    with contextlib.ExitStack() as cleanup:
        cluster = cleanup.enter_context(Cluster(fsync=True)) if options.database == "postgres" else None
        url = cluster.create_database() if cluster else f"sqlite:///{folder / 'perdure.db'}"
        deployment = cleanup.enter_context(Deployment(folder, url))
        deployment.configure({"plugins": [{"path": str(_WORLD)}], "agents": AGENTS})
        deployment.environment |= {
            "PERDURE_LEASE_SECONDS": options.lease,
            "PERDURE_DRAIN_SECONDS": DRAIN_SECONDS,
            "CHAOS_NO_FENCE": "1" if options.no_fence else None,
        }
        deployment.cli("migrate")
        experiment = _Experiment(options, deployment, cluster, evidence, progress)
        asyncio.run(experiment.run())
        evidence.ledger = deployment.ledger.entries()
        evidence.read_database(url)
    return evidence


class _Experiment:
    def __init__(self, options, deployment, cluster, evidence, progress):
        self._options, self._deployment, self._evidence, self._progress = options, deployment, evidence, progress
        self._ledger = Effects(deployment.ledger.folder)
        self._fleet = Fleet(deployment, options.workers, evidence)
        self._saboteur = faults.Saboteur(self._fleet, cluster, self._ledger, options.lease)
        self._keys = _make_keys(deployment, [f"tenant-{number}" for number in range(options.tenants)])
        self._playing, self._striking = set(), set()

    async def run(self):
        fleet = self._fleet
        await asyncio.gather(*map(fleet.start, fleet.members))
        async with asyncio.TaskGroup() as group:
            await self._bursts(group)
            while self._striking:
                await asyncio.wait(self._striking)
            await self._until_jobs_left(0)
            for stuck in self._playing:
                stuck.cancel()
        await asyncio.gather(*map(fleet.stop, fleet.members))

    async def _bursts(self, group):
        """Work comes in bursts, and a fault falls in the middle of each, so none meets an idle system."""
        options = self._options
        jobs = workload(options.seed, options.runs, list(self._keys))
        names = faults.schedule(options.seed, options.faults, postgres=options.database == "postgres") or [None]
        for number, name in enumerate(names):
            rng = random.Random(f"{options.seed}/fault/{number}")
            while len(self._striking) >= _FAULTS_AT_ONCE:
                await asyncio.wait(self._striking, return_when=asyncio.FIRST_COMPLETED)
            if not await self._until_jobs_left(_JOBS_LEFT_OVER):
                return
            offset = self._ledger.size
            burst = jobs[number * len(jobs) // len(names) : (number + 1) * len(jobs) // len(names)]
            for job in burst:
                _track(self._playing, group.create_task(self._play(job)))
            await self._until_entries(offset, len(burst) * rng.uniform(0.5, 4))
            if name:
                self._progress(f"fault {number + 1} of {len(names)}: {name}; {len(self._evidence.endings)} runs ended")
                _track(self._striking, group.create_task(faults.strike(self._saboteur, name, rng, self._evidence)))
            await asyncio.sleep(rng.uniform(0.2, 2.5))

    async def _play(self, job):
        rng = random.Random(f"{self._options.seed}/{job.label}")
        urls = [member.url for member in self._fleet.members if member.serves]
        async with contextlib.aclosing(Api(urls, self._keys[job.tenant], rng, self._evidence)) as api:
            await asyncio.sleep(rng.uniform(0, 1))
            await People(api, rng, self._ledger, self._is_running, self._evidence).play(job)

    def _is_running(self, pid):
        return any(member.process.pid == pid and member.process.alive for member in self._fleet.members)

    async def _until_entries(self, offset, count):
        with contextlib.suppress(AssertionError):  # an earlier fault has everything stopped
            await async_until(lambda: len(self._ledger.since(offset)) >= count, "work", timeout=5, interval=0.05)

    async def _until_jobs_left(self, count):
        """False if it gave up, because no job has ended for too long."""
        last_end = time.monotonic()
        while len(self._playing) > count:
            done, _ = await asyncio.wait(self._playing, timeout=1, return_when=asyncio.FIRST_COMPLETED)
            if done:
                last_end = time.monotonic()
            elif time.monotonic() - last_end > self._options.patience:
                self._evidence.surprises.append(f"{len(self._playing)} jobs got no further, so the harness gave up")
                return False
        return True


def _track(tasks, task):
    tasks.add(task)
    task.add_done_callback(tasks.discard)


def _make_keys(deployment, tenants):
    with ThreadPoolExecutor(2) as threads:
        keys = threads.map(lambda tenant: {who: deployment.key(tenant=tenant, name=who) for who in PEOPLE}, tenants)
        return dict(zip(tenants, keys, strict=True))
