"""Waits on a run, or follows its events, from any process."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from typing import Literal

from perdure.db.database import Database
from perdure.errors import Unavailable
from perdure.records import Event, Run
from perdure.runs import events, rows
from perdure.runs.reading import as_run, get_run, pending_approvals
from perdure.runs.watching import Watcher
from perdure.tenants.principal import Principal

_EVENTS_AT_ONCE = 200
_WHILE_WORKING = ("model.", "tool.", "step.", "node.")
"""A run that stops or needs a person always emits an event of another kind."""
MAX_EVENT_ID = 2**31 - 1


async def wait_for_run(
    database: Database,
    watcher: Watcher,
    who: Principal,
    run_id: str,
    seconds: float | None,
    until: Callable[[Run], bool] = lambda run: run.settled,
) -> Run:
    """Return the run as soon as it has ended or needs a person, or else after this many seconds."""
    deadline = None if seconds is None else time.monotonic() + seconds
    root_id = run_id
    while True:
        with watcher.watch(who.tenant, root_id) as watch:
            while (run := await get_run(database, who, run_id)).root_id == root_id:
                left = None if deadline is None else deadline - time.monotonic()
                if until(run) or watcher.closing or (left is not None and left <= 0):
                    return run
                await watch.changed(left)
                if watch.completed and run_id == root_id and until(completed := as_run(watch.completed, [])):
                    return completed
        root_id = run.root_id


async def follow_events(
    database: Database,
    watcher: Watcher,
    who: Principal,
    run_id: str,
    after: int = 0,
    until: Literal["ended", "settled", "caught_up"] = "ended",
) -> AsyncGenerator[Event]:
    """Yield the events of the run and its sub-agents. This outlasts an outage, and stops when the watcher closes."""
    who.require("read")
    while True:
        try:
            run = await rows.get(database, who.scope, run_id)
            break
        except Unavailable:
            if watcher.closing:
                return
            await asyncio.sleep(database.poll_seconds)
    after, done, may_have_stopped = min(after, MAX_EVENT_ID), False, True
    with watcher.watch(run.tenant, run.root_id, every_event=True) as watch:
        while not watcher.closing:
            try:
                # The status is read first: if the run had stopped by then, all its events are in what is read next.
                if has_status := may_have_stopped:
                    run = await rows.get(database, who.scope, run_id)
                    done = run.ended or until == "caught_up"
                    done = done or (until == "settled" and as_run(run, await pending_approvals(database, run)).settled)
                found, has_more = await events.read(database, run, after, _EVENTS_AT_ONCE)
            except Unavailable:
                await watch.changed(database.poll_seconds)
                continue
            for event in found:
                after = event.id
                if event.run_id == run_id or run_id in event.parents:
                    yield event
            if done and not has_more:
                return
            # While text streams, the run's row would otherwise be read again for every few words.
            is_working = all(event.type.startswith(_WHILE_WORKING) for event in found)
            may_have_stopped = has_more or not is_working or not (found or has_status)
            if not may_have_stopped:
                await watch.changed()
