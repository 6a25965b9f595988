"""The agents that the fixtures' runs belong to. Add to them, but change nothing: old fixtures are pinned to these."""

import asyncio
import json
from typing import TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from perdure import call_agent, tool
from perdure.capabilities.base import OutcomeUnknown, Retry
from perdure.models.base import ModelError
from tests.support import scripts


class State(TypedDict, total=False):
    input: str
    opened: str
    output: str


class World:
    """While `troubled`, the tools and the model misbehave in each way that parks or stops a run."""

    def __init__(self, *, troubled):
        self.troubled = troubled
        self.calls = []

    async def start(self, engines, *, version="2", work=100):
        aide = {"model": "python/script", "tools": ["shop.*"]}
        above = {"agents": ["aide"], "approvals": {"refund": True, "wire": {"quorum": 2}, "export": True}}
        agents = {
            "main": aide | above | {"builtins": ["sleep", "wait_for_signal", "ask_human"]},
            "aide": aide,
            "asking": {"graph": "graphs:asking"},
            "delegating": {"graph": "graphs:delegating", "agents": ["aide"], "approvals": {"refund": True}},
        }
        functions = {"python/script": self._model, **self._graphs()}
        return await engines.start(
            tools=self._tools(version), config={"agents": agents}, objects={"functions": functions}, work=work
        )

    def _graphs(self):
        """Each has a finished node behind it when it parks, whose result is only in the checkpoint."""

        async def begin(state):
            self.calls.append("begin")
            return {"opened": "opened"}

        async def ask(state):
            return {"output": json.dumps([state["opened"], interrupt("Which plan?"), interrupt("Which day?")])}

        async def delegate(state):
            return {"output": json.dumps([state["opened"], *json.loads(call_agent("aide", state["input"]))])}

        return {
            f"graphs:{name}": StateGraph(State).add_sequence([begin, node]).add_edge(START, "begin")
            for name, node in (("asking", ask), ("delegating", delegate))
        }

    async def _model(self, messages, tools):
        if self.troubled and messages[-1]["content"] == "noted busy":
            raise ModelError("The provider is busy.", retryable=True, retry_after=3600)
        if self.troubled and messages[-1]["content"] == "noted broken":
            raise ModelError("The key was refused.")
        return await scripts.model(messages, tools)

    def _tools(self, version):
        def done(name, result):
            self.calls.append(name)
            return result

        @tool
        async def note(text: str) -> str:
            """Write a note."""
            return done("note", f"noted {text}")

        @tool
        async def refund(amount: int) -> str:
            """Pay money back."""
            return done("refund", f"refunded {amount}")

        @tool
        async def wire(amount: int) -> str:
            """Send money."""
            return done("wire", f"wired {amount}")

        @tool(version=version)
        async def export() -> str:
            """Export the books."""
            return done("export", "exported")

        @tool
        async def ship() -> str:
            """Ship the order."""
            if self.troubled:
                raise OutcomeUnknown("the line went dead")
            return done("ship", "shipped")

        @tool(effect="idempotent", retry=Retry(attempts=3, backoff=3600, max_backoff=3600))
        async def reserve() -> str:
            """Reserve stock."""
            if self.troubled:
                raise ConnectionError("the warehouse is closed")
            return done("reserve", "reserved")

        @tool
        async def hang() -> str:
            """Be under way when the process dies."""
            self.calls.append("hang")
            await asyncio.sleep(3600)
            return "hung"

        return [note, refund, wire, export, ship, reserve, hang]
