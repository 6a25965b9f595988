"""One call to a model as a durable step: retried while that may help, and accounted either way."""

import random
from datetime import datetime, timedelta
from functools import partial

from perdure.agent import outside
from perdure.agent.execution import Execution, HandBack, Outcome, Park, Waiting
from perdure.faults import fault_point
from perdure.models.base import ModelError, ModelReply, ModelRequest
from perdure.operations.parking import Timer
from perdure.runs.commits import Spent
from perdure.runs.journal import StepRow
from perdure.runs.transitions import Ending
from perdure.text import Json, printable, shortened

RETRIES = 5
_FIRST_BACKOFF = 0.5
_LONGEST_RETRY_AFTER = 24 * 3600
_NO_ANSWER = {
    "length": "The model's reply was cut off by its token limit; raise `max_tokens` in `model_params`",
    "content_filter": "The provider's content filter stopped the reply",
}


async def call_model(
    execution: Execution, seq: int, name: str, request: ModelRequest
) -> tuple[StepRow, ModelReply] | Outcome:
    """The reply with its finished step, which the caller stages; or else how the run stops for now."""
    database = execution.database
    earlier = execution.steps.get(seq)
    tries = earlier.data.get("tries", 0) if earlier else 0
    if (
        earlier
        and earlier.status == "waiting"
        and (due_at := datetime.fromisoformat(earlier.data["due_at"])) > database.now
    ):
        return Park([Waiting(earlier, Timer(seq, due_at))])
    while True:
        if execution.hold.draining.is_set():
            return HandBack()
        step = StepRow(seq, "model", printable(name), "started", database.now, None, {})
        try:
            reply = await _attempt(execution, step, request)
        except ModelError as error:
            tries += 1
            if stop := await _after_failure(execution, step, error, tries):
                return stop
        else:
            return step.becomes("finished", database.now, message=reply.message, usage=_usage(reply)), reply


async def _attempt(execution: Execution, step: StepRow, request: ModelRequest) -> ModelReply:
    recorder = execution.recorder
    model = execution.services.catalog.models.get(step.name)
    on_text = partial(recorder.emit_text, step.seq) if execution.run.options.get("stream") else None
    execution.hold.check()
    recorder.emit("model.started", step=step.seq, model=step.name)
    fault_point("model.before_call")
    reply = await outside.start(model.complete(request, on_text))
    fault_point("model.after_call")
    unpriced = reply.cost_usd is None and bool(reply.input_tokens or reply.output_tokens)
    recorder.spend(Spent(reply.input_tokens, reply.output_tokens, reply.cost_usd or 0.0, int(unpriced)))
    if reply.finish_reason in _NO_ANSWER:
        raise ModelError(_NO_ANSWER[reply.finish_reason])
    if not (reply.message.get("tool_calls") or (reply.message.get("content") or "").strip() or reply.media):
        raise ModelError("The model's reply was empty", retryable=True)
    return reply


async def _after_failure(execution: Execution, step: StepRow, error: ModelError, tries: int) -> Outcome | None:
    """None means: try again now."""
    now, problem = execution.database.now, shortened(str(error), 2000)
    if not error.retryable or tries > RETRIES:
        execution.stage(step.becomes("failed", now, error=problem))
        execution.recorder.emit("model.failed", step=step.seq, model=step.name, error=problem)
        return Ending.failure("model_error", problem + (f" (tried {tries} times)" if tries > 1 else ""))
    backoff = _FIRST_BACKOFF * 2 ** (tries - 1) * random.uniform(0.5, 1)
    seconds = max(backoff, min(error.retry_after or 0, _LONGEST_RETRY_AFTER) + random.uniform(0, _FIRST_BACKOFF))
    due_at = now + timedelta(seconds=seconds)
    waiting = step.becomes("waiting", waiting_for="retry", due_at=due_at.isoformat(), tries=tries, error=problem)
    execution.recorder.emit("model.retrying", step=step.seq, error=problem, wait_seconds=round(seconds, 3))
    await execution.commit(waiting)
    return None if await execution.pause(seconds) else Park([Waiting(waiting, Timer(step.seq, due_at))])


def _usage(reply: ModelReply) -> Json | None:
    if not (reply.input_tokens or reply.output_tokens or reply.cost_usd):
        return None
    cost = {"unpriced_calls": 1} if reply.cost_usd is None else {"cost_usd": reply.cost_usd}
    return {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens, **cost}
