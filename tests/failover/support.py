"""Ways to take a database back in time, and a bank that keeps its own record of what was paid."""

import contextlib
import sqlite3
import subprocess

from perdure import DidNotHappen, Happened, ToolContext, tool
from tests.support import postgres
from tests.support.engine import Engines
from tests.support.postgres import Cluster, query
from tests.support.waiting import until


class Bank:
    def __init__(self):
        self.paid, self.keys, self.undone = [], [], []

    def tools(self, reconcile=None, **options):
        async def refund(order: str) -> str:
            self.undone.append(order)
            return "refunded"

        @tool(reconcile=reconcile, compensate=refund, **options)
        async def pay(order: str, ctx: ToolContext) -> str:
            """Pay for an order."""
            self.paid.append(order)
            self.keys.append(ctx.idempotency_key)
            return f"paid {order}"

        @tool(effect="read")
        async def look(order: str) -> str:
            """Look an order up."""
            return "open"

        return [pay, look]

    async def find(self, order: str):
        return Happened("found") if order in self.paid else DidNotHappen()


class Timeline:
    """One engine at a time, on a database that can be backed up and restored while none runs."""

    def __init__(self, url, copy):
        self.url, self._copy, self._engines, self._spec = url, copy, Engines(url), {}

    async def start(self, **spec):
        self._spec = spec or self._spec
        return await self._engines.start(**self._spec)

    async def back_up(self):
        await self._engines.aclose()
        self._backup = self._copy(self.url)
        return await self.start()

    async def restore(self, **changes):
        await self._engines.aclose()
        self.url, self._engines = self._backup, Engines(self._backup)
        return await self.start(**self._spec | changes)

    async def aclose(self):
        await self._engines.aclose()


def copy_sqlite(url, folder):
    path = url.removeprefix("sqlite:///")
    folder.mkdir(exist_ok=True)
    for suffix in ("", ".checkpoints"):
        with (
            contextlib.closing(sqlite3.connect(path + suffix)) as source,
            contextlib.closing(sqlite3.connect(folder / f"perdure.db{suffix}")) as copy,
        ):
            source.backup(copy)
    return f"sqlite:///{folder / 'perdure.db'}"


class Replica(Cluster):
    """A streaming standby of a cluster. With `streams=False` it is a copy of its disk, which starts as a primary."""

    def __init__(self, primary, *, streams=True, **settings):
        super().__init__(**settings)
        self._primary, self._streams = primary, streams

    def __enter__(self):
        with contextlib.ExitStack() as cleanup:
            self.folder = cleanup.enter_context(postgres._service_folder("replica"))
            command = [self.binaries / "pg_basebackup", "--dbname", self._primary.url, "--pgdata", self.folder / "data"]
            command += ["--checkpoint=fast", "--no-sync", "--no-manifest", *["--write-recovery-conf"] * self._streams]
            subprocess.run(command, check=True, timeout=120, cwd=self.folder, **postgres._unprivileged())
            cleanup.callback(self.stop)
            if self._streams:
                self.start()
            self._cleanup = cleanup.pop_all()
        return self

    def catch_up(self):
        [(written,)] = query(self._primary.url, "SELECT pg_current_wal_flush_lsn()")
        until(lambda: query(self.url, "SELECT pg_last_wal_replay_lsn() >= %s", [written])[0][0], "the replica")

    def fall_behind(self):
        self.catch_up()
        configure(self, primary_conninfo="")
        until(lambda: not query(self.url, "SELECT 1 FROM pg_stat_wal_receiver"), "replication to stop")

    def promote(self):
        assert query(self.url, "SELECT pg_promote()") == [(True,)]


def configure(cluster, **settings):
    for name, value in settings.items():
        query(cluster.url, f"ALTER SYSTEM SET {name} = '{value}'")
        query(cluster.url, "SELECT pg_reload_conf()")
        until(lambda name=name, value=value: query(cluster.url, f"SHOW {name}") == [(value,)], "the new setting")


def is_about_a_loss(run):
    [approval] = run.approvals
    return approval.kind == "unknown_outcome" and "may have gone back in time" in approval.reason
