"""The agents that the fixtures' runs belong to. Add to them, but change nothing: old fixtures are pinned to these."""

import asyncio

from perdure import tool
from perdure.capabilities.base import OutcomeUnknown, Retry
from perdure.models.base import ModelError
from tests.support import scripts


class World:
    """While `troubled`, the tools and the model misbehave in each way that parks or stops a run."""

    def __init__(self, *, troubled):
        self.troubled = troubled
        self.calls = []

    async def start(self, engines, *, version="2", work=100):
        return await engines.start(
            tools=self._tools(version),
            model=self._model,
            agents=["aide"],
            others={"aide": {}},
            approvals={"refund": True, "wire": {"quorum": 2}, "export": True},
            work=work,
        )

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
