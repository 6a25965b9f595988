"""A run's journal in a worker's memory. It gathers what the run has to write, and commits it in order."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from perdure.runs.commits import Commit, RunLost, Spent, Write
from perdure.runs.events import NewEvent
from perdure.runs.step_types import CallStep, JournalStep, ModelStep, NoteStep
from perdure.steps.claim import Claim
from perdure.text import Json

ASK_ANEW = "anew"
"""It names a `reopen` note whose call gets a new step. Otherwise the call keeps its outcome."""
_LINGER_SECONDS = 0.05
"""How long an event waits to be committed together with a step. This also joins the pieces of streamed text."""


class Recorder:
    def __init__(self, claim: Claim, write: Callable[[Commit], Awaitable[None]], stored: Iterable[JournalStep]) -> None:
        self.run, self._claim, self._write = claim.run, claim, write
        self.now = claim.database.clock.now
        self.steps: dict[int, JournalStep] = {}
        """By place: the stored ones, and those that have been staged since."""
        self.turns = 0
        """Model replies since the run was started or last resumed."""
        self.cancelled: dict[int, float] = {}
        """The places of the calls that the code stopped waiting for, with how long it had waited."""
        self.resumed_after = int(self.run.allowance["seq"]) if self.run.allowance else 0
        """The last finished place in the journal when the run was last resumed from a failure or a cancel."""
        self.on_durable: Callable[[Commit], None] = lambda commit: None
        self._last_seq = 0
        self._next, self._staged = Commit(self.run), dict[int, JournalStep]()
        self._turn = asyncio.Lock()
        self._broken: Exception | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._flushes: set[asyncio.Task[None]] = set()
        self._timed_until = time.monotonic()
        for step in stored:
            self._add(step)

    def call(self, seq: int) -> CallStep | None:
        return step if isinstance(step := self.steps.get(seq), CallStep) else None

    def reply(self, seq: int) -> ModelStep | None:
        return step if isinstance(step := self.steps.get(seq), ModelStep) else None

    def asked(self, seq: int) -> CallStep | ModelStep | None:
        """A step of any kind that a driver asks for."""
        return None if isinstance(step := self.steps.get(seq), NoteStep) else step

    def calls(self) -> list[CallStep]:
        return [step for step in self.steps.values() if isinstance(step, CallStep)]

    def next_seq(self) -> int:
        """Take a place after all others."""
        self._last_seq += 1
        return self._last_seq

    def emit(self, type: str, **data: Any) -> None:
        """The event is written soon. It is sure to survive a crash only if it is committed with a step."""
        self._next.events.append(NewEvent(type, self.now(), data))
        if not self._timer and not self._broken:
            self._timer = asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._flush_soon)

    def emit_each(self, type: str, data: Iterable[Json]) -> None:
        for each in data:
            self.emit(type, **each)

    def emit_text(self, seq: int, text: str) -> None:
        waiting = self._next.events
        if waiting and waiting[-1].type == "model.delta" and waiting[-1].data["step"] == seq:
            waiting[-1].data["text"] += text
        elif text:
            self.emit("model.delta", step=seq, text=text)

    def stage(self, step: JournalStep) -> None:
        """The step goes in the next commit."""
        self._add(step)
        self._staged[step.seq] = step

    def note(self, kind: str, seq: int | None = None, **fields: Any) -> None:
        now = self.now()
        self.stage(
            NoteStep(seq=self.next_seq() if seq is None else seq, kind=kind, started_at=now, finished_at=now, **fields)
        )

    async def commit(self, step: JournalStep) -> None:
        self.stage(step)
        await self.flush()

    def also(self, write: Write) -> None:
        """Do this in the transaction that commits what has been staged."""
        self._next.writes.append(write)

    def spend(self, spent: Spent, charge: Write) -> None:
        """The tenant's charge goes in the commit that adds the usage to the run's."""
        self.also(charge)
        self._next.spent.add(spent)
        for name in Spent.__slots__:
            setattr(self.run, name, getattr(self.run, name) + getattr(spent, name))

    async def flush(self) -> None:
        """Return once all that has been gathered so far is durable."""
        gathered = self._next
        async with self._turn:
            # Another call may have committed it meanwhile. If each waiter made a commit anyway, none would be shared.
            if gathered is not self._next and not self._broken:
                return
            commit = self._take()
            if not (commit.steps or commit.events or commit.writes):
                self._next = commit
                return
            sent_at = time.monotonic()
            try:
                await self._claim.persist(lambda: self._write(commit))
            except BaseException as error:
                # The commit may have carried other calls' steps, and they must not think themselves durable.
                self._broken = error if isinstance(error, Exception) else RunLost()
                raise
            self.run.revision += 1
            self._claim.confirmed_at = sent_at
            if commit.is_progress:
                self.run.crashes = 0
            self.on_durable(commit)

    async def last_commit(self) -> Commit:
        """What is left, for the transaction that parks the run or ends it."""
        async with self._turn:
            commit = self._take()
            self._broken = RunLost()
            return commit

    def close(self) -> None:
        self._broken = self._broken or RunLost()
        self._stop_timer()
        for flush in self._flushes:
            flush.cancel()

    def _add(self, step: JournalStep) -> None:
        self.steps[step.seq] = step
        self._last_seq = max(self._last_seq, step.seq)
        if step.kind == "model" and step.finished and step.seq > self.resumed_after:
            self.turns += 1
        elif isinstance(step, NoteStep) and step.of is not None and step.kind == "reopen":
            self.cancelled.pop(step.of, None)
            if step.name == ASK_ANEW and (earlier := self.asked(step.of)):  # a finished row never changes
                self.steps[step.of] = earlier.changed(key=None)
        elif isinstance(step, NoteStep) and step.of is not None:
            self.cancelled[step.of] = step.seconds

    def _take(self) -> Commit:
        if self._broken:
            raise self._broken
        self._stop_timer()
        now = time.monotonic()
        self._next.spent.working_seconds += now - self._timed_until
        self.run.working_seconds += now - self._timed_until
        self._timed_until = now
        commit, self._next = self._next, Commit(self.run)
        commit.steps, self._staged = list(self._staged.values()), {}
        return commit

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _flush_soon(self) -> None:
        flush = asyncio.create_task(self._flush_quietly())
        self._flushes.add(flush)
        flush.add_done_callback(self._flushes.discard)

    async def _flush_quietly(self) -> None:
        with contextlib.suppress(Exception):  # the error is kept, and raised by the next flush
            await self.flush()
