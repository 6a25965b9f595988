import asyncio
import contextlib
import json

from perdure.api import limits, streams
from tests.api.support import Api, error_of, on_sqlite
from tests.support.waiting import async_until


def events_in(text):
    frames = [dict(line.split(": ", 1) for line in block.splitlines()) for block in text.split("\n\n")]
    return [(int(frame["id"]), frame["event"], json.loads(frame["data"])) for frame in frames if "data" in frame]


async def idle(engines):
    """A run that no worker takes, so whatever follows it stays open."""
    api = Api(await engines.start(work=0))
    client = await api.client()
    return api, client, f"/v1/runs/{(await client.start('Hello'))['id']}"


async def test_events_come_live_and_replay_from_any_point(api, admin):
    run = await admin.parked()
    path = f"/v1/runs/{run['id']}/events"
    async with api.open(admin, path) as live:
        await async_until(lambda: "run.waiting" in live.text, "the events so far")
        await admin.post(f"/v1/approvals/{run['approvals'][0]['id']}/decision", json={"decision": "approve"})
        await async_until(lambda: live.complete, "the end of the stream")
    events = events_in(live.text)
    assert (events[-1][1], events[-1][2]["output"]) == ("run.completed", "Refunded.")
    assert all((data["id"], data["type"], data["run_id"]) == (id, kind, run["id"]) for id, kind, data in events)

    async def replay(after=0, **headers):
        return events_in((await admin.get(path, params={"after": after}, headers=headers)).text)

    assert await replay(**{"Last-Event-ID": ""}) == events
    assert await replay(events[2][0]) == events[3:]
    assert await replay(events[2][0], **{"Last-Event-ID": str(events[5][0])}) == events[6:]
    assert await replay(10**30) == []
    assert "Last-Event-ID" in error_of(await admin.get(path, headers={"Last-Event-ID": "x"}), 422)["message"]


@on_sqlite
async def test_a_delta_has_its_text_at_the_top_and_text_cannot_forge_an_event(admin):
    text = "é\n\nid: 99\r\nevent: run.failed\u2028data: {}\x85\n\n"
    run = await admin.start(text, stream=True)
    events = events_in((await admin.get(f"/v1/runs/{run['id']}/events")).text)
    assert "".join(data["text"] for _, kind, data in events if kind == "model.delta") == text
    assert [kind for _, kind, _ in events if kind in ("run.failed", "run.completed")] == ["run.completed"]


@on_sqlite
async def test_a_quiet_stream_is_kept_alive_until_its_key_is_revoked(engines, monkeypatch):
    monkeypatch.setattr(streams, "KEEP_ALIVE_SECONDS", 0.02)
    api, client, path = await idle(engines)
    async with (
        api.open(client, f"{path}/events") as stream,
        api.open(client, f"{path}?wait=60") as poll,
        api.open(await api.client(), f"{path}/events") as other,
    ):
        await async_until(lambda: ": keep-alive" in stream.text, "a keep-alive")
        await api.revoke(client)
        await async_until(lambda: stream.complete and poll.complete, "both to end")
        assert (poll.status, other.status, other.complete) == (401, 200, False)


@on_sqlite
async def test_open_streams_are_limited_and_a_client_that_leaves_frees_its_place(engines, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FOLLOWERS_OF_A_TENANT", 2)
    monkeypatch.setattr(limits, "MAX_FOLLOWERS", 3)
    api, client, path = await idle(engines)
    rival = await api.client(tenant="rival")
    rivals_path = f"/v1/runs/{(await rival.start('Hello'))['id']}"
    for _ in range(2):
        async with api.open(client, f"{path}?wait=60") as poll, api.open(client, f"{path}/events") as stream:
            await async_until(lambda: "run.queued" in stream.text, "the stream")
            for suffix in ("/events", "?wait=1"):
                refused = await client.get(path + suffix)
                assert "A tenant" in error_of(refused, 429)["message"] and refused.headers["retry-after"]
            assert (await client.get(path)).is_success and not poll.complete
            async with api.open(rival, f"{rivals_path}/events") as third:
                await async_until(lambda: "run.queued" in third.text, "the other tenant's stream")
                assert "A server" in error_of(await rival.get(f"{rivals_path}/events"), 429)["message"]


async def test_many_more_streams_than_connections(engines):
    api = Api(await engines.start(work=0, settings={"pool_size": 2}))
    client = await api.client()
    path = f"/v1/runs/{(await client.start('Hello'))['id']}"
    async with contextlib.AsyncExitStack() as stack:
        opened = [await stack.enter_async_context(api.open(client, f"{path}/events")) for _ in range(40)]
        await async_until(lambda: all("run.queued" in stream.text for stream in opened), "all to open")
        await client.post(f"{path}/cancel")
        await async_until(lambda: all(stream.complete for stream in opened), "all to end")
    assert {events_in(stream.text)[-1][1] for stream in opened} == {"run.cancelled"}


@on_sqlite
async def test_a_drain_answers_waits_and_ends_streams(engines):
    api, client, path = await idle(engines)
    async with api.open(client, f"{path}?wait=60") as poll, api.open(client, f"{path}/events") as stream:
        await async_until(lambda: "run.queued" in stream.text, "the stream")
        api.runtime.watcher.close()
        await asyncio.wait_for(asyncio.gather(poll.task, stream.task), 10)
    assert stream.complete and json.loads(poll.text)["status"] == "queued"
    for refused in (await client.get("/readyz"), await client.get(f"{path}/events")):
        assert (error_of(refused, 503)["code"], refused.headers["connection"]) == ("draining", "close")
    assert (await client.get("/healthz")).is_success
