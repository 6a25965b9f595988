import pytest

from perdure import Agent, tool
from tests.support import scripts


@pytest.fixture(autouse=True)
def quick_settings(no_real_providers, monkeypatch):
    monkeypatch.setenv("PERDURE_POLL_SECONDS", "0.1")
    monkeypatch.setenv("PERDURE_DRAIN_SECONDS", "1")


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @tool
    async def refund(order: str, amount: int = 40) -> str:
        """Pay money back."""
        paid.append((order, amount))
        return f"paid {order}"

    return refund


@pytest.fixture
async def agents(database_url, refund):
    """Makes agents on one database, by default with a gated refund, and closes them after the test."""
    made = []

    def make(**keywords):
        defaults = {"model": scripts.model, "tools": [refund], "approvals": {"refund": True}}
        made.append(Agent(database_url=database_url, **(defaults | keywords)))
        return made[-1]

    yield make
    for agent in made:
        await agent.close()
