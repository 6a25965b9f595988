"""Calls the guards, validators and strategies that users wrote."""

import asyncio
from typing import Any

from perdure.agent import outside
from perdure.agent.binding import Binding
from perdure.agent.execution import Execution
from perdure.capabilities import threads
from perdure.capabilities.catalog import Catalog
from perdure.capabilities.hooks import UserHook
from perdure.runs.transitions import Ending


async def call_hook(execution: Execution, seq: int, hook: UserHook, *arguments: Any) -> Any:
    """It has as long as a tool."""
    seconds = execution.spec.tool_timeout
    context = [execution.context(seq, seconds)] if hook.takes_context else []
    return await asyncio.wait_for(outside.start(threads.call(hook.function, *arguments, *context)), seconds)


def missing_parts(binding: Binding, catalog: Catalog) -> list[str]:
    """The users' code that the run has pinned, and that this process lacks."""
    above = (part for each in binding.lineage[:-1] for part in catalog.parts.lacking(each.spec, inherited=True))
    return [*above, *catalog.parts.lacking(binding.definition.spec)]


def unless_all_loaded(execution: Execution) -> Ending | None:
    if missing := missing_parts(execution.binding, execution.services.catalog):
        message = f"It needs {', '.join(missing)}, which its worker lacks. Deploy that, then resume the run."
        return Ending.failure("incompatible_deploy", message)
    return None
