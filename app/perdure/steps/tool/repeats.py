"""Notices that a model asks for a write that its tree of runs has already made, or may have."""

import asyncio
import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from perdure.records import Approval
from perdure.runs import writes
from perdure.runs.writes import WHAT_CAME_OF_IT, EarlierWrite, state_of
from perdure.steps.claim import Claim
from perdure.steps.recorder import Recorder
from perdure.steps.tool.call import GuardedCall
from perdure.steps.tool.fork_repeats import unapproved_in_fork
from perdure.text import digest
from perdure.tools.base import Tool

_DECIMAL = re.compile(r"-?\d+\.\d+")


def is_checked(tool: Tool) -> bool:
    """An idempotent tool is checked too, since a second call has a new key."""
    return tool.schema.effect != "read" and not tool.repeatable


def key_of(name: str, arguments: object) -> str:
    return digest([name, _normalised(arguments)])


def _normalised(value: object) -> object:
    """One amount can pass validation as 40 and as 40.0, and a `Decimal` as "40" and as "40.00"."""
    if isinstance(value, str) and _DECIMAL.fullmatch(value):
        return value.rstrip("0").removesuffix(".")
    if isinstance(value, dict):
        return {name: _normalised(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_normalised(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


class Repeats:
    """The writes that one run has asked for, in order, by their tool and arguments."""

    def __init__(
        self, claim: Claim, recorder: Recorder, tools: Mapping[str, Tool], under_way: Mapping[int, asyncio.Future[None]]
    ) -> None:
        self._claim, self._recorder, self._under_way = claim, recorder, under_way
        self._places: dict[str, dict[int, None]] = defaultdict(dict)
        self._keys: dict[int, str] = {}
        self._coming: dict[int, tuple[str, asyncio.Future[None]]] = {}
        # Only a tool that suspends can start a sub-agent. A run that is alone needs no query.
        self._is_in_a_tree = bool(claim.run.parent_id) or any(tool.suspends for tool in tools.values())
        # A call that is waiting as a repeat stands behind the one that it repeats, whatever their places.
        self._stored = sorted(recorder.calls(), key=lambda step: (step.repeats is not None, step.seq))

    @contextlib.contextmanager
    def expecting(self, call: GuardedCall) -> Iterator[None]:
        """Calls are checked in any order, but of two equal ones, the first that the model wrote is the original."""
        if call.is_new and call.request.from_model and is_checked(call.tool):
            self._coming[call.seq] = (call.name, asyncio.Future())
        try:
            yield
        finally:
            self._arrived(call.seq)

    def _arrived(self, seq: int) -> None:
        if coming := self._coming.pop(seq, None):
            coming[1].set_result(None)

    async def unapproved(self, call: GuardedCall, approval: Approval | None) -> str | None:
        """What to tell a person, if the call repeats another and nobody has yet approved it as a repeat."""
        before = call.step
        in_tree = await self._unapproved_in_tree(call, approval)
        # The look at a fork's family commits the step, which must not yet say that a person was asked.
        repeats, call.step = call.step.repeats, before
        in_fork = await unapproved_in_fork(
            self._claim, call, approval, lambda other: _normalised(other) == _normalised(call.arguments)
        )
        call.note(repeats=repeats)
        return " ".join(filter(None, [in_fork, in_tree])) or None

    async def _unapproved_in_tree(self, call: GuardedCall, approval: Approval | None) -> str | None:
        if not is_checked(call.tool):
            return None
        key = key_of(call.name, call.arguments)
        earlier = await self._earlier_than(call, key)
        if not earlier or call.step.intent or (approval and call.step.repeats == key):
            return None
        call.note(repeats=key)
        whose = "this run" if earlier.run.id == self._claim.run.id else f"run {earlier.run.id} ({earlier.run.agent})"
        return f"This call repeats step {earlier.seq} of {whose}, {WHAT_CAME_OF_IT[earlier.state]}."

    async def _earlier_than(self, call: GuardedCall, key: str) -> EarlierWrite | None:
        """Add the call. If a model asked for it, return the first like it that is not known to have done nothing."""
        for step in self._stored:
            if step.kind == "tool" and step.arguments is not None and step.effect != "read":
                self._add(step.seq, key_of(step.name, step.arguments))
        self._stored = []
        if ahead := [added for seq, (name, added) in self._coming.items() if seq < call.seq and name == call.name]:
            await asyncio.wait(ahead)
        self._add(call.seq, key)
        self._arrived(call.seq)
        is_asked_about = call.request.from_model
        own = await self._in_this_run(call, key) if is_asked_about else None
        if not self._is_in_a_tree:
            return own
        other = await self._claim.transact(writes.register, self._claim.run, call.seq, key)
        return own or other if is_asked_about else None

    def _add(self, seq: int, key: str) -> None:
        if self._keys.setdefault(seq, key) != key:  # it has been edited
            self._places[self._keys[seq]].pop(seq, None)
            self._keys[seq] = key
        self._places[key].setdefault(seq)

    async def _in_this_run(self, call: GuardedCall, key: str) -> EarlierWrite | None:
        places, seq = self._places[key], call.seq
        while (first := next(iter(places))) != seq:
            if first < seq and (done := self._under_way.get(first)):
                await asyncio.wait([done])  # it may yet fail, and then this is no repeat
            elif (state := state_of(self._recorder.steps.get(first))) == "no" or self._is_meant_anew(call, first):
                del places[first]
            else:
                return EarlierWrite(self._claim.run, first, state)
        return None

    def _is_meant_anew(self, call: GuardedCall, earlier_seq: int) -> bool:
        """A model that has read an idempotent call's result, and asks again, is not trying to make up for a failure."""
        earlier, turn = self._recorder.call(earlier_seq), call.request.turn
        # Only the agent loop has one conversation. Another framework's run may have several, and its code calls too.
        has_read_it = call.request.branch is None and turn is not None and turn > earlier_seq
        if not (earlier and has_read_it) or earlier.is_error:
            return False
        return state_of(earlier) == "yes" and earlier.effect == call.tool.schema.effect == "idempotent"
