"""Runs an admitted call, with the retries that its effect makes safe."""

import random
from datetime import timedelta

from perdure.agent.calls import unknown
from perdure.agent.calls.call import Call, Progress
from perdure.agent.calls.invocation import Invocation, Result
from perdure.agent.calls.unknown import RunAgain
from perdure.agent.execution import HandBack
from perdure.capabilities.base import Retry
from perdure.text import shortened

_WHEN_CUT_OFF = Retry()
"""For an idempotent call that timed out. Telling the model instead would bring the call back with a new key."""


async def run(call: Call) -> Progress:
    while True:
        if call.execution.hold.draining.is_set():
            return HandBack()
        async with Invocation(call) as invocation:
            result = await invocation.result()
            retry = _retry_for(call, result)
            if retry:
                seconds = await _record_retry(call, retry, result)
            elif not result.is_unknown or call.tool.schema.effect == "read":
                await call.finish(result.text, is_error=bool(result.error))
                return None
        if retry:
            due_at = call.now + timedelta(seconds=seconds)
            if not await call.execution.pause(seconds):
                return call.waits_until("retry", due_at)
        elif not isinstance(
            progress := await unknown.settle(call, call.quoted(result.error, str(result.error))), RunAgain
        ):
            return progress


def _retry_for(call: Call, result: Result) -> Retry | None:
    effect, retry = call.tool.schema.effect, call.tool.retry
    if result.error is None or (result.is_unknown and effect == "write"):
        return None
    if result.is_unknown and effect == "idempotent":
        retry = retry or _WHEN_CUT_OFF
    elif retry and not isinstance(result.error, retry.on):
        return None
    return retry if retry and call.step.data["tries"] < retry.attempts else None


async def _record_retry(call: Call, retry: Retry, result: Result) -> float:
    """Close the intent first, if the call is known to have failed: a crash during the pause then asks nobody."""
    seconds: float = min(retry.max_backoff, retry.backoff * 2 ** min(call.step.data["tries"] - 1, 60))
    seconds *= random.uniform(1, 1.25)
    if not result.is_unknown:
        call.note(intent=None)
    due_at = (call.now + timedelta(seconds=seconds)).isoformat()
    call.step = call.step.becomes("waiting", waiting_for="retry", due_at=due_at)
    call.execution.recorder.emit(
        "tool.retrying",
        step=call.seq,
        tool=call.name,
        error=shortened(call.quoted(result.error, result.text), 300),
        wait_seconds=round(seconds, 3),
    )
    await call.execution.commit(call.step)
    return seconds
