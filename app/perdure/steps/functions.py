"""The executor of a `FunctionCall`: a user's function whose value is recorded, so that a replay does not call it."""

import asyncio
from collections.abc import Callable

from perdure import log_context, threads
from perdure.runs.outcomes import Raised, Returned
from perdure.steps.call import Call, started_event
from perdure.steps.claim import Claim
from perdure.steps.requests import FunctionCall
from perdure.steps.stops import HandBack, Stopping
from perdure.steps.tool.call import MAX_RESULT_CHARS
from perdure.text import as_json, dumps, shortened


async def call_function(
    claim: Claim, timeout: float, quoted: Callable[[str], str], call: Call, request: FunctionCall
) -> None:
    """It has no intent, so one that is cut off is called again. One that failed is called again by a resume."""
    await claim.confirm()
    if claim.draining.is_set():
        raise Stopping(HandBack())
    call.emit(started_event(call.step, call.now))
    task = log_context.start_apart(threads.call(request.function))
    try:
        await asyncio.wait([task], timeout=timeout)
    finally:
        task.cancel()
    if not task.done():
        problem = f"{request.name} timed out after {timeout:g} s"
    elif error := task.exception():
        problem = shortened(quoted(f"{type(error).__name__}: {error}"), 10_000)
    else:
        try:
            value = as_json(task.result())
            if len(value if isinstance(value, str) else dumps(value)) > MAX_RESULT_CHARS:
                raise ValueError(f"is longer than {MAX_RESULT_CHARS:,} characters. Return an id or a path instead")
        except ValueError as unfit:
            problem = f"The value of {request.name} {unfit}"
        else:
            await call.finish(Returned(value))
            return
    await call.finish(Raised(problem), status="failed", restarts=claim.run.restarts)
