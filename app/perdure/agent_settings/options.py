"""Describes what a tenant may set for an agent, and the gates that apply beside its own."""

from collections.abc import Iterator, Mapping

from perdure.agent_settings.records import OtherGate, SettingsOptions, SettingsTool
from perdure.policy.resolver import PolicyResolver, TenantPolicy
from perdure.spec.agent import AgentSpec
from perdure.spec.gate import Gate
from perdure.tools.catalog import Catalog, LoadedAgent


def lineages(top: LoadedAgent, catalog: Catalog) -> list[list[LoadedAgent]]:
    """Return the shortest chain from `top` down to each agent that it can come to start, shortest first."""
    chains, seen = [[top]], {top.definition.name}
    for chain in chains:
        for name in chain[-1].definition.callees:
            if name in catalog.agents and name not in seen:
                seen.add(name)
                chains.append([*chain, catalog.agents[name]])
    return chains


def tools_named(reference: str, agent: LoadedAgent) -> list[str]:
    """Return the tools that a key of `approvals` stands for."""
    marked = Gate(name="marked")  # the answer also has the tools that are gated by default
    resolved = agent.resolve_policy(AgentSpec(approvals={reference: marked}))[0]
    return [tool for tool, rule in resolved.approvals.items() if rule == marked]


def describe(top: LoadedAgent, catalog: Catalog, policies: Mapping[str, TenantPolicy]) -> SettingsOptions:
    name, spec, chains = top.definition.name, top.definition.spec, lineages(top, catalog)
    tools: dict[str, SettingsTool] = {}
    for chain in chains:
        resolver = PolicyResolver([each.definition for each in chain], catalog.agents).with_tenant(policies)
        startable = [each.definition.name for each in chain[1:] if each.startable]
        for tool in chain[-1].definition.tools:
            first = tools.get(tool.name)  # several agents may have the tool, each with gates of its own
            known = first.gates if first else []
            tools[tool.name] = SettingsTool(
                **(first or tool).model_dump(include={"name", "description", "parameters"}),
                gates=[*known, *(gate for gate in _other_gates(resolver, tool.name, name) if gate not in known)],
                prohibited=resolver.prohibits(tool.name) and (not first or first.prohibited),
                also_started_as=sorted({*startable, *(first.also_started_as if first else ())}),
            )
    declared = policies[name].declared if name in policies else AgentSpec()
    return SettingsOptions(
        agent=name,
        tools=list(tools.values()),
        covered={reference: tools_named(reference, top) for reference in (*declared.approvals, *declared.ungated)},
        vars=spec.vars,
        model=spec.model,
        models=list(spec.tenant_models),
        takes_instructions=not spec.runs_code,
        sub_agents=[chain[-1].definition.name for chain in chains[1:] if chain[-1].public],
    )


def _other_gates(resolver: PolicyResolver, tool: str, top: str) -> Iterator[OtherGate]:
    for rules, gate in resolver.declared_gates(tool):
        if not (rules.is_tenants and rules.agent == top):
            yield OtherGate(gate=gate, agent=rules.agent, set_by="tenant" if rules.is_tenants else "operator")
