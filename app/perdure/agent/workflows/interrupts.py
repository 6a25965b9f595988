"""Each interrupt of a user's graph is a step of the journal: a question to a person, or a child run.

Its data holds the `task` that raised it and, once it is finished, the `answer`. A task's answers, in order, are
what its `interrupt()` calls return each time that it starts again.
"""

from dataclasses import replace
from typing import Any

from langgraph.types import Interrupt
from pydantic_core import to_jsonable_python

from perdure.agent.calls import children, gate, questions
from perdure.agent.calls.invocation import as_text
from perdure.agent.execution import Execution, Waiting
from perdure.agent.guards.chain import Guards, Review
from perdure.agent.workflows.nodes import AgentCall
from perdure.approvals import store as approvals
from perdure.capabilities.base import InvalidArguments
from perdure.capabilities.schema_tool import json_schema_validator
from perdure.db.scope import Scope
from perdure.errors import InvalidRequest
from perdure.marketplace.tailoring import disabled_target
from perdure.runs.journal import StepRow
from perdure.runs.transitions import Ending
from perdure.text import Json, plain_json, printable


def answers_by_task(execution: Execution) -> dict[str, list[Any]]:
    answers: dict[str, list[Any]] = {}
    for _, step in sorted(execution.steps.items()):
        if step.finished and "task" in step.data:
            answers.setdefault(step.data["task"], []).append(step.data.get("answer"))
    return answers


async def wait_for(execution: Execution, seq: int, task_id: str, interrupt: Interrupt) -> Waiting:
    """Raises `InvalidRequest` for what can't be asked."""
    step = StepRow(seq, "tool", "interrupt", "waiting", execution.database.now, None, {"task": task_id})
    if isinstance(interrupt.value, AgentCall):
        return await _start_child(execution, step, interrupt.value)
    try:
        value = plain_json(to_jsonable_python(interrupt.value, fallback=str))
    except ValueError as error:
        raise InvalidRequest(f"the value given to interrupt() {error}") from None
    return _ask(step.becomes("waiting", arguments={"value": value}, schema=interrupt.response_schema))


async def settle(execution: Execution, step: StepRow) -> Waiting | Ending | None:
    """Look at what came of a step's wait. None means that its answer is staged."""
    return await (_after_child if "child_run_id" in step.data else _after_question)(execution, step)


def _ask(step: StepRow, reason: str | None = None) -> Waiting:
    value = step.data["arguments"]["value"]
    question = questions.for_input(step.seq, value, schema=step.data.get("schema"), reason=reason)
    return Waiting(step.becomes("waiting", waiting_for="approval", approval_id=question.id), question)


async def _after_question(execution: Execution, step: StepRow) -> Waiting | None:
    scope = Scope(execution.run.tenant)
    approval = await execution.persist(lambda: approvals.get(execution.database, scope, step.data["approval_id"]))
    if approval.status == "cancelled":
        return _ask(step)
    answer = approval.message if approval.decision == "respond" else approval.status == "approved"
    if problem := _misfit(answer, step.data.get("schema")):
        return _ask(step, f"The last answer was not of the form asked for: {problem}")
    _finish(execution, step, answer)
    return None


def _misfit(answer: object, schema: Json | None) -> str | None:
    """An answer that the node refuses would fail it again on every resume, so it is caught here."""
    if schema:
        wrapped = {"type": "object", "properties": {"answer": schema}, "$defs": schema.get("$defs", {})}
        try:
            json_schema_validator(wrapped)({"answer": answer})
        except InvalidArguments as error:
            return str(error)
    return None


async def _start_child(execution: Execution, step: StepRow, call: AgentCall) -> Waiting:
    catalog, run, tenant = execution.services.catalog, execution.run, await execution.tenant()
    if call.agent not in execution.spec.agents:
        raise InvalidRequest(f"call_agent: '{printable(call.agent)}' is not among the graph's `agents`")
    if gate.binds_a_node(execution.binding, "call_agent"):
        raise InvalidRequest("call_agent: it is gated or prohibited for this run, and a node can't pass a gate")
    arguments = {"agent": call.agent, "prompt": call.input}
    tool = execution.binding.tools["call_agent"]
    if target := await execution.persist(lambda: disabled_target(tenant, catalog, run.agent, tool, arguments)):
        raise InvalidRequest(f"call_agent: {target} has been disabled")
    guards = execution.once(Guards)
    guards.record(review := await guards.review(Review("call", step.seq, arguments, "call_agent")))
    if objection := review.denial or review.question:
        raise InvalidRequest(f"call_agent: a guard stopped it, and a node can't ask past one ({objection})")
    step = replace(step, name="call_agent").becomes("waiting", arguments=arguments)
    return await children.start(execution, step, catalog.agents[call.agent], call.input)


async def _after_child(execution: Execution, step: StepRow) -> Waiting | Ending | None:
    child = await children.settle(execution, step)
    if isinstance(child, Waiting):
        return child
    if child.status != "completed":
        return children.failure_of_parent(child, child.error or {"code": "graph_error", "message": "it was cancelled"})
    _finish(execution, step, child.output if child.parsed is None else child.parsed)
    return None


def _finish(execution: Execution, step: StepRow, answer: object) -> None:
    execution.stage(step.becomes("finished", execution.database.now, answer=answer, result=as_text(answer)))
