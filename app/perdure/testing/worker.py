"""A worker for tests. It takes one run at a time, only when asked to, and crashes where the trial says."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine
from dataclasses import replace
from typing import Any, Self
from unittest.mock import patch

from perdure.log_context import context_for
from perdure.runs import claims, journal, recovery
from perdure.runs.commits import Commit, RunLost
from perdure.runs.group_commit import GroupCommit
from perdure.runs.outcomes import Returned
from perdure.runs.rows import RunRow
from perdure.runs.step_types import CallStep, ModelStep
from perdure.runtime import Runtime
from perdure.steps.binding import bind
from perdure.steps.claim import Claim
from perdure.steps.tool.invocation import Invocation, Result
from perdure.testing.crashes import Trial
from perdure.worker.execution import execute, run_context
from perdure.worker.graphs import Graphs

Place = tuple[str, int]
"""A run's id and the place of one of its steps."""


class _Slot:
    def __init__(self) -> None:
        self.draining = asyncio.Event()
        self.has_crashed = False
        self.afterwards: list[Callable[[], Coroutine[Any, Any, None]]] = []

    def check(self) -> None:
        if self.has_crashed:
            raise RunLost

    def adopt(self, work: Callable[[], Coroutine[Any, Any, None]], expected_seconds: float) -> None:
        self.afterwards.append(work)


class _CrashingWriter(GroupCommit):
    """All that a crash leaves behind is the last commit, so it is enough to crash on each side of every commit."""

    def __init__(self, runtime: Runtime, trial: Trial, slot: _Slot) -> None:
        super().__init__(runtime.database)
        self._trial, self._slot = trial, slot

    async def commit(self, commit: Commit) -> None:
        if not commit.steps:
            await super().commit(commit)
            return
        step = commit.steps[-1]
        which = f"step {step.seq} ({step.name or step.kind}) of {commit.run.agent}"
        # A scripted model would give its next turn in place of a lost one, and nobody knows what a lost node did.
        can_be_lost = not any(isinstance(each, ModelStep) or each.kind == "node" for each in commit.steps)
        if can_be_lost and any(each.finished for each in commit.steps):
            self._pass(f"just before the end of {which} was recorded")
        await super().commit(commit)
        self._pass(f"just after the {'end' if step.finished else 'start'} of {which} was recorded")

    def _pass(self, point: str) -> None:
        self._slot.has_crashed |= self._trial.crashes(point)
        self._slot.check()


class InlineWorker:
    def __init__(self, runtime: Runtime, tenant: str, trial: Trial, graphs: Graphs) -> None:
        self._runtime, self._tenant, self._trial, self._graphs = runtime, tenant, trial, graphs
        self.cut_off: dict[Place, Result | None] = {}
        """What really came of each write that a crash left open. None if it had not begun."""
        self.replayed: dict[Place, Result] = {}
        """Errors that a crash lost. The next try raises them again without calling the tool."""
        self._results: dict[tuple[Place, int], Result] = {}
        self._happened: set[str] = set()
        self._calls: set[asyncio.Task[Any]] = set()
        self._late_writes: list[asyncio.Task[None]] = []

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, runtime: Runtime, tenant: str, trial: Trial) -> AsyncIterator[Self]:
        async with contextlib.aclosing(Graphs(runtime.database)) as graphs:
            worker = cls(runtime, tenant, trial, graphs)
            try:
                yield worker
            finally:
                for task in worker._late_writes:
                    task.cancel()
                await asyncio.gather(*worker._late_writes, return_exceptions=True)

    async def take_one(self) -> bool:
        """Take a queued run as far as it can go. Return False if there is none."""
        runtime, slot = self._runtime, _Slot()
        claimed = await runtime.database.transact(claims.claim, "test", claims.Wanted(runtime.queue), self._tenant, 1)
        if not claimed:
            return False
        (run,), services = claimed, replace(runtime.services, writer=_CrashingWriter(runtime, self._trial, slot))
        claim = Claim(run, runtime.database, runtime.tenants, slot)
        work = execute(services, self._graphs, claim, await bind(run, runtime.versions, runtime.catalog))
        with self._watching_calls(), contextlib.suppress(RunLost):
            await asyncio.create_task(work, context=context_for(run_context(run)))
        if slot.has_crashed:
            await self._recover(run)
        else:
            self._late_writes += [asyncio.create_task(late()) for late in slot.afterwards]
        return True

    def _watching_calls(self) -> contextlib.AbstractContextManager[object]:
        invoke = Invocation._invoke

        async def watched(invocation: Invocation) -> Result:
            call, task = invocation._call, asyncio.current_task()
            if call.tool.schema.effect == "read" or invocation._claim.database is not self._runtime.database:
                return await invoke(invocation)
            assert task
            self._calls.add(task)
            task.add_done_callback(self._calls.discard)
            place, tries, key = (call.recorder.run.id, call.seq), call.step.tries, call.context.idempotency_key
            result = self.replayed.pop(place) if place in self.replayed else await invoke(invocation)
            self._results[place, tries] = result
            if isinstance(result.outcome, Returned) and key not in self._happened:
                self._happened.add(key)
                self._trial.writes[call.name] += 1
            elif isinstance(result.outcome, Returned) and call.tool.schema.effect == "write":
                advice = "If it has a `reconcile` function, that said DidNotHappen of a call that had happened"
                self._trial.faults.append(f"the write {call.name} (step {call.seq}) ran twice. {advice}")
            return result

        return patch.object(Invocation, "_invoke", watched)

    async def _recover(self, run: RunRow) -> None:
        """Calls that had begun go on to their ends, as a request does after its sender has died."""
        database = self._runtime.database
        if self._calls:
            await asyncio.wait(self._calls)
        for step in await journal.read(database, run):
            if isinstance(step, CallStep) and step.intent and step.status == "started":
                self.cut_off[run.id, step.seq] = self._results.get(((run.id, step.seq), step.tries))
        await database.transact(recovery.take_back, run.tenant, run.id, run.attempt, crashed=True)
