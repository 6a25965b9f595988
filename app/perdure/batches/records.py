"""What a caller sends to start a batch, and what they read of it."""

from datetime import datetime
from typing import Literal

from pydantic import ConfigDict, Field, StrictBool, field_validator

from perdure.records import Record, RunStatus
from perdure.requests import Request
from perdure.runs.search import Moment, RunFilter
from perdure.text import Json

Action = Literal["retry", "cancel"]
BatchStatus = Literal["queued", "running", "completed", "cancelled", "failed"]

APPLIES_TO: dict[Action, tuple[RunStatus, ...]] = {
    "retry": ("failed", "cancelled"),
    "cancel": ("queued", "running", "waiting"),
}
NOT_KEPT = "(not kept)"


def without_free_text(only: Json) -> Json:
    """Free text may name a person in a way that no erasure could recognise, so it is kept only while it is needed."""
    hidden: Json = {name: NOT_KEPT for name in ("q", "session_id") if name in only}
    return only | hidden | ({"metadata": dict.fromkeys(only["metadata"], NOT_KEPT)} if "metadata" in only else {})


class BatchRequest(Request):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"action": "retry", "filter": {"error_code": "model_error"}, "dry_run": True}]}
    )

    action: Action
    filter: RunFilter
    """The run list's filters. At least one is needed."""
    dry_run: StrictBool = False
    """Only count the runs."""
    as_of: Moment | None = None
    """The `created_at` of a dry run. Runs that have started since are left out, and so are those that have failed or
    been cancelled since."""

    @field_validator("filter")
    @classmethod
    def _is_not_empty(cls, only: RunFilter) -> RunFilter:
        if only.is_empty:
            raise ValueError("give at least one filter, since a batch with none would reach every run")
        return only


class Batch(Record):
    id: str | None
    """Null for a dry run, which is not stored."""
    action: Action
    filter: Json | None
    """Once the batch has ended, its `q`, `session_id` and `metadata` values are "(not kept)".

    Null for an operator's batch that has no part in any tenant, since it matched nothing or they were deleted.
    """
    dry_run: bool = False
    status: BatchStatus
    matched: int
    """How many runs the filter found."""
    eligible: int
    """How many of those had a status that the action applies to, when the batch was made."""
    done: int = 0
    skipped: int = 0
    skipped_for: dict[str, int] = Field(default_factory=dict)
    """The skipped runs, counted by reason."""
    problem: str | None = None
    """What the batch is waiting for, or why it failed."""
    created_by: str
    created_at: datetime
    finished_at: datetime | None = None

    @property
    def ended(self) -> bool:
        return self.status not in ("queued", "running")
