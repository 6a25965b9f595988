import contextlib
import subprocess
import sys

import httpx
import pytest

from tests.support.environment import REPOSITORY
from tests.support.processes import free_port
from tests.support.scripts import call, script
from tests.support.waiting import until


@pytest.fixture
def backend(deployment):
    deployment.environment |= {
        "PERDURE_OPERATOR_KEY": "o" * 32,
        "PERDURE_SECRET_KEY": "s" * 32,
        "PERDURE_WEBHOOK_NETWORKS": "127.0.0.1/32",
    }
    deployment.configure(approvals={"refund": {"allow_self": False}})
    port = free_port()
    environment = deployment.environment | {"PERDURE_URL": deployment.serve().url, "PORT": str(port)}
    with (
        subprocess.Popen([sys.executable, REPOSITORY / "examples" / "saas" / "backend.py"], env=environment) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client,
    ):

        def is_up():
            with contextlib.suppress(httpx.TransportError):
                return client.get("/nobody/inbox").status_code == 404

        try:
            until(is_up, "the backend")
            yield client
        finally:
            process.kill()


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_a_customer_signs_up_and_one_user_approves_anothers_refund(backend, deployment):
    for customer in ("acme", "rival"):
        backend.post(f"/{customer}").raise_for_status()
    backend.post("/acme/users/ann/requests", content=script(call("refund", order="A-1", amount=40))).raise_for_status()
    [(approval_id, asked)] = until(lambda: backend.get("/acme/inbox").json(), "the webhook").items()
    assert asked == {"user_id": "ann", "tool": "refund", "arguments": {"order": "A-1", "amount": 40}}
    assert backend.get("/rival/inbox").json() == {}
    assert backend.post("/acme/hook", json={"data": {}}).status_code == 401

    assert backend.post(f"/acme/users/ann/approvals/{approval_id}").status_code == 403
    decided = backend.post(f"/acme/users/bob/approvals/{approval_id}").json()
    assert decided == {"status": "approved", "by": [["bob", "backend"]]}
    until(lambda: deployment.ledger.count("refund") == 1 and not backend.get("/acme/inbox").json(), "the refund")
