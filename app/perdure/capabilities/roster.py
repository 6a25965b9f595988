"""Gives each agent what it names, and makes the definitions that runs pin."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from perdure.capabilities.catalog import AgentCode, LoadedAgent, Predicate
from perdure.capabilities.delegation import call_agent
from perdure.capabilities.index import Entry, Index, UnknownName
from perdure.capabilities.plugin import Capability
from perdure.capabilities.policy import with_resolved_policy
from perdure.errors import ConfigError
from perdure.spec.agent import AgentSpec
from perdure.spec.config import Config
from perdure.spec.definition import Definition
from perdure.spec.problems import Problem, has_errors, suggestion


@dataclass
class Member:
    """An agent of the config, or a plugin's skill or sub-agent."""

    name: str
    spec: AgentSpec
    where: str
    origin: Entry | None = None
    tools: dict[str, Entry] = field(default_factory=dict)
    """By the name that the model calls each by."""
    gated_by_default: list[str] = field(default_factory=list)
    prompt: str = ""

    @property
    def children(self) -> list[str]:
        return [*self.spec.agents, *(entry.id for entry in self.tools.values() if entry.capability.delegated)]


class Roster:
    def __init__(self, config: Config, index: Index, problems: list[Problem]) -> None:
        self._config, self._index, self._problems = config, index, problems
        # A plugin that failed to load would make every name from it an error too, and bury the cause.
        self._complete = not has_errors(problems)
        self._skills = Index(entry for entry in index.by_id.values() if entry.capability.type == "skill")
        self.members = {name: Member(name, spec, f"agents.{name}") for name, spec in config.agents.items()}
        for entry in index.by_id.values():
            if delegated := entry.capability.delegated:
                if entry.id in self.members:
                    self._error(f"agents.{entry.id}", "a plugin's skill or sub-agent has this id; rename one")
                    continue
                self.members[entry.id] = Member(entry.id, delegated.spec, entry.id, entry)
        for member in self.members.values():
            self._equip(member)

    def loaded(self, member: Member, predicates: Mapping[str, Predicate]) -> LoadedAgent:
        spec, problems = with_resolved_policy(
            member.spec, self._reachable(member), member.gated_by_default, member.where
        )
        if self._complete:
            self._problems += problems
        own_predicates = {}
        for reference, gate in member.spec.approvals.items():
            if gate.when in predicates and gate.when:
                own_predicates[gate.when] = predicates[gate.when]
            elif gate.when and gate.when.startswith("python:"):
                self._error(f"{member.where}.approvals.{reference}.when", f"{gate.when!r} is not a known predicate")
        tools = {name: entry.tool for name, entry in member.tools.items() if entry.tool}
        schemas = tuple(tool.schema for tool in tools.values())
        definition = Definition(name=member.name, spec=spec, prompt=member.prompt, tools=schemas)
        return LoadedAgent(definition, tools, AgentCode(own_predicates), public=member.origin is None)

    def _equip(self, member: Member) -> None:
        spec, where = member.spec, member.where
        for entry in member.origin.private if member.origin else ():
            self._give(member, entry, where)
        for key, index, what in (("tools", self._index, "tool"), ("skills", self._skills, "skill")):
            for position, reference in enumerate(getattr(spec, key)):
                at = f"{where}.{key}[{position}]"
                for entry in self._resolve(index, reference, what, member, at):
                    self._give(member, entry, at)
        servers = [server.name for server in self._config.mcps]
        for position, name in enumerate(spec.mcps):
            at = f"{where}.mcps[{position}]"
            if name not in servers:
                self._error(at, f"no MCP server named {name!r} is under `mcps`{suggestion(name, servers)}")
            for entry in self._index.by_plugin.get(name, []) if name in servers else ():
                self._give(member, entry, at)
        self._give_call_agent(member)
        member.prompt = spec.system_prompt

    def _resolve(self, index: Index, reference: str, what: str, member: Member, at: str) -> list[Entry]:
        try:
            found = index.resolve(reference, what, member.origin.plugin if member.origin else None)
        except UnknownName as error:
            owners = [e.id for e in self._index.by_id.values() for p in e.private if reference in (p.id, p.name)]
            if owners:
                self._error(at, f"{reference!r} is private to the sub-agent {owners[0]}")
            elif self._complete:
                self._error(at, error.message)
        except ConfigError as error:
            self._error(at, error.message)
        else:
            return [entry for entry in found if entry is not member.origin]
        return []

    def _give(self, member: Member, entry: Entry, at: str) -> None:
        other = member.tools.setdefault(entry.name, entry)
        if other.id != entry.id:
            self._error(at, f"{other.id} and {entry.id} are both called {entry.name!r}, so one agent can't have both")

    def _give_call_agent(self, member: Member) -> None:
        declared = {}
        for position, name in enumerate(member.spec.agents):
            if name in self.members:
                declared[name] = self.members[name].spec.description
            else:
                self._error(
                    f"{member.where}.agents[{position}]", f"unknown agent {name!r}{suggestion(name, self.members)}"
                )
        if declared:
            entry = Entry(f"agents.{member.name}.call_agent", "agents", Capability.of_tool(call_agent(declared)))
            self._give(member, entry, f"{member.where}.agents")

    def _reachable(self, member: Member) -> Index:
        family, pending = {member.name: member}, [member]
        while pending:
            for name in pending.pop().children:
                if name in self.members and name not in family:
                    family[name] = self.members[name]
                    pending.append(family[name])
        return Index(entry for relative in family.values() for entry in relative.tools.values())

    def _error(self, where: str, message: str) -> None:
        self._problems.append(Problem("error", where, message))
