"""All else that a tenant stores, made through the HTTP API, and what that API then says of it."""

import contextlib
import json
from datetime import UTC, datetime

from tests.api.support import Api
from tests.support.engine import Engines
from tests.upgrade.agents import World
from tests.upgrade.parked_runs import RUNS

_LISTS = ("runs", "approvals", "audit", "schedules", "memories", "secrets", "webhooks", "skills", "improvements")
_REPEATED = {"json": {"agent": "main", "input": "Hello"}, "headers": {"Idempotency-Key": "once"}}


async def stock(database_url, notes):
    """With no worker, so that nothing fires and nothing is sent. What a later release needs to know goes to `notes`."""
    async with contextlib.aclosing(Engines(database_url)) as engines:
        api = Api(await World(troubled=True).start(engines, work=0))
        client, revoked = await api.client(), await api.client(name="left")

        async def send(method, path, body=None, **options):
            response = await client.request(method, f"/v1/{path}", **{"json": body} | options)
            assert response.is_success, response.text
            return response.json() if response.content else None

        await send("DELETE", f"keys/{revoked.key.id}")
        await send("PUT", "secrets/tool/crm", {"value": "hunter2"})
        await send("PUT", "limits", {"max_queued": 500})
        await send("POST", "memories", {"user_id": "ann", "text": "Ann likes green teas."})
        await send("POST", "skills", {"name": "tone", "description": "How we write.", "body": "Be brief."})
        await send("POST", "improvements/import", {"type": "hint", "skill": "tone", "learning": "Sign with a name."})
        await send("POST", f"improvements/{(await send('GET', 'improvements'))['data'][0]['id']}/accept")
        upload = await client.upload("receipt.txt", b"Two lamps")
        schedule = await send("POST", "schedules", {"agent": "main", "input": "Hello", "cron": "0 9 * * MON"})
        # Nothing is ever sent to this address: the test gives the hook another before it starts a worker.
        hook = await send("POST", "webhooks", {"url": "http://127.0.0.1:9/", "events": ["run.failed"]})
        await send("POST", f"webhooks/{hook['id']}/test")
        repeated = await send("POST", "runs", **_REPEATED)

        today = datetime.now(UTC).date()
        paths = [*_LISTS, "me", "memories?user_id=ann&q=tea", f"usage?from={today}&to={today}"]
        paths += [f"webhooks/{hook['id']}/deliveries", "runs/workspace/files", *(f"runs/{id}/steps" for id in RUNS)]
        paths += ["agents/tiered/settings"]
        readings = {path: await send("GET", path) for path in paths}
        readings["limits"] = {"max_queued": (await send("GET", "limits"))["max_queued"]}  # the rest is of the month
    known = {
        "key": client.secret,
        "revoked_key": revoked.secret,
        "files": {upload: "Two lamps", "runs/workspace/plan.md": "the plan"},
        "schedule": schedule["id"],
        "webhook": {"id": hook["id"], "secret": hook["secret"]},
        "repeated": {"request": _REPEATED, "run": repeated["id"]},
    }
    notes.write_text(json.dumps(known | {"readings": readings}))
