"""Runs that an earlier release left unfinished are migrated and finished by this one."""

import contextlib
import gzip
import json
from collections import Counter

import pytest

from perdure.db.location import locate
from tests.faults.forks import migrate
from tests.support.engine import Engines, results_of
from tests.support.postgres import query
from tests.upgrade.agents import World
from tests.upgrade.make_fixtures import FIXTURES, SQLITE_FILES, signal

A_CENTURY = 100 * 365 * 86400


def restore(folder, url):
    if url.startswith("postgres"):
        query(url, gzip.decompress((folder / "postgres.sql.gz").read_bytes()))
        return
    for name in SQLITE_FILES:
        locate(url).path.with_name(name).write_bytes(gzip.decompress((folder / f"{name}.gz").read_bytes()))


async def finish(engine, run_id):
    if (await engine.get(run_id)).status in ("failed", "cancelled"):
        await engine.resume(run_id)
    while not (run := await engine.settled(run_id)).ended:
        [approval] = run.approvals
        if approval.kind == "unknown_outcome":
            await engine.decide(approval, "respond", message="it happened")
        elif approval.kind == "input":
            await engine.decide(approval, "respond", message="answered afterwards")
        else:
            await engine.decide(approval)
    return [result.partition(" It is now ")[0] for result in results_of(run)]  # a sleep tells the time


@pytest.mark.parametrize("name", sorted(folder.name for folder in FIXTURES.iterdir() if folder.is_dir()))
async def test_each_run_of_an_earlier_release_finishes(name, empty_database_url, caplog):
    expected = json.loads((FIXTURES / name / "expected.json").read_text())
    restore(FIXTURES / name, empty_database_url)
    await migrate(empty_database_url)
    world = World(troubled=False)
    async with contextlib.aclosing(Engines(empty_database_url)) as engines:
        engine = await world.start(engines)
        engine.database.clock.advance(A_CENTURY)  # past every timer, whenever the set was made
        for run_id, payload in expected["signals_left"].items():
            await signal(engine, run_id, payload)
        results = {run_id: await finish(engine, run_id) for run_id in expected["results"]}
    assert results == expected["results"]
    assert Counter(world.calls) == expected["calls_left"]
    assert "checkpoint" not in caplog.text
