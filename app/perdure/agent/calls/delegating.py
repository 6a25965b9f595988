"""A call that hands work to a sub-agent, as a child run."""

from perdure.agent.calls.call import Call, Progress
from perdure.capabilities.suspension import Delegate
from perdure.db.scope import Scope
from perdure.errors import InvalidRequest
from perdure.files.content import check_modalities
from perdure.files.handoffs import MAX_INLINE_CHARACTERS, handoff_path
from perdure.ids import new_id
from perdure.marketplace.tailoring import definition_for
from perdure.operations.parking import NewChild, StoppedChild
from perdure.runs import rows
from perdure.runs.rows import RunRow
from perdure.runs.transitions import Ending
from perdure.text import dumps

MAX_DEPTH = 8
_FAIL_THE_PARENT_TOO = ("budget_exceeded", "incompatible_deploy", "too_many_crashes", "internal_error")
"""The parent's model can do nothing about these, and resuming the parent continues the child."""


async def delegate(call: Call, order: Delegate) -> Progress:
    execution = call.execution
    agent = execution.services.catalog.agents.get(order.agent)
    try:
        if len(execution.run.ancestor_ids) >= MAX_DEPTH:
            raise InvalidRequest(f"agents may be nested only {MAX_DEPTH} deep. Do the task yourself.")
        if agent is None or (call.name == "call_agent" and order.agent not in execution.spec.agents):
            raise InvalidRequest(f"there is no agent '{order.agent}' for you to call.")
        check_modalities(order.input, agent.definition.spec.accepted_inputs)
    except InvalidRequest as error:
        await call.refuse(error.message)
        return None
    tenant = await execution.tenant()
    definition = await execution.persist(lambda: definition_for(tenant, execution.services.catalog, agent))
    child = NewChild(call.seq, new_id("run"), definition, order.input)
    started = call.started_event()
    started.data["child_run_id"] = child.id
    return call.waits("child", child, started, child_run_id=child.id, restarts=execution.run.restarts)


async def after_child(call: Call) -> Progress:
    execution, run = call.execution, call.execution.run
    child = await execution.persist(
        lambda: rows.get(execution.database, Scope(run.tenant), call.step.data["child_run_id"])
    )
    if child.status == "completed":
        await call.finish(await _answer(call, child))
    elif call.step.data["restarts"] < run.restarts:
        return call.waits("child", StoppedChild(call.seq, child.id), restarts=run.restarts)
    elif child.error and child.error["code"] in _FAIL_THE_PARENT_TOO:
        return Ending.failure(child.error["code"], f"In the sub-agent {child.agent}: {child.error['message']}")
    else:
        why = f"failed ({child.error['code']}): {child.error['message']}" if child.error else "was cancelled"
        await call.finish(f"Error: the agent {child.agent} {why}. Some of its work may have been done.", is_error=True)
    return None


async def _answer(call: Call, child: RunRow) -> str:
    """A large named output is left in its file, and not repeated to the parent."""
    answer = child.output if isinstance(child.output, str) else dumps(child.output)
    if len(answer) <= MAX_INLINE_CHARACTERS:
        return answer
    definition = await call.execution.persist(lambda: call.execution.services.versions.get(child.tenant, child.version))
    if not (outputs := definition.spec.outputs):
        return answer
    places = "; ".join(f"{output.key} in {handoff_path(output.key)}" for output in outputs)
    return (
        f"{answer[:2000]}\n[The answer has {len(answer):,} characters. It is saved whole for other agents: {places}.]"
    )
