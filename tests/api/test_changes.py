"""The stream that says which lists have changed."""

import json
from datetime import timedelta

import pytest

from perdure.db.tables.approvers import approvers
from tests.api.support import SHOP, Api
from tests.support.client import body_of
from tests.support.postgres import PgBouncer
from tests.support.waiting import async_until


def events_in(text):
    return [json.loads(line[5:]) for line in text.splitlines() if line.startswith("data:")]


async def eventually(condition):
    async def check():
        return condition()

    await async_until(check, "the stream")


async def marks(client):
    (first,) = events_in((await client.get("/v1/changes?follow=false")).text)
    return first


async def test_each_change_alters_its_mark_and_no_strangers(engines, ledger):
    api = Api(await engines.start(**SHOP))
    admin, owner = await api.client(), await api.client("runner", user="u1")
    strangers = [await api.client(tenant="rival"), await api.client("viewer", user="u2")]
    theirs = [await marks(stranger) for stranger in strangers]
    assert theirs[0].keys() - theirs[1].keys() == {"keys", "improvements", "settings"}

    async def altered_by(work):
        before = await marks(admin)
        result = await work
        assert getattr(result, "is_success", True), result.text
        return {kind for kind, mark in (await marks(admin)).items() if mark != before[kind]}

    assert await altered_by(owner.parked()) >= {"runs", "approvals", "audit", "usage"}
    (approval,) = (await admin.read("/v1/approvals"))["data"]
    assert "approvals" in await altered_by(admin.post(f"/v1/approvals/{approval['id']}/comments", json={"text": "Hm"}))
    assert await altered_by(admin.post(f"/v1/runs/{approval['run_id']}/cancel")) >= {"runs", "approvals"}
    fact = {"user_id": "u1", "text": "Likes tea."}
    assert "memories" in await altered_by(admin.post("/v1/memories", json=fact))
    assert "memories" in await altered_by(admin.delete("/v1/memories?user_id=u1"))
    assert "keys" in await altered_by(admin.delete(f"/v1/keys/{owner.key.id}"))
    signal = {"type": "hint", "skill": "tone", "learning": "Say thanks."}
    assert "improvements" in await altered_by(admin.post("/v1/improvements/import", json=signal))
    assert "approvers" in await altered_by(admin.put("/v1/approvers/ann", json={"roles": ["finance"]}))
    assert "settings" in await altered_by(admin.put("/v1/agents/main/settings", json={"instructions": "Be brief."}))
    assert "batches" in await altered_by(
        admin.post("/v1/batches", json={"action": "retry", "filter": {"error_code": "none"}})
    )
    assert [await marks(stranger) for stranger in strangers] == theirs
    skill = {"name": "tone", "description": "How to write.", "body": "Briefly."}
    assert "plugins" in await altered_by(admin.post("/v1/skills", json=skill))


async def test_a_users_token_hears_of_the_approvals_that_name_them_and_of_no_others(engines, ledger):
    api = Api(await engines.start(**SHOP | {"approvals": {"refund": {"roles": ["finance"]}}}))
    backend, owner = await api.client("admin", "delegate", "finance"), await api.client("runner", user="u1")

    async def token(user, *roles):
        made = body_of(await backend.post("/v1/tokens", json={"user_id": user, "roles": ["approver", *roles]}), 201)
        return api.anonymous(authorization=f"Bearer {made['token']}")

    named, other = await token("cora", "finance"), await token("dan")
    unchanged, seen = await marks(other), [(await marks(named))["approvals"]]
    (approval,) = (await owner.parked())["approvals"]
    for action, body in (("comments", {"text": "Hm"}), ("decision", {"decision": "reject"})):
        seen.append((await marks(named))["approvals"])
        body_of(await backend.post(f"/v1/approvals/{approval['id']}/{action}", json=body))
    assert len(set(seen)) == 3 and (await marks(named))["approvals"] != seen[-1]
    assert await marks(other) == unchanged


async def test_an_absence_that_runs_out_alters_the_mark(engines):
    api = Api(await engines.start())
    admin = await api.client()
    away = {"substitute": "bob", "until": (api.database.now + timedelta(days=1)).isoformat()}
    assert (await admin.put("/v1/approvers/ann", json={"away": away})).is_success
    before = await marks(admin)

    async def run_out(tx):
        await tx.execute(approvers.update().values(away_until=tx.now))

    await api.database.transact(run_out)
    assert (await marks(admin))["approvers"] != before["approvers"]


async def follows_another_server(api, other):
    client, writer = await api.client(), await other.client()
    async with api.open(client, "/v1/changes") as stream:
        await eventually(lambda: events_in(stream.text))
        body_of(await writer.post("/v1/memories", json={"user_id": "u1", "text": "Likes tea."}), 201)
        await eventually(lambda: len(events_in(stream.text)) > 1)
        first, second = events_in(stream.text)
        assert [kind for kind in first if first[kind] != second[kind]] == ["memories"]
        assert second == await marks(writer)
        await api.revoke(client)
        await eventually(lambda: stream.complete)


async def test_a_stream_hears_of_another_servers_change_until_its_key_is_revoked(engines):
    await follows_another_server(Api(await engines.start()), Api(await engines.start()))


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
async def test_it_needs_no_listen(engines, database_url):
    with PgBouncer(database_url) as pooler:
        api = Api(await engines.start(settings={"database_url": pooler.url}))
        assert api.database.behind_pooler
        await follows_another_server(api, Api(await engines.start()))
        await api.engine.stop()


async def test_a_server_that_stops_ends_its_streams(engines):
    api = Api(await engines.start())
    async with api.open(await api.client(), "/v1/changes") as stream:
        await eventually(lambda: events_in(stream.text))
        api.runtime.watcher.close()
        await eventually(lambda: stream.complete)
