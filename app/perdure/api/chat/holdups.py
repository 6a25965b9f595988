"""What a parked run waits for, when that is too long for a request to stay open."""

from datetime import datetime, timedelta
from typing import Literal

from perdure.db.database import Database
from perdure.operations.reading import pending_approvals
from perdure.records import Approval, Record
from perdure.runs import rows, sessions, waits
from perdure.runs.rows import RunRow

_WORTH_WAITING = timedelta(seconds=60)


class Holdup(Record):
    kind: Literal["approval", "signal", "timer"]
    run_id: str
    """The run that waits: this one, a sub-agent's, or one that is ahead of it in its session."""
    approval: Approval | None = None
    signal: str | None = None
    until: datetime | None = None

    def in_words(self) -> str:
        if approval := self.approval:
            if approval.kind == "input":
                question = approval.summary or approval.arguments.get("question")
                return f"a person's answer ({approval.id})" + (f" to: {question}" if question else "")
            if approval.kind == "unknown_outcome":
                return f"a person to say whether a call of {approval.tool} took effect ({approval.id})"
            return f"approval to call {approval.tool} ({approval.id})"
        return (
            f"a timer, due at {self.until:%Y-%m-%d %H:%M:%S} UTC"
            if self.kind == "timer"
            else f"the signal '{self.signal}'"
        )


async def holdups_of(database: Database, run: RunRow) -> list[Holdup]:
    if run.status == "queued" and (run.position or 1) > 1:
        run = await sessions.current(database, run.tenant, run.app_id, run.user_id, run.session_id) or run
    soon = database.now + _WORTH_WAITING
    if run.status == "queued" and run.start_at and run.start_at > soon:
        return [Holdup(kind="timer", run_id=run.id, until=run.start_at)]
    if run.status != "waiting":
        return []
    if pending := await pending_approvals(database, run):
        return [Holdup(kind="approval", run_id=approval.run_id, approval=approval) for approval in pending]
    tree = [each for each in (run, *await rows.descendants(database, run)) if not each.ended]
    if any(each.status != "waiting" for each in tree):
        return []
    found = []
    for each in tree:
        for wait in await waits.of_run(database, each):
            if wait.kind == "signal":
                found.append(Holdup(kind="signal", run_id=each.id, signal=wait.subject, until=wait.due_at))
            elif wait.kind == "timer" and wait.due_at and wait.due_at > soon:
                found.append(Holdup(kind="timer", run_id=each.id, until=wait.due_at))
    return found


def notice(run_id: str, holdups: list[Holdup]) -> str:
    what = "\n".join(f"- {holdup.in_words()}" for holdup in holdups)
    return f"Run {run_id} is not finished. It goes on by itself once it has what it is waiting for:\n{what}"
