"""Applies a worker's writes. Each checks the run's attempt number, so a worker that was replaced changes nothing."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Integer, bindparam, literal_column, select

from perdure.db.epochs import Proof, count_intent
from perdure.db.scope import BOUND
from perdure.db.tables.runs import runs
from perdure.db.transaction import Transaction
from perdure.errors import NotFound, RunStopped
from perdure.runs import events, journal, rows
from perdure.runs.events import NewEvent
from perdure.runs.rows import THIS_RUN, RunRow
from perdure.runs.step_types import CallStep, JournalStep

USAGE_COLUMNS = ("input_tokens", "output_tokens", "cost_usd", "unpriced_calls", "working_seconds")
_ADD_USAGE = {name: runs.c[name] + bindparam(f"more_{name}") for name in USAGE_COLUMNS}
_FENCED = (
    BOUND.update(runs)
    .where(
        THIS_RUN,
        runs.c.status == literal_column("'running'"),
        runs.c.attempt == bindparam("of_attempt"),
        runs.c.revision == bindparam("of_revision"),
        runs.c.epoch == bindparam("of_epoch"),
    )
    .values(
        revision=runs.c.revision + 1,
        last_event_id=runs.c.last_event_id + bindparam("more_events"),
        crashes=runs.c.crashes * bindparam("keep_crashes", type_=Integer),
        **_ADD_USAGE,
    )
    .returning(runs.c.last_event_id)
)
_PASS_UP = BOUND.update(runs).where(THIS_RUN).values(_ADD_USAGE)
# A run that is gone may have been deleted or erased, so only one that is behind shows a loss.
_IS_NOT_BEHIND = select(literal_column("1", Integer)).where(
    ~BOUND.select(runs, runs.c.id).where(THIS_RUN, runs.c.revision <= bindparam("of_revision")).exists()
)


Write = Callable[[Transaction], Awaitable[object]]


class RunLost(RunStopped):
    """The run is no longer this worker's: it was cancelled, or taken over."""


@dataclass(slots=True)
class Spent:
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0.0
    unpriced_calls: int = 0
    working_seconds: float = 0.0

    def add(self, more: "Spent") -> None:
        for name in USAGE_COLUMNS:
            setattr(self, name, getattr(self, name) + getattr(more, name))


@dataclass(slots=True)
class Commit:
    run: RunRow
    """This is the worker's copy. The commit applies only if the stored `attempt` and `revision` match it."""
    steps: list[JournalStep] = field(default_factory=list)
    events: list[NewEvent] = field(default_factory=list)
    spent: Spent = field(default_factory=Spent)
    writes: list[Write] = field(default_factory=list)
    """These run in the same transaction, once the fence has let the commit through."""

    @property
    def is_progress(self) -> bool:
        return any(step.finished for step in self.steps) or any(e.type == "node.finished" for e in self.events)

    @property
    def shows_a_write(self) -> bool:
        """An idempotent node writes without an intent, so the end of any node counts too."""
        has_intent = any(isinstance(step, CallStep) and step.intent for step in self.steps)
        return has_intent or any(event.type == "node.finished" for event in self.events)


async def apply(tx: Transaction, commit: Commit, *more_events: NewEvent, **columns: Any) -> None:
    """Write the commit, with these columns of the run, or raise `RunLost`. It leaves the root locked."""
    run, new_events = commit.run, [*commit.events, *more_events]
    usage = {f"more_{name}": getattr(commit.spent, name) for name in USAGE_COLUMNS}
    last_of_root = await events.reserve(tx, run, len(new_events)) if run.parent_id else None
    fence = {**run.key, "of_attempt": run.attempt, "of_revision": run.revision, "of_epoch": run.epoch}
    # A run that parks has gone as far as it can without killing its worker, so it is no longer a suspect.
    is_progress = commit.is_progress or columns.get("status") == "waiting"
    counters = {"more_events": 0 if run.parent_id else len(new_events), "keep_crashes": int(not is_progress)}
    last_own = await tx.scalar(_FENCED, fence | counters | usage | columns)
    if last_own is None:
        raise RunLost
    if run.ancestors and any(usage.values()):
        await tx.execute(_PASS_UP, [{"of_tenant": run.tenant, "of_run": above, **usage} for above in run.ancestor_ids])
    await journal.write(tx, run, commit.steps)
    if commit.shows_a_write:
        await count_intent(tx)
    await events.insert_reserved(tx, run, new_events, last_own if last_of_root is None else last_of_root)
    for write in commit.writes:
        await write(tx)


async def void_unsent(tx: Transaction, run: RunRow) -> None:
    """Refuse this attempt's commits that are still in flight. The revision rises by two, so that none looks applied."""
    await tx.execute(BOUND.update(runs).where(THIS_RUN).values(revision=runs.c.revision + 2), run.key)


async def was_applied(tx: Transaction, commit: Commit) -> bool:
    """Tell a commit whose acknowledgement was lost from one that the fence refused.

    Such a commit can be visible before a synchronous standby has it. The lock is a write, so this one waits for both.
    """
    run = commit.run
    try:
        stored = await rows.lock(tx, run.tenant, run.root_id, run.id)
    except NotFound:
        return False
    return stored.is_held_as(run) and stored.revision == run.revision + 1


def proof_of(commit: Commit) -> Proof:
    return _IS_NOT_BEHIND, {**commit.run.key, "of_revision": commit.run.revision}
