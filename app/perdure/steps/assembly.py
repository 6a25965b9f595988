"""Builds the engine for one worker's time with one run, and hands each part what it uses."""

from dataclasses import dataclass
from functools import partial

from perdure.errors import InvalidRequest
from perdure.policy.guards.chain import Guards
from perdure.runs import journal
from perdure.spec.definition import Definition
from perdure.steps import questions, waits
from perdure.steps.activity import Activity
from perdure.steps.binding import Binding
from perdure.steps.budgets import Budgets
from perdure.steps.children import Children
from perdure.steps.claim import Claim
from perdure.steps.contexts import Contexts, RunSecrets
from perdure.steps.current_policy import current_policy
from perdure.steps.engine import Executor, Steps
from perdure.steps.framework_models import FrameworkModelCall, call_framework_model
from perdure.steps.functions import call_function
from perdure.steps.hooks import Services
from perdure.steps.judge import ask_judge
from perdure.steps.model_calls import ModelCalls
from perdure.steps.models import ModelCaller
from perdure.steps.recorder import Recorder
from perdure.steps.requests import FunctionCall, ModelCall, ToolCall
from perdure.steps.rollback import Bindings, RollbackSteps
from perdure.steps.tool.admission import Admission
from perdure.steps.tool.executor import ToolCalls
from perdure.steps.tool.repeats import Repeats
from perdure.tools.catalog import LoadedAgent, ToolsUnavailable
from perdure.tools.suspension import AskHuman, AwaitSignal, Delegate, Sleep


@dataclass(frozen=True)
class Engine:
    """What a driver may be built from."""

    claim: Claim
    binding: Binding
    recorder: Recorder
    contexts: Contexts
    guards: Guards
    budgets: Budgets
    models: ModelCaller
    steps: Steps


async def assemble(services: Services, claim: Claim, binding: Binding) -> Engine:
    run, catalog, features, spec = claim.run, services.catalog, services.features, binding.spec
    secrets = RunSecrets(claim)
    await secrets.refresh()
    recorder = Recorder(claim, services.writer.commit, await claim.read(journal.read, run) if run.revision else ())
    contexts = Contexts(claim, secrets, services.config.located_mounts, spec.tool_timeout)
    contexts.vars = (await current_policy(claim, binding, features)).vars
    budgets = Budgets(claim, recorder, [definition.spec.policy for definition in binding.lineage])
    models = ModelCaller(claim, catalog.models, secrets, recorder, budgets.require_spending)
    judge = partial(ask_judge, models, recorder, binding.model_spec.model or "", run.input)
    guards = Guards(binding.policy.guards, catalog.parts, judge, contexts.call_hook, secrets.redacted)

    async def current_definition(name: str) -> Definition | None:
        agent, tenant = catalog.agents.get(name), await claim.tenant()

        async def define(agent: LoadedAgent) -> Definition:
            try:
                return await features.definition_for(tenant, agent)
            except ToolsUnavailable as error:  # the calling agent is told, and goes on
                raise InvalidRequest(error.message) from None

        return await claim.persist(lambda: define(agent)) if agent else None

    activity = Activity()
    repeats = Repeats(claim, recorder, binding.tools, activity.under_way)
    executors: dict[type, Executor] = {
        ModelCall: ModelCalls(claim, recorder, models, guards.redacted),
        FrameworkModelCall: partial(call_framework_model, claim, models, budgets, guards),
        Delegate: Children(claim, binding, services.versions, current_definition),
        AskHuman: partial(questions.ask_human, claim),
        FunctionCall: partial(call_function, claim, spec.tool_timeout, guards.quoted),
        Sleep: waits.sleep,
        AwaitSignal: partial(waits.await_signal, claim),
    }

    def tool_calls(binding: Binding, contexts: Contexts, guards: Guards) -> ToolCalls:
        admission = Admission(claim, binding, features, repeats)
        return ToolCalls(claim, binding, contexts, guards, admission, budgets, executors)

    def compensations(binding: Binding, contexts: Contexts) -> ToolCalls:
        """No judge is asked, since that needs a budget which may have run out."""
        free = [guard for guard in binding.policy.guards if not guard.judge]
        return tool_calls(binding, contexts, Guards(free, catalog.parts, judge, contexts.call_hook, secrets.redacted))

    # This is a new dict. If the first held the executors that use it, only the garbage collector could free the run.
    every = executors | {ToolCall: tool_calls(binding, contexts, guards)}
    bindings = Bindings(services.versions, catalog)
    every |= RollbackSteps(claim, binding, recorder, activity, contexts, bindings, compensations).executors
    steps = Steps(recorder, activity, every, parallel_children=spec.parallel_agents, replay_seconds=spec.tool_timeout)
    return Engine(claim, binding, recorder, contexts, guards, budgets, models, steps)
