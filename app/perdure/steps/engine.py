"""`Steps.run(request)`: the one way in which any kind of run has an effect.

A request whose step is in the journal gets its recorded outcome. Any other goes to the executor for its type, which
applies the policy, records an intent, does the work and records the outcome.

A step that must wait never returns in this execution. Once all of the driver's tasks are waiting, `drive` closes the
engine and tells the worker to park the run. When the run wakes, the driver starts again from its top.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any, NoReturn

from perdure.runs import ending, signals
from perdure.runs.outcomes import Outcome, Raised, Refused, Returned
from perdure.runs.step_types import CallStep, JournalStep, ModelStep, NoteStep
from perdure.runs.transitions import Ending
from perdure.steps import resuming
from perdure.steps.activity import Activity
from perdure.steps.call import Call, started_event
from perdure.steps.delivery import Delivery
from perdure.steps.matching import Matcher, workflow_changed
from perdure.steps.recorder import Recorder
from perdure.steps.requests import Request, StepOutcome, ToolCall
from perdure.steps.stops import HandBack, Park, Stop, Stopping, Waiting, failing, must_outlast, with_one_child
from perdure.text import digest, printable, shortened

Executor = Callable[[Call, Any], Awaitable[Outcome | Waiting | None]]
"""Takes a step as far as it can go. None means that it has recorded the outcome itself."""

MAX_STEPS = 100_000
BUSY_SECONDS = 5.0
"""How long a run that could park waits for one of its tasks that is busy outside any step."""
_MAX_CALLS_AFTER_CLOSING = 1000


class Steps:
    def __init__(
        self,
        recorder: Recorder,
        activity: Activity,
        executors: Mapping[type, Executor],
        *,
        parallel_children: bool = True,
        replay_seconds: float,
    ) -> None:
        """`replay_seconds` is how long busy code may take to ask for a recorded step before it counts as changed."""
        self._recorder, self._activity, self._executors = recorder, activity, dict(executors)
        self._parallel_children, self._replay_seconds = parallel_children, replay_seconds
        resuming.reopen_unhandled(recorder)
        self._last_failures: list[int] = []
        """The failed steps that the code has been given since its last request."""
        self._handled = _handled_failures(recorder)
        self._matcher = Matcher(self._steps_to_match())
        self._delivery = Delivery(activity, partial(_is_early, recorder, self._matcher), replay_seconds)
        self._has_matched = False
        self._calls_after_closing = 0
        self._set_aside: set[str] = set()

    async def run(self, request: Request, *, seq: int | None = None, scope: str = "") -> StepOutcome:
        """The outcome of the request's step. A driver that reserves places gives `seq`. Other requests are matched."""
        if self._activity.is_closed:
            await self._refuse_after_closing()
        if seq is None:
            with self._activity.calling():
                seq = await self._run_matched(request, scope)
        else:
            is_recorded = (step := self._recorder.steps.get(seq)) and step.finished
            if not (is_recorded or await self._execute(request, self._step_for(request, seq, scope))):
                await self.until_parked()
        return _outcome_of(self._recorder.steps[seq])

    async def advance(
        self, request: Request, *, seq: int, scope: str = "", key: str | None = None
    ) -> StepOutcome | None:
        """Like `run`, for a driver that has its own way to pause. None means that the step waits, or the run stops."""
        step, activity = self._step_for(request, seq, scope, key), self._activity
        if done := activity.under_way.get(seq):  # an earlier caller was cancelled
            await asyncio.wait([done])
        elif not (step.finished or activity.is_closed or seq in activity.waiting):
            await asyncio.wait([activity.spawn(self._execute_apart(request, step))])
        return _outcome_of(self._recorder.steps[seq]) if self._ended_at(seq) else None

    async def drive(self, driver: Coroutine[Any, Any, Ending], *, runs_users_code: bool = False) -> Stop:
        """Run a driver until it ends or nothing in it can go on, and say how the worker should let go of the run."""

        def patience() -> float:
            return self._replay_seconds if self._matcher.is_behind() else BUSY_SECONDS

        held = await self._activity.run_until_still(driver, patience, runs_users_code=runs_users_code)
        if held:
            self._activity.request_stop(self._workflow_changed(held[0].scope, held[0]))
        return await self._how_to_stop()

    @contextlib.contextmanager
    def scope(self, name: str, *, has_own_effects: bool = False) -> Iterator[None]:
        """Run a user's code from its top. If it leaves without an error, it must have asked for all of its steps.

        Code that has effects of its own keeps the run from parking until it makes its first request.
        """
        self._matcher.begin(name)
        self._set_aside.discard(name)
        if has_own_effects:
            self._activity.own_code.add(name)
        try:
            yield
            if self._matcher.is_behind(name):
                self._activity.request_stop(changed := self._workflow_changed(name, None))
                raise Stopping(changed)
        except Exception:
            if not (name or self._activity.is_closed or self._matcher.is_behind(name)):
                resuming.mark_unhandled(self._recorder, self._last_failures)
            raise
        finally:
            self._matcher.end(name)
            self._activity.own_code.discard(name)
            self._activity.changed()

    def set_aside(self, scope: str) -> None:
        """The scope's code will start again. A call of it that is cancelled now is still wanted then."""
        self._set_aside.add(scope)

    def give_up_inside(self, scope: str) -> None:
        """The scope's code has ended for good, so what it left waiting is withdrawn."""
        for waiting in list(self._activity.waiting.values()):
            step = waiting.step
            if isinstance(step, CallStep) and step.key and f"{step.scope}/".startswith(f"{scope}/"):
                self._give_up(step, 0)

    def stop(self, ending: Ending) -> None:
        """End the run once the steps that are under way have finished, even if its code is still waiting."""
        self._activity.request_stop(ending)

    def add_executor(self, kind: type, executor: Executor) -> None:
        """For a kind of step that only one driver has."""
        self._executors[kind] = executor

    async def until_parked(self) -> NoReturn:
        with self._activity.calling():
            await asyncio.get_running_loop().create_future()
        raise AssertionError("nothing completes that future")

    def is_replaying(self, scope: str) -> bool:
        return self._matcher.is_behind(scope)

    @property
    def branch(self) -> str:
        """Which of the user's tasks is calling. It is the same in each replay, whatever the timing."""
        return self._activity.tasks.branch if self._activity.tasks else ""

    @property
    def is_closed(self) -> bool:
        return self._activity.is_closed

    @property
    def is_stopping(self) -> bool:
        """Whether a step has ended the run, or handed it back."""
        return bool(self._activity.stop or self._activity.error)

    @property
    def has_waiting_steps(self) -> bool:
        return bool(self._activity.waiting)

    async def _execute(self, request: Request, step: CallStep) -> bool:
        """Return whether the step has an outcome."""
        activity, call, progress = self._activity, Call(self._recorder, step), None
        activity.under_way[step.seq] = done = asyncio.get_running_loop().create_future()
        try:
            if step.seq > MAX_STEPS:
                advice = "Give parts of the work to sub-agents, or split it between runs"
                raise failing("too_many_steps", f"A run may have {MAX_STEPS:,} steps. {advice}")
            if not self._is_unwanted(step):
                kind = next(kind for kind in type(request).__mro__ if kind in self._executors)
                progress = await self._executors[kind](call, request)
            if isinstance(progress, Waiting) and not self._is_unwanted(progress.step):
                if call.is_new and step.kind != "tool" and isinstance(progress.step, CallStep):
                    progress = replace(progress, events=(started_event(progress.step, call.now),))
                activity.waiting[step.seq] = progress
                return False
            if progress and not isinstance(progress, Waiting):
                await call.finish(progress)
            elif self._is_unwanted(self._recorder.steps.get(step.seq, step)):
                await self._withdraw(step)
            return True
        except Stopping as stopping:
            activity.request_stop(stopping.stop)
            return False
        finally:
            del activity.under_way[step.seq]
            done.set_result(None)
            activity.changed()

    async def _execute_apart(self, request: Request, step: CallStep) -> None:
        if await self._execute(request, step) and (ended_at := self._ended_at(step.seq)):
            self._delivery.offer(step.seq, ended_at)

    def _step_for(self, request: Request, seq: int, scope: str, key: str | None = None) -> CallStep:
        if step := self._recorder.call(seq):
            return step
        (kind, name, arguments), now = request.as_step(), self._recorder.now()
        name = shortened(printable(name), 200)
        return CallStep(seq=seq, kind=kind, name=name, started_at=now, arguments=arguments, scope=scope, key=key)

    def _steps_to_match(self) -> Iterator[CallStep | ModelStep]:
        """A failed call that a resume tries again gets a new step. If it succeeds, no fallback is asked for again."""
        for seq in list(self._recorder.steps):
            step = self._recorder.asked(seq)
            if step and step.key and step.status == "failed" and not self._ended_at(seq):
                self._recorder.stage(step.changed(key=None))
            elif step:
                yield step

    def _ended_at(self, seq: int) -> datetime | None:
        """None if the step has no outcome. One that failed has none once the run is resumed right after it."""
        if not (step := self._recorder.asked(seq)) or seq in self._activity.under_way:
            return None
        is_retried = _is_last_before_resume(self._recorder, step) and seq not in self._handled
        return step.finished_at if step.finished or (step.status == "failed" and not is_retried) else None

    async def _run_matched(self, request: Request, scope: str) -> int:
        """For a user's code, whose requests come in any order, and which may stop waiting for one."""
        recorder, activity, began = self._recorder, self._activity, time.monotonic()
        key = digest([request.as_step(), getattr(request, "branch", None)])
        self._has_matched = True
        self._last_failures.clear()
        activity.own_code -= {outer for outer in activity.own_code if scope.startswith(outer)}
        seq = self._matcher.match(scope, key)
        if is_open := seq is None or not self._ended_at(seq):
            await self._until_caught_up(self._step_for(request, seq or -1, scope, key))
        if seq is None:
            equal = self._matcher.places_of(scope, key) if recorder.cancelled else ()
            if isinstance(request, ToolCall) and any(place in recorder.cancelled for place in equal):
                request = replace(request, from_model=True)  # the code never learned what came of the earlier one
            self._matcher.add(scope, key, seq := recorder.next_seq())
        step = self._step_for(request, seq, scope, key)
        if is_open and seq not in activity.under_way and seq not in activity.waiting:
            activity.spawn(self._execute_apart(request, step))
        try:
            if seq in recorder.cancelled:
                await self._until_cancelled_again(recorder.cancelled[seq])
            await self._delivery.wait_for(seq, self._ended_at(seq))
        except asyncio.CancelledError:
            if not (activity.is_closed or seq in recorder.cancelled or scope.startswith(tuple(self._set_aside))):
                self._give_up(step, time.monotonic() - began)
            raise
        if recorder.steps[seq].status == "failed":
            self._last_failures.append(seq)
        return seq

    async def _until_caught_up(self, step: CallStep) -> None:
        """Code that may have changed must do nothing new before we know whether it has."""
        if self._matcher.is_behind(step.scope):
            self._activity.held[token := object()] = step
            self._activity.changed()
            try:
                await self._matcher.caught_up(step.scope)
            finally:
                del self._activity.held[token]
        if self._activity.stop:
            await self.until_parked()

    async def _until_cancelled_again(self, seconds: float) -> None:
        """The code stopped waiting for this step before, so a replay gives it the time to do so again."""
        timer = self._activity.spawn(asyncio.sleep(seconds + BUSY_SECONDS))
        try:
            await asyncio.wait([timer])
        finally:
            timer.cancel()

    def _give_up(self, step: CallStep, seconds: float) -> None:
        """A call that has begun goes on to its end and is recorded. One that only waits is withdrawn."""
        if step.seq not in self._recorder.steps:
            names = ("seq", "kind", "started_at", "scope", "key")
            self._recorder.stage(ModelStep(**{n: getattr(step, n) for n in names}) if step.kind == "model" else step)
        self._recorder.note("cancel", of=step.seq, seconds=round(seconds, 3))
        if step.kind == "signal":
            self._recorder.also(partial(signals.give_back, run=self._recorder.run, seq=step.seq))
        if (waiting := self._activity.waiting.get(step.seq)) and self._is_unwanted(waiting.step):
            self._activity.spawn(self._withdraw(self._activity.waiting.pop(step.seq).step))

    def _is_unwanted(self, step: JournalStep) -> bool:
        is_open = isinstance(step, CallStep) and step.kind != "model" and not (step.outcome or step.intent)
        return is_open and step.seq in self._recorder.cancelled

    async def _withdraw(self, step: CallStep | ModelStep) -> None:
        assert isinstance(step, CallStep), "only a user's code stops waiting for a step"
        recorder = self._recorder
        stored = recorder.call(step.seq) or step.changed(approval_id=None, child_run_id=None)
        if stored.approval_id or stored.child_run_id:
            recorder.also(lambda tx: ending.withdraw_wait(tx, recorder.run, stored.approval_id, stored.child_run_id))
        await Call(recorder, stored).finish(Refused("cancelled"))

    async def _refuse_after_closing(self) -> NoReturn:
        """The call comes from an `except` or `finally` block of a task that is being thrown away."""
        self._calls_after_closing += 1
        if self._calls_after_closing > _MAX_CALLS_AFTER_CLOSING:  # the code swallows every cancellation
            await self.until_parked()
        raise asyncio.CancelledError

    def _workflow_changed(self, scope: str, asked: CallStep | None) -> Ending:
        is_new = asked is not None and asked.seq not in self._recorder.steps
        return workflow_changed(self._recorder.asked(self._matcher.first_unmatched(scope)), asked if is_new else None)

    async def _how_to_stop(self) -> Stop:
        stop, waiting = self._activity.stop, [each for _, each in sorted(self._activity.waiting.items())]
        if isinstance(stop, HandBack):
            return stop
        if stop is None:
            return Park(waiting if self._parallel_children else with_one_child(waiting), self._has_matched)
        if outlasting := must_outlast(waiting):
            return Park(outlasting, self._has_matched)
        for each in waiting if stop.status == "completed" else ():
            await self._withdraw(each.step)
        if any(step.status == "waiting" for step in self._recorder.calls()):
            self._recorder.also(partial(ending.withdraw_waits, run=self._recorder.run))
            await self._recorder.flush()
        return stop


def _is_early(recorder: Recorder, matcher: Matcher, seq: int) -> bool:
    step = recorder.asked(seq)
    missing = step and recorder.asked(matcher.first_unmatched(step.scope))
    return bool(step and step.finished_at and missing and missing.started_at < step.finished_at)


def _is_last_before_resume(recorder: Recorder, step: CallStep | ModelStep) -> bool:
    return step.status == "failed" and step.restarts < recorder.run.restarts and step.seq > recorder.resumed_after


def _handled_failures(recorder: Recorder) -> set[int]:
    """The failed steps that the code went on from. If a resume tried one again, the code could take another path."""
    failed, last_began = [], dict[str, datetime]()
    for seq, each in recorder.steps.items():
        if (step := recorder.asked(seq)) and step.key and _is_last_before_resume(recorder, step):
            failed.append(step)
            continue
        if isinstance(each, NoteStep):  # to cancel a call is to go on, too
            step = recorder.asked(each.of or 0)
        if step and step.key:
            last_began[step.scope] = max(each.started_at, last_began.get(step.scope, each.started_at))
    return {
        step.seq
        for step in failed
        if step.finished_at and last_began.get(step.scope, step.finished_at) > step.finished_at
    }


def _outcome_of(step: JournalStep) -> StepOutcome:
    if isinstance(step, ModelStep):
        problem = f"{step.error} (tried {step.tries} times)" if step.tries > 1 else step.error or ""
        return StepOutcome(step.seq, Returned(step.message) if step.finished else Raised(problem))
    assert isinstance(step, CallStep) and step.outcome, "a step is delivered only once it has an outcome"
    return StepOutcome(step.seq, step.outcome, step.arguments, step.took_effect)
