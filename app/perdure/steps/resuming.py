"""Decides what a resume tries again after a failure that ended a workflow."""

from perdure.runs.outcomes import Refused
from perdure.runs.step_types import CallStep, ModelStep, NoteStep
from perdure.steps.recorder import ASK_ANEW, Recorder


def mark_unhandled(recorder: Recorder, places: list[int]) -> None:
    """The workflow has raised, and it made no call after it was given these failures."""
    for step in filter(None, map(recorder.asked, places)):
        recorder.stage(step.changed(is_unhandled=True))


def reopen_unhandled(recorder: Recorder) -> None:
    """Let the code ask anew for the unhandled failures, and for the calls that a TaskGroup cancelled because of them.

    A step that loses its key stays in the journal, but no request matches it again.
    """
    asked = filter(None, map(recorder.asked, recorder.steps))
    failed = [step for step in asked if step.is_unhandled and step.key and step.restarts < recorder.run.restarts]
    if not failed:
        return
    since = min(step.finished_at or step.started_at for step in failed)
    notes = (step for step in recorder.steps.values() if isinstance(step, NoteStep) and step.kind == "cancel")
    cancelled = [step for note in notes if note.started_at >= since and (step := recorder.asked(note.of or 0))]
    if any(_is_withdrawn(step) and isinstance(step, CallStep) and step.child_run_id for step in cancelled):
        return  # a new child run would repeat the writes of the cancelled one
    for step in failed:
        recorder.stage(step.changed(key=None))
    for step in cancelled:
        # A call that ran to its end keeps its outcome. A signal does not, since the cancelled wait gave it back.
        is_undone = step.status == "failed" or step.kind == "signal" or _is_withdrawn(step)
        recorder.note("reopen", of=step.seq, name=ASK_ANEW if is_undone else "")


def _is_withdrawn(step: CallStep | ModelStep) -> bool:
    return isinstance(step, CallStep) and isinstance(step.outcome, Refused) and step.outcome.reason == "cancelled"
