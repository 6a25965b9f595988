"""Sets everything up, plays the workload under the faults, and gathers the evidence."""

import asyncio
import contextlib
import os
import random
import time
import traceback
from multiprocessing import forkserver
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from perdure.db.database import Database
from perdure.runtime import migrate
from perdure.settings import load_settings
from perdure.tenants.keys import create_key
from tests.chaos import faults
from tests.chaos.api import Api, connections
from tests.chaos.effects import PAYMENT, Effects, tenants_quorum
from tests.chaos.evidence import Evidence, has_webhooks_to_send
from tests.chaos.fleet import DRAIN_SECONDS, Fleet, members
from tests.chaos.people import PEOPLE, People
from tests.chaos.receiver import Receiver
from tests.chaos.scenarios import AGENT, AGENTS, SCENARIOS, UNSCHEDULED, workload
from tests.support.deployment import Deployment
from tests.support.postgres import Cluster
from tests.support.waiting import async_until

PLUGINS = [
    {"path": str(Path(__file__).with_name(name))} for name in ("world.py", "flow.py", "frameworks.py", "workflows.py")
]
_FAULTS_AT_ONCE = 3
_JOBS_LEFT_OVER = 60
"""The next burst waits until no more than this many jobs are under way."""
_RUNS_FOR_SCHEDULES = 1000
"""A shorter experiment would spend much of its time waiting for a schedule's minute."""


def conduct(options, folder, progress=lambda text: None):
    """Return the evidence. Whatever happens, every process that this started has ended."""
    forkserver.ensure_running()  # it does its imports while the database is made
    with Cluster(fsync=True) if options.database == "postgres" else contextlib.nullcontext() as postgres:
        url = postgres.create_database() if postgres else f"sqlite:///{folder / 'perdure.db'}"
        with Deployment(folder, url) as deployment:
            _OnOneMachine(options, deployment, postgres, progress).conduct()
    return Evidence.load(folder)


class Experiment:
    """What is the same on one machine and in a cluster. A subclass has the database, the faults and the pace."""

    def __init__(self, options, deployment, members, progress, address="127.0.0.1"):
        """`address` is where the fleet reaches this process."""
        self._options, self._deployment, self._progress = options, deployment, progress
        self._evidence = Evidence(options=vars(options))
        self._ledger = Effects(deployment.ledger.folder)
        self._fleet = Fleet(deployment, members, self._evidence)
        self._receiver = Receiver(options.seed, self._evidence, address)
        self._keys, self._playing, self._striking = {}, set(), set()
        self._job_ended = asyncio.Event()
        deployment.configure({"plugins": PLUGINS, "agents": AGENTS, "webhooks": [self._receiver.config]})
        deployment.environment |= {
            "PERDURE_LEASE_SECONDS": options.lease,
            "PERDURE_DRAIN_SECONDS": DRAIN_SECONDS,
            "CHAOS_NO_FENCE": "1" if options.no_fence else None,
        }

    @property
    def _database_url(self):
        return self._deployment.database_url

    def conduct(self):
        """Save the evidence in the deployment's folder, even if the harness itself has failed."""
        began, load = time.monotonic(), os.getloadavg()[0]
        with contextlib.closing(self._fleet):
            try:
                asyncio.run(self._run())
            except Exception:
                self._evidence.surprises.append(f"the harness failed: {traceback.format_exc()}")
        self._evidence.cost = {
            "Duration": f"{time.monotonic() - began:.0f} s",
            "CPU of the clients and the faults": f"{time.process_time():.0f} s",
            "Load average beforehand": f"{load:.1f}",
        }
        try:
            self._evidence.read_database(self._database_url)
        finally:
            self._evidence.save(self._deployment.folder)

    async def _run(self):
        async with self._receiver.listening():
            await self._start()
            async with connections() as self._http, asyncio.TaskGroup() as self._group:
                self._ends_at = time.monotonic() + (self._options.time_limit or float("inf"))
                noting = self._group.create_task(self._note_workers())
                await self._load()
                await self._finish()
                noting.cancel()
            await self._until_delivered()
            await asyncio.gather(*map(self._fleet.stop, self._fleet.members))

    async def _start(self):
        self._keys = await _prepare_database(self._database_url, self._options.tenants)
        await asyncio.gather(*map(self._fleet.start, self._fleet.members))

    async def _note_workers(self):
        while True:
            with contextlib.suppress(DBAPIError):
                await asyncio.to_thread(self._evidence.read_workers, self._database_url)
            await asyncio.sleep(2)

    async def _load(self):
        """Start the jobs and the faults."""
        raise NotImplementedError

    async def _finish(self):
        self._progress(f"the load is over; waiting for {len(self._playing)} jobs and {len(self._striking)} faults")
        self._receiver.flaky = False  # so that the end does not wait for retries
        await self._until_faults_left(0)
        await self._until_jobs_left(0)
        for stuck in self._playing:
            stuck.cancel()

    async def _until_delivered(self):
        url, patience = self._database_url, self._options.patience
        with contextlib.suppress(AssertionError):  # the audit says which are missing
            await async_until(lambda: not has_webhooks_to_send(url), "webhooks", timeout=patience, interval=0.25)

    async def _set_policies(self):
        for tenant in self._keys:
            if quorum := tenants_quorum(tenant):
                settings = {"approvals": {PAYMENT: [{"quorum": quorum}]}}
                await self._api(tenant, random.Random()).send("PUT", f"/v1/agents/{AGENT}/settings", json=settings)

    def _api(self, tenant, rng):
        urls = [member.url for member in self._fleet.members if member.serves]
        return Api(self._http, urls, self._keys[tenant], rng, self._evidence)

    def _people(self, job):
        rng = random.Random(f"{self._options.seed}/{job.label}")
        return People(job, self._api(job.tenant, rng), rng, self._ledger, self._is_running, self._evidence)

    def _play(self, act, after=0):
        async def play():
            await asyncio.sleep(after)
            try:
                await act()
            except Exception:
                self._evidence.surprises.append(f"a job went wrong: {traceback.format_exc()}")

        task = _track(self._playing, self._group.create_task(play()))
        task.add_done_callback(lambda _: self._job_ended.set())

    def _strike(self, saboteur, name, number):
        ended, rng = len(self._evidence.endings), random.Random(f"{self._options.seed}/fault/{number}")
        self._progress(
            f"fault {number + 1} of {self._options.faults}: {name}; {ended} runs ended, {len(self._playing)} under way"
        )
        return _track(self._striking, self._group.create_task(faults.strike(saboteur, name, rng, self._evidence)))

    def _is_running(self, pid):
        return any(member.process.pid == pid and member.process.alive for member in self._fleet.members)

    async def _until_faults_left(self, count=_FAULTS_AT_ONCE - 1):
        while len(self._striking) > count:
            await asyncio.wait(self._striking, return_when=asyncio.FIRST_COMPLETED)

    async def _until_jobs_left(self, count):
        """False if it gave up, because no job has ended for too long."""
        while len(self._playing) > count:
            self._job_ended.clear()
            try:
                await asyncio.wait_for(self._job_ended.wait(), self._options.patience)
            except TimeoutError:
                self._evidence.surprises.append(f"{len(self._playing)} jobs got no further, so the harness gave up")
                return False
        return True


class _OnOneMachine(Experiment):
    def __init__(self, options, deployment, postgres, progress):
        super().__init__(options, deployment, members(options.workers), progress)
        self._saboteur = faults.Saboteur(self._fleet, postgres, self._ledger, options.lease)

    async def _load(self):
        """Work comes in bursts, and a fault falls in the middle of each, so none meets an idle system."""
        options = self._options
        await self._set_policies()
        scenarios = tuple(SCENARIOS) if options.runs >= _RUNS_FOR_SCHEDULES else UNSCHEDULED
        jobs = workload(options.seed, options.runs, list(self._keys), scenarios)
        names = faults.schedule(options.seed, options.faults, postgres=options.database == "postgres") or [None]
        for number, name in enumerate(names):
            rng = random.Random(f"{options.seed}/burst/{number}")
            await self._until_faults_left()
            if not await self._until_jobs_left(_JOBS_LEFT_OVER) or time.monotonic() > self._ends_at:
                return
            offset = self._ledger.size
            burst = jobs[number * len(jobs) // len(names) : (number + 1) * len(jobs) // len(names)]
            for job in burst:
                self._play(self._people(job).play, after=rng.uniform(0, 1))
            await self._until_entries(offset, len(burst) * rng.uniform(0.5, 4))
            if name:
                self._strike(self._saboteur, name, number)
            await asyncio.sleep(rng.uniform(0.2, 2.5))

    async def _until_entries(self, offset, count):
        with contextlib.suppress(AssertionError):  # an earlier fault has everything stopped
            await async_until(lambda: self._ledger.count_since(offset) >= count, "work", timeout=5, interval=0.05)


def _track(tasks, task):
    tasks.add(task)
    task.add_done_callback(tasks.discard)
    return task


async def _prepare_database(url, tenants):
    """Return each tenant's keys. In this process, since a command for each key would cost a second or two."""
    settings = load_settings(database_url=url)
    await migrate(settings)
    async with Database.open(settings) as database:
        return {
            tenant: {who: (await database.transact(create_key, tenant, who, ["admin"]))[1] for who in PEOPLE}
            for tenant in (f"tenant-{number}" for number in range(tenants))
        }
