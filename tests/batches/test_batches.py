"""Retrying one run, and retrying or cancelling many."""

import asyncio
from collections import Counter

import pytest
from sqlalchemy import update

from perdure import Agent, faults
from perdure.batches import jobs as batch_jobs
from perdure.batches import service
from perdure.db.tables.jobs import jobs
from perdure.retention.service import Eraser
from perdure.runs import ending
from perdure.tenants import administration
from perdure.tenants.limits import Limits
from tests.api.support import SHOP, Api, error_of, on_sqlite
from tests.retention.support import holding
from tests.support.client import body_of
from tests.support.deployment import SHOP as SHOP_PLUGIN
from tests.support.engine import OPS, person
from tests.support.scripts import fail, say
from tests.support.waiting import async_until

OPERATOR_KEY = "0123456789abcdef" * 2
KILLING = """
import os
from perdure import faults, tool

faults.hooks.append(lambda at: at == "batch.after_run" and os._exit(9))

@tool
def nothing() -> str:
    return ""
"""
CANCELLED = {"status": "cancelled"}


@pytest.fixture
async def api(engines, ledger, monkeypatch):
    """It has no worker until a test starts one."""
    monkeypatch.setattr(batch_jobs, "PAGE", 2)
    monkeypatch.setattr(batch_jobs, "_REST", 0)
    return Api(await engines.start(**SHOP, work=0, settings={"operator_key": OPERATOR_KEY}))


async def cancelled(api, count, who=OPS, **fields):
    made = [await api.engine.submit(say("okapi"), who=who, **fields) for _ in range(count)]
    for run in made:
        await api.database.transact(ending.cancel, who, run.id)
    return made


async def start(client, action, only, path="/v1/batches"):
    response = await client.post(path, json={"action": action, "filter": only})
    body_of(response, 201)
    return response.headers["location"]


async def when(client, path, condition=lambda batch: batch["finished_at"]):
    async def read():
        batch = await client.read(path)
        return condition(batch) and batch

    return await async_until(read, "the batch", timeout=30)


def counts(batch):
    return batch["status"], batch["matched"], batch["done"], batch["skipped_for"]


async def statuses(client, **only):
    return Counter(run["status"] for run in (await client.read("/v1/runs", **only))["data"])


async def test_retry_continues_only_an_ended_run_and_settles_no_approval(api):
    client, [run] = await api.client(), await cancelled(api, 1)
    async with api.runtime.working():
        parked = await client.parked()
        assert body_of(await client.post(f"/v1/runs/{parked['id']}/retry")) == parked
        body_of(await client.post(f"/v1/runs/{run.id}/retry"))
        assert (await api.engine.ended(run.id)).output == "okapi"
        assert body_of(await client.post(f"/v1/runs/{run.id}/retry"))["status"] == "completed"


async def test_a_batch_retries_what_it_can_and_says_why_it_skipped_the_rest(api):
    client, only = await api.client(), {"q": "okapi", "metadata.night": "1"}
    made = await cancelled(api, 3, metadata={"night": 1})
    await cancelled(api, 2, metadata={"night": 1}, session_id="s")
    late = await api.engine.submit(say("okapi"), metadata={"night": 1})
    await cancelled(api, 1)
    dry = body_of(await client.post("/v1/batches", json={"action": "retry", "filter": only, "dry_run": True}))
    assert (dry["id"], dry["matched"], dry["eligible"], (await client.read("/v1/batches"))["data"]) == (None, 6, 5, [])
    path = await start(client, "retry", only)
    await api.engine.cancel(late.id)
    [newer] = await cancelled(api, 1, metadata={"night": 1})
    async with api.runtime.working():
        batch = await when(client, path)
        assert [(await api.engine.ended(run.id)).status for run in made] == ["completed"] * 3
    assert counts(batch) == ("completed", 6, 4, {"session_moved_on": 1, "ended_later": 1})
    assert (await api.engine.get(newer.id)).status == "cancelled"
    assert (await client.read("/v1/batches"))["data"] == [batch]
    [entry] = (await client.read("/v1/audit", type="batch.started"))["data"]
    assert (entry["actor"], entry["content"]["batch_id"], entry["content"]["matched"]) == ("ops", batch["id"], 6)


async def test_a_batch_keeps_to_what_its_dry_run_counted(api):
    client, request = await api.client(), {"action": "retry", "filter": {"q": "okapi"}}
    [shown], late = await cancelled(api, 1), await api.engine.submit(say("okapi"))
    dry = body_of(await client.post("/v1/batches", json=request | {"dry_run": True}))
    await api.engine.cancel(late.id)
    await cancelled(api, 1)
    started = body_of(await client.post("/v1/batches", json=request | {"as_of": dry["created_at"]}), 201)
    assert (started["matched"], started["eligible"]) == (dry["matched"], dry["eligible"]) == (2, 1)
    async with api.runtime.working():
        assert counts(await when(client, f"/v1/batches/{started['id']}")) == ("completed", 2, 1, {"ended_later": 1})
        await api.engine.ended(shown.id)
    assert await statuses(client) == {"completed": 1, "cancelled": 2}


async def test_batches_are_searched_page_by_page(api, monkeypatch):
    monkeypatch.setattr(service, "_SEARCHED_AT_ONCE", 3)
    client = await api.client()
    for number, agent in enumerate(["Émile", "b", "b", "b", "b", "Émile", "Émile"]):
        await start(client, "cancel" if number else "retry", {"agent": agent, "version": str(number)})
    found, more = [], {}
    while more is not None:
        page = await client.read("/v1/batches", q="éMIL", limit=1, **more)
        found += [batch["filter"]["version"] for batch in page["data"]]
        more = page["next_cursor"] and {"cursor": page["next_cursor"]}
    assert found == ["6", "5", "0"]
    assert len((await client.read("/v1/batches", action="retry"))["data"]) == 1


async def test_a_users_batch_cancels_only_their_runs(api):
    admin, ann = await api.client(), await api.client("runner", name="phone", user="ann")
    async with api.runtime.working():
        for user in ("ann", "ann", "bob"):
            await admin.parked(user_id=user)
        assert counts(await when(ann, await start(ann, "cancel", {"agent": "main"}))) == ("completed", 2, 2, {})
    assert await statuses(admin) == {"cancelled": 2, "waiting": 1}
    error_of(await ann.get(await start(admin, "retry", {"user_id": "ann"})), 404)


async def test_a_run_that_stops_matching_is_left_alone_and_counted(api):
    client, made = await api.client(), await cancelled(api, 2)
    path = await start(client, "retry", CANCELLED)
    body_of(await client.post(f"/v1/runs/{made[0].id}/retry"))
    async with api.runtime.working():
        assert counts(await when(client, path)) == ("completed", 2, 1, {"no_longer_matches": 1})


async def test_a_batch_that_is_cut_off_goes_on_and_retries_no_run_twice(api, monkeypatch):
    client, seen = await api.client(), []
    async with api.runtime.working():
        made = [await api.engine.run(fail("down")) for _ in range(3)]

    def cut_off(name):
        if name == "batch.after_run" and not seen:
            seen.append(name)
            raise RuntimeError

    monkeypatch.setattr(faults, "hooks", [cut_off])
    path = await start(client, "retry", {"error_code": made[0].error.code})
    async with api.runtime.working():
        assert (await when(client, path, lambda batch: batch["problem"]))["done"] == 1
    async with api.runtime.working():
        assert counts(await when(client, path)) == ("completed", 3, 3, {})
    for run in made:
        assert sum(bool(event.data.get("resumed")) for event in await api.engine.events(run.id)) == 1


async def test_a_batch_waits_for_room_in_the_queue_and_can_be_cancelled(api):
    client, _ = await api.client(), await cancelled(api, 4)
    await api.database.transact(administration.replace_ceilings, "acme", Limits(max_queued=2, max_running=0))
    path = await start(client, "retry", CANCELLED)
    async with api.runtime.working():
        assert counts(await when(client, path, lambda batch: batch["problem"])) == ("running", 4, 2, {})
        assert counts(body_of(await client.post(f"{path}/cancel"))) == ("cancelled", 4, 2, {})
        await api.database.transact(administration.replace_ceilings, "acme", Limits())
        await when(client, await start(client, "retry", {"agent": "none"}))
    assert (await statuses(client))["cancelled"] == 2
    assert len((await client.read("/v1/audit", type="batch.cancelled"))["data"]) == 1


async def test_the_operators_batch_reaches_every_tenant_within_its_limits(api):
    operator, acme = api.anonymous(authorization=f"Bearer {OPERATOR_KEY}"), await api.client()
    for tenant in ("acme", "full", "spent", "suspended"):
        await cancelled(api, 2, person(tenant=tenant))
    await api.database.transact(administration.replace_ceilings, "full", Limits(max_queued=1, max_running=0))
    await api.database.transact(administration.replace_ceilings, "spent", Limits(max_monthly_tokens=0))
    await api.database.transact(administration.set_suspended, "suspended", True)
    path = await start(operator, "retry", CANCELLED, "/v1/operator/batches")
    async with api.runtime.working():
        await when(operator, path, lambda batch: (batch["done"], batch["skipped"]) == (3, 4))
        assert counts(await when(acme, path.replace("/operator", ""))) == ("completed", 2, 2, {})
        await api.database.transact(administration.replace_ceilings, "full", Limits())
        batch = await when(operator, path)
    assert counts(batch) == ("completed", 8, 4, {"monthly_limit": 2, "tenant_suspended": 2})
    assert (await operator.read("/v1/operator/batches"))["data"] == [batch]


@on_sqlite
async def test_an_empty_or_bad_filter_is_refused(api):
    client = await api.client()
    for only in ({}, {"q": " "}, {"status": None}, {"metadata": {}}, {"colour": "red"}, {"since": 5}, None):
        refused = error_of(await client.post("/v1/batches", json={"action": "cancel", "filter": only}), 422)
        assert "filter" in refused["message"]


async def test_the_library_reaches_only_its_own_agents_runs(database_url):
    is_down = True

    async def model(messages, tools):
        if is_down:
            raise RuntimeError("down")
        return {"content": "Back."}

    async with (
        Agent(model, name="one", database_url=database_url) as one,
        Agent(model, name="two", database_url=database_url) as two,
    ):
        first, second, other = await one.run("okapi"), await one.run("okapi"), await two.run("okapi")
        assert [run.id for run in await one.runs(q="okapi")] == [second.id, first.id]
        is_down = False
        assert (await one.retry(first.id)).output == "Back."
        batch = await one.batches.wait((await one.batches.start("retry", status="failed")).id, timeout=30)
        assert (batch.status, batch.matched, batch.done) == ("completed", 1, 1)
        assert (await one.wait(second.id)).output == "Back." and (await two.get(other.id)).status == "failed"
        assert (await one.batches.list(), await two.batches.list()) == ([batch], [])
        assert await one.batches.cancel(batch.id) == batch


@on_sqlite
async def test_a_batch_outlives_a_worker_that_is_killed(engines, deployment):
    deployment.environment["PERDURE_LEASE_SECONDS"] = "2"
    api = Api(await engines.start(work=0))
    client, made = await api.client(), await cancelled(api, 4)
    await api.database.transact(administration.replace_ceilings, "acme", Limits(max_running=0))
    path = await start(client, "retry", CANCELLED)
    deployment.configure(
        {"plugins": [{"path": str(SHOP_PLUGIN)}, {"path": str(deployment.write("killing.py", KILLING))}]}
    )
    assert await asyncio.to_thread(deployment.worker(wait=False).wait, 80) == 9
    assert counts(await client.read(path)) == ("running", 4, 1, {})
    async with api.runtime.working():
        assert counts(await when(client, path)) == ("completed", 4, 4, {})
    for run in made:
        assert sum(bool(event.data.get("resumed")) for event in await api.engine.events(run.id)) == 1


async def test_erasing_a_user_erases_the_filters_that_name_them(api, database_url):
    operator, admin = api.anonymous(authorization=f"Bearer {OPERATOR_KEY}"), await api.client()
    await api.engine.submit(input="Refund Zebedee", user_id="ann-7", metadata={"mail": "zeb@example.com"})
    await api.engine.submit(input="Refund what Ann-7 bought", user_id="bob")
    naming = [{"user_id": "ann-7"}, {"q": "ANN-7"}, {"metadata.owner": "ann-7"}, {"session_id": "ann-7/chat"}]
    for only in (*naming, {"q": "zebedee", "status": "failed"}, {"metadata.mail": "zeb@example.com"}):
        await start(admin, "retry", only)
        await start(operator, "retry", only, "/v1/operator/batches")
    await start(await api.client("runner", name="phone", user="bob"), "retry", {"user_id": "ann-7"})
    kept = [{"q": "refund"}, {"user_id": "ann-7-b"}, {"q": "ann-70"}]
    for only in kept:
        await start(admin, "retry", only)
    forgotten = [{"q": "(not kept)"}, {"user_id": "ann-7-b"}, {"q": "(not kept)"}]
    await Eraser(api.database).erase_user("acme", "ann-7")
    assert [batch["filter"] for batch in (await admin.read("/v1/batches"))["data"]] == kept[::-1]
    entries = (await admin.read("/v1/audit", type="batch.started"))["data"]
    audited = [entry["content"]["filter"] for entry in entries if entry["content"]]
    assert audited[:3] == forgotten and "ann-7" not in str(audited[3:]).lower()
    assert {batch["filter"] for batch in (await operator.read("/v1/operator/batches"))["data"]} == {None}
    assert holding(database_url, "zebedee") == holding(database_url, "zeb@") == set()


async def test_a_batch_that_has_ended_keeps_no_free_text(api, database_url):
    admin = await api.client()
    only = {"q": "Zebedee", "session_id": "zebedee-chat", "metadata": {"mail": "zebedee@example.com"}, "agent": "main"}
    stopped, failed = [await start(admin, "retry", only) for _ in range(2)]
    await admin.post(f"{stopped}/cancel")
    failing = update(jobs).where(jobs.c.status == "pending").values(status="failed", due_at=None)
    await api.database.transact(lambda tx: tx.execute(failing))
    completed = await start(admin, "retry", only)
    await Eraser(api.database).erase_user("acme", "user-7")
    assert (await admin.read(completed))["filter"] == only
    async with api.runtime.working():
        await when(admin, completed)
    shown = [(await admin.read(path))["filter"] for path in (stopped, failed, completed)]
    assert shown == [only | {"q": "(not kept)", "session_id": "(not kept)", "metadata": {"mail": "(not kept)"}}] * 3
    assert holding(database_url, "ebedee") == set()
