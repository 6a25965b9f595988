from datetime import UTC, datetime, timedelta

import pytest

from perdure import ModelError
from perdure.models.base import ModelReply
from perdure.models.registry import Models
from perdure.models.remote import RemoteModel
from perdure.runs import deciding
from perdure.steps import claim, judge
from perdure.steps.outages import Outage
from tests.support.engine import OPS
from tests.support.scripts import call
from tests.support.waiting import async_until

URL = "http://127.0.0.1:9/v1"
CONFIG = {"providers": {"patient": {"base_url": URL, "retry_for": "6h"}, "hasty": {"base_url": URL}}}


class Remote:
    """Answers in place of every provider, so nothing is sent."""

    def __init__(self):
        self.error, self.calls = ModelError("503", retryable=True), 0

    async def complete(self, request, on_text=None):
        self.calls += 1
        if self.error:
            raise self.error
        return ModelReply({"role": "assistant", "content": '{"allow": true, "reason": "ok"}'})


@pytest.fixture
def remote(monkeypatch):
    async def no_warming(*_):
        return None

    remote = Remote()
    monkeypatch.setattr(RemoteModel, "complete", lambda _, *given: remote.complete(*given))
    monkeypatch.setattr(Models, "warm", no_warming)
    monkeypatch.setattr(claim, "LONGEST_PAUSE_IN_PLACE", 0)
    monkeypatch.setattr(judge, "_FIRST_BACKOFF", 0.001)
    return remote


async def start(engines, model="patient/m", **spec):
    return await engines.start(config=CONFIG, others={"remote": {"model": model, **spec}}, work=1)


async def after_tries(engine, remote, run_id, count, seconds=200):
    for _ in range(count):
        await engine.until(run_id, lambda run: run.status == "waiting" or run.ended)
        if (await engine.get(run_id)).ended:
            break
        before = remote.calls
        engine.database.clock.advance(seconds)
        await async_until(lambda before=before: remote.calls > before, "the next try")
    return await engine.until(run_id, lambda run: run.status == "waiting" or run.ended)


async def test_a_run_waits_with_no_slot_and_goes_on_when_the_provider_is_back(engines, remote):
    engine = await start(engines, "hasty/m", fallback_models=["patient/m"])
    run = await after_tries(engine, remote, (await engine.submit(agent="remote")).id, 7)
    assert [(each.kind, each.service) for each in run.waiting_for] == [("outage", "provider patient")]
    assert (await engine.run(input="Meanwhile.")).output == "Meanwhile."
    remote.error = None
    engine.database.clock.advance(200)
    assert (await engine.ended(run.id)).status == "completed"


async def test_the_time_runs_out_and_a_resume_counts_it_afresh(engines, remote):
    engine = await start(engines)
    run = await after_tries(engine, remote, (await engine.submit(agent="remote")).id, 6)
    assert (await engine.cancel(run.id)).status == "cancelled"
    engine.database.clock.advance(7 * 3600)
    await engine.database.transact(deciding.resume, OPS, run.id, {})
    assert (await after_tries(engine, remote, run.id, 6)).status == "waiting"
    engine.database.clock.advance(7 * 3600)
    error = (await engine.ended(run.id)).error
    assert error.code == "model_error" and "provider patient is not back within its retry_for of 6:00" in error.message


async def test_a_lasting_failure_is_not_waited_for(engines, remote):
    remote.error = ModelError("401")
    assert (await (await start(engines)).run(agent="remote")).error.message == "401"


@pytest.mark.parametrize("comes_back", [True, False])
@pytest.mark.parametrize("hook", ["call", "output", "answer"])
async def test_a_judge_is_waited_for_and_the_write_is_made_once(engines, remote, shop, hook, comes_back):
    guard = {"judge": {"rule": "Be kind.", "model": "patient/m", "hooks": [hook]}}
    engine = await engines.start(config=CONFIG, tools=shop.tools(), guards=[guard])
    run = await after_tries(engine, remote, (await engine.submit(call("ship"))).id, 1)
    assert [each.kind for each in run.waiting_for] == ["outage"]
    if not comes_back:
        engine.database.clock.advance(7 * 3600)
        assert "retry_for" in (await engine.ended(run.id)).error.message
    remote.error = None
    engine.database.clock.advance(200)
    run = await (engine.ended(run.id) if comes_back else engine.resume(run.id))
    assert "ship done" in run.output and shop.effects == [("ship",)]


@pytest.mark.parametrize(("lasted", "retry_after", "least"), [(3600, None, 120), (0, 600, 600)])
def test_runs_that_failed_together_come_back_spread_out(lasted, retry_after, least):
    now = datetime.now(UTC)
    outage = Outage("provider p", 86400, now - timedelta(seconds=lasted))
    pauses = [outage.pause(now, retry_after) for _ in range(500)]
    assert least <= min(pauses) <= max(pauses) <= least + 30
    assert len(set(map(int, pauses))) > 20
