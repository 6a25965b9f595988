"""Each interrupt of a user's graph is a step of the journal: a question to a person, or a child run.

Its data holds the `task` that raised it and, once it is finished, the `answer`. A task's answers, in order, are
what its `interrupt()` calls return each time that it starts again.
"""

from typing import Any

from langgraph.types import Interrupt
from pydantic_core import to_jsonable_python

from perdure.agent.calls.delegating import MAX_DEPTH
from perdure.agent.calls.invocation import as_text
from perdure.agent.execution import Execution, Waiting
from perdure.agent.guards.chain import Guards, Review
from perdure.agent.workflows.nodes import AgentCall
from perdure.approvals import store as approvals
from perdure.capabilities.base import InvalidArguments
from perdure.capabilities.schema_tool import json_schema_validator
from perdure.db.scope import Scope
from perdure.errors import InvalidRequest
from perdure.files.content import check_modalities
from perdure.ids import new_id
from perdure.marketplace.tailoring import definition_for, disabled_target
from perdure.operations.parking import NewChild, Question, StoppedChild
from perdure.runs import rows
from perdure.runs.journal import StepRow
from perdure.runs.transitions import Ending
from perdure.text import Json, plain_json, printable, shortened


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
    question = Question(
        seq=step.seq,
        id=new_id("apr"),
        kind="input",
        tool=None,
        arguments=step.data["arguments"],
        parameters=step.data.get("schema"),
        summary=shortened(printable(" ".join(value.split())), 500) if isinstance(value, str) else None,
        reason=reason,
    )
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
    for rules in execution.binding.rules:
        policy, is_above = rules.spec.policy, not rules.spec.graph  # a graph's own default_deny is for its agents
        is_unlisted = is_above and policy.default_deny and "call_agent" not in policy.allowed
        if is_unlisted or "call_agent" in (*rules.spec.approvals, *policy.prohibited):
            raise InvalidRequest("call_agent: it is gated or prohibited for this run, and a node can't pass a gate")
    if len(run.ancestor_ids) >= MAX_DEPTH:
        raise InvalidRequest(f"call_agent: agents may be nested only {MAX_DEPTH} deep")
    agent, arguments = catalog.agents[call.agent], {"agent": call.agent, "prompt": call.input}
    tool = execution.binding.tools["call_agent"]
    if target := await execution.persist(lambda: disabled_target(tenant, catalog, run.agent, tool, arguments)):
        raise InvalidRequest(f"call_agent: {target} has been disabled")
    guards = execution.once(Guards)
    guards.record(review := await guards.review(Review("call", step.seq, arguments, "call_agent")))
    if objection := review.denial or review.question:
        raise InvalidRequest(f"call_agent: a guard stopped it, and a node can't ask past one ({objection})")
    check_modalities(call.input, agent.definition.spec.accepted_inputs)
    definition = await execution.persist(lambda: definition_for(tenant, catalog, agent))
    child = NewChild(step.seq, new_id("run"), definition, call.input)
    data = {"arguments": arguments, "waiting_for": "child", "child_run_id": child.id, "restarts": run.restarts}
    return Waiting(StepRow(step.seq, "tool", "call_agent", "waiting", step.started_at, None, step.data | data), child)


async def _after_child(execution: Execution, step: StepRow) -> Waiting | Ending | None:
    run = execution.run
    child = await execution.persist(lambda: rows.get(execution.database, Scope(run.tenant), step.data["child_run_id"]))
    if child.status == "completed":
        _finish(execution, step, child.output if child.parsed is None else child.parsed)
        return None
    if step.data["restarts"] < run.restarts:
        return Waiting(step.becomes("waiting", restarts=run.restarts), StoppedChild(step.seq, child.id))
    error = child.error or {"code": "graph_error", "message": "it was cancelled"}
    return Ending.failure(error["code"], f"In the sub-agent {child.agent}: {error['message']}")


def _finish(execution: Execution, step: StepRow, answer: object) -> None:
    execution.stage(step.becomes("finished", execution.database.now, answer=answer, result=as_text(answer)))
