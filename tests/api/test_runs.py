import asyncio

from tests.api.support import SHOP, Api, error_of, on_sqlite
from tests.support.client import body_of


async def test_a_run_parks_is_edited_and_finishes(admin, ledger):
    run = await admin.parked(user_id="u1")
    [approval] = (await admin.read("/v1/approvals", status="pending", run_id=run["id"]))["data"]
    path = f"/v1/approvals/{approval['id']}/decision"
    edit = {"decision": "edit", "arguments": {"order": "A-1", "amount": "much"}}
    assert "amount" in error_of(await admin.post(path, json=edit), 422)["message"]
    edit["arguments"]["amount"] = 3
    assert body_of(await admin.post(path, json=edit))["status"] == "approved"
    error_of(await admin.post(path, json={"decision": "reject"}), 409)

    assert (await admin.settled(run))["output"] == "Refunded."
    assert [entry["amount"] for entry in ledger.entries("refund")] == [3]
    steps = (await admin.read(f"/v1/runs/{run['id']}/steps"))["data"]
    assert [step["kind"] for step in steps] == ["model", "tool", "model"]


async def test_cancel_and_resume_need_no_body(admin):
    run = await admin.parked()
    assert body_of(await admin.post(f"/v1/runs/{run['id']}/cancel"))["status"] == "cancelled"
    assert body_of(await admin.post(f"/v1/runs/{run['id']}/resume"))["status"] != "cancelled"
    assert (await admin.settled(run))["approvals"]


async def test_an_idempotency_key_starts_one_run(admin):
    def post(text):
        return admin.post("/v1/runs", json={"agent": "main", "input": text}, headers={"Idempotency-Key": "k"})

    responses = await asyncio.gather(*(post("Hello") for _ in range(4)))
    [run_id] = {body_of(response, 201)["id"] for response in responses}
    assert sum("idempotent-replayed" in response.headers for response in responses) == 3
    assert (await admin.read(responses[0].headers["location"]))["id"] == run_id
    assert error_of(await post("Other"), 409)["code"] == "idempotency_conflict"


@on_sqlite
async def test_a_list_is_filtered_and_paged(admin):
    runs = [await admin.start("Hello", user_id=user) for user in "abaa"]
    first = await admin.read("/v1/runs", user_id="a", limit=2)
    second = await admin.read("/v1/runs", user_id="a", limit=2, cursor=first["next_cursor"])
    assert [run["id"] for run in first["data"] + second["data"]] == [runs[i]["id"] for i in (3, 2, 0)]
    assert second["next_cursor"] is None
    assert error_of(await admin.get("/v1/runs?user=a"), 422)["message"].startswith("query.user: ")


@on_sqlite
async def test_a_wait_ends_by_itself_and_has_a_limit(engines):
    client = await Api(await engines.start(work=0)).client()
    path = f"/v1/runs/{(await client.start('Hello'))['id']}"
    assert (await client.read(path, wait=0.05))["status"] == "queued"
    assert "query.wait" in error_of(await client.get(path, params={"wait": 301}), 422)["message"]


@on_sqlite
async def test_agents_are_listed_without_their_prompts(engines):
    engine = await engines.start(**SHOP, system_prompt="A trade secret", agents=["aide"], others={"aide": {}}, work=0)
    client = await Api(engine).client("viewer")
    first = await client.read("/v1/agents", limit=1)
    second = await client.read("/v1/agents", cursor=first["next_cursor"])
    [aide], [main] = first["data"], second["data"]
    assert (aide["name"], main["agents"], main["accepted_inputs"]) == ("aide", ["aide"], ["text"])
    assert {"lookup": "read", "refund": "write"}.items() <= {t["name"]: t["effect"] for t in main["tools"]}.items()
    assert list(main["approvals"]) == ["refund"] and "trade secret" not in str(main)
    me = {"tenant": "acme", "name": "ops", "roles": ["viewer"], "rights": ["read"], "user_id": None}
    assert (await client.read("/v1/me")).items() >= me.items()


@on_sqlite
async def test_nothing_is_served_outside_the_root_path(api):
    client = await Api(api.engine, root_path="team/job/").client()
    created = await client.post("/team/job/v1/runs", json={"agent": "main", "input": "Hello"})
    assert (await client.read(created.headers["location"]))["input"] == "Hello"
    assert (await client.read("/team/job/openapi.json"))["servers"] == [{"url": "/team/job"}]
    for path in ["/v1/runs", "/healthz", "/openapi.json", "/team/jobs/v1/runs", "/team/jobv1/runs", "/team/job"]:
        error_of(await client.get(path), 404)
    del client.headers["authorization"]
    error_of(await client.get("/team/job/v1/runs"), 401)
