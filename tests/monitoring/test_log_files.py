import json
from datetime import UTC, datetime

import pytest

from perdure.errors import ConfigError
from perdure.monitoring import event_export
from perdure.monitoring.log_files import LogFiles
from perdure.records import Event
from perdure.spec.config import LogsSpec
from perdure.worker import event_log
from tests.monitoring.support import LOOKUP, REFUND, SHOP, on_sqlite
from tests.support.scripts import say
from tests.support.waiting import async_until

NOW = datetime(2026, 3, 10, 12, tzinfo=UTC)


@pytest.fixture(autouse=True)
def in_a_hurry(monkeypatch):
    monkeypatch.setattr(event_log, "_PAUSE_SECONDS", 0.03)
    monkeypatch.setattr(event_log, "_PAUSE_AFTER_FAULT", 0.03)
    monkeypatch.setattr(event_export, "RUNS_SEARCHED", 2)
    monkeypatch.setattr(event_export, "_EVENTS_AT_ONCE", 4)


def lines_in(folder):
    texts = (file.read_text() for file in sorted(folder.glob("*.jsonl")))
    return [json.loads(line) for text in texts for line in text.split("\n")[:-1]]


def event_on(day, text="Hi"):
    return Event(id=day, type="t", at=NOW.replace(day=day), run_id="r", agent="a", data={"text": text})


async def test_two_workers_write_each_event_once_whoever_recorded_it(engines, ledger, tmp_path):
    api = await engines.start(**SHOP, work=0)
    never_ran = await api.cancel((await api.submit(say("Hi"))).id)
    workers = [await engines.start(**SHOP, config={"logs": {"path": tmp_path}}) for _ in range(2)]
    approved, cancelled, plain = [await api.run(*turns) for turns in ([LOOKUP, REFUND], [REFUND], [LOOKUP])]
    await api.decide(approved.approvals[0])
    await api.ended(approved.id)
    await api.cancel(cancelled.id)
    expected = {run.id: await api.events(run.id) for run in (never_ran, approved, cancelled, plain)}
    await async_until(lambda: len(lines_in(tmp_path)) >= sum(map(len, expected.values())), "every event")
    for worker in workers:
        await worker.stop()
    for run_id, events in expected.items():
        written = [line for line in lines_in(tmp_path) if line["run_id"] == run_id]
        assert written == [{"tenant": "acme", **event.model_dump(mode="json")} for event in events]


@on_sqlite
async def test_a_folder_that_fails_loses_nothing_and_stops_no_run(engines, tmp_path, caplog):
    engine = await engines.start(config={"logs": {"path": tmp_path, "rotation": "none"}})
    (tmp_path / "events.jsonl").mkdir()
    run = await engine.run(say("Hi"))
    await async_until(lambda: "Events wait in the database" in caplog.text, "the complaint")
    (tmp_path / "events.jsonl").rmdir()
    count = len(await engine.events(run.id))
    await async_until(lambda: len(lines_in(tmp_path)) == count, "every event")


@on_sqlite
async def test_a_folder_that_cannot_be_made_stops_the_start_and_no_section_means_no_files(
    engines, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    engine = await engines.start()
    await engine.run(say("Hi"))
    await engine.stop()
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "taken").touch()
    with pytest.raises(ConfigError, match=r"logs\.path.*taken"):
        await engines.start(config={"logs": {"path": "taken"}})


@pytest.mark.parametrize(("keep_days", "kept"), [(0, [10]), (1, [9, 10]), (None, [1, 9, 10]), (10**12, [1, 9, 10])])
def test_old_days_go_and_other_files_stay(tmp_path, keep_days, kept):
    LogFiles(tmp_path, LogsSpec()).append("acme", [event_on(day) for day in (1, 9, 10)], NOW)
    others = [tmp_path / "events-0000-99-99.jsonl", tmp_path / "notes.txt"]
    for file in others:
        file.touch()
    files = LogFiles(tmp_path, LogsSpec.model_validate({"keep_days": keep_days, "rotation": None}))
    files.prune(NOW)
    assert [line["id"] for line in lines_in(tmp_path)] == kept and all(file.exists() for file in others)
    assert LogsSpec.model_validate({"keep_days": None}).keep_days is None


def test_a_torn_line_and_odd_text_spoil_no_other(tmp_path):
    (file := tmp_path / "events.jsonl").write_text('{"half":')
    LogFiles(tmp_path, LogsSpec(rotation="none")).append("acme", [event_on(1, text := "a\n\u2028\x1b\0é")], NOW)
    torn, whole = file.read_text().splitlines()
    assert torn == '{"half":' and json.loads(whole)["data"] == {"text": text} and whole.isprintable()
