"""Commits the starts, steps and ends of many top-level runs together. Each is durable before its run goes on."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from perdure.db.database import Database
from perdure.db.grouping import Grouping, pipelined
from perdure.db.transaction import Transaction
from perdure.runs import commits, single_statements
from perdure.runs.commits import USAGE_COLUMNS, Commit, RunLost
from perdure.runs.events import events_topic, status_topic
from perdure.runs.rows import RunRow
from perdure.runs.transitions import Ending, queue_topic
from perdure.tenants.usage import Charge
from perdure.text import as_stored


class GroupCommit:
    """After `Unavailable`, a write may or may not have been made, and it is safe to send it again."""

    def __init__(self, database: Database, on_ended: Callable[[RunRow], None] = lambda run: None) -> None:
        """`on_ended` is given each run that `try_finish` ends, as it was stored."""
        self._database, self._on_ended = database, on_ended
        self._publish = database.notifications.publish
        self._starts = pipelined(database, "submit", single_statements.START)
        self._steps = pipelined(database, "record_steps", single_statements.STEPS)
        self._ends = pipelined(database, "finish", single_statements.FINISH)
        self._steps_on_sqlite = None if database.is_postgres else Grouping(self._write_to_sqlite)

    @property
    def takes_starts(self) -> bool:
        return self._starts is not None

    async def try_start(self, run: RunRow, tenant_revision: str) -> bool:
        """Make the run, if its id is free, its session idle and its tenant's settings still at this revision."""

        def made(row: Any) -> None:
            run.position, run.last_event_id = row["position"], 1
            self._publish([events_topic(run.tenant, run.id), *([queue_topic(run.queue)] if run.ready_at else [])])

        return bool(self._starts and await self._starts.send(*single_statements.of_start(run, tenant_revision), made))

    async def commit(self, commit: Commit) -> None:
        """Raises `RunLost` if the fence refuses it."""
        try:
            if not (_is_plain(commit) and await self._try_steps(commit)):
                await self._database.transact(record_steps, commit)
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

    async def _try_steps(self, commit: Commit) -> bool:
        if self._steps:
            topics = [events_topic(commit.run.tenant, commit.run.id)]
            return await self._steps.send(*single_statements.of_steps(commit), lambda _: self._publish(topics))
        return bool(self._steps_on_sqlite and await self._steps_on_sqlite.send(commit, 0, lambda _: None))

    async def _write_to_sqlite(self, group: list[Commit]) -> dict[int, None]:
        async def record_steps(tx: Transaction) -> dict[int, None]:
            applied: dict[int, None] = {}
            for place, commit in enumerate(group):
                try:
                    await commits.apply(tx, commit)
                except RunLost:  # the fence is its first statement, so it has written nothing
                    continue
                applied[place] = None
            return applied

        return await self._database.transact(record_steps)


async def record_steps(tx: Transaction, commit: Commit) -> None:
    await commits.apply(tx, commit)


def _is_plain(commit: Commit) -> bool:
    return not commit.run.parent_id and all(isinstance(write, Charge) for write in commit.writes)
