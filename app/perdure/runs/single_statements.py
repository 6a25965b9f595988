"""These Postgres statements write a top-level run's start, steps or end, so that many can share a round trip.

In the plain case, each does what its transaction would. In any other it changes nothing, and the transaction follows.
None waits long for a lock, so that one run can't hold up the rest.

A new column of the run needs no change here. A new rule for a start goes in `submitting.submit`, and `plain_start` must
return None where it applies. Work that follows an end goes in `Commit.writes`, so that the end takes its transaction.
"""

from collections.abc import Iterable
from typing import Any

from perdure.db.columns import JsonText
from perdure.db.engines import DURABLE
from perdure.db.tables.runs import runs
from perdure.runs import search_index
from perdure.runs.commits import Commit
from perdure.runs.rows import RunRow
from perdure.runs.step_data import encode
from perdure.runs.transitions import Ending
from perdure.tenants.usage import Charge
from perdure.text import dumps

Values = tuple[tuple[Any, ...], int]
"""It pairs a statement's parameters with roughly the most bytes that they take."""

_GIVEN = [column.name for column in runs.c if column.name not in ("position", "last_event_id")]
_JSON = {column.name for column in runs.c if isinstance(column.type, JsonText)}
_PLACE = {name: f"${number}" for number, name in enumerate([*_GIVEN, "tenant_revision", "place_in_group"], 1)}

# An insert can't skip a lock. The timeout is far below the deadlock's, so it is always the group that gives way.
START = """
WITH unchanged AS (
    SELECT set_config('lock_timeout', '50ms', true) FROM perdure_tenants
    WHERE tenant = {tenant} AND revision = {tenant_revision}
        AND NOT EXISTS (SELECT FROM perdure_runs WHERE tenant = {tenant} AND id = {id})
        AND {epoch} = (SELECT coalesce(max(number), 0) FROM perdure_epochs)
), session AS (
    INSERT INTO perdure_sessions AS stored
        (tenant, user_id, app_id, id, last_position, active_run_id, created_at, updated_at)
    SELECT {tenant}, {user_id}, {app_id}, {session_id}, 1, {id}, {created_at}, {created_at} FROM unchanged
    ON CONFLICT (tenant, user_id, app_id, id) DO UPDATE
    SET last_position = stored.last_position + 1, active_run_id = {id}, updated_at = {created_at}
    WHERE stored.active_run_id IS NULL
    RETURNING last_position
), run AS (
    INSERT INTO perdure_runs (position, last_event_id, {columns}) SELECT last_position, 1, {values} FROM session
    RETURNING position
), event AS (
    INSERT INTO perdure_events (tenant, root_id, id, type, at, data)
    SELECT {tenant}, {id}, 1, 'run.queued', {created_at}, '{{}}' FROM run
)
SELECT {place_in_group}::int, position, {durable} FROM run
""".format(columns=", ".join(_GIVEN), values=", ".join(_PLACE[name] for name in _GIVEN), durable=DURABLE, **_PLACE)

_COMMIT = """
run AS (
    UPDATE perdure_runs
    SET revision = revision + 1, crashes = crashes * $5, last_event_id = last_event_id + cardinality($18::text[]),
        input_tokens = input_tokens + $6, output_tokens = output_tokens + $7, cost_usd = cost_usd + $8,
        unpriced_calls = unpriced_calls + $9, working_seconds = working_seconds + $10 {changes}
    WHERE tenant = $1 AND id = (
        SELECT id FROM perdure_runs
        WHERE tenant = $1 AND id = $2 AND status = 'running' AND attempt = $3 AND revision = $4
            AND epoch = {epoch} {conditions}
        FOR NO KEY UPDATE SKIP LOCKED
    )
    RETURNING tenant, id, last_event_id, input_tokens, output_tokens, cost_usd, unpriced_calls, working_seconds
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
    SELECT run.tenant, run.id, run.last_event_id - cardinality($18::text[]) + new.place, new.type, new.at, new.data
    FROM run, unnest($18::text[], $19::timestamptz[], $20::text[]) WITH ORDINALITY AS new (type, at, data, place)
), charge AS (
    INSERT INTO perdure_usage_charges
        (tenant, id, day, user_id, agent, model, calls, input_tokens, output_tokens, nanodollars, unpriced_calls)
    SELECT run.tenant, new.*
    FROM run, json_to_recordset($21::text::json) AS new (
        id text, day date, user_id text, agent text, model text,
        calls bigint, input_tokens bigint, output_tokens bigint, nanodollars bigint, unpriced_calls bigint
    )
)"""

STEPS = f"WITH {_COMMIT.format(changes='', conditions='', epoch='$22')} SELECT $23::int, {DURABLE} FROM run"

_ENDING = """, status = $22, finished_at = $23, output = $24, parsed = $25, error = $26, worker_id = NULL,
        terms = $32, error_code = $33, indexed_as = $34"""
_THIS_SESSION = "tenant = $1 AND user_id = $27 AND app_id = $28 AND id = $29"
# In the plain case, no run waits behind it in its session, and no hook may want to hear of it.
FINISH = f"""
WITH last_in_session AS MATERIALIZED (
    SELECT FROM perdure_sessions
    WHERE {_THIS_SESSION} AND active_run_id = $2 AND last_position = $30
        AND NOT EXISTS (SELECT FROM perdure_hooks WHERE tenant = $1 AND enabled)
        AND NOT EXISTS (SELECT FROM perdure_hooks WHERE tenant = '' AND queue = $31)
    FOR NO KEY UPDATE SKIP LOCKED
), {_COMMIT.format(changes=_ENDING, conditions="AND EXISTS (SELECT FROM last_in_session)", epoch="$35")}, session AS (
    UPDATE perdure_sessions SET active_run_id = NULL, updated_at = $23
    WHERE {_THIS_SESSION} AND EXISTS (SELECT FROM run)
)
SELECT $36::int, last_event_id, input_tokens, output_tokens, cost_usd, unpriced_calls, working_seconds, {DURABLE}
FROM run
"""


def of_start(run: RunRow, tenant_revision: str) -> Values:
    row = {name: getattr(run, name) for name in _GIVEN} | search_index.columns(run)
    encoded = {name: dumps(row[name]) for name in _JSON if row[name] is not None}
    return (*(row | encoded).values(), tenant_revision), _size([*encoded.values(), row["terms"]])


def of_steps(commit: Commit) -> Values:
    values, size = _of_commit(commit)
    return (*values, commit.run.epoch), size


def _of_commit(commit: Commit) -> Values:
    run, steps, events, spent = commit.run, commit.steps, commit.events, commit.spent
    step_data, event_data = [dumps(encode(step)) for step in steps], [dumps(event.data) for event in events]
    charges = [vars(each) | {"day": each.day.isoformat()} for each in commit.writes if isinstance(each, Charge)]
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
        dumps(charges) if charges else "[]",
    )
    return values, 300 * len(charges) + _size([*step_data, *event_data])


def of_finish(commit: Commit, ending: Ending) -> Values:
    """The commit's last event is the ending's."""
    run, (values, size) = commit.run, _of_commit(commit)
    result = [None if each is None else dumps(each) for each in (ending.output, ending.parsed, ending.error)]
    session = run.user_id, run.app_id, run.session_id, run.position
    at = commit.events[-1].at
    index = search_index.columns(run, ending.columns(at))
    indexed = index["terms"], index["error_code"], index["indexed_as"]
    values = (*values, ending.status, at, *result, *session, run.queue, *indexed, run.epoch)
    return values, size + _size(filter(None, [*result, index["terms"]]))


def _size(texts: Iterable[str]) -> int:
    return sum(len(text) * (1 if text.isascii() else 4) for text in texts)
