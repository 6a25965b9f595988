"""Starts a child run and looks at how it ended, for an agent's call and for a node of a user's graph alike."""

from perdure.agent.execution import Execution, Waiting
from perdure.capabilities.catalog import LoadedAgent
from perdure.db.scope import Scope
from perdure.errors import InvalidRequest
from perdure.files.content import check_modalities
from perdure.ids import new_id
from perdure.marketplace.tailoring import definition_for
from perdure.operations.parking import NewChild, StoppedChild
from perdure.runs import rows
from perdure.runs.journal import StepRow
from perdure.runs.rows import RunRow
from perdure.runs.transitions import Ending
from perdure.text import Json

_MAX_DEPTH = 8


async def start(execution: Execution, step: StepRow, agent: LoadedAgent, input: str | list[Json]) -> Waiting:
    """Raises `InvalidRequest` for a child that is too deep, or can't take that input."""
    if len(execution.run.ancestor_ids) >= _MAX_DEPTH:
        raise InvalidRequest(f"agents may be nested only {_MAX_DEPTH} deep. Do the task yourself.")
    check_modalities(input, agent.definition.spec.accepted_inputs)
    tenant = await execution.tenant()
    definition = await execution.persist(lambda: definition_for(tenant, execution.services.catalog, agent))
    child = NewChild(step.seq, new_id("run"), definition, input)
    step = step.becomes("waiting", waiting_for="child", child_run_id=child.id, restarts=execution.run.restarts)
    return Waiting(step, child)


async def settle(execution: Execution, step: StepRow) -> RunRow | Waiting:
    """The child as it ended; or, if it is unfinished and its parent has been resumed since, the wait for the rest."""
    run = execution.run
    child = await execution.persist(lambda: rows.get(execution.database, Scope(run.tenant), step.data["child_run_id"]))
    if child.status != "completed" and step.data["restarts"] < run.restarts:
        return Waiting(step.becomes("waiting", restarts=run.restarts), StoppedChild(step.seq, child.id))
    return child


def failure_of_parent(child: RunRow, error: Json) -> Ending:
    return Ending.failure(error["code"], f"In the sub-agent {child.agent}: {error['message']}")
