"""The steps of a rollback: list the writes, settle one that was cut off, and undo one."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta

from perdure.db.scope import Scope
from perdure.policy.votes import NO_RUNNING
from perdure.runs import audit, ending, journal, rollback_plan, rows
from perdure.runs.outcomes import Answered, NoEffect, Outcome, Raised, Returned
from perdure.runs.parking import Question
from perdure.runs.rollback_plan import SETTLEMENT, Code, Journals, Write, has_undone, reference
from perdure.runs.rollback_report import RollbackWrite
from perdure.runs.rows import RunRow
from perdure.runs.step_types import CallStep, Intent
from perdure.runs.versions import Versions
from perdure.spec.definition import ToolSchema
from perdure.spec.gate import DecisionKind, Gate
from perdure.steps.activity import Activity
from perdure.steps.binding import Binding, Incompatible, bind
from perdure.steps.call import Call
from perdure.steps.claim import Claim
from perdure.steps.contexts import Contexts
from perdure.steps.engine import Executor
from perdure.steps.recorder import Recorder
from perdure.steps.requests import ToolCall
from perdure.steps.stops import Waiting
from perdure.steps.tool.executor import Progress, ToolCalls
from perdure.text import Json
from perdure.tools.base import Tool, ToolContext
from perdure.tools.catalog import Catalog

_LATE_RESULT_PAUSES = (0.05, 0.1, 0.2, 0.4, 0.75, 1.5)
"""A call that was under way when its run was cancelled usually reports back in a moment, and then nobody is asked."""
_NO_EDIT: tuple[DecisionKind, ...] = ("approve", "reject", "respond")
_UNDER_WAY = ("child", "retry", "reconcile")


class ListWrites:
    """It is a step, so that a replay gets the same list however much has been undone since."""

    def as_step(self) -> tuple[str, str, Json | None]:
        return "rollback", "rollback", {}


@dataclass(frozen=True)
class _AboutWrite:
    write: RollbackWrite

    @property
    def branch(self) -> str:
        """Two equal writes are undone by two steps."""
        return reference(self.write.run_id, self.write.step)


class Settlement(_AboutWrite):
    def as_step(self) -> tuple[str, str, Json | None]:
        return SETTLEMENT, self.write.tool, self.write.arguments


class Compensation(_AboutWrite):
    def as_step(self) -> tuple[str, str, Json | None]:
        return "tool", str(self.write.compensation), self.write.arguments


class Bindings:
    """The code of each run in a tree, as this process has it."""

    def __init__(self, versions: Versions, catalog: Catalog) -> None:
        self._versions, self._catalog = versions, catalog
        self._known: dict[str, Binding | None] = {}

    async def of(self, run: RunRow) -> Binding | None:
        if run.id not in self._known:
            try:
                self._known[run.id] = await bind(run, self._versions, self._catalog)
            except Incompatible:
                self._known[run.id] = None
        return self._known[run.id]

    async def code_of(self, run: RunRow) -> Code:
        binding = await self.of(run)
        return Code(binding.definition, binding.tools) if binding else Code(None, None)


class RollbackSteps:
    def __init__(
        self,
        claim: Claim,
        binding: Binding,
        recorder: Recorder,
        activity: Activity,
        contexts: Contexts,
        bindings: Bindings,
        tool_calls: Callable[[Binding, Contexts], ToolCalls],
    ) -> None:
        """`tool_calls` makes an executor that has the policy of the run which made a write."""
        self._claim, self._binding, self._recorder, self._activity = claim, binding, recorder, activity
        self._contexts, self._bindings, self._tool_calls = contexts, bindings, tool_calls
        self._journals: Journals | None = None
        self._own: dict[str, set[int]] | None = None
        self._listings: set[int] = set()
        self._one_at_a_time = asyncio.Lock()

    @property
    def executors(self) -> dict[type, Executor]:
        return {ListWrites: self._list_writes, Settlement: self._settle, Compensation: self._compensate}

    async def _list_writes(self, call: Call, request: ListWrites) -> Outcome | Waiting:
        self._listings.add(call.seq)
        while True:
            if not await self._others_have_ended():
                return call.waits("calls", None)
            self._journals = journals = await self._read()
            if not self._others_under_way() and not self._must_park():  # another task may have begun a call meanwhile
                break
        if journals.at_work:  # nothing wakes this run when those end, so it looks again later
            seconds = min(max((call.now - journals.at_work[0].created_at).total_seconds() / 4, 0.5), 300)
            return call.waits_until("timer", call.now + timedelta(seconds=seconds))
        writes = await self._claim.persist(lambda: rollback_plan.plan(journals, self._bindings.code_of))
        listed = [write.model_dump(mode="json", exclude_defaults=True) for write in writes]
        content = {"step": call.seq, "writes": listed}
        self._recorder.also(lambda tx: audit.append(tx, self._claim.run, None, "rollback.listed", content))
        return Returned(listed)

    async def _others_have_ended(self) -> bool:
        """Wait for the calls that this worker is making. Return False if one that has begun needs the run to park."""
        while True:
            await asyncio.sleep(0)  # calls that were asked for at the same moment begin now
            await self._recorder.flush()
            if not (others := self._others_under_way()):
                return not self._must_park()
            await asyncio.wait(others)

    def _must_park(self) -> bool:
        steps = (waiting.step for waiting in self._activity.waiting.values())
        return any(isinstance(step, CallStep) and (step.intent or step.waiting_for in _UNDER_WAY) for step in steps)

    def _others_under_way(self) -> list[asyncio.Future[None]]:
        """Two lists must not wait for each other."""
        return [done for seq, done in self._activity.under_way.items() if seq not in self._listings]

    def _withdraw_question(self, call: Call) -> None:
        call.note(intent=None)
        if approval_id := call.step.approval_id:
            self._recorder.also(lambda tx: ending.withdraw_wait(tx, self._claim.run, approval_id, None))

    async def _read(self) -> Journals:
        run = self._claim.run
        top = await self._claim.read(rows.get, Scope(run.tenant), run.rollback_of) if run.rollback_of else run
        return await self._claim.read(rollback_plan.read_journals, top)

    async def _write(self, request: _AboutWrite) -> Write | None:
        """None if the call's own worker has reported since the list was made that it did nothing."""
        self._journals = self._journals or await self._read()
        return self._journals.writes.get(request.branch)

    async def _settle(self, call: Call, request: Settlement) -> Progress:
        call.note(undoes=request.branch)
        if not (write := await self._write(request)) or not (step := await self._latest(write, call)).intent:
            self._withdraw_question(call)
            return Returned("The call's own worker has reported what came of it.")
        binding = await self._claim.persist(lambda: self._bindings.of(write.run)) or self._binding
        tool = (binding.tools.get(step.name) if step.kind == "tool" else None) or _without_code(step.name)
        call.note(intent=step.intent, effect="write", made_after=step.made_after)
        executor = self._tool_calls(binding, self._contexts.of_write(write.run, step.seq))
        progress = await executor.settle(call, ToolCall(step.name, write.arguments, tool=tool, is_rollback=True))
        if isinstance(progress, Waiting) and isinstance(question := progress.need, Question):
            reason = (
                f"Run {write.run.id} is being rolled back, and it is not known whether its step {step.seq} took "
                "effect. Respond with its result if it did, and reject if it did not."
            )
            gates = tuple(gate.model_copy(update={"decisions": NO_RUNNING}) for gate in question.gates or [Gate()])
            return replace(progress, need=replace(question, reason=reason, gates=gates))
        return progress

    async def _latest(self, write: Write, call: Call) -> CallStep:
        pauses = iter(_LATE_RESULT_PAUSES if call.is_new else ())
        while True:
            step = await self._claim.read(journal.read_step, write.run, write.step.seq)
            assert isinstance(step, CallStep)
            may_report = step.intent and step.status == "started" and step.intent.deadline > call.now
            if not (may_report and (seconds := next(pauses, None)) and await self._claim.pause(seconds)):
                return step

    async def _compensate(self, call: Call, request: Compensation) -> Progress:
        """Two rollbacks of one run may have the same write on their lists, so each looks at the other's steps."""
        async with self._one_at_a_time:
            call.note(undoes=request.branch)
            write, own = await self._write(request), self._own_attempts(call)
            assert write, "a write that took effect stays in its journal"
            if any(map(has_undone, attempts := [*write.attempts, *own])):
                self._withdraw_question(call)
                return Answered("Another step has undone the write.")
            if any(step.seq in self._activity.waiting for step in own):
                return call.waits("calls", None)
            binding = await self._claim.persist(lambda: self._bindings.of(write.run))
            tool = binding.tools.get(write.step.name) if binding else None
            if not (
                binding and tool and tool.compensate and (given := write.arguments_for(tool.compensate)) is not None
            ):
                return Raised(f"the worker no longer has the compensation of {write.step.name}")
            if call.is_new or call.step.waiting_for == "calls":
                call.note(arguments=given, made_after=write.step.made_after)
                if _is_in_doubt(attempts):  # it is treated as cut off, so it runs again only if a person says so
                    call.note(intent=Intent("earlier", call.now), effect="write")
            undo = _described(tool.compensate, tool, write)
            executor = self._tool_calls(binding, self._contexts.of_write(write.run, write.step.seq, undoing=True))
            return await executor(call, ToolCall(undo.name, given, tool=undo, decisions=_NO_EDIT, is_rollback=True))

    def _own_attempts(self, call: Call) -> list[CallStep]:
        """This run's other compensations of the same write, as they are now."""
        if self._own is None:
            self._own = {}
            for step in self._recorder.calls():
                if step.undoes and step.kind == "tool":
                    self._own.setdefault(step.undoes, set()).add(step.seq)
        places = self._own.setdefault(str(call.step.undoes), set())
        places.add(call.seq)
        found = []
        for seq in sorted(places - {call.seq}):
            waiting = self._activity.waiting.get(seq)
            if isinstance(latest := waiting.step if waiting else self._recorder.call(seq), CallStep):
                found.append(latest)
        return found


def _is_in_doubt(attempts: list[CallStep]) -> bool:
    """Whether an earlier compensation may have taken effect, and nothing since has shown that it did not."""
    telling = [step for step in attempts if step.effect or isinstance(step.outcome, NoEffect)]
    return bool(telling) and telling[-1].may_have_taken_effect


def _described(compensation: Tool, tool: Tool, write: Write) -> Tool:
    """It is disabled with its tool, and an approver is told what it undoes."""
    schema = compensation.schema.model_copy(update={"capability_id": tool.schema.capability_id})
    summary = f"Undo {tool.name}, which was step {write.step.seq} of run {write.run.id}"
    return replace(
        compensation, schema=schema, repeatable=True, summarize=compensation.summarize or (lambda *_: summary)
    )


def _without_code(name: str) -> Tool:
    """Stands for a graph's node, or for a tool that this process lacks. Only a person can say what came of it."""

    async def invoke(arguments: Json, ctx: ToolContext) -> None:
        raise AssertionError("a settlement runs nothing")

    return Tool(
        schema=ToolSchema(name=name, description="", parameters={"type": "object"}), validate=dict, invoke=invoke
    )
