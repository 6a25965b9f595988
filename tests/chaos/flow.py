"""A user's own graph, as a plugin. Two branches ask at once; then a node calls an agent, and restarts after it."""

import asyncio
import json
import operator
import os
import time
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from perdure import call_agent, node_context
from tests.chaos.effects import NODE, Effects
from tests.support.ledger import FOLDER_VARIABLE

_ledger = Effects(os.environ[FOLDER_VARIABLE])
_WORK_SECONDS = 0.1
"""So that a fault can fall between a node's getting its answers and its checkpoint."""


class State(TypedDict):
    input: str
    output: Annotated[list, operator.add]


def _ask(state, node, times, **details):
    label = json.loads(state["input"])["label"]
    ref = f"{label}/{node}"
    common = {"label": label, "ref": ref, "key": node_context().idempotency_key, **details}
    _ledger.note(NODE, "visit", answers={}, **common)
    answers = {question: interrupt(question) for question in (f"{ref}.{number}" for number in range(times))}
    _ledger.note(NODE, "visit", answers=answers, **common)
    return list(answers.values())


def ask_twice(state: State):
    answers = _ask(state, "ask_twice", 2)
    time.sleep(_WORK_SECONDS)
    return {"output": answers}


async def ask_beside(state: State):
    answers = _ask(state, "ask_beside", 1)
    await asyncio.sleep(_WORK_SECONDS)
    return {"output": answers}


async def delegate(state: State):
    from_child = call_agent("deputy", json.loads(state["input"])["child"])
    answers = _ask(state, "delegate", 1, from_child=from_child)
    await asyncio.sleep(_WORK_SECONDS)
    return {"output": [from_child, *answers]}


graph = StateGraph(State).add_node(ask_twice).add_node(ask_beside).add_node(delegate)
graph.add_edge(START, "ask_twice").add_edge(START, "ask_beside").add_edge(["ask_twice", "ask_beside"], "delegate")
