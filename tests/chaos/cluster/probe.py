"""Writes to whichever Postgres will take it, ten times a second, and so sees each promotion without asking Perdure."""

import asyncio
import collections
import contextlib
import time

import asyncpg

from tests.chaos.cluster.database import url_of
from tests.support.postgres import query

_PAUSE, _TIMEOUT = 0.1, 2
_WRITE = "INSERT INTO probes VALUES ($1, left(pg_walfile_name(pg_current_wal_lsn()), 8)) RETURNING timeline"
_BROKEN = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)


class Probe:
    def __init__(self, database, on_promotion):
        self._database, self._on_promotion = database, on_promotion
        self._timeline = None
        self._acknowledged = collections.deque(maxlen=10_000)

    @contextlib.asynccontextmanager
    async def watching(self):
        query(url_of(self._database.primary), "CREATE TABLE probes (sent_at float8, timeline text)")
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._watch(node)) for node in self._database.nodes]
            yield
            for task in tasks:
                task.cancel()

    async def until_writing(self):
        began = time.time()
        async with asyncio.timeout(120):
            while not self._acknowledged or self._acknowledged[-1] < began:  # noqa: ASYNC110
                await asyncio.sleep(_PAUSE)

    async def _watch(self, node):
        while True:
            with contextlib.suppress(*_BROKEN):
                connection = await asyncpg.connect(url_of(node), timeout=_TIMEOUT, ssl=False)
                try:
                    while True:
                        await asyncio.wait_for(self._write(node, connection), _TIMEOUT)
                        await asyncio.sleep(_PAUSE)
                finally:
                    connection.terminate()
            await asyncio.sleep(_PAUSE)

    async def _write(self, node, connection):
        if await connection.fetchval("SELECT pg_is_in_recovery()"):
            return
        timeline = await connection.fetchval(_WRITE, sent_at := time.time())
        if self._timeline and timeline > self._timeline:
            at = time.time()
            kept_until = await connection.fetchval("SELECT max(sent_at) FROM probes WHERE timeline < $1", timeline)
            lost = sum(each > kept_until for each in self._acknowledged)
            self._acknowledged.clear()
            hosts = {"from": self._database.primary.namespace.name, "to": node.namespace.name}
            self._database.follow(node)
            self._on_promotion(hosts | {"at": at, "kept_until": kept_until, "lost_probes": lost})
        self._timeline = max(self._timeline or timeline, timeline)
        self._acknowledged.append(sent_at)
