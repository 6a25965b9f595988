import json

import pytest
from typer.testing import CliRunner

from perdure import Agent
from perdure.cli.app import build_app
from perdure.errors import InvalidRequest, NotFound
from perdure.schedules.store import topic
from tests.api.support import Api, error_of, on_sqlite
from tests.support import scripts
from tests.support.client import body_of
from tests.support.waiting import async_until


def a_year_passes(runtime):
    runtime.database.clock.advance(366 * 86400)
    runtime.database.notifications.publish([topic(runtime.queue)])


async def test_over_http(engines):
    api = Api(await engines.start())
    client = await api.client("runner", user="u1")
    body = {"agent": "main", "input": "Hello", "cron": "@yearly", "timezone": "asia/tokyo", "name": "new year"}
    made = body_of(await client.post("/v1/schedules", json=body), 201)
    url = f"/v1/schedules/{made['id']}"
    assert made["next_at"].endswith("-12-31T15:00:00Z") and made["user_id"] == "u1"
    assert body_of(await client.post("/v1/schedules", json=body), 201) == made
    for change, status, says in [
        ({"input": "Other"}, 409, "has that name"),
        ({"user_id": "u2"}, 403, "its own user"),
        ({"agent": "mian"}, 422, "did you mean 'main'"),
        ({"cron": "0 0 31 4 *"}, 422, "never fire"),
        ({"input": "x" * 100_001}, 422, "100,000 characters"),
        ({"input": [{"type": "file", "file": {"file_id": "uploads/none/a.txt"}}]}, 422, "input[0]"),
    ]:
        assert says in error_of(await client.post("/v1/schedules", json=body | change), status)["message"]
    assert "can't be null" in error_of(await client.patch(url, json={"cron": None}), 422)["message"]
    assert body_of(await client.patch(url, json={"timezone": "UTC"}))["next_at"].endswith("-01-01T00:00:00Z")

    async def last_run_id():
        return (await client.read(url))["last_run_id"]

    a_year_passes(api.runtime)
    run = await client.settled({"id": await async_until(last_run_id, "its run")})
    assert (run["status"], run["output"]) == ("completed", "Hello")
    assert (await client.delete(url)).status_code == 204
    assert (await client.read("/v1/schedules"))["data"] == []


@on_sqlite
async def test_from_the_library(database_url):
    declared = {"annual": {"cron": "@yearly", "input": "Declared"}}
    options = {"model": scripts.model, "database_url": database_url, "tenant": "acme"}
    async with Agent(name="a", schedules=declared, **options) as agent, Agent(name="b", **options) as other:
        ours, theirs = agent.schedules, other.schedules
        made = await ours.create("@yearly", "Made", name="annual", by="ann")
        assert (await ours.pause(made.id)).next_at is None
        assert (await ours.resume(made.id)).next_at == made.next_at
        assert (await ours.update(made.id, input="Changed")).input == "Changed"
        with pytest.raises(InvalidRequest, match="did you mean 'timezone'"):
            await ours.create("@daily", "Go", timzone="UTC")
        with pytest.raises(NotFound):
            await theirs.delete(made.id)
        await async_until(lambda: _when(ours, lambda found: len(found) == 2), "the declared one")
        a_year_passes((await agent._hosts.get()).runtime)
        fired = await async_until(lambda: _when(ours, lambda found: all(s.last_run_id for s in found)), "their runs")
        assert {(await agent.wait(each.last_run_id)).output for each in fired} == {"Declared", "Changed"}
        assert await theirs.list() == []


async def _when(schedules, condition):
    found = await schedules.list()
    return found if condition(found) else None


def test_from_the_command_line(sqlite_url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PERDURE_DATABASE_URL", sqlite_url)
    (tmp_path / "desk.py").write_text("async def model(messages, tools): ...")
    (tmp_path / "perdure.yaml").write_text("plugins: [desk.py]\nagents: {main: {model: 'python/desk:model'}}")
    app = build_app()

    def cli(*arguments, status=0):
        done = CliRunner().invoke(app, ["schedules", *arguments])
        assert done.exit_code == status, done.output
        return done.output

    made = json.loads(cli("create", "--cron", "@daily", "--prompt", "Go", "--json"))["id"]
    assert "bad hour" in cli("update", made, "--cron", "0 24 * * *", status=2)
    assert "0 5 * * *" in cli("update", made, "--cron", "0 5 * * *")
    cli("pause", made)
    assert "paused" in cli("list")
    cli("resume", made)
    assert "paused" not in cli("show", made)
    cli("delete", made)
    assert "There is no schedule" in cli("show", made, status=2)
