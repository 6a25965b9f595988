"""With real processes, and the command line."""

import asyncio
import json

from tests.api.support import on_sqlite
from tests.support.scripts import call, script
from tests.webhooks.support import SECRET


@on_sqlite
async def test_a_delivery_survives_the_kill_of_its_sender(deployment, receiver):
    async def cli(*arguments, **options):
        return (await asyncio.to_thread(deployment.cli, *arguments, **options)).stdout

    hook = {"url": receiver.url("/slow"), "secret": SECRET, "events": ["approval.decided"]}
    deployment.configure({"webhooks": [hook]}, approvals={"refund": True})
    deployment.environment["PERDURE_LEASE_SECONDS"] = "2"
    prompt = script(call("refund", order="A-1", amount=5))
    [approval] = json.loads(await cli("run", "--agent", "support", "--prompt", prompt, "--json", status=3))["approvals"]
    await cli("approvals", "reject", approval["id"])  # it has no config

    first = deployment.worker(wait=False)
    await receiver.got(1, "/slow")
    first.kill()
    deployment.worker(wait=False)
    cut_off, repeated = (await receiver.got(2, "/slow"))[:2]
    assert (cut_off.headers["webhook-id"], cut_off.body) == (repeated.headers["webhook-id"], repeated.body)
    receiver.released.set()
    assert cut_off.headers["webhook-id"] in await cli("webhooks", "deliveries")
    [line] = (await cli("audit", "--decision", "reject", "--export", "jsonl")).splitlines()
    assert json.loads(line)["approval_id"] == approval["id"]
