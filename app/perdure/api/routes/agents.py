"""The agents that callers may start. Their prompts and model parameters are the operator's, and are not shown."""

from typing import Literal

from perdure.api.dependencies import Caller, Cursor, Limit, Running
from perdure.api.paging import page_by_name
from perdure.api.routing import api_router
from perdure.catalog.tenant_definition import with_team
from perdure.db.paging import MAX_LIMIT
from perdure.records import Page, Record
from perdure.spec.agent import Modality
from perdure.spec.definition import Definition, Effect
from perdure.spec.rules import Rule
from perdure.text import Json

router = api_router("agents")


class AgentTool(Record):
    name: str
    description: str
    parameters: Json
    """A JSON Schema."""
    effect: Effect


class Agent(Record):
    name: str
    description: str
    kind: Literal["model", "workflow", "graph"]
    """What chooses its steps: a model, a workflow's code or a graph."""
    model: str | None
    version: str
    """What a run started now is pinned to."""
    tools: list[AgentTool]
    approvals: dict[str, Rule]
    """Its gates, by tool. They hold for its sub-agents too."""
    agents: list[str]
    """Its sub-agents."""
    accepted_inputs: list[Modality]
    output_format: Modality


@router.get("/agents")
async def list_agents(who: Caller, runtime: Running, limit: Limit = MAX_LIMIT, cursor: Cursor = None) -> Page[Agent]:
    """The agents that a run can name, by name."""
    who.require("read")
    catalog = runtime.catalog
    public = {
        name: _shown(with_team(catalog, agent, lambda each: each.definition))
        for name, agent in catalog.agents.items()
        if agent.startable and who.may_start(name)
    }
    return page_by_name(public, limit, cursor)


def _shown(definition: Definition) -> Agent:
    spec = definition.spec
    return Agent(
        name=definition.name,
        description=spec.description,
        kind="workflow" if spec.workflow else "graph" if spec.graph else "model",
        model=spec.model,
        version=definition.version,
        tools=[AgentTool.model_validate(tool, from_attributes=True) for tool in definition.tools],
        approvals=spec.approvals,
        agents=list(spec.agents),
        accepted_inputs=list(spec.accepted_inputs),
        output_format=spec.output_format,
    )
