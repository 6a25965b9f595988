"""Tells whether a run can get any further without a person, a signal or a long wait."""

from datetime import timedelta

from perdure.cli.terminal import one_line
from perdure.db.scope import Scope
from perdure.db.transaction import Reader
from perdure.runs import rows, waits
from perdure.runs.rows import RunRow
from perdure.runs.waits import Wait

_WORTH_WAITING = timedelta(seconds=60)


async def standstill(reader: Reader, run: RunRow) -> list[str]:
    """What the run is held up by. Empty if it has ended, or it or a sub-agent is at work or soon will be."""
    found = await _waits_within(reader, run)
    if not found or (await rows.get(reader, Scope(run.tenant), run.id)).last_event_id != run.last_event_id:
        return await _turn(reader, run)
    soon = reader.now + _WORTH_WAITING
    due = [wait for wait in found if wait.due_at and wait.due_at <= soon]
    needs_a_person = any(wait.kind == "approval" for wait in found)
    if any(wait.due_at and wait.due_at <= reader.now for wait in due) or (due and not needs_a_person):
        return []
    return list(map(_describe, found))


async def waiting_for(reader: Reader, run: RunRow) -> list[str]:
    """Like `standstill`, however soon it may go on."""
    return list(map(_describe, await _waits_within(reader, run))) or await _turn(reader, run)


async def _waits_within(reader: Reader, run: RunRow) -> list[Wait]:
    """What it and its sub-agents wait for, besides each other. Empty unless all of them are parked."""
    found: list[Wait] = []
    for each in (run, *await rows.descendants(reader, run)) if run.status == "waiting" else ():
        if not each.ended:
            if not (own := await waits.of_run(reader, each)):
                return []
            found += [wait for wait in own if wait.kind != "child"]
    return found


def _describe(wait: Wait) -> str:
    if wait.kind == "approval":
        return f"a decision on {wait.subject}"
    until = f", until {one_line(wait.due_at)}" if wait.due_at else ""
    return f"the signal '{one_line(wait.subject)}'{until}" if wait.kind == "signal" else f"a timer{until}"


async def _turn(reader: Reader, run: RunRow) -> list[str]:
    if run.status != "queued" or run.parent_id:
        return []
    if run.ready_at is None:
        return ["an earlier run of its session"]
    return [f"its start, at {one_line(run.ready_at)}"] if run.ready_at > reader.now + _WORTH_WAITING else []
