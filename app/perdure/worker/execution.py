"""Takes a claimed run as far as it can go, and lets go of it in one commit."""

import logging
from functools import partial

from perdure.db.transaction import Transaction
from perdure.drivers.agent.loop import AgentLoop
from perdure.drivers.rollback import run_rollback
from perdure.drivers.workflow.running import run_workflow
from perdure.log_context import RunContext, current_run
from perdure.monitoring import spans, tracing
from perdure.monitoring.observer import Observer
from perdure.runs import ending, parking, transitions
from perdure.runs.commits import Commit, RunLost
from perdure.runs.recovery import fail_attempt
from perdure.runs.rows import RunRow
from perdure.runs.transitions import Ending, queue_topic
from perdure.steps.assembly import Engine, assemble
from perdure.steps.binding import Binding
from perdure.steps.claim import Claim
from perdure.steps.hooks import Services
from perdure.steps.stops import Park, Stop
from perdure.tenants.limits import get_limits
from perdure.worker.graphs import Graphs

log = logging.getLogger(__name__)

_HINT_AGE = 5.0
"""How stale a tenant's limits may be when they decide only whether to send a hint."""


def run_context(run: RunRow) -> RunContext:
    """What is added to everything that is logged or traced for the run."""
    context = RunContext({"tenant": run.tenant, "run_id": run.id, "root_id": run.root_id, "agent": run.agent})
    if tracer := tracing.tracer():
        context.fields["trace_id"] = f"{tracer.trace_id(run):032x}"
        context.preparations.append(partial(tracer.enter, run, spans.run_key(run)))
    return context


async def execute(services: Services, graphs: Graphs, claim: Claim, binding: Binding) -> None:
    """Raises `RunLost` if the run stopped being this worker's."""
    run, engine = claim.run, None
    observer = Observer(run, binding.tools, services.catalog.models.provider_of)
    try:
        engine = await assemble(services, claim, binding)
        engine.recorder.on_durable = observer.committed
        engine.models.on_call = observer.model_called
        if context := current_run.get():
            context.redacted = engine.contexts.secrets.redacted
        engine.recorder.emit("run.started", attempt=run.attempt)
        stop = await _drive(services, graphs, engine)
        observer.committed(await _let_go(services, engine, stop))
        if isinstance(stop, Ending):
            observer.ended(stop, claim.database.now, binding.model_spec.model)
    except RunLost:
        raise
    except Exception as error:
        log.exception("Run %s met an error in Perdure itself", run.id)
        failure = Ending.failure("internal_error", f"Perdure raised {type(error).__name__}; the worker's log has more")
        await claim.transact(fail_attempt, run, failure)
    finally:
        if engine:
            engine.recorder.close()


async def _drive(services: Services, graphs: Graphs, engine: Engine) -> Stop:
    if engine.claim.run.rollback_of:
        return await engine.steps.drive(run_rollback(engine.steps, engine.recorder), runs_users_code=True)
    if workflow := engine.binding.spec.workflow and engine.binding.code.workflow:
        return await engine.steps.drive(run_workflow(engine, workflow), runs_users_code=True)
    if engine.binding.spec.graph:
        return await graphs.drive_graph(engine, services.catalog.agents[engine.claim.run.agent].definition)
    loop = AgentLoop(engine, services.catalog, services.features)
    return await graphs.drive_loop(engine.claim.run, lambda: engine.steps.drive(loop.run()))


async def _let_go(services: Services, engine: Engine, stop: Stop) -> Commit:
    """If an acknowledgement is lost, the fence refuses the second try, and the run is let go all the same."""
    claim, run, commit = engine.claim, engine.claim.run, await engine.recorder.last_commit()
    view = await claim.tenant(_HINT_AGE)
    if (await claim.persist(lambda: view.get(get_limits))).effective.max_running is not None:
        commit.writes.append(partial(_tell_of_free_slot, run=run))
    if isinstance(stop, Ending):
        if stop.status == "completed" and not run.rollback_of:
            commit.writes += services.features.on_completion(run, stop.output)
        if not await claim.persist(lambda: services.writer.try_finish(commit, stop)):
            await claim.persist(lambda: services.writer.transact(ending.finish, commit, stop))
    elif isinstance(stop, Park):
        parked = {waiting.step.seq: waiting.step for waiting in stop.waiting}
        commit.steps = [*(step for step in commit.steps if step.seq not in parked), *parked.values()]
        commit.events += [event for waiting in stop.waiting for event in waiting.events]
        needs = [waiting.need for waiting in stop.waiting if waiting.need]
        await claim.transact(parking.park, commit, needs, run.checkpoint_id, wakes_on_any=stop.wakes_on_any)
    elif stop.after:
        await claim.transact(parking.park, commit, [stop.after], run.checkpoint_id)
    else:
        await claim.transact(transitions.hand_back, commit, run.checkpoint_id)
    return commit


async def _tell_of_free_slot(tx: Transaction, run: RunRow) -> None:
    """Under `max_running`, another worker may be holding back a run of this tenant."""
    tx.notify(queue_topic(run.queue, run.tenant))
