"""Answers "what applies to this call now?" from the definitions of a run and of those above it, and the tenant's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from perdure.policy.when import Origin, holds
from perdure.spec.agent import AgentSpec
from perdure.spec.definition import Definition
from perdure.spec.gate import Gate
from perdure.spec.guards import GuardSpec
from perdure.spec.rules import gates_of
from perdure.text import Json, as_stored
from perdure.tools.base import ToolContext
from perdure.tools.catalog import LoadedAgent, Predicate


@dataclass
class TenantPolicy:
    """The gates and `vars` of one revision of a tenant's settings for an agent."""

    revision: int
    declared: AgentSpec
    """Its `approvals` name tools as the tenant wrote them."""
    vars: Json
    _resolved: tuple[LoadedAgent | None, AgentSpec] | None = field(default=None, init=False)

    def resolved_for(self, agent: LoadedAgent | None) -> AgentSpec:
        """Names are resolved against the tools that the agent has now, so a rule for a plugin covers its new ones."""
        if self._resolved is None or self._resolved[0] is not agent:
            current = agent.resolve_policy(self.declared)[0].approvals if agent else {}
            # An older run may still have a tool that the agent has given up, and the gate must hold for it too.
            written = {name.rpartition(".")[2]: rule for name, rule in self.declared.approvals.items()}
            self._resolved = agent, self.declared.model_copy(update={"approvals": written | current})
        return self._resolved[1]


@dataclass(frozen=True)
class Rules:
    """One source of gates and prohibitions."""

    spec: AgentSpec
    predicates: Mapping[str, Predicate]
    is_own: bool
    """It is the run's own agent, and not one above it."""
    vars: Json
    """Its conditions read these."""
    agent: str
    is_tenants: bool

    def gates_on(self, tool: str, *, named_only: bool = False) -> tuple[Gate, ...]:
        policy = self.spec.policy
        # The `default_deny` of a graph or a workflow does not gate its own starting of sub-agents.
        is_denied = (
            policy.default_deny
            and not named_only
            and tool not in policy.allowed
            and not (self.spec.runs_code and self.is_own and tool == "call_agent")
        )
        return gates_of(self.spec.approvals.get(tool)) or ((Gate(),) if is_denied else ())


@dataclass(frozen=True)
class PolicyResolver:
    """A rule applies if any source has it: a pinned definition, a current one, or the tenant's settings.

    So a deploy or a tenant can add a rule, and neither can lift one.
    """

    lineage: Sequence[Definition]
    """It starts at the top run."""
    agents: Mapping[str, LoadedAgent]
    origin: Origin = field(default_factory=Origin)
    tenant: Mapping[str, TenantPolicy] = field(default_factory=dict)
    """These are the tenant's policies for the agents of the lineage, by agent."""

    def with_tenant(self, policies: Mapping[str, TenantPolicy]) -> "PolicyResolver":
        own = {each.name: policies[each.name] for each in self.lineage if each.name in policies}
        return replace(self, tenant=own) if own or self.tenant else self

    @property
    def revisions(self) -> dict[str, int]:
        """The revisions of the tenant's settings that apply, by agent."""
        return {agent: policy.revision for agent, policy in self.tenant.items()}

    @property
    def vars(self) -> Json:
        """What the run's own tools see."""
        return self._rules[-1].vars

    @property
    def audits_writes(self) -> bool:
        return any(rules.spec.audit == "writes" for rules in self._rules)

    @cached_property
    def guards(self) -> list[GuardSpec]:
        """In the order in which they apply: the agent's own, then those of each agent above it."""
        found: list[GuardSpec] = []
        for place, pinned in enumerate(self.lineage, 1):
            declared = (guard for spec in self._specs_of(pinned) for guard in spec.guards)
            found[:0] = [guard for guard in declared if place == len(self.lineage) or guard.options.inherited]
        return found

    def prohibits(self, tool: str) -> bool:
        return any(tool in rules.spec.policy.prohibited for rules in self._rules)

    def declared_gates(self, tool: str) -> list[tuple[Rules, Gate]]:
        """Every gate on the tool with its source, whether or not its condition holds."""
        return [(rules, gate) for rules in self._rules for gate in rules.gates_on(tool)]

    async def gates(
        self, tool: str, arguments: Json, context: Callable[[], ToolContext], *, named_only: bool = False
    ) -> list[Gate]:
        """`named_only` leaves out the gate of `default_deny`."""
        found: list[Gate] = []
        for rules in self._rules:
            for gate in rules.gates_on(tool, named_only=named_only):
                if gate not in found and await self._holds(gate, rules, tool, arguments, context):
                    found.append(gate)
        return found

    async def holds(self, gate: Gate, tool: str, arguments: Json, context: Callable[[], ToolContext]) -> bool:
        """Say whether a gate that a guard asks for applies to the call."""
        return await self._holds(gate, self._rules[-1], tool, arguments, context)

    async def _holds(
        self, gate: Gate, rules: Rules, tool: str, arguments: Json, context: Callable[[], ToolContext]
    ) -> bool:
        if gate.when is None:
            return True
        ctx = replace(context(), vars=as_stored(rules.vars) if rules.vars else {})
        return await holds(gate.when, rules.predicates, tool, arguments, ctx, self.origin)

    def _specs_of(self, pinned: Definition) -> list[AgentSpec]:
        current = self.agents[pinned.name].definition if pinned.name in self.agents else pinned
        is_same = current.spec is pinned.spec or current.version == pinned.version
        return [pinned.spec] if is_same else [pinned.spec, current.spec]

    @cached_property
    def _rules(self) -> list[Rules]:
        """An agent's `vars` are those of the agents above it, then its own defaults, then the tenant's for it."""
        found: list[Rules] = []
        values: Json = {}
        for place, pinned in enumerate(self.lineage, 1):
            current, tenant = self.agents.get(pinned.name), self.tenant.get(pinned.name)
            predicates, chosen = current.code.predicates if current else {}, tenant.vars if tenant else {}
            tenants = tenant.resolved_for(current) if tenant else None
            for spec in (*self._specs_of(pinned), *([tenants] if tenants else [])):
                values = values | spec.vars | chosen
                found.append(Rules(spec, predicates, place == len(self.lineage), values, pinned.name, spec is tenants))
        return found
