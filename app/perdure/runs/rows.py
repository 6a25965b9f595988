"""Defines a run's stored row, and reads and locks it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import bindparam

from perdure.db.scope import BOUND, Scope
from perdure.db.tables.runs import runs
from perdure.db.transaction import Reader, Transaction
from perdure.errors import NotFound
from perdure.ids import is_slug
from perdure.records import ENDED, RunStatus
from perdure.text import Json, dumps, printable

THIS_RUN = runs.c.id == bindparam("of_run")
_GET = BOUND.select(runs).where(THIS_RUN)
_LOCK = _GET.with_for_update(key_share=True)
_DESCENDANTS = (
    BOUND.select(runs)
    .where(runs.c.root_id == bindparam("of_root"), runs.c.parent_id.is_not(None))
    .order_by(runs.c.created_at, runs.c.id)
)


@dataclass(slots=True, kw_only=True)
class RunRow:
    tenant: str
    id: str
    root_id: str
    parent_id: str | None = None
    parent_seq: int | None = None
    ancestors: list[Json] | None = None
    queue: str
    priority: int = 0
    agent: str
    version: str
    app_id: str
    user_id: str
    session_id: str
    position: int | None = None
    started_by: str
    request_hash: str | None = None
    status: RunStatus = "queued"
    ready_at: datetime | None = None
    worker_id: str | None = None
    attempt: int = 0
    claimed_attempt: int | None = None
    revision: int = 0
    crashes: int = 0
    restarts: int = 0
    allowance: Json | None = None
    checkpoint_id: str | None = None
    last_event_id: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0
    unpriced_calls: int = 0
    working_seconds: float = 0
    created_at: datetime
    start_at: datetime | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None
    options: Json
    metadata: Json
    error: Json | None = None
    input: str | list[Json] | Json
    output: Any = None
    parsed: Any = None
    rollback_of: str | None = None
    rolled_back_by: str | None = None
    forked_from: str | None = None
    family_id: str | None = None
    variant: str | None = None
    terms: str = ""
    error_code: str | None = None
    indexed_as: str = ""
    epoch: int = 0
    first_epoch: int = 0

    @property
    def ended(self) -> bool:
        return self.status in ENDED

    @property
    def content(self) -> str | list[Json]:
        """The input as the content of a user's message."""
        return dumps(self.input) if isinstance(self.input, dict) else self.input

    @property
    def ancestor_ids(self) -> list[str]:
        return [ancestor["id"] for ancestor in self.ancestors or ()]

    @property
    def key(self) -> dict[str, str]:
        """Return the parameters that identify this run in a statement."""
        return {"of_tenant": self.tenant, "of_run": self.id}

    def is_held_as(self, held: "RunRow") -> bool:
        """Whether the claim that a worker's copy comes from still stands."""
        return (self.status, self.attempt, self.epoch) == ("running", held.attempt, held.epoch)

    def columns(self) -> Json:
        return {name: getattr(self, name) for name in self.__slots__}


async def find(reader: Reader, tenant: str, run_id: str) -> RunRow | None:
    row = await reader.first(_GET, {"of_tenant": tenant, "of_run": run_id})
    return RunRow(**row) if row else None


async def get(reader: Reader, scope: Scope, run_id: str) -> RunRow:
    run = await find(reader, str(scope.tenant), run_id) if is_slug(run_id) else None
    if run is None or scope.user_id not in (None, run.user_id):
        raise _missing(run_id)
    return run


async def lock(tx: Transaction, tenant: str, root_id: str, run_id: str) -> RunRow:
    """Lock the root, then the run, and return the run as it is now."""
    row = await tx.first(_LOCK, {"of_tenant": tenant, "of_run": root_id})
    if row and run_id != root_id:
        row = await tx.first(_LOCK, {"of_tenant": tenant, "of_run": run_id})
    if row is None:
        raise _missing(run_id)
    return RunRow(**row)


async def descendants(reader: Reader, run: RunRow) -> list[RunRow]:
    rows = await reader.all(_DESCENDANTS, {"of_tenant": run.tenant, "of_root": run.root_id})
    return [other for row in rows if run.id in (other := RunRow(**row)).ancestor_ids]


def _missing(run_id: str) -> NotFound:
    return NotFound(f"There is no run '{printable(run_id[:60])}'")
