"""The processes under test, and a supervisor that starts them again."""

import asyncio
import contextlib
import time
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp

from tests.chaos.forked import Forked
from tests.support.processes import Process, free_port
from tests.support.waiting import PATIENCE, async_until

DRAIN_SECONDS = 10


@dataclass(frozen=True)
class Host:
    address: str = "127.0.0.1"
    namespace: Path | None = None
    """Its network namespace, if it has one of its own."""

    def command(self, *command):
        return ["nsenter", f"--net={self.namespace}", *command]


@dataclass
class Member:
    """A place in the fleet. Its process changes and its port does not."""

    command: tuple
    host: Host = field(default_factory=Host)
    environment: dict = field(default_factory=dict)
    port: int = field(default_factory=free_port)
    process: Process | Forked | None = None
    busy: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held by the fault that is working on it."""

    @property
    def serves(self):
        return self.command[0] == "serve"

    @property
    def works(self):
        return "--no-worker" not in self.command

    @property
    def url(self):
        return f"http://{self.host.address}:{self.port}"

    @property
    def arguments(self):
        prefix = "--" if self.serves else "--health-"
        return (*self.command, f"{prefix}host", self.host.address, f"{prefix}port", self.port)


def members(workers):
    """Two API servers, one of them with a worker inside, and some plain workers."""
    return [Member(command) for command in [("serve", "--no-worker"), ("serve",), *[("worker",)] * workers]]


class Fleet:
    def __init__(self, deployment, members, evidence):
        self._deployment, self._evidence, self.members = deployment, evidence, members
        self.release = 1
        self._forks = []

    def close(self):
        for process in self._forks:
            process.kill()

    async def start(self, member, spawn=None):
        """A process that starts while the database is down exits, so try again."""
        deadline, tries = time.monotonic() + 2 * PATIENCE, 0
        async with aiohttp.ClientSession(member.url, timeout=aiohttp.ClientTimeout(5)) as http:

            async def is_ready():
                with contextlib.suppress(aiohttp.ClientError, TimeoutError):
                    async with http.get("/readyz" if member.serves else "/healthz") as response:
                        return response.ok
                return False

            while not (member.process and member.process.alive and await is_ready()):
                running = member.process and member.process.alive
                # A process that has only just been started again has nothing in its log yet.
                if time.monotonic() > deadline + (PATIENCE if running else 0):
                    raise RuntimeError(f"{member.process.name} did not start:\n{member.process.log[-2000:]}")
                if not running:
                    if tries:
                        await asyncio.sleep(1)
                    member.process, tries = (spawn or self._fork)(member), tries + 1
                await asyncio.sleep(0.1)
        if member.works:
            self._evidence.lives.append({"pid": member.process.pid, "ready_at": time.time()})

    def spawn_afresh(self, member):
        """In a new interpreter."""
        return self._deployment.spawn(*member.arguments, env=self.environment(member))

    def environment(self, member):
        variables = self._deployment.environment | member.environment | {"CHAOS_RELEASE": self.release}
        return {name: str(value) for name, value in variables.items() if value is not None}

    def _fork(self, member):
        folder = self._deployment.folder
        log_path = folder / f"{member.command[0]}-fork-{len(self._forks) + 1}.log"
        self._forks.append(Forked(member.arguments, log_path, folder, self.environment(member), member.host.namespace))
        return self._forks[-1]

    @contextlib.asynccontextmanager
    async def holding(self, member):
        """The member, for one fault at a time, and running."""
        async with member.busy:
            if not member.process.alive:
                self._evidence.surprises.append(f"{member.process.name} exited by itself with {member.process.wait()}")
                await self.start(member)
            yield member.process

    @contextlib.contextmanager
    def outage(self, how, process=None):
        outage = {"how": how, "pid": process and process.pid, "at": time.time(), "until": float("inf")}
        self._evidence.outages.append(outage)
        try:
            yield outage
        finally:
            if how not in ("killed", "drained"):
                outage["until"] = min(outage["until"], time.time())

    async def drain(self, process):
        began = time.monotonic()
        with self.outage("drained", process), contextlib.suppress(AssertionError):
            process.terminate()
            await async_until(lambda: not process.alive, "the drain", timeout=DRAIN_SECONDS + PATIENCE)
        seconds = time.monotonic() - began
        process.kill()
        self._evidence.drains.append({"name": process.name, "status": process.wait(), "seconds": seconds})

    async def replace(self, member, spawn=None):
        async with self.holding(member) as process:
            await self.drain(process)
            await self.start(member, spawn)

    async def stop(self, member):
        async with self.holding(member) as process:
            await self.drain(process)
