"""Rewrites an agent's gates and prohibitions to the names that models call tools by."""

from collections.abc import Iterable

from perdure.capabilities.index import Index
from perdure.spec.agent import AgentSpec
from perdure.spec.gate import Gate
from perdure.spec.problems import Level, Problem


def with_resolved_policy(
    spec: AgentSpec, reachable: Index, gated_by_default: Iterable[str], where: str
) -> tuple[AgentSpec, list[Problem]]:
    """`reachable` has the tools of the agent and of its sub-agents at every depth, since both rules pass down."""
    problems = []

    def names(reference: str, level: Level, at: str) -> list[str]:
        entries = reachable.named(reference) or reachable.in_plugin(reference)
        if not entries:
            message = f"neither this agent nor its sub-agents have a tool {reference!r}{reachable.nearest(reference)}"
            problems.append(Problem(level, f"{where}.{at}", message))
        return [entry.name for entry in entries or ()]

    gates: dict[str, Gate | None] = dict.fromkeys(gated_by_default, Gate())
    rules: dict[str, Gate | None] = {**spec.approvals, **dict.fromkeys(spec.ungated)}
    for specific in (False, True):  # a rule for one tool overrides the rule for its whole plugin
        set_by: dict[str, str] = {}
        for reference, gate in rules.items():
            if bool(reachable.named(reference)) != specific:
                continue
            for name in names(reference, "error" if gate else "warning", f"approvals.{reference}"):
                if name in set_by and rules[set_by[name]] != gate:
                    message = f"this and {set_by[name]!r} give the tool {name!r} different rules; keep one"
                    problems.append(Problem("error", f"{where}.approvals.{reference}", message))
                gates[name], set_by[name] = gate, reference
    prohibited = [
        name
        for index, reference in enumerate(spec.policy.prohibited)
        for name in names(reference, "error", f"policy.prohibited[{index}]")
    ]
    resolved = {
        "approvals": {name: gate for name, gate in gates.items() if gate},
        "policy": spec.policy.model_copy(update={"prohibited": tuple(dict.fromkeys(prohibited))}),
    }
    return AgentSpec.model_validate(dict(spec) | resolved), problems
