"""Runs a tool once. A write is preceded by its intent, and its result is kept even if the run is lost meanwhile."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Self

from pydantic_core import to_jsonable_python

from perdure import log_context, threads
from perdure.db.outages import despite_outage
from perdure.errors import NotFound, PerdureError
from perdure.faults import fault_point
from perdure.runs.events import NewEvent
from perdure.runs.outcomes import NoEffect, Raised, Returned
from perdure.runs.recovery import record_late_result
from perdure.runs.step_types import CallStep, Intent
from perdure.steps.call import finished_event, started_event
from perdure.steps.claim import Claim
from perdure.steps.tool.call import GuardedCall
from perdure.text import as_stored, shortened
from perdure.tools.base import InvalidArguments, OutcomeUnknown, Paused, Retry, ServiceDown, ToolError
from perdure.tools.failures import answer_was_lost, nothing_happened
from perdure.tools.mcp.result import StructuredResult

log = logging.getLogger(__name__)

_ASK_AGAIN_SECONDS = 0.1
_COMMIT_SECONDS = 0.5
_WHEN_CUT_OFF = Retry()
"""For an idempotent call whose answer was lost. If the model were told instead, it would call again with a new key."""


@dataclass(frozen=True)
class Result:
    outcome: Returned | Raised
    took_effect: bool | None
    error: Exception | None = None
    is_unknown: bool = False
    """Its answer was lost, so it is not even known to have failed."""
    shown: str | None = None

    @property
    def problem(self) -> str:
        return self.outcome.message if isinstance(self.outcome, Raised) else ""


class TimedOut(OutcomeUnknown, TimeoutError):
    pass


class Outdated(Exception):
    """The tenant changed its settings before the call's intent was stored. The call was not made."""


def returned(value: object) -> tuple[Any, str | None]:
    """A tool's value as JSON gives it back, and the text for a model if that is not simply the JSON."""
    if isinstance(value, str):
        return value, None
    if isinstance(value, StructuredResult):
        return value.value, str(value)
    try:
        return as_stored(to_jsonable_python(value, fallback=str, inf_nan_mode="strings")), None
    except Exception:  # the call has happened, so it gets a result whatever it returned
        return repr(value), None


def retry_for(call: GuardedCall, result: Result) -> Retry | None:
    effect, retry = call.tool.schema.effect, call.tool.retry
    if result.error is None or (result.is_unknown and effect == "write"):
        return None
    if result.is_unknown and effect == "idempotent":
        retry = retry or _WHEN_CUT_OFF
    elif retry and not isinstance(result.error, retry.on):
        return None
    return retry if retry and call.step.tries < retry.attempts else None


def before_retry(call: GuardedCall, result: Result, due_at: datetime) -> CallStep:
    """A write is retried only after an error that proves that nothing happened, so a crash now asks nobody."""
    is_settled = call.tool.schema.effect == "write" or result.took_effect is False
    intent = None if is_settled else call.step.intent
    return call.step.changed(status="waiting", waiting_for="retry", due_at=due_at, intent=intent)


def as_paused(call: GuardedCall) -> CallStep:
    """The call keeps its approval and its idempotency key, and runs from its top when it is next asked for."""
    return call.step.changed(status="waiting", waiting_for="retry", due_at=call.now, intent=None)


class Invocation:
    """Use it as `async with`, and record the result inside the block."""

    def __init__(self, claim: Claim, call: GuardedCall, is_outdated: Callable[[GuardedCall], Awaitable[bool]]) -> None:
        self._claim, self._call, self._is_outdated = claim, call, is_outdated
        self._has_effect = call.tool.schema.effect != "read"
        self._timed_out = False
        self._follows_lost_attempt = call.tool.schema.effect == "idempotent" and call.step.intent is not None

    async def __aenter__(self) -> Self:
        if not self._has_effect and await self._claim.confirm() and await self._is_outdated(self._call):
            raise Outdated
        call, before = self._call, self._call.step
        call.emit(started_event(before, call.now))
        effect, tries = call.tool.schema.effect, before.tries + 1
        call.note(status="started", effect=effect, tries=tries, waiting_for=None, due_at=None)
        self._intent_id = f"{self._claim.run.attempt}.{tries}"
        if epoch := self._claim.run.epoch:  # after a loss, attempt numbers are handed out again
            self._intent_id += f".{epoch}"
        try:
            is_outdated = self._has_effect and not await self._commit_intent()
            fault_point("tool.before_call")
            self._claim.check()
        except BaseException:
            if self._has_effect:  # we know that the call never began, so nobody need be asked
                if before.status != "waiting":
                    before = before.changed(status="waiting", waiting_for="retry", due_at=call.now)
                self._claim.adopt(lambda: self._record(before, []), 0)
            raise
        if is_outdated:
            await self._take_back(before)
            raise Outdated
        self._deadline = time.monotonic() + call.timeout
        self._task = log_context.start_apart(self._invoke())
        return self

    async def _commit_intent(self) -> bool:
        """Return False if the policy changed first, as it can while a worker is slow or frozen.

        The call must be over by the deadline that its intent states, so a slow commit is followed by another.
        """
        call, allowed = self._call, _COMMIT_SECONDS
        while True:
            began = time.monotonic()
            call.note(intent=Intent(self._intent_id, call.now + timedelta(seconds=allowed + call.timeout)))
            await call.recorder.commit(call.step)
            if await self._is_outdated(call):
                return False
            if time.monotonic() - began <= allowed:
                return True
            allowed *= 2

    async def _take_back(self, before: CallStep) -> None:
        """The audit trail has the call's start, so it must also say that nothing ran."""
        call, why = self._call, "The tenant's settings changed before the call began."
        call.step = before.changed(status="waiting", waiting_for="retry", due_at=call.now)
        call.audit(finished_event(call.finished(NoEffect())).with_data(result=why, arguments=call.arguments))
        call.recorder.emit("tool.retrying", step=call.seq, tool=call.name, error=why, wait_seconds=0)
        await call.recorder.commit(call.step)

    async def result(self) -> Result:
        call = self._call
        await asyncio.wait([self._task], timeout=self._deadline - time.monotonic())
        if not self._task.done():
            self._task.cancel(threads.DEADLINE)
            await asyncio.wait([self._task], timeout=0.1)
        if self._task.done() and not self._task.cancelled():
            return self._task.result()
        self._timed_out = True
        if call.step.intent:
            call.note(intent=replace(call.step.intent, still_running=not self._task.done()))
        problem = f"{call.name} timed out after {call.timeout:g} s"
        return Result(Raised(problem), None if self._has_effect else False, TimedOut(problem), is_unknown=True)

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if not self._has_effect:
            self._task.cancel()
        elif kind or (self._timed_out and not self._task.done()):
            self._claim.adopt(self._record_late, self._deadline - time.monotonic())

    async def _invoke(self) -> Result:
        call = self._call
        try:
            value, shown = returned(await call.tool.invoke(as_stored(call.arguments), call.context))
            result = Result(Returned(value), self._has_effect, shown=shown)
        except Paused as error:
            result = Result(Raised(""), None, error)
        except (ToolError, InvalidArguments, OutcomeUnknown, PerdureError) as error:
            result = self._failure(str(error), error)
        except Exception as error:
            log.info("The tool %s raised %s in run %s", call.name, type(error).__name__, self._claim.run.id)
            result = self._failure(f"{type(error).__name__}: {shortened(str(error), 10_000)}", error)
        if call.request.attachment:
            call.note(attachment=call.request.attachment())
        fault_point("tool.after_call")
        return result

    def _failure(self, problem: str, error: Exception) -> Result:
        tool = self._call.tool
        if isinstance(error, ServiceDown) and error.may_have_arrived and tool.schema.effect == "write":
            # Only `reconcile` can show that it is safe to wait for the service and send the write again.
            return Result(Raised(problem), None, error if tool.reconcile else OutcomeUnknown(problem), is_unknown=True)
        if self._has_effect and not nothing_happened(error):
            return Result(Raised(problem), None, error, is_unknown=answer_was_lost(error))
        if self._follows_lost_attempt:  # a refused connection says nothing about the attempt before it
            return Result(Raised(problem), None, error, is_unknown=not isinstance(error, ToolError))
        return Result(Raised(problem), False, error)

    async def _record_late(self) -> None:
        call = self._call
        await asyncio.wait([self._task], timeout=max(0, self._deadline - time.monotonic()))
        self._task.cancel(threads.DEADLINE)
        await asyncio.wait([self._task])
        if self._task.cancelled() or (result := self._task.result()).is_unknown:
            return
        if isinstance(result.error, Paused):
            await self._record(as_paused(call), [])
        elif isinstance(result.error, ServiceDown) or retry_for(call, result):  # the next worker tries it again
            await self._record(before_retry(call, result, call.now), [])
        else:
            ended = await call.finished_late(result.outcome, took_effect=result.took_effect, shown=result.shown)
            await self._record(*ended)

    async def _record(self, step: CallStep, events: list[NewEvent]) -> None:
        claim = self._claim
        record = partial(
            claim.database.transact, record_late_result, claim.run, self._intent_id, step, events, self._call.is_audited
        )
        with contextlib.suppress(NotFound):
            while not await despite_outage(record):  # noqa: ASYNC110
                await asyncio.sleep(_ASK_AGAIN_SECONDS)
