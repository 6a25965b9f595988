"""Takes a claimed run as far as it can go, and lets go of it in one commit."""

import logging

from perdure.agent import metering
from perdure.agent.binding import Binding
from perdure.agent.checkpoints import Checkpoints
from perdure.agent.execution import Execution, Outcome, Park, Services
from perdure.agent.graph import run_graph
from perdure.agent.hold import Hold, despite_outage
from perdure.agent.observing import observe
from perdure.agent.remembering import on_completion
from perdure.agent.workflows.running import run_workflow
from perdure.monitoring.observer import Observer
from perdure.operations import ending, parking
from perdure.operations.recovering import fail_attempt
from perdure.runs import transitions
from perdure.runs.commits import RunLost
from perdure.runs.rows import RunRow
from perdure.runs.transitions import Ending

log = logging.getLogger(__name__)


async def drive(services: Services, checkpoints: Checkpoints, run: RunRow, binding: Binding, hold: Hold) -> None:
    """Raises `RunLost` if the run stopped being this worker's."""
    execution = Execution(services, run, binding, hold)
    observer = observe(execution)
    try:
        await execution.load()
        execution.recorder.emit("run.started", attempt=run.attempt)
        if execution.spec.graph:
            await _let_go(execution, observer, await run_workflow(execution, checkpoints), None)
        else:
            await _let_go(execution, observer, *await run_graph(execution, checkpoints))
    except RunLost:
        raise
    except Exception as error:
        log.exception("Run %s met an error in Perdure itself", run.id)
        failure = Ending.failure("internal_error", f"Perdure raised {type(error).__name__}; the worker's log has more")
        await despite_outage(lambda: services.database.transact(fail_attempt, run, failure), hold.check)
    finally:
        execution.recorder.close()


async def _let_go(execution: Execution, observer: Observer, outcome: Outcome, checkpoint_id: str | None) -> None:
    """If an acknowledgement is lost, the fence refuses the second try, and the run is let go all the same."""
    transact = execution.database.transact
    commit = await execution.recorder.last_commit()
    commit.writes += await metering.on_letting_go(execution)
    if isinstance(outcome, Ending):
        if outcome.status == "completed":
            commit.writes += on_completion(execution, outcome)
        if not await execution.persist(lambda: execution.services.writer.try_finish(commit, outcome)):
            await execution.persist(lambda: transact(ending.finish, commit, outcome))
    elif isinstance(outcome, Park):
        commit.steps += [waiting.step for waiting in outcome.waiting]
        commit.events += [event for waiting in outcome.waiting for event in waiting.events]
        needs = [waiting.need for waiting in outcome.waiting]
        await execution.persist(lambda: transact(parking.park, commit, needs, checkpoint_id))
    else:
        await execution.persist(lambda: transact(transitions.hand_back, commit, checkpoint_id))
    observer.committed(commit)
    if isinstance(outcome, Ending):
        observer.ended(outcome, execution.database.now, execution.binding.model_spec.model)
