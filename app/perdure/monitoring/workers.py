"""The workers whose leases are running."""

from collections.abc import Iterable
from datetime import datetime
from importlib.metadata import version

from sqlalchemy import Float, func, literal, select

from perdure.db.dialects import database_time
from perdure.db.tables.runs import runs
from perdure.db.tables.workers import workers
from perdure.db.transaction import Reader
from perdure.records import Record
from perdure.text import digest

IS_ALIVE = workers.c.lease_expires_at > database_time(literal(0.0, Float))
_RUNNING = select(func.count()).where(runs.c.worker_id == workers.c.id).scalar_subquery().label("running")
_LIVE = select(workers, _RUNNING).where(IS_ALIVE).order_by(workers.c.started_at, workers.c.id)


class LiveWorker(Record):
    id: str
    host: str
    pid: int
    version: str
    """Of Perdure."""
    agents_version: str | None
    """A hash of its agents' definitions. Workers with the same prompts, models, tools and policies share it."""
    queue: str | None
    """Null for a process that drives one run only, such as `perdure run`."""
    concurrency: int
    running: int
    refused: list[str]
    """The agent versions that it has found it can't serve."""
    started_at: datetime
    lease_expires_at: datetime


def release_with(agent_versions: Iterable[str]) -> str:
    """Perdure's version, with the agents' as its local part."""
    return f"{version('perdure').partition('+')[0]}+{digest(sorted(agent_versions))[:12]}"


async def live_workers(reader: Reader) -> list[LiveWorker]:
    """Oldest first."""
    found = []
    for row in await reader.all(_LIVE):
        ours, _, agents = row.pop("release").partition("+")
        found.append(LiveWorker(**row, version=ours, agents_version=agents or None))
    return found
