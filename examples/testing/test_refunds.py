"""An agent tested with no provider and no waiting. From this folder: pytest -p perdure.testing.fixtures"""

import pytest

from perdure import Agent, tool
from perdure.testing import ScriptedModel, call

paid = []


@tool
def refund(order: str, amount: float) -> str:
    """Pay money back."""
    paid.append(order)
    return f"Paid {amount:.2f}."


@pytest.fixture(autouse=True)
def nothing_paid():
    paid.clear()


def support(model):
    return Agent(model, "You handle refunds.", [refund], {"refund": {"expires_in": "3d"}})


def test_a_refund_waits_for_approval(perdure_database):
    model = ScriptedModel(call("refund", order="A-1", amount=40), "Refunded.")
    with support(model) as agent:
        run = agent.run_sync("Refund A-1")
        assert paid == []
        run = agent.resume_sync(run.id, {run.approvals[0].id: True})
    assert (run.output, paid, model.requests[-1].results) == ("Refunded.", ["A-1"], ["Paid 40.00."])


@pytest.mark.asyncio
async def test_an_unanswered_approval_expires(perdure_clock):
    async with support(ScriptedModel(call("refund", order="A-1", amount=40), "Nobody approved it.")) as agent:
        run = await agent.run("Refund A-1")
        await perdure_clock.advance("4d")
        run = await agent.wait(run.id)
    assert (run.output, paid) == ("Nobody approved it.", [])
