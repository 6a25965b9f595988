"""A node that may write is preceded by its intent, so that one which was cut off is not run again unasked.

Each try is a step of the kind `node`. It is `started` before the node's code runs, and finished once its result is in
a checkpoint, or it has raised or paused. The step's scope is the visit's.
A node that makes its calls through `flow` needs no intent, since each of those calls has its own.
"""

import asyncio
import json
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NoReturn

from langgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand
from langgraph.types import Command, Interrupt

from perdure.drivers.graph.shielding import shielded
from perdure.faults import fault_point
from perdure.policy.guards.chain import Guards
from perdure.runs.events import NewEvent
from perdure.runs.outcomes import Answered, NoEffect, Outcome, Raised, Returned
from perdure.runs.publish import audit_call
from perdure.runs.result_text import as_text
from perdure.runs.step_types import CallStep, Intent
from perdure.spec.definition import Definition, Effect
from perdure.steps import lost_writes, questions
from perdure.steps.call import Call, finished_event
from perdure.steps.claim import Claim
from perdure.steps.engine import Steps
from perdure.steps.recorder import Recorder
from perdure.steps.stops import Waiting, failing
from perdure.text import Json, shortened
from perdure.tools.failures import answer_was_lost
from perdure.tools.graphs import effect_of

_CUT_OFF = "it was stopped while it was under way, or before its result was saved"
_NOTHING = Returned(None)
_NEEDS_GOTO = 'This node chooses the next one, so its result must name that, as in {"goto": "ship"}.'


@dataclass
class Visit:
    """One visit of a node, or one call of a `ToolNode`. It has the same key however often it starts."""

    key: str
    name: str
    parent: "Visit | None"
    arguments: Callable[[], Json] = dict
    """What tells it from other visits of the node, for the person who is asked."""
    is_tool_call: bool = False
    is_tool_node: bool = False
    chooses_next: bool = False
    waits: bool = False
    """It, or something inside it, has a question. That holds even if the node's code catches the interrupt."""
    tool_calls: list[asyncio.Future[None]] = field(default_factory=list)
    """Each future is done when one of this try's tool calls has ended or paused."""
    equal_calls: dict[str, Iterator[int]] = field(default_factory=lambda: defaultdict(count))
    """Numbers this try's tool calls that have the same id and content."""

    @property
    def lineage(self) -> list["Visit"]:
        return [*(self.parent.lineage if self.parent else ()), self]

    @property
    def path(self) -> str:
        return "|".join(visit.name for visit in self.lineage)

    @property
    def scope(self) -> str:
        return "/".join(visit.key for visit in self.lineage)

    def must_wait(self) -> None:
        for visit in self.lineage:
            visit.waits = True


def pause(visit: Visit) -> NoReturn:
    raise GraphInterrupt([Interrupt(visit.path, id=visit.key)])


@dataclass(frozen=True)
class CutOff:
    """The request that asks a person what came of a visit whose step is still open."""

    visit: Visit
    cause: str

    def as_step(self) -> tuple[str, str, None]:
        return "node", self.visit.path, None


class Intents:
    def __init__(
        self,
        claim: Claim,
        recorder: Recorder,
        steps: Steps,
        guards: Guards,
        definitions: Sequence[Definition],
        audits_writes: bool,
    ) -> None:
        """`definitions` are the pinned one and the current one."""
        self._claim, self._recorder, self._steps = claim, recorder, steps
        self._guards, self._definitions, self._audits_writes = guards, definitions, audits_writes
        self._latest: dict[str, int] = {}
        self._inside: dict[str, set[str]] = defaultdict(set)
        self._unknown: set[str] = set()
        self._with_flow: set[str] = set()
        self.timed_out: set[str] = set()
        steps.add_executor(CutOff, self._settle)
        for step in sorted(recorder.calls(), key=lambda step: step.seq):
            if step.kind == "node":
                self._note(step)
            elif step.key and not step.scope.endswith(step.key):  # a `ToolNode`'s call is a scope of its own
                self._with_flow.update(step.scope.split("/"))

    def effect_of(self, visit: Visit, declared: Effect | None = None) -> Effect:
        """The more careful of the two definitions decides."""
        effects = {effect_of(definition, visit.path, declared) for definition in self._definitions}
        return "write" if "write" in effects else "idempotent" if "idempotent" in effects else "read"

    def is_write(self, visit: Visit) -> bool:
        return not self.has_flow(visit) and self.effect_of(visit) == "write"

    def has_flow(self, visit: Visit) -> bool:
        return visit.key in self._with_flow

    def uses_flow(self, visit: Visit) -> None:
        """The nodes around it restart whenever it parks, so they count as using `flow` too."""
        for each in visit.lineage:
            self._with_flow.add(each.key)
            self.release(each)

    def release(self, visit: Visit) -> None:
        if visit.key not in self._unknown:
            self._finish(visit.key, "its calls are steps of their own", took_effect=False)

    async def given_result(self, visit: Visit, *, needs_intent: bool) -> Answered | None:
        """What a person gave in the visit's place. Raises `GraphInterrupt` if a person has yet to say."""
        cause = "it timed out" if visit.key in self.timed_out else _CUT_OFF
        if (step := self._step(visit.key)) and step.approval_id:
            await self._ask_if_open(visit, cause)  # the answer to an earlier question comes first
        # A visit's key comes from a checkpoint, which may be lost too. So an idempotent node is no safer than a write.
        if needs_intent and not self.has_flow(visit) and self.effect_of(visit) != "read":
            self._doubt(visit)
        await self._ask_if_open(visit, cause)
        return step.outcome if (step := self._step(visit.key)) and isinstance(step.outcome, Answered) else None

    async def run(self, visit: Visit, work: Callable[[], Awaitable[Any]]) -> Any:
        self._claim.check()
        if not self.is_write(visit):
            await self._claim.confirm()
            is_audited = self._audits_writes and not self.has_flow(visit) and self.effect_of(visit) == "idempotent"
            return await (self._run_audited(visit, work) if is_audited else work())
        await self._begin(visit)
        try:
            result = await work()
        except ParentCommand:
            raise  # this is the node's result, which is saved with the node around it
        except GraphBubbleUp:
            self.paused(visit)
            raise
        except Exception as error:
            if answer_was_lost(error):
                await self._ask_if_open(visit, f"it raised {type(error).__name__}, which leaves that open")
            self._finish(visit.key, type(error).__name__, Raised(type(error).__name__))
            raise
        fault_point("node.after_call")
        return result

    async def _run_audited(self, visit: Visit, work: Callable[[], Awaitable[Any]]) -> Any:
        """An idempotent node has no step, but it writes all the same."""
        self._audit_start(visit)
        await self._flush()
        self._claim.check()
        try:
            result = await work()
        except GraphBubbleUp as signal:
            self._audit(
                "tool.finished",
                visit.path,
                is_error=False,
                result="done" if isinstance(signal, ParentCommand) else "paused",
            )
            raise
        except Exception as error:
            self._audit("tool.finished", visit.path, is_error=True, result=type(error).__name__)
            raise
        self._audit("tool.finished", visit.path, is_error=False, result="done")
        return result

    def _audit_start(self, visit: Visit, **content: Any) -> None:
        if self._audits_writes:
            version = self._recorder.run.version
            self._audit("tool.started", visit.path, arguments=self._arguments(visit), version=version, **content)

    def _audit(self, type: str, node: str, **content: Any) -> None:
        event = NewEvent(type, self._recorder.now(), content | {"tool": node, "kind": "node"})
        self._recorder.also(lambda tx: audit_call(tx, self._recorder.run, event))

    def _arguments(self, visit: Visit) -> Json:
        return {name: _shown(value, self._guards) for name, value in visit.arguments().items()}

    def is_open(self, visit: Visit) -> bool:
        return bool((step := self._step(visit.key)) and not step.finished)

    def paused(self, visit: Visit) -> None:
        if visit.key not in self._unknown:
            self._finish(visit.key, "paused", took_effect=None)

    def saved(self, key: str) -> None:
        """The visit will not start again, and so neither will anything inside it."""
        self._finish(key, "done", took_effect=True)
        self._finish_inside(key)

    def graph_ended(self) -> None:
        """A crash can fall between a node's checkpoint and the end of its step."""
        for key in list(self._latest):
            self.saved(key)

    def _doubt(self, visit: Visit) -> None:
        """Give the visit an open step, if the database may have lost a record of it."""
        step = self._step(visit.key)
        if (loss := lost_writes.unsettled_loss(self._claim, step)) and not (
            step and isinstance(step.outcome, Answered)
        ):
            step = step if step and not step.finished else self._new_step(visit)
            self._recorder.stage(lost_writes.in_doubt(self._claim, step, loss, 0))

    def _new_step(self, visit: Visit) -> CallStep:
        recorder, earlier = self._recorder, self._step(visit.key)
        step = CallStep(
            seq=recorder.next_seq(),
            kind="node",
            name=visit.path,
            started_at=recorder.now(),
            scope=visit.scope,
            effect="write",
            doubted_in=earlier.doubted_in if earlier else 0,
        )
        self._note(step)
        return step

    async def _ask_if_open(self, visit: Visit, cause: str) -> None:
        if (step := self._step(visit.key)) and not step.finished:
            self._unknown.add(visit.key)
            if not await self._steps.advance(CutOff(visit, cause), seq=step.seq) or self._steps.is_stopping:
                visit.must_wait()
                pause(visit)
            self._unknown.discard(visit.key)

    async def _settle(self, call: Call, request: CutOff) -> Waiting | None:
        visit, approval = request.visit, await questions.approval_of(self._claim, call)
        if not approval or approval.status == "cancelled":
            return self._ask(call, request)
        if approval.status == "pending":
            return questions.still_asks(call, approval)
        if approval.status == "approved":
            self._finish(visit.key, "a person had it run again", took_effect=None)
        elif approval.decision == "respond":
            if visit.chooses_next and "goto" not in _as_object(approval.message):
                return self._ask(call, request, _NEEDS_GOTO)
            self._finish(visit.key, None, Answered(approval.message), took_effect=True)
        else:
            self._finish(visit.key, None, NoEffect(), took_effect=False)
        self._finish_inside(visit.key)
        await self._recorder.flush()
        if approval.decision == "reject":
            said = f"A person found that the node {call.step.name} did not take effect."
            raise failing("graph_error", f"{said} Resume the run to try it again.")
        return None

    def _ask(self, call: Call, request: CutOff, problem: str | None = None) -> Waiting:
        visit, intent = request.visit, call.step.intent
        cause = lost_writes.cause_of(intent) if intent and intent.lost else request.cause
        reason = f"It is not known whether this node took effect: {cause}."
        inner = filter(None, map(self._step, self._inside.get(visit.key, ())))
        if under_way := sorted({each.name for each in inner if not each.finished}):
            reason += f" Running it again also runs {', '.join(under_way)} again."
        if problem:
            reason += f" {problem}"
        call.note(arguments=self._arguments(visit))
        return questions.asks(call, "unknown_outcome", tool=call.step.name, arguments=call.arguments, reason=reason)

    async def _begin(self, visit: Visit) -> None:
        recorder, step = self._recorder, self._new_step(visit)
        self._audit_start(visit, step=step.seq)
        recorder.stage(step.changed(intent=Intent(str(recorder.run.attempt), step.started_at)))
        try:
            await self._flush()
            fault_point("node.before_call")
            self._claim.check()
        except BaseException:
            self._finish(visit.key, "not begun", took_effect=False)
            raise

    async def _flush(self) -> None:
        # LangGraph cancels a node when one beside it fails, and a flush that is cancelled loses the run.
        await shielded(self._recorder.flush())

    def _finish(
        self, key: str, shown: str | None, outcome: Outcome = _NOTHING, took_effect: bool | None = None
    ) -> None:
        if (step := self._step(key)) and not step.finished:
            ended = Call(self._recorder, step).finished(outcome, shown=shown, took_effect=took_effect)
            self._recorder.stage(ended)
            if self._audits_writes:
                self._audit("tool.finished", step.name, **finished_event(ended).data)

    def _finish_inside(self, key: str) -> None:
        for inner in self._inside.pop(key, ()):
            self._finish(inner, "ended with the node around it")

    def _step(self, key: str) -> CallStep | None:
        return self._recorder.call(self._latest.get(key, -1))

    def _note(self, step: CallStep) -> None:
        *around, key = step.scope.split("/")
        self._latest[key] = step.seq
        for outer in around:
            self._inside[outer].add(key)


def as_update(answer: object, chooses_next: bool) -> Any:
    """What a node returns, given a person's answer. Only an object changes the state."""
    update = dict(_as_object(answer))
    if chooses_next:
        return Command(goto=update.pop("goto", ()), update=update)
    return update or None


def _as_object(answer: object) -> Json:
    """A form or a command line gives an object as text."""
    try:
        answer = json.loads(answer) if isinstance(answer, str) else answer
    except ValueError:
        return {}
    return answer if isinstance(answer, dict) else {}


def _shown(value: object, guards: Guards) -> object:
    """Guards have not seen a graph's state, so a part of it is quoted as an error would be."""
    return value if isinstance(value, int) else shortened(guards.quoted(as_text(value)), 2000)
