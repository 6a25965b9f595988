"""Requeues the runs of workers whose leases have ended."""

import asyncio
import logging
import random
import time
from collections.abc import Sequence

from sqlalchemy import Float, delete, exists, func, literal, select

from perdure.db.database import Database
from perdure.db.dialects import database_time
from perdure.db.tables.epochs import epochs
from perdure.db.tables.runs import runs
from perdure.db.tables.workers import workers
from perdure.db.transaction import Row, Transaction
from perdure.errors import Unavailable
from perdure.monitoring.metrics import TAKEOVERS
from perdure.monitoring.workers import IS_ALIVE
from perdure.runs.recovery import MAX_CRASHES, take_back, take_over
from perdure.worker.isolation import for_each
from perdure.worker.lease import Lease
from perdure.worker.slot import RunKey

log = logging.getLogger(__name__)

_AT_ONCE = 200
_GRACE_SECONDS = 1.5
_SOON = 0.05
"""Seconds until it looks again at a run that was locked."""
_LANES = 4
_NEXT_EXPIRY = select(
    func.min(workers.c.lease_expires_at).label("at"), database_time(literal(0.0, Float)).label("now")
).where(IS_ALIVE)
_ORPHANS = (
    select(*runs.c["tenant", "id", "attempt", "parent_id", "crashes"])
    .where(runs.c.worker_id.is_not(None), ~exists().where(workers.c.id == runs.c.worker_id, IS_ALIVE))
    .order_by(runs.c.worker_id)
    .limit(_AT_ONCE)
)


class Takeover:
    def __init__(self, database: Database, lease: Lease) -> None:
        self._database, self._lease = database, lease
        self._term = lease.term
        self._not_before = 0.0
        self._saw_outage = False
        self._next_expiry = 0.0

    async def sweep(self) -> bool | float:
        """It comes back when the next lease is due to end, if that is sooner than the next poll."""
        # If our own lease lapsed, the database may have been down for all. The others get a moment to renew.
        if (term := self._lease.term) is None or term != self._term:
            self._term, self._not_before = term, time.monotonic() + _GRACE_SECONDS
        if self._saw_outage:
            await self._database.all(_ORPHANS)  # the moment counts from when it answers again
            self._saw_outage, self._not_before = False, time.monotonic() + _GRACE_SECONDS
        if (grace := self._not_before - time.monotonic()) > 0:
            return self._within_a_poll(grace)
        try:
            await self._find_next_expiry()
            orphans = await self._database.all(_ORPHANS)
            if self._lease.term != term:  # a pooler holds a query through an outage, and then answers it
                return _SOON
            singly = [run for run in orphans if run["parent_id"] or run["crashes"] + 1 >= MAX_CRASHES]
            locked = await self._take_over_together([run for run in orphans if run not in singly])
            done = len(orphans) - len(singly) - locked + await self._take_back_each(singly)
        except Unavailable:  # an outage too short for our lease may still have outlasted another's
            self._saw_outage = True
            raise
        return done == _AT_ONCE or self._within_a_poll(0 if locked else self._next_expiry - time.monotonic())

    def _within_a_poll(self, seconds: float) -> bool | float:
        return seconds < self._database.settings.poll_seconds and max(seconds, _SOON)

    async def _find_next_expiry(self) -> None:
        """A renewal only moves an expiry later, so there is no need to ask again before it comes."""
        if time.monotonic() >= self._next_expiry:
            [expiry] = await self._database.all(_NEXT_EXPIRY)
            seconds = (expiry["at"] - expiry["now"]).total_seconds() if expiry["at"] else _GRACE_SECONDS
            self._next_expiry = time.monotonic() + seconds

    async def _take_over_together(self, orphans: Sequence[Row]) -> int:
        """One commit, so that a full worker's runs move as quickly as one. Return how many were locked.

        It never waits for those. Usually another worker is taking them over, and a claim would pass over a run that
        we had locked just after it. Or a frozen process has the lock, and would hold up every other takeover.
        """
        if not orphans:
            return 0
        by_tenant: dict[str, list[tuple[str, int]]] = {}
        for run in orphans:
            by_tenant.setdefault(run["tenant"], []).append((run["id"], run["attempt"]))
        left = await self._database.transact(take_over, by_tenant)
        if taken := len(orphans) - len(left):
            TAKEOVERS.inc(taken)
            log.info("Took over %d runs whose worker's lease had ended", taken)
        return len(left)

    async def _take_back_each(self, orphans: Sequence[Row]) -> int:
        """A few at once, and in a random order, so that workers that sweep together share them."""
        if not orphans:
            return 0
        shared = iter([(run["tenant"], run["id"], run["attempt"]) for run in random.sample(orphans, len(orphans))])
        return sum(await asyncio.gather(*(for_each(shared, self._take_back) for _ in range(_LANES))))

    async def _take_back(self, run: RunKey) -> None:
        if await self._database.transact(take_back, *run, crashed=True):
            TAKEOVERS.inc()
            log.info("Took over run %s, whose worker's lease had ended", run[1])


async def forget_dead_workers(database: Database) -> None:
    """A worker that was only cut off or asleep would take its missing row for a lost commit, so rows stay for long."""
    hour_ago, week_ago = (database_time(literal(-3600.0 * hours, Float)) for hours in (1, 7 * 24))
    long_dead = (workers.c.lease_expires_at < week_ago) & ~exists().where(epochs.c.server_seen_at > hour_ago)

    async def forget_workers(tx: Transaction) -> None:
        await tx.execute(delete(workers).where(long_dead))

    if await database.first(select(workers.c.id).where(long_dead).limit(1)):
        await database.transact(forget_workers)
