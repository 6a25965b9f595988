"""A real model asks for a refund through litellm; the run parks, and another process finishes it."""

import os

import pytest

from tests.support.environment import private_variables

PARKED = 3


@pytest.fixture
def shop(live_model, deployment):
    name, url = live_model
    keys = {variable: os.environ[variable] for variable in private_variables() if not variable.startswith("PERDURE_")}
    deployment.environment.update(keys)
    config = {}
    if url:
        provider = name.partition("/")[0] if "/" in name else "openai"
        name = name if "/" in name else f"{provider}/{name}"
        # A key goes to MODEL_URL only when it is given for that purpose.
        config = {"providers": {provider: {"base_url": url, "api_key": "${MODEL_KEY:-none}"}}}
    deployment.configure(
        config, model=name, system_prompt="You handle refunds.", tools=["refund"], approvals={"refund": True}
    )
    return deployment


@pytest.mark.timeout(900)
@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_refund_parks_and_is_paid_once_by_another_process(shop):
    prompt = "Refund order A-1 for 25 dollars."
    parked = shop.cli_json("run", "--agent", "support", "--prompt", prompt, status=PARKED, timeout=300)

    (approval,) = parked["approvals"]
    assert parked["status"] == "waiting"
    assert (approval["tool"], approval["arguments"]) == ("refund", {"order": "A-1", "amount": 25})
    assert shop.ledger.entries() == []

    finished = shop.cli_json("resume", parked["id"], "--approve", approval["id"], timeout=300)

    assert finished["status"] == "completed"
    assert finished["output"].strip()
    assert finished["usage"]["output_tokens"] > parked["usage"]["output_tokens"] > 0

    shop.cli("resume", parked["id"], "--approve", approval["id"], status=None)

    assert [(paid["order"], paid["amount"]) for paid in shop.ledger.entries()] == [("A-1", 25)]
