"""What a parked run waits for, when that is too long for a request to stay open."""

from datetime import datetime
from typing import Literal

from perdure.db.database import Database
from perdure.db.scope import Scope
from perdure.records import Approval, Record
from perdure.runs import rows
from perdure.runs.reading import read_run
from perdure.runs.rows import RunRow
from perdure.runs.waiting_reason import WORTH_WAITING
from perdure.runs.wording.questions import MAY_REPEAT_A_WRITE


class Holdup(Record):
    kind: Literal["approval", "signal", "timer"]
    run_id: str
    """The run that waits: this one, a sub-agent's, or one that is ahead of it in its session."""
    approval: Approval | None = None
    signal: str | None = None
    service: str | None = None
    """What is down, if the timer is for the next try of a call."""
    until: datetime | None = None

    def in_words(self) -> str:
        if approval := self.approval:
            if approval.kind == "input":
                question = approval.summary or approval.arguments.get("question")
                return f"a person's answer ({approval.id})" + (f" to: {question}" if question else "")
            if wording := MAY_REPEAT_A_WRITE.get(approval.kind):
                answers = (
                    f"\n  - {decision}: {wording.answers[decision]}"
                    for decision in wording.answers
                    if decision in approval.decisions
                )
                about = f"a call of {approval.tool or approval.agent} ({approval.id})"
                return f"a person's decision on {about}. {wording.question}{''.join(answers)}"
            return f"approval to call {approval.tool} ({approval.id})"
        if self.service:
            return f"the {self.service} to come back. The next try is at {self.until:%Y-%m-%d %H:%M:%S} UTC"
        return (
            f"a timer, due at {self.until:%Y-%m-%d %H:%M:%S} UTC"
            if self.kind == "timer"
            else f"the signal '{self.signal}'"
        )


async def holdups_of(database: Database, row: RunRow, *, once_still: bool = False) -> list[Holdup]:
    """With `once_still`, there are none while a part of the run goes on. A voter then sees what the vote set off."""
    if row.status not in ("queued", "waiting"):
        return []
    run = await read_run(database, row)
    if ahead := next((reason.run_id for reason in run.waiting_for if reason.kind == "session"), None):
        run = await read_run(database, await rows.get(database, Scope(row.tenant), ahead))
    if once_still and (run.status != "waiting" or any(reason.kind == "sub_agent" for reason in run.waiting_for)):
        return []
    if run.approvals:
        return [Holdup(kind="approval", run_id=approval.run_id, approval=approval) for approval in run.approvals]
    if any(reason.kind == "sub_agent" for reason in run.waiting_for):
        return []
    soon = database.now + WORTH_WAITING
    return [
        Holdup(
            kind="signal" if each.signal else "timer",
            run_id=each.run_id,
            signal=each.signal,
            service=each.service,
            until=each.until,
        )
        for each in run.waiting_for
        if each.signal or (each.until and each.until > soon)
    ]


def notice(run_id: str, holdups: list[Holdup]) -> str:
    what = "\n".join(f"- {holdup.in_words()}" for holdup in holdups)
    return f"Run {run_id} is not finished. It goes on by itself once it has what it is waiting for:\n{what}"
