"""Finds the run that a framework's agent works for, and runs the framework's code on behalf of a step."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from typing import TYPE_CHECKING, TypeVar

from perdure import log_context, threads
from perdure.drivers.workflow.results import current_flow
from perdure.steps import tasks
from perdure.tools.base import ToolContext
from perdure.tools.foreign import current_tool
from perdure.tools.tool import needs_flow

if TYPE_CHECKING:
    from perdure.drivers.workflow.calls import FlowCalls

T = TypeVar("T")


def calls_of_run(name: str) -> "FlowCalls | None":
    """None outside a run. Inside one, an agent that can't be recorded must not run, since it would pass every gate."""
    calls = current_flow.get()
    if calls and calls.loop is asyncio._get_running_loop():
        return calls
    if calls or log_context.current_run.get():
        raise RuntimeError(
            f"{name} can't record this agent, because it was called in a tool, a thread or a function given to "
            "flow.step. Await it in the workflow or the async node itself, or make it one of the agent's `agents`"
        )
    return None


class FrameworkContext:
    """The context variables of the code that asks for a step. The step's work needs them, and runs in another task."""

    def __init__(self) -> None:
        self._context = copy_context()
        self._context.run(current_flow.set, None)
        self._context.run(needs_flow.set, None)
        self._context.run(tasks.leave_run)

    async def run(
        self, work: Callable[[], Awaitable[T]], ctx: ToolContext | None = None, is_in_thread: Callable[[], bool] = bool
    ) -> T:
        """At a deadline, async code is stopped. Nothing can stop a thread, so its result is still awaited."""

        async def begin() -> T:
            current_tool.set(ctx)
            return await work()

        task = asyncio.create_task(threads.call(begin), context=self._context.copy())
        while not task.done():
            try:
                await asyncio.wait([task])
            except asyncio.CancelledError as cancelled:
                if cancelled.args != (threads.DEADLINE,):
                    task.cancel()
                    raise
                if not is_in_thread():
                    task.cancel(threads.DEADLINE)
        result: T = task.result()
        return result
