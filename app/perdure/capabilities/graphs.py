"""Finds the users' own graphs that agents name under `graph`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from perdure.capabilities.catalog import LoadedAgent
from perdure.capabilities.sources import Sources
from perdure.errors import ConfigError
from perdure.spec.definition import Definition
from perdure.spec.problems import Problem

_FOR_MODELS_ONLY = (
    "model",
    "tools",
    "skills",
    "mcps",
    "builtins",
    "guards",
    "output_schema",
    "output_validator",
    "fallback_models",
)


def with_graphs(
    agents: Mapping[str, LoadedAgent], sources: Sources, given: Mapping[str, object], problems: list[Problem]
) -> dict[str, LoadedAgent]:
    loaded = dict(agents)
    for name, agent in agents.items():
        if reference := (spec := agent.definition.spec).graph:
            try:
                if unused := [key for key in _FOR_MODELS_ONLY if getattr(spec, key)]:
                    raise ConfigError(f"a graph runs its own code, so `{unused[0]}` would have no effect; remove one")
                graph = _compiled(given[reference] if reference in given else sources.find(reference), reference)
                if "call_agent" in spec.approvals:
                    raise ConfigError("a node's call_agent() can't be gated; call interrupt() before it")
                definition = Definition(**dict(agent.definition) | {"nodes": _nodes(graph)})
                loaded[name] = replace(agent, definition=definition, code=replace(agent.code, graph=graph))
            except ConfigError as error:
                problems.append(Problem("error", f"agents.{name}.graph", error.message))
    return loaded


def _compiled(graph: object, reference: str) -> object:
    if isinstance(graph, type) or not (hasattr(graph, "compile") or hasattr(graph, "builder")):
        raise ConfigError(f"{reference!r} is not a LangGraph StateGraph")
    try:
        compiled = graph.compile() if hasattr(graph, "compile") else graph
    except Exception as error:
        raise ConfigError(f"{reference!r} does not compile: {error}") from None
    if getattr(compiled, "interrupt_before_nodes", None) or getattr(compiled, "interrupt_after_nodes", None):
        raise ConfigError(f"{reference!r} has static breakpoints, which ask nobody; call interrupt() in a node")
    return compiled


def _nodes(graph: Any) -> tuple[str, ...]:
    graphs = [("", graph), *((f"{path}|", inner) for path, inner in graph.get_subgraphs(recurse=True))]
    return tuple(sorted(path + node for path, each in graphs for node in each.nodes if node != "__start__"))
