"""The workloads as LangGraph graphs, for LangGraph itself and for Aegra."""

import time

from langchain_core.messages import AIMessage, ToolMessage
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import interrupt

from benchmarks import workload


async def _w_model(state):
    n = workload.next_call([message.content for message in state["messages"] if message.type == "tool"])
    return {"messages": [AIMessage(workload.ANSWER) if n is None else _calling("lookup", n=n)]}


async def _lookup(state):
    return _result(state, workload.RECORD)


async def _gated_model(state):
    last = state["messages"][-1]
    return {"messages": [AIMessage(last.content) if last.type == "tool" else _calling("stamp")]}


async def _stamp(state):
    interrupt("May I?")
    return _result(state, repr(time.time()))


def _calling(name, **arguments):
    return AIMessage("", tool_calls=[{"id": "call", "name": name, "args": arguments}])


def _result(state, text):
    return {"messages": [ToolMessage(text, tool_call_id=state["messages"][-1].tool_calls[0]["id"])]}


async def _after_model(state):
    return "tool" if state["messages"][-1].tool_calls else END


def _loop(model, tool):
    graph = StateGraph(MessagesState).add_node("model", model).add_node("tool", tool)
    graph.add_edge(START, "model").add_conditional_edges("model", _after_model, ["tool", END]).add_edge("tool", "model")
    return graph.compile()


w = _loop(_w_model, _lookup)
gated = _loop(_gated_model, _stamp)
