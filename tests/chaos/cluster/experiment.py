"""The experiment in a cluster, under a steady load. It runs inside the namespaces, and leaves its evidence outside."""

import asyncio
import collections
import gc
import itertools
import os
import time
from multiprocessing import forkserver
from pathlib import Path
from unittest import mock

from tests.chaos.cluster import faults
from tests.chaos.cluster.database import Database
from tests.chaos.cluster.network import ROUTER, Network
from tests.chaos.cluster.probe import Probe
from tests.chaos.cluster.release import LastRelease
from tests.chaos.experiment import Experiment
from tests.chaos.fleet import members
from tests.chaos.losses import is_asynchronous, is_set_back
from tests.chaos.scenarios import RELEASED, SCENARIOS, UNSCHEDULED, Workload
from tests.chaos.takeover import FAILOVER_ALLOWANCE
from tests.support.deployment import Deployment
from tests.support.programs import MissingProgram

CLOCKS = (90, -120, 240, -240, 0)
"""How many seconds each host's clock is ahead of the database's, in the order of the fleet's members."""
_REMEMBERED_JOBS = 10_000
_BEFORE_THE_UPGRADE = 5
_RATE_OF_THE_LAST_RELEASE = 12
"""The most runs a second until the upgrade is over, since that release takes more CPU for each."""
_RESEND_SECONDS = 15
"""Clients send a request again within this time. With the default, every run of the experiment would be in doubt."""


def conduct(options, folder, progress):
    # The evidence only grows, and has no cycles. Each full collection would go through all of it.
    gc.set_threshold(50_000, 20, 1000)
    clock = _faked_clock()
    with mock.patch.dict(os.environ, clock):
        forkserver.ensure_running()
    network = Network()
    database = Database(network, folder, synchronous=options.replication == "synchronous")
    fleet = members(options.workers)
    for number, member in enumerate(fleet):
        member.host = network.add_host(f"{member.command[0]}-{number}")
        member.environment = clock | {
            "FAKETIME": f"{CLOCKS[number % len(CLOCKS)]:+}",
            "PERDURE_DATABASE_URL": database.url_of_pooler if number % 3 == 1 else database.url_of_all,
            "PERDURE_SYNCHRONOUS_FAILOVER": database.synchronous,
            "PERDURE_RESEND_SECONDS": _RESEND_SECONDS,
            "CHAOS_UNNOTICED": "1" if options.unnoticed else None,
        }
    with Deployment(folder, database.url_of_all) as deployment:
        _InACluster(options, deployment, fleet, network, database, progress).conduct()


def _faked_clock():
    """With no cache, libfaketime reads its variable at each call, so a forked process can choose its own clock."""
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    if not library:
        raise MissingProgram("libfaketime is not installed (apt install faketime)")
    return {
        "LD_PRELOAD": str(library),
        "FAKETIME": "+0",
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",  # with it, a thread that waits for the GIL spins
    }


class _InACluster(Experiment):
    def __init__(self, options, deployment, members, network, database, progress):
        super().__init__(options, deployment, members, progress, ROUTER)
        self._database, self._probe = database, Probe(database, self._on_promotion)
        self._saboteur = faults.Saboteur(self._fleet, database, network, self._probe, self._ledger, options.lease)
        self._recent = collections.deque(maxlen=_REMEMBERED_JOBS)
        self._release = None
        if not options.no_upgrade:
            self._release = LastRelease(deployment, self._fleet, database, self._receiver.config)

    @property
    def _database_url(self):
        return self._database.url

    async def _run(self):
        await self._database.start()
        self._progress(f"Postgres is up, with {self._options.replication} replication")
        async with self._probe.watching():
            await super()._run()

    async def _start(self):
        if not self._release:
            await super()._start()
            return
        self._keys = await self._release.prepare_database(self._options.tenants)
        await asyncio.gather(*(self._fleet.start(member, self._release.spawn) for member in self._fleet.members))

    async def _load(self):
        """Runs start at a steady rate until all runs and all faults have begun, or the time is up."""
        self._workload = Workload(self._options.seed, list(self._keys))
        self._is_upgraded = False
        striking = self._group.create_task(self._strike_all())
        next_at = time.monotonic()
        while time.monotonic() < self._ends_at and await self._until_jobs_left(self._options.sessions - 1):
            if self._workload.runs >= self._options.runs and striking.done():
                break
            job = self._workload.job(self._scenarios())
            self._recent.append(people := self._people(job))
            self._play(people.play)
            rate = self._options.rate if self._is_upgraded else min(self._options.rate, _RATE_OF_THE_LAST_RELEASE)
            # What an outage held back is not made up for, or the load would come in bursts.
            next_at = max(next_at, time.monotonic() - 0.5) + len(job.plans) / rate
            await asyncio.sleep(next_at - time.monotonic())
        striking.cancel()

    def _scenarios(self):
        if not self._is_upgraded:
            return RELEASED
        runs_left = self._options.runs - self._workload.runs
        seconds_left = min(self._ends_at - time.monotonic(), runs_left / self._options.rate)
        return tuple(SCENARIOS) if seconds_left > 60 - time.time() % 60 + 2 else UNSCHEDULED

    async def _strike_all(self):
        """The faults keep pace with the runs, or with the time limit if that is nearer."""
        options, first = self._options, 0
        if self._release:
            await asyncio.sleep(_BEFORE_THE_UPGRADE)
            await asyncio.wait([self._strike(self._release, "upgrade", 0)])
            first = 1
        await self._set_policies()  # a tenant may have settings only once every worker is upgraded
        self._is_upgraded = True
        names = faults.schedule(options.seed, max(options.faults - first, options.failovers), options.failovers)
        began, turns = self._share_done(), itertools.count()
        for number, name in enumerate(names):
            # The last twentieth is left free, for faults that have had to wait their turn.
            while self._share_done() < began + (0.95 - began) * (number + 0.5) / len(names):  # noqa: ASYNC110
                await asyncio.sleep(0.1)
            if name in faults.FAILOVERS and next(turns) % 3 == 0:
                await self._strike_alone(name, first + number)
            else:
                await self._until_faults_left()
                self._strike(self._saboteur, name, first + number)
                await asyncio.sleep(0.5)
        await self._until_faults_left(0)

    async def _strike_alone(self, name, number):
        """Every third failover meets no other fault, to show how long a failover itself holds runs up."""
        await self._until_faults_left(0)
        await asyncio.sleep(self._options.lease)
        await asyncio.wait([self._strike(self._saboteur, name, number)])
        if promotions := self._evidence.promotions:
            await asyncio.sleep(promotions[-1]["at"] + FAILOVER_ALLOWANCE - time.time())

    def _share_done(self):
        limit = self._options.time_limit
        of_time = 1 - (self._ends_at - time.monotonic()) / limit if limit else 0
        return max(self._workload.runs / self._options.runs, of_time)

    def _on_promotion(self, promotion):
        self._evidence.promotions.append(promotion)
        self._progress(f"{promotion['to']} takes writes, and lacks {promotion['lost_probes']} of the probe's")
        if is_asynchronous(self._evidence):
            for people in self._recent:
                if is_set_back(people.session, promotion):
                    self._play(people.look_again)
