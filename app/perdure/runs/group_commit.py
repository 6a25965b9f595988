"""Commits many runs' steps together. Each is still durable before its run goes on."""

import asyncio
from collections import deque

from perdure.db.database import Database
from perdure.db.transaction import Transaction
from perdure.errors import Unavailable
from perdure.runs import commits
from perdure.runs.commits import Commit, RunLost
from perdure.runs.events import events_topic
from perdure.tenants.usage import Charge
from perdure.text import dumps

# `commits.apply` for a top-level run, as one statement. It skips a locked run, so one run can't hold up the rest.
_APPLY = """
WITH run AS (
    UPDATE perdure_runs
    SET revision = revision + 1, crashes = crashes * $5, last_event_id = last_event_id + cardinality($18::text[]),
        input_tokens = input_tokens + $6, output_tokens = output_tokens + $7, cost_usd = cost_usd + $8,
        unpriced_calls = unpriced_calls + $9, working_seconds = working_seconds + $10
    WHERE tenant = $1 AND id = (
        SELECT id FROM perdure_runs
        WHERE tenant = $1 AND id = $2 AND status = 'running' AND attempt = $3 AND revision = $4
        FOR NO KEY UPDATE SKIP LOCKED
    )
    RETURNING tenant, id, attempt, last_event_id - cardinality($18::text[]) AS earlier_events
), step AS (
    INSERT INTO perdure_steps AS stored (tenant, run_id, seq, kind, name, status, started_at, finished_at, data)
    SELECT run.tenant, run.id, new.*
    FROM run, unnest($11::int[], $12::text[], $13::text[], $14::text[], $15::timestamptz[], $16::timestamptz[],
                     $17::text[]) AS new
    ON CONFLICT (tenant, run_id, seq) DO UPDATE
    SET kind = excluded.kind, name = excluded.name, status = excluded.status, started_at = excluded.started_at,
        finished_at = excluded.finished_at, data = excluded.data
    WHERE stored.status <> 'finished'
), event AS (
    INSERT INTO perdure_events (tenant, root_id, id, type, at, data)
    SELECT run.tenant, run.id, run.earlier_events + new.place, new.type, new.at, new.data
    FROM run, unnest($18::text[], $19::timestamptz[], $20::text[]) WITH ORDINALITY AS new (type, at, data, place)
), charge AS (
    INSERT INTO perdure_usage_charges
        (tenant, id, day, user_id, agent, model, calls, input_tokens, output_tokens, nanodollars, unpriced_calls)
    SELECT run.tenant, new.*
    FROM run, json_to_recordset($21::text::json) AS new (
        id text, day date, user_id text, agent text, model text,
        calls bigint, input_tokens bigint, output_tokens bigint, nanodollars bigint, unpriced_calls bigint
    )
)
SELECT tenant, id, attempt FROM run
"""
# A batch this small leaves in one write, so a process that freezes can't be caught holding half of its locks.
_MAX_BATCH_CHARS = 64_000
_MAX_BATCH = 100

_Attempt = tuple[str, str, int]
"""Not the run alone: a process may hold a stale attempt of a run beside the current one."""
_Waiting = tuple[Commit, asyncio.Future[bool]]


class GroupCommit:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: deque[_Waiting] = deque()
        self._writer: asyncio.Task[None] | None = None

    async def commit(self, commit: Commit) -> None:
        """Raises `RunLost`, or `Unavailable`, after which it is safe to send the same commit again."""
        database = self._database
        only_charges = all(isinstance(write, Charge) for write in commit.writes)
        if not commit.run.parent_id and only_charges and not database.behind_pooler:
            applied: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
            self._waiting.append((commit, applied))
            if not self._writer or self._writer.done():
                self._writer = asyncio.create_task(self._write_waiting())
            if await applied:
                return
        try:
            await database.transact(record_steps, commit)
        except RunLost:
            if not await commits.was_applied(database, commit):
                raise

    async def _write_waiting(self) -> None:
        write = self._write_to_postgres if self._database.is_postgres else self._write_to_sqlite
        while self._waiting:
            batch: list[_Waiting] = []
            try:
                applied = await write(batch)
            except Exception as error:
                # Unless the database is down, each tries alone, so that a fault is pinned on its own run.
                applied = set()
                for _, future in batch:
                    if isinstance(error, Unavailable) and not future.done():
                        future.set_exception(Unavailable(error.message))
            for commit, future in batch:
                if not future.done():
                    future.set_result((commit.run.tenant, commit.run.id, commit.run.attempt) in applied)

    async def _write_to_postgres(self, batch: list[_Waiting]) -> set[_Attempt]:
        arguments, size = [], 0
        while self._waiting and size < _MAX_BATCH_CHARS:
            batch.append(self._waiting.popleft())
            values, length = _arguments(batch[-1][0])
            arguments.append(values)
            size += length
        applied = {tuple(row) for row in await self._database.pipeline("record_steps", _APPLY, arguments)}
        self._database.notifications.publish(events_topic(tenant, run_id) for tenant, run_id, _ in applied)
        return applied

    async def _write_to_sqlite(self, batch: list[_Waiting]) -> set[_Attempt]:
        async def record_steps(tx: Transaction) -> set[_Attempt]:
            applied = set()
            for commit, _ in batch:
                try:
                    await commits.apply(tx, commit)
                except RunLost:  # the fence is its first statement, so it has written nothing
                    continue
                applied.add((commit.run.tenant, commit.run.id, commit.run.attempt))
            return applied

        batch.extend(self._waiting.popleft() for _ in range(min(len(self._waiting), _MAX_BATCH)))
        return await self._database.transact(record_steps)


async def record_steps(tx: Transaction, commit: Commit) -> None:
    await commits.apply(tx, commit)


def _arguments(commit: Commit) -> tuple[tuple[object, ...], int]:
    run, steps, events, spent = commit.run, commit.steps, commit.events, commit.spent
    step_data, event_data = [dumps(step.data) for step in steps], [dumps(event.data) for event in events]
    values = (
        *(run.tenant, run.id, run.attempt, run.revision, int(not commit.is_progress)),
        *(spent.input_tokens, spent.output_tokens, spent.cost_usd, spent.unpriced_calls, spent.working_seconds),
        [step.seq for step in steps],
        [step.kind for step in steps],
        [step.name for step in steps],
        [step.status for step in steps],
        [step.started_at for step in steps],
        [step.finished_at for step in steps],
        step_data,
        [event.type for event in events],
        [event.at for event in events],
        event_data,
        dumps([vars(c) | {"day": c.day.isoformat()} for c in commit.writes if isinstance(c, Charge)]),
    )
    return values, 500 + 300 * len(commit.writes) + sum(map(len, step_data)) + sum(map(len, event_data))
