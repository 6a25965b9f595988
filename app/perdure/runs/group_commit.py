"""Commits the starts, steps and ends of many top-level runs together. Each is durable before its run goes on."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec, TypeVar

from perdure.db.database import Database
from perdure.db.grouping import Grouping, Operation, pipelined, shared_transactions
from perdure.db.transaction import Transaction
from perdure.runs import commits, single_statements
from perdure.runs.commits import USAGE_COLUMNS, Commit, RunLost
from perdure.runs.events import events_topic, status_topic
from perdure.runs.rows import RunRow
from perdure.runs.transitions import Ending, queue_topic
from perdure.tenants.usage import Charge
from perdure.text import as_stored

P = ParamSpec("P")
T = TypeVar("T")


class GroupCommit:
    """After `Unavailable`, a write may or may not have been made, and it is safe to send it again."""

    def __init__(self, database: Database, on_ended: Callable[[RunRow], None] = lambda run: None) -> None:
        """`on_ended` is given each run that `try_finish` ends, as it was stored."""
        self._database, self._on_ended = database, on_ended
        self._publish = database.notifications.publish
        self._starts = pipelined(database, "submit", single_statements.START)
        self._steps = pipelined(database, "record_steps", single_statements.STEPS)
        self._ends = pipelined(database, "finish", single_statements.FINISH)
        self._shared: dict[str, Grouping[Operation]] = {}

    @property
    def takes_starts(self) -> bool:
        return self._starts is not None

    async def try_start(self, run: RunRow, tenant_revision: str) -> bool:
        """Make the run, if its id is free, its session idle and its tenant's settings still at this revision."""

        def made(row: Any) -> None:
            run.position, run.last_event_id = row["position"], 1
            queued = [queue_topic(run.queue, run.tenant)] if run.ready_at else []
            self._publish([events_topic(run.tenant, run.id), *queued])

        return bool(self._starts and await self._starts.send(*single_statements.of_start(run, tenant_revision), made))

    async def commit(self, commit: Commit) -> None:
        """Raises `RunLost` if the fence refuses it."""
        try:
            if not await self._try_steps(commit):
                await self.transact(record_steps, commit)
        except RunLost:
            if not await self._database.transact(commits.was_applied, commit):
                raise
        self._database.epochs.last_step = commits.proof_of(commit)

    async def try_finish(self, commit: Commit, ending: Ending) -> bool:
        """End the run, if the only consequence is that its session becomes idle."""
        if not (self._ends and _is_plain(commit) and ending.status == "completed"):  # any other may start a rollback
            return False
        run, now = commit.run, self._database.now

        def ended(row: Any) -> None:
            counted = {name: row[name] for name in ("last_event_id", *USAGE_COLUMNS)}
            result = as_stored({"output": ending.output, "parsed": ending.parsed, "error": ending.error})
            self._on_ended(replace(run, **ending.columns(now) | result | counted))
            self._publish([events_topic(run.tenant, run.id), status_topic(run.tenant, run.id)])

        last = replace(commit, events=[*commit.events, ending.event(now)])
        return await self._ends.send(*single_statements.of_finish(last, ending), ended)

    async def transact(
        self, operation: Callable[Concatenate[Transaction, P], Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """`Database.transact` for a short operation on one run. On SQLite, calls of it share a transaction."""
        if not self._database.is_postgres:
            if (name := operation.__name__) not in self._shared:
                self._shared[name] = shared_transactions(self._database, name)
            results: list[T] = []
            if await self._shared[name].send(lambda tx: operation(tx, *args, **kwargs), 0, results.append):
                return results[0]
        return await self._database.transact(operation, *args, **kwargs)

    async def _try_steps(self, commit: Commit) -> bool:
        if not (self._steps and _is_plain(commit)):
            return False
        topics = [events_topic(commit.run.tenant, commit.run.id)]
        return await self._steps.send(*single_statements.of_steps(commit), lambda _: self._publish(topics))


async def record_steps(tx: Transaction, commit: Commit) -> None:
    await commits.apply(tx, commit)


def _is_plain(commit: Commit) -> bool:
    return not commit.run.parent_id and all(isinstance(write, Charge) for write in commit.writes)
