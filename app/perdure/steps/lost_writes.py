"""After the database has gone back in time, a run may already have made writes that its journal does not show.

Nobody knows how far the run had got, or which way it went. So each of its writes gets an open intent before it is
made, and is settled like any call that was cut off.
"""

from datetime import timedelta

from perdure.db.epochs import Loss
from perdure.runs.step_types import CallStep, Intent
from perdure.steps.claim import Claim

LOST = "lost"
"""The id of an intent that no worker is known to have acted on."""


def loss_of(claim: Claim) -> Loss | None:
    """The latest loss of commits that may hide some of this run's work."""
    loss = claim.database.epochs.current.loss
    return loss if loss and claim.run.first_epoch < loss.number else None


def unsettled_loss(claim: Claim, step: CallStep | None) -> Loss | None:
    loss = loss_of(claim)
    return loss if loss and (step is None or step.doubted_in < loss.number) else None


def in_doubt(claim: Claim, step: CallStep, loss: Loss, timeout: float, *, was_editable: bool = False) -> CallStep:
    """Open the step's intent. A worker of the old database may still be making the call until its deadline."""
    deadline = loss.noticed_at + timedelta(seconds=claim.database.settings.lease_seconds + timeout)
    earlier = step.intent or Intent(LOST, deadline)  # its id stays, so that its worker can still report the result
    may_differ = earlier.may_differ or step.doubted_in < step.made_after or (was_editable and not step.intent)
    intent = Intent(earlier.id, max(deadline, earlier.deadline), earlier.still_running, str(loss), may_differ)
    return step.changed(intent=intent, doubted_in=loss.number)


def cause_of(intent: Intent) -> str:
    """It ends the sentence "It is not known whether this call took effect"."""
    how = ", perhaps with other arguments," if intent.may_differ else ""
    return f"{intent.lost}. This run may already have done this{how} in the time that was lost"
