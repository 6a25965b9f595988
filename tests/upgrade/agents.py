"""The agents that the fixtures' runs belong to. Add to them, but change nothing: old fixtures are pinned to these."""

import asyncio
import json
from typing import TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from perdure import ModelError, OutcomeUnknown, Retry, ToolContext, call_agent, flow, tool
from tests.support import scripts

SETTINGS = {"secret_key": "a-key-for-fixtures-only", "webhook_networks": "127.0.0.1/32"}


class State(TypedDict, total=False):
    input: str
    opened: str
    output: str


class World:
    """While `troubled`, the tools and the model misbehave in each way that parks or stops a run."""

    def __init__(self, *, troubled):
        self.troubled = troubled
        self.calls = []
        self.may_go_on = asyncio.Event()

    async def start(self, engines, *, version="2", work=100):
        aide = {"model": "python/script", "tools": ["shop.*"]}
        # The deadlines are far off, so that they have not passed when a set is read.
        gates = {
            "refund": True,
            "wire": {"quorum": 2},
            "export": True,
            "unlock": True,
            "pay": {"quorum": 3, "roles": ["finance"], "escalate": {"after": "3600d", "roles": ["cfo"]}},
            "offer": {"expires_in": "3600d"},
        }
        builtins = ["sleep", "wait_for_signal", "ask_human", "read_file", "write_file"]
        agents = {
            "main": aide | {"agents": ["aide", "deputy"], "approvals": gates, "builtins": builtins},
            "deputy": aide | {"agents": ["aide"]},
            "aide": aide,
            "asking": {"graph": "graphs:asking"},
            "delegating": {"graph": "graphs:delegating", "agents": ["aide"], "approvals": {"refund": True}},
            "flowing": {"graph": "graphs:flowing", "tools": ["shop.*"], "approvals": {"refund": True}},
            "waiting": {"workflow": "flows:waiting", "tools": ["shop.*"], "agents": ["aide"], "approvals": gates},
            "tiered": aide,
            "booking": aide | {"approvals": {"unbook": {"when": "args.seat == 1"}}},
        }
        functions = {"python/script": self._model, "flows:waiting": self._workflow, **self._graphs()}
        config, objects = {"agents": agents}, {"functions": functions}
        return await engines.start(
            tools=self._tools(version), config=config, objects=objects, settings=SETTINGS, work=work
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

        async def pay(state):
            results = [await flow.tool("note", text="first"), await flow.tool("refund", amount=5)]
            return {"output": json.dumps([state["opened"], *results])}

        return {
            f"graphs:{name}": StateGraph(State).add_sequence([begin, node]).add_edge(START, "begin")
            for name, node in (("asking", ask), ("delegating", delegate), ("flowing", pay))
        }

    async def _workflow(self, what):
        """It finishes a write and a recorded function, and then waits for what its input names."""

        def draw():
            self.calls.append("draw")
            return "drawn before" if self.troubled else "drawn again"

        waits = {
            "approval": lambda: flow.tool("refund", amount=5),
            "approvals": lambda: asyncio.gather(flow.tool("refund", amount=5), flow.tool("refund", amount=6)),
            "question": lambda: flow.ask("Which colour?"),
            "sleep": lambda: flow.sleep("1d"),
            "signal": lambda: flow.signal("shipped"),
            "child": lambda: flow.agent("aide", scripts.script(scripts.call("refund", amount=5))),
            "write": lambda: flow.tool("hang"),
        }
        results = [await flow.tool("note", text="first"), await flow.step(draw), await waits[what]()]
        return json.dumps([str(result) for result in results])

    async def _model(self, messages, tools):
        if self.troubled and messages[-1]["content"] == "noted busy":
            raise ModelError("The provider is busy.", retryable=True, retry_after=3600)
        if self.troubled and messages[-1]["content"] == "noted broken":
            raise ModelError("The key was refused.")
        if messages[-1]["content"] == "What did I ask before?":
            return {"content": json.dumps([m["content"] for m in messages if m["role"] in ("tool", "assistant")][1:])}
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

        @tool
        async def pay(amount: int) -> str:
            """Pay an invoice."""
            return done("pay", f"paid {amount}")

        @tool
        async def offer() -> str:
            """Make an offer."""
            return done("offer", "offered")

        @tool
        async def unlock(ctx: ToolContext) -> str:
            """Use a secret."""
            return done("unlock", f"unlocked with {ctx.secret('crm')[::-1]}")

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

        @tool(effect="read")
        async def search() -> str:
            """Be under way when the process dies, and be safe to repeat."""
            self.calls.append("search")
            await asyncio.sleep(3600 if self.troubled else 0)
            return "found"

        @tool
        async def pack() -> str:
            """Be under way when a drain begins."""
            self.calls.append("pack")
            await self.may_go_on.wait()
            return "packed"

        async def unbook(seat: int, result: str) -> str:
            return done(f"unbook {result}", f"freed {seat}")

        @tool(compensate=unbook)
        async def book(seat: int) -> str:
            """Book a seat."""
            return done("book", f"seat {seat}")

        return [note, refund, wire, pay, offer, unlock, export, ship, reserve, hang, search, pack, book]
