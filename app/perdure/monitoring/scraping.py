"""The answer to a Prometheus scrape: this process's counters, and the whole deployment's state from the database."""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from sqlalchemy import bindparam, func, select

from perdure.db.database import Database
from perdure.db.scope import Scope
from perdure.db.tables.epochs import epochs
from perdure.db.tables.limits import limits
from perdure.db.tables.runs import approvals, runs
from perdure.db.tables.tenants import tenants
from perdure.errors import Unavailable
from perdure.monitoring.metrics import REGISTRY
from perdure.monitoring.workers import live_workers
from perdure.runs.losses import last_loss

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
MAX_COUNTED = 1_000_000
_FRESH_SECONDS, _PATIENCE_SECONDS = 5, 3

_READY = (
    select(runs.c.tenant, runs.c.ready_at)
    .where(runs.c.queue == bindparam("of_queue"), runs.c.ready_at.is_not(None))
    .limit(MAX_COUNTED)
    .subquery()
)
_BY_TENANT = (
    select(_READY.c.tenant, func.count().label("depth"), func.min(_READY.c.ready_at).label("since"))
    .group_by(_READY.c.tenant)
    .subquery()
)
_RUNNING = select(func.count()).where(runs.c.tenant == limits.c.tenant, runs.c.worker_id.is_not(None))
_AT_LIMIT = select(limits.c.max_running <= _RUNNING.correlate(limits).scalar_subquery()).where(
    limits.c.tenant == _BY_TENANT.c.tenant, limits.c.max_running.is_not(None)
)
_SUSPENDED = select(tenants.c.suspended_at).where(tenants.c.tenant == _BY_TENANT.c.tenant)
_IS_HELD = _SUSPENDED.scalar_subquery().is_not(None) | _AT_LIMIT.scalar_subquery().is_(True)
_JUDGED = select(_BY_TENANT, _IS_HELD.label("is_held")).subquery()
QUEUE = select(
    _JUDGED.c.is_held, func.sum(_JUDGED.c.depth).label("depth"), func.min(_JUDGED.c.since).label("since")
).group_by(_JUDGED.c.is_held)

_OPEN = select(approvals.c.tenant).where(approvals.c.settled_at.is_(None)).limit(MAX_COUNTED)
PENDING = select(func.count()).select_from(_OPEN.subquery())
# Tenant by tenant, since the inbox's index starts with the tenant.
_FIRST_OF_TENANT = (
    Scope(tenants.c.tenant)  # type: ignore[arg-type]
    .select(approvals, approvals.c.created_at)
    .where(approvals.c.status == "pending")
    .order_by(approvals.c.created_at)
    .limit(1)
    .correlate(tenants)
)
OLDEST_PENDING = select(func.min(_FIRST_OF_TENANT.scalar_subquery())).select_from(tenants)
_EPOCHS = select(epochs.c.cause, func.count().label("epochs")).where(epochs.c.number > 0).group_by(epochs.c.cause)


@dataclass(frozen=True)
class _Gauges:
    families: list[Metric]

    def collect(self) -> Iterator[Metric]:
        return iter(self.families)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"perdure_{name}", meaning, value)


class Scraper:
    """However many ask, the database is read by one at a time, and its answer serves for a few seconds."""

    def __init__(self, database: Database, queue: str) -> None:
        self._database, self._queue = database, queue
        self._reading: asyncio.Task[list[Metric]] | None = None
        self._stale_at = 0.0

    async def scrape(self) -> bytes:
        """In an outage the database's gauges are left out, since an old value would pass for a true one."""
        if not self._reading or (self._reading.done() and time.monotonic() >= self._stale_at):
            self._reading = asyncio.create_task(self._read_if_up())
        reading = self._reading
        await asyncio.wait([reading], timeout=_PATIENCE_SECONDS)
        state = reading.result() if reading.done() else []
        up = _gauge("database_up", "Whether the database answered this scrape in time.", bool(state))
        return generate_latest(_Gauges([up, *state])) + generate_latest(REGISTRY)

    async def _read_if_up(self) -> list[Metric]:
        try:
            return await self._read()
        except Unavailable:
            return []
        finally:
            self._stale_at = time.monotonic() + _FRESH_SECONDS

    async def _read(self) -> list[Metric]:
        database = self._database
        queue = {bool(row["is_held"]): row for row in await database.all(QUEUE, {"of_queue": self._queue})}
        ready, held = queue.get(False, {}), queue.get(True, {})
        pending, oldest = await database.scalar(PENDING), await database.scalar(OLDEST_PENDING)
        workers = [worker for worker in await live_workers(database) if worker.queue == self._queue]
        versions = GaugeMetricFamily("perdure_workers", "Live workers.", labels=("version", "agents_version"))
        releases = [(worker.version, worker.agents_version or "") for worker in workers]
        for release in sorted(set(releases)):
            versions.add_metric(release, releases.count(release))
        lost_at = loss.began_at.timestamp() if (loss := await last_loss(database)) else 0
        causes = GaugeMetricFamily("perdure_database_epochs", "Failovers and restores so far.", labels=("cause",))
        for row in await database.all(_EPOCHS):
            causes.add_metric((row["cause"],), row["epochs"])
        return [
            _gauge("queue_depth", "Runs that wait only for a free slot.", ready.get("depth", 0)),
            _gauge("queue_age_seconds", "How long the oldest of them has waited.", self._age(ready.get("since"))),
            _gauge("queue_held", "Queued runs whose tenant is suspended or at its max_running.", held.get("depth", 0)),
            _gauge("approvals_pending", "Questions that wait for a person.", pending),
            _gauge("approvals_age_seconds", "How long the oldest of them has waited.", self._age(oldest)),
            _gauge("runs_running", "Runs that live workers hold.", sum(worker.running for worker in workers)),
            _gauge("slots", "Runs that live workers could hold.", sum(worker.concurrency for worker in workers)),
            versions,
            _gauge("database_last_loss_timestamp_seconds", "When lost commits were last noticed, or 0.", lost_at),
            causes,
        ]

    def _age(self, since: datetime | None) -> float:
        return max(0, (self._database.now - since).total_seconds()) if since else 0
