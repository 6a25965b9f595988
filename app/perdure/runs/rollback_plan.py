"""Works out from the journals which writes of a run and its sub-agents are still to be undone."""

import contextlib
import json
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from perdure.db.transaction import Reader
from perdure.runs import journal, rows
from perdure.runs.families import FORK, LEFT_TO
from perdure.runs.outcomes import Answered, Returned
from perdure.runs.rollback_report import NotUndoneReason, RollbackWrite
from perdure.runs.rows import RunRow
from perdure.runs.step_types import CallStep
from perdure.spec.definition import Definition
from perdure.text import Json
from perdure.tools.base import Tool

SETTLEMENT = "settlement"
"""The kind of the step that finds out what came of a write which was cut off."""

_WHY: dict[NotUndoneReason, str] = {
    "no_compensation": "Its tool has no `compensate`.",
    "node": "It is a node of a graph, which may have written anything.",
    "outcome_unknown": "It may or may not have taken effect.",
    "unsettled": "Its outcome is unknown. A rollback first asks its `reconcile`, or a person, whether it took effect.",
    "result_unavailable": "Its compensation takes `result`, which was withheld by a guard or was too long to record.",
    "tool_unavailable": "The worker does not have its tool, or something else that its agent needs.",
    "other_rollback": "The sub-agent has a rollback of its own, which did not undo it.",
    "other_run": "A fork shares it, and only one run may undo it. That is run {}, or a fork of that run.",
}
_UNRECORDED = "Its graph ran under a release that did not record nodes, and they may have written anything."


@dataclass(frozen=True)
class Code:
    """What a run was pinned to, and the tools that this process has for it. They are None if it lacks any."""

    definition: Definition | None
    tools: Mapping[str, Tool] | None


@dataclass(frozen=True)
class Write:
    run: RunRow
    step: CallStep
    facts: CallStep
    """The step that says what came of it: its own, or the settlement if its own was left open."""
    attempts: Sequence[CallStep]
    """Its compensations so far, the latest last."""

    @property
    def is_undone(self) -> bool:
        return any(map(has_undone, self.attempts))

    @property
    def arguments(self) -> Json:
        return self.step.arguments or {}

    def arguments_for(self, compensation: Tool) -> Json | None:
        """None if the compensation needs a result that was not recorded."""
        if "result" in self.arguments or "result" not in compensation.schema.parameters.get("properties", ()):
            return self.arguments
        match self.facts.outcome:
            case Returned(value, is_cut=False):
                return self.arguments | {"result": value if self.facts.effect else _released_result(value)}
            case Answered(message):
                return self.arguments | {"result": message}
        return None


class Journals:
    """The steps of a run, of its sub-agents, and of the rollbacks that any of them has."""

    def __init__(
        self, runs: Sequence[RunRow], steps: Mapping[str, Iterable[object]], at_work: Sequence[RunRow]
    ) -> None:
        self.runs = runs
        self.at_work = at_work
        """The sub-agents' own rollbacks that had not ended when the steps were read."""
        self.writes: dict[str, Write] = {}
        """By `reference`. It has every call that may have had an effect."""
        self.calls = calls = {id: [step for step in each if isinstance(step, CallStep)] for id, each in steps.items()}
        about: dict[str, list[CallStep]] = {}
        for step in sorted((step for each in calls.values() for step in each if step.undoes), key=_time_and_place):
            about.setdefault(str(step.undoes), []).append(step)
        for run in runs:
            for step in _may_have_written(calls[run.id]):
                later = about.get(reference(run.id, step.seq), [])
                settled = [each for each in later if each.kind == SETTLEMENT and each.finished]
                facts = settled[-1] if step.intent and settled else step
                attempts = [each for each in later if each.kind == "tool"]
                self.writes[reference(run.id, step.seq)] = Write(run, step, facts, attempts)

    def left_to(self, write: Write) -> str | None:
        """The run that may undo this write in place of the top one, if a fork keeps it."""
        top = self.runs[0]
        if top.parent_id or not (left_to := top.options.get(LEFT_TO)):  # a sub-agent only inherits the option
            return None
        if write.run is top:
            return left_to.get(str(write.step.seq))  # type: ignore[no-any-return]
        lineage = {write.run.id, *write.run.ancestor_ids}
        return next((left_to.get(str(step.seq)) for step in self.calls[top.id] if step.child_run_id in lineage), None)


def reference(run_id: str, seq: int) -> str:
    return f"{run_id}/{seq}"


def has_undone(attempt: CallStep) -> bool:
    """A person who answers in a compensation's place says that the write is undone."""
    return attempt.took_effect is True or isinstance(attempt.outcome, Answered)


async def read_journals(reader: Reader, top: RunRow) -> Journals:
    runs = [top, *await rows.descendants(reader, top)]
    for child_id in top.options[FORK]["children"] if top.forked_from else ():
        if child := await rows.find(reader, top.tenant, child_id):
            runs += [child, *await rows.descendants(reader, child)]
    ids = [*(run.id for run in runs), *(run.rolled_back_by for run in runs if run.rolled_back_by)]
    # These are read before the steps, so that the steps of one that has ended are all there.
    others = [await rows.find(reader, top.tenant, run.rolled_back_by) for run in runs[1:] if run.rolled_back_by]
    at_work = [other for other in others if other and not other.ended]
    return Journals(runs, await journal.read_many(reader, top.tenant, ids), at_work)


async def plan(journals: Journals, code_of: Callable[[RunRow], Awaitable[Code]]) -> list[RollbackWrite]:
    """Every write that happened or may have, the latest first. One with no `reason` is undone, or is to be."""
    apart = {run.id for run in journals.runs[1:] if run.rolled_back_by}
    found = []
    for write in sorted(journals.writes.values(), key=lambda write: _time_and_place(write.step), reverse=True):
        run, step, code = write.run, write.step, await code_of(write.run)
        if not write.facts.may_have_taken_effect or _effect_of(step, code.definition) == "read":
            continue
        tool = code.tools.get(step.name) if code.tools and step.kind == "tool" else None
        compensation = tool.compensate if tool else None
        is_apart = not apart.isdisjoint([run.id, *run.ancestor_ids])
        reason = None if write.is_undone else "other_rollback" if is_apart else _obstacle(write, code, compensation)
        if (owner := journals.left_to(write)) and not write.is_undone:
            reason = "other_run"
        found.append(
            RollbackWrite(
                run_id=run.id,
                step=step.seq,
                tool=step.name,
                arguments=write.arguments,
                compensation=write.attempts[-1].name if write.is_undone else compensation and compensation.name,
                already_undone=write.is_undone,
                reason=reason,
                message=reason and _WHY[reason].format(owner),
            )
        )
    for run in journals.runs:
        if run.checkpoint_id and _is_released_graph(journals.calls[run.id], (await code_of(run)).definition):
            found.append(RollbackWrite(run_id=run.id, step=0, tool=run.agent, reason="node", message=_UNRECORDED))
    return found


def _is_released_graph(steps: Sequence[CallStep], definition: Definition | None) -> bool:
    """Release 0.1.0 had no `effects`, and made no step for a node."""
    is_all_writes = definition and definition.spec.graph and not definition.spec.effects
    return bool(is_all_writes) and not any(step.kind == "node" or step.key for step in steps)


def _obstacle(write: Write, code: Code, compensation: Tool | None) -> NotUndoneReason | None:
    is_node = write.step.kind == "node"
    if write.facts.intent and (write.run.ended or not is_node):  # a node of a run that goes on is simply at work
        return "unsettled"
    if is_node:
        return "node"
    if write.facts.took_effect is None:
        return "outcome_unknown"
    if code.tools is None:
        return "tool_unavailable"
    if compensation is None:
        return "no_compensation"
    return "result_unavailable" if write.arguments_for(compensation) is None else None


def _may_have_written(steps: Sequence[CallStep]) -> Iterable[CallStep]:
    """A node counts once however often it started, and not at all if it makes its calls through `flow`."""
    with_calls = {step.scope for step in steps if step.key}
    nodes: dict[str, CallStep] = {}
    for step in steps:
        if not step.may_have_taken_effect or step.undoes or step.child_run_id:
            continue
        if step.kind == "tool":
            yield step
        elif step.kind == "node" and step.scope not in with_calls:
            nodes[step.scope] = step
    yield from nodes.values()


def _effect_of(step: CallStep, definition: Definition | None) -> str:
    """Release 0.1.0 dropped the effect from a finished step, but the run's pinned definition has it."""
    pinned = (tool.effect for tool in (definition.tools if definition else ()) if tool.name == step.name)
    return step.effect or (next(pinned, "write") if step.kind == "tool" else "write")


def _released_result(value: Any) -> Any:
    """Release 0.1.0 kept a result as text. An object or a list is known by its look, but 42 and "42" are alike."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _time_and_place(step: CallStep) -> tuple[datetime, int]:
    return step.finished_at or step.started_at, step.seq
