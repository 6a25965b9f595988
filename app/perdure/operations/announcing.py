"""Tells the world what happened to an approval, in the transaction in which it happened."""

from typing import Any

from perdure.db.transaction import Transaction
from perdure.records import Approval
from perdure.runs import events
from perdure.runs.events import NewEvent
from perdure.runs.rows import RunRow


async def announce(tx: Transaction, run: RunRow, what: str, approval: Approval, **details: Any) -> None:
    fields = {"step", "kind", "tool", "arguments", "summary", "reason", "status", "decision", "expires_at"}
    data = {"approval_id": approval.id, **approval.model_dump(mode="json", include=fields), **details}
    await events.append(tx, run, [NewEvent(f"approval.{what}", tx.now, data)])


async def announce_run(tx: Transaction, run: RunRow, event: NewEvent) -> None:
    """The run has ended or begun to wait. The event is already in its log."""


async def announce_execution(tx: Transaction, run: RunRow, event: NewEvent) -> None:
    """A call that a person was asked about has started or finished. The event is already in the run's log."""
