"""Real worker processes that are cheap to start, and a fleet of them on one database."""

import asyncio
import contextlib
import logging
import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
from sqlalchemy import select

from perdure import faults, runtime
from perdure.db.tables.workers import workers
from perdure.requests import RunRequest
from perdure.settings import load_settings
from perdure.spec.loader import load_config
from tests.faults import hazards
from tests.support import shop
from tests.support.engine import OPS, Engines
from tests.support.ledger import FOLDER_VARIABLE
from tests.support.scripts import script
from tests.support.waiting import PATIENCE, async_until

TOOLS = {
    **{name: getattr(shop, name) for name in ("lookup", "reserve", "refund", "ship")},
    **{name: getattr(hazards, name) for name in ("crash", "hog", "watch")},
}
SHORT_LEASE = 1.0
"""For a worker whose lease is meant to end."""
LONG_LEASE = 120.0
"""For one that must keep it, however busy the machine is."""

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["tests.faults.preload"])


async def start_engine(engines, *, lease=LONG_LEASE, without=(), work=100, **settings):
    return await engines.start(
        tools=[tool for name, tool in TOOLS.items() if name not in without],
        model=hazards.model,
        approvals={} if "refund" in without else {"refund": True},
        settings={"lease_seconds": lease, "drain_seconds": 3, **settings},
        work=work,
    )


class Fork:
    """Runs an async function in a process of its own."""

    def __init__(self, function, *arguments, **options):
        given = (os.environ.get(FOLDER_VARIABLE, ""), function, arguments, options)
        self._process = CONTEXT.Process(target=_main, args=given, daemon=True)
        self._process.start()
        self.pid = self._process.pid

    @property
    def alive(self):
        return self._process.is_alive()

    def wait(self, timeout=PATIENCE):
        self._process.join(timeout)
        return self._process.exitcode

    async def exit_status(self):
        return await asyncio.to_thread(self.wait)

    def terminate(self):
        self._process.terminate()

    def freeze(self):
        os.kill(self.pid, signal.SIGSTOP)

    async def frozen(self):
        await async_until(lambda: psutil.Process(self.pid).status() == psutil.STATUS_STOPPED, "the freeze")

    def thaw(self):
        os.kill(self.pid, signal.SIGCONT)

    async def drain(self):
        self.terminate()
        assert await self.exit_status() == 0

    def kill(self):
        self._process.kill()
        self._process.join()


def _main(ledger_folder, function, arguments, options):
    os.environ[FOLDER_VARIABLE] = ledger_folder
    logging.getLogger().addHandler(_ToLedger(logging.WARNING) if ledger_folder else logging.StreamHandler())
    asyncio.run(function(*arguments, **options))


class _ToLedger(logging.Handler):
    def emit(self, record):
        hazards.ledger().record("log", level=record.levelname, text=self.format(record))


def at_point(name, occurrence, act):
    """A hook that acts the nth time a fault point is reached."""
    seen = 0

    def hook(reached):
        nonlocal seen
        if reached == name and (seen := seen + 1) == occurrence:
            act()

    return hook


async def _work(database_url, freeze_at=None, **options):
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    if freeze_at:
        faults.hooks.append(at_point(freeze_at, 1, lambda: os.kill(os.getpid(), signal.SIGSTOP)))
    async with contextlib.aclosing(Engines(database_url)) as engines:
        engine = await start_engine(engines, **options)
        hazards.ledger().record("ready")
        await stop.wait()
        engine.runtime.worker.stop_claiming()
        hazards.ledger().record("draining")


async def migrate(database_url):
    await runtime.migrate(load_settings(database_url=database_url))


def submit_to(deployment, *turns):
    """Start a run without the cost of a server."""

    async def submit():
        settings = load_settings(database_url=deployment.database_url)
        async with runtime.Runtime.open(load_config(deployment.config_path), settings) as opened:
            await opened.submit(OPS, RunRequest(agent="support", input=script(*turns)))

    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, submit()).result()


class Fleet:
    """Workers in other processes, and `engine` in this one, which runs nothing itself."""

    def __init__(self, database_url, engine, ledger):
        self.database_url, self.engine, self.ledger = database_url, engine, ledger
        self._forks = []

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, database_url, ledger):
        async with contextlib.aclosing(Engines(database_url)) as engines:
            fleet = cls(database_url, await start_engine(engines, work=0), ledger)
            try:
                yield fleet
            finally:
                for fork in fleet._forks:
                    fork.kill()
        assert [entry["text"] for entry in ledger.entries("log", level="ERROR")] == []

    def fork(self, function, *arguments, **options):
        self._forks.append(Fork(function, *arguments, **options))
        return self._forks[-1]

    async def worker(self, database_url=None, **options):
        fork = self.fork(_work, database_url or self.database_url, **options)
        await async_until(lambda: self.ledger.count("ready", pid=fork.pid) or not fork.alive, "the worker's start")
        assert fork.alive or fork.wait() == -signal.SIGKILL, "the worker failed to start"
        return fork

    async def reached(self, tool, count=1):
        await async_until(lambda: self.ledger.count(tool) >= count, f"{count} execution(s) of {tool}")

    async def caught_in(self, tool, *turns, lease=SHORT_LEASE, work=100, **fields):
        """A new worker and a run, once the worker hangs in this tool."""
        self.ledger.hold(tool)
        worker = await self.worker(lease=lease, work=work)
        run = await self.engine.submit(*turns, **fields)
        await self.reached(tool)
        return worker, run

    def effects(self):
        return [entry["tool"] for entry in self.ledger.entries() if entry["tool"] in TOOLS]

    async def event_types(self, run):
        return [event.type for event in await self.engine.events(run.id)]

    async def lease_end(self, worker):
        return await self.engine.database.scalar(select(workers.c.lease_expires_at).where(workers.c.pid == worker.pid))

    async def renewed_past(self, worker, moment):
        async def renewed():
            return await self.lease_end(worker) > moment

        await async_until(renewed, "the lease's renewal", interval=0.1)
