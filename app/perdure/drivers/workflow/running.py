"""Runs a workflow's function from its top. Each call that it made before gets its recorded outcome."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from perdure.drivers import conclusion
from perdure.drivers.workflow.calls import FlowCalls
from perdure.drivers.workflow.results import current_flow
from perdure.errors import InvalidRequest, RunStopped
from perdure.requests import MAX_INPUT_CHARS
from perdure.runs.transitions import Ending
from perdure.steps.assembly import Engine
from perdure.text import as_json, as_stored, plain_json_within

log = logging.getLogger(__name__)

Workflow = Callable[[Any], Awaitable[Any]]


async def run_workflow(engine: Engine, workflow: Workflow) -> Ending:
    try:
        output = await call_workflow(
            FlowCalls(engine.steps, engine.recorder, engine.binding, engine.contexts), workflow
        )
        return await conclusion.completed(engine, output)
    except RunStopped:
        raise
    except Exception as error:
        log.info("The workflow of run %s raised %s", engine.claim.run.id, type(error).__name__)
        return conclusion.failed(engine.guards, "workflow_error", error)


async def call_workflow(calls: FlowCalls, workflow: Workflow) -> Any:
    current_flow.set(calls)
    calls.refuse_direct_calls()
    try:
        with calls.steps.scope(calls.scope):
            output = await workflow(as_stored(calls.recorder.run.input))
    except (asyncio.CancelledError, SystemExit) as error:
        if calls.steps.is_closed:
            raise
        raise RuntimeError(f"the workflow raised {type(error).__name__}") from None
    try:
        return plain_json_within(MAX_INPUT_CHARS, as_json(output))
    except ValueError as error:
        raise InvalidRequest(f"The workflow's output {error}") from None
