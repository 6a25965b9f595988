"""What an earlier release stored is migrated by this one, reads the same, and goes on working."""

import contextlib
import gzip
import json
from collections import Counter

import pytest
from standardwebhooks import Webhook

from perdure.db.location import locate
from tests.api.support import Api
from tests.faults.forks import migrate
from tests.support.client import body_of
from tests.support.engine import Engines, person, results_of
from tests.support.postgres import query
from tests.support.waiting import async_until
from tests.upgrade import make_fixtures
from tests.upgrade.agents import World
from tests.upgrade.make_fixtures import FIXTURES, SQLITE_FILES, VERSION
from tests.upgrade.parked_runs import signal
from tests.webhooks.conftest import receiver as receiver

A_CENTURY = 100 * 365 * 86400
RELEASES = sorted(folder.name for folder in FIXTURES.iterdir() if folder.is_dir())


def restore(folder, url):
    """Returns the notes that were made with this database."""
    if url.startswith("postgres"):
        query(url, gzip.decompress((folder / "postgres.sql.gz").read_bytes()))
        return json.loads(gzip.decompress((folder / "postgres.json.gz").read_bytes()))
    for name in SQLITE_FILES:
        locate(url).path.with_name(name).write_bytes(gzip.decompress((folder / f"{name}.gz").read_bytes()))
    return json.loads(gzip.decompress((folder / "sqlite.json.gz").read_bytes()))


def as_far_as(then, now):
    """Without the fields that have been added since."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {name: as_far_as(then[name], value) for name, value in now.items() if name in then}
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return [*map(as_far_as, then, now)]
    return now


def without_wording(reading):
    """Sentences for people are made when they are read, and a release may improve them."""
    if isinstance(reading, list):
        return [*map(without_wording, reading)]
    if not isinstance(reading, dict):
        return reading
    worded = [name for name in ("prompt", "outcome", "story") if isinstance(reading.get(name), dict | list)]
    return {name: without_wording(value) for name, value in reading.items() if name not in ("action", *worded)}


async def check_that_it_reads_the_same(api, client, notes):
    for path, then in without_wording(notes["readings"]).items():
        assert as_far_as(then, body_of(await client.get(f"/v1/{path}"))) == then, path
    assert {path: (await client.get(f"/v1/files/{path}")).text for path in notes["files"]} == notes["files"]
    assert (await api.anonymous(authorization=f"Bearer {notes['revoked_key']}").get("/v1/me")).status_code == 401
    assert body_of(await client.post("/v1/runs", **notes["repeated"]["request"]), 201)["id"] == notes["repeated"]["run"]


async def say_that_nothing_was_lost(database):
    """A set is a copy of a database, so Perdure takes it for a restore, as `perdure database nothing-lost` expects."""
    if loss := database.epochs.current.loss:
        await database.transact(database.epochs.lift, loss)
        await database.inspect()


def ids_of_followers(runs):
    kinds = {"rollback of": "rollback_of", "fork of": "forked_from"}
    return {f"{kind} {run[field]}": run["id"] for run in runs for kind, field in kinds.items() if run[field]}


async def finish(engine, run_id):
    if (await engine.get(run_id)).status in ("failed", "cancelled"):
        await engine.resume(run_id)
    while not (run := await engine.settled(run_id)).ended:
        approval = run.approvals[0]
        if approval.expires_at:
            await engine.ended(run_id)
        elif approval.kind == "unknown_outcome":
            await engine.decide(approval, "respond", message="it happened")
        elif approval.kind == "input":
            await engine.decide(approval, "respond", message="answered afterwards")
        else:
            # By one person, who has a role only by escalation, so the earlier votes must count.
            await engine.decide(approval, who=person("late-voter", "approver", "cfo"), seen=approval.arguments)
    if run.rollback_of:
        return [write["tool"] for write in run.output["undone"]]
    return [result.partition(" It is now ")[0] for result in results_of(run)]  # a sleep tells the time


@pytest.mark.parametrize("release", RELEASES)
async def test_what_an_earlier_release_left_goes_on(release, empty_database_url, receiver, caplog):
    expected = json.loads((FIXTURES / release / "expected.json").read_text())
    notes = restore(FIXTURES / release, empty_database_url)
    await migrate(empty_database_url)
    world = World(troubled=False)
    async with contextlib.aclosing(Engines(empty_database_url)) as engines:
        engine = await world.start(engines, work=0)
        await say_that_nothing_was_lost(engine.database)
        api = Api(engine)
        client = api.anonymous(authorization=f"Bearer {notes['key']}")
        await check_that_it_reads_the_same(api, client, notes)
        runs = (await client.read("/v1/runs", limit=1000))["data"]
        for run in runs:
            if isinstance(run["input"], str):
                found = await client.read("/v1/runs", q=run["input"].split()[0][:1000], limit=1000)
                assert run["id"] in [each["id"] for each in found["data"]]

        body_of(await client.patch(f"/v1/webhooks/{notes['webhook']['id']}", json={"url": receiver.url()}))
        async with engine.runtime.working():
            [delivery] = await receiver.got(1)
            Webhook(notes["webhook"]["secret"]).verify(delivery.body, delivery.headers)

            engine.database.clock.advance(A_CENTURY)  # past every timer, whenever the set was made
            for run_id, payload in expected["signals_left"].items():
                await signal(engine, run_id, payload)
            ids = ids_of_followers(runs)
            results = {name: await finish(engine, ids.get(name, name)) for name in expected["results"]}

            async def scheduled():
                return (await client.read(f"/v1/schedules/{notes['schedule']}"))["last_run_id"]

            assert (await engine.ended(await async_until(scheduled, "the schedule's run"))).output == "Hello"
    assert results == expected["results"]
    assert Counter(world.calls) == expected["calls_left"]
    assert "checkpoint" not in caplog.text


def test_this_version_has_its_set():
    assert VERSION in RELEASES, f"run `python -m tests.upgrade.make_fixtures {VERSION}`"


def test_a_released_set_is_not_made_again():
    with pytest.raises(SystemExit, match="has been released"):
        make_fixtures.main("0.1.0")
