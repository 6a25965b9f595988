"""Runs an admitted call with the retries that its effect makes safe, and settles one whose outcome is unknown."""

import asyncio
import logging
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from perdure import log_context
from perdure.backoff import backoff
from perdure.runs.outcomes import Raised, Refused, Returned, Unknown
from perdure.steps import lost_writes
from perdure.steps.claim import Claim
from perdure.steps.outages import Outage
from perdure.steps.stops import HandBack, Stopping, Waiting
from perdure.steps.tool.admission import Admission
from perdure.steps.tool.call import GuardedCall
from perdure.steps.tool.invocation import Invocation, Outdated, Result, as_paused, before_retry, retry_for, returned
from perdure.text import as_stored, shortened
from perdure.tools.base import DidNotHappen, Happened, Paused, Reconciled, Retry, ServiceDown

log = logging.getLogger(__name__)

_MAX_TRIES_ON_RECONCILES_WORD = 3


class RunAgain:
    """The outside system has no trace of the call, and its deadline has passed."""


class Runner:
    def __init__(self, claim: Claim, admission: Admission) -> None:
        self._claim, self._admission = claim, admission

    async def run(self, call: GuardedCall) -> Waiting | None:
        try:
            return await self._run(call)
        except Outdated:  # a parked call is admitted again
            return call.waits_until("retry", call.now)

    async def _run(self, call: GuardedCall) -> Waiting | None:
        while True:
            if self._claim.draining.is_set():
                raise Stopping(HandBack())
            if call.seq in call.recorder.cancelled and not call.step.intent:
                await call.finish(Refused("cancelled"))
                return None
            async with Invocation(self._claim, call, self._admission.is_outdated) as invocation:
                result = await invocation.result()
                if isinstance(result.error, Paused):
                    await call.recorder.commit(as_paused(call))
                    return None
                if isinstance(down := result.error, ServiceDown):
                    if due_at := _next_try(call, down):
                        # A try that found the server down does not count among the call's tries.
                        call.note(tries=call.step.tries - 1)
                        if result.is_unknown and (intent := call.step.intent):
                            # The intent stays open, so `reconcile` is asked before the call is sent again.
                            call.note(intent=replace(intent, deadline=due_at))
                            return call.waits_until("reconcile", due_at, down.service)
                        call.step = before_retry(call, result, due_at)
                        await call.recorder.commit(call.step)
                        return call.waits_until("retry", due_at, down.service)
                    given_up = Raised(_outage(call, down).given_up(result.problem))
                    result = replace(result, outcome=given_up, is_unknown=False)
                call.note(down_since=None)
                if retry := retry_for(call, result):
                    seconds = await self._record_retry(call, retry, result)
                elif not result.is_unknown or call.tool.schema.effect == "read":
                    await self._finish(call, result)
                    return None
            if retry:
                # A parked call is admitted again, and so meets any gate that the tenant added during the pause.
                if not await self._claim.pause(seconds) or await self._admission.is_outdated(call):
                    return call.waits_until("retry", call.step.due_at or call.now)
                continue
            progress = await self.settle_unknown(call, call.quoted(result.error, result.problem))
            if not isinstance(progress, RunAgain):
                return progress
            if await self._admission.is_outdated(call):
                return call.waits_until("retry", call.now)

    async def settle_unknown(self, call: GuardedCall, cause: str) -> RunAgain | Waiting | None:
        """Only the outside system or a person can say whether the call took effect."""
        intent, asked_at = call.step.intent, call.now
        assert intent, "an outcome is unknown only while the call's intent is open"
        answer = await self._reconcile(call)
        if isinstance(answer, ServiceDown) and (due_at := _next_try(call, answer)):
            return call.waits_until("reconcile", due_at, answer.service)
        if not isinstance(answer, DidNotHappen):  # otherwise the outage lasts until the call itself gets through
            call.note(down_since=None)
        match answer:
            case Happened(found):
                await _finish_as_reconciled(call, found)
                return None
            case DidNotHappen(with_any_arguments=False) if intent.may_differ:
                pass  # it has looked for this call, and the one that was lost may have been another
            case DidNotHappen() if not intent.still_running and call.step.tries < _MAX_TRIES_ON_RECONCILES_WORD:
                # Until its deadline, the request may still be on its way.
                return call.waits_until("reconcile", intent.deadline) if asked_at < intent.deadline else RunAgain()
        if call.tool.on_unknown == "tell_model" and intent.id != lost_writes.LOST:
            await call.finish(Unknown())
            return None
        cause = lost_writes.cause_of(intent) if intent.lost else cause
        reason = f"It is not known whether this call took effect: {shortened(cause, 500)}."
        return call.asks("unknown_outcome", await self._admission.gates_on(call), reason)

    async def _finish(self, call: GuardedCall, result: Result) -> None:
        """A write that raised may have done its work first, and `reconcile` can tell."""
        took_effect = result.took_effect
        if took_effect is None:
            match await self._reconcile(call):
                case Happened(found):
                    await _finish_as_reconciled(call, found)
                    return
                case DidNotHappen():
                    took_effect = False
        can_try_again = call.request.is_resumable and result.error is not None and took_effect is False
        failed = {"status": "failed", "restarts": self._claim.run.restarts} if can_try_again else {}
        await call.finish(result.outcome, took_effect=took_effect, shown=result.shown, **failed)

    async def _record_retry(self, call: GuardedCall, retry: Retry, result: Result) -> float:
        seconds = backoff(call.step.tries, retry.backoff, retry.max_backoff)
        call.step = before_retry(call, result, call.now + timedelta(seconds=seconds))
        error = shortened(call.quoted(result.error, f"Error: {result.problem}"), 300)
        call.recorder.emit("tool.retrying", step=call.seq, tool=call.name, error=error, wait_seconds=round(seconds, 3))
        await call.recorder.commit(call.step)
        return seconds

    async def _reconcile(self, call: GuardedCall) -> Reconciled | ServiceDown:
        if not (reconcile := call.tool.reconcile):
            return None

        async def look_up() -> Reconciled:
            return await reconcile(as_stored(call.arguments), call.context)

        self._claim.check()
        try:
            return await asyncio.wait_for(log_context.start_apart(look_up()), call.timeout)
        except ServiceDown as down:
            return down
        except Exception as error:
            log.warning("Reconciling %s in run %s failed with %s", call.name, self._claim.run.id, type(error).__name__)
            return None


def _outage(call: GuardedCall, down: ServiceDown) -> Outage:
    since = datetime.fromtimestamp(call.step.down_since, UTC) if call.step.down_since else call.now
    return Outage(down.service, down.retry_for, since)


def _next_try(call: GuardedCall, down: ServiceDown) -> datetime | None:
    """Note the outage in the step. None means that the service's `retry_for` has run out."""
    outage, now = _outage(call, down), call.now
    if outage.is_over_time(now, down.retry_after):
        return None
    call.note(down_since=outage.since.timestamp())
    seconds = outage.pause(now, down.retry_after)
    error = shortened(call.quoted(down, f"Error: {down}"), 300)
    call.recorder.emit("tool.retrying", step=call.seq, tool=call.name, error=error, wait_seconds=round(seconds, 3))
    return now + timedelta(seconds=seconds)


async def _finish_as_reconciled(call: GuardedCall, found: object) -> None:
    value, shown = returned(found)
    await call.finish(Returned(value, reconciled=True), took_effect=True, shown=shown)
