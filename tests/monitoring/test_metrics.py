import asyncio

import pytest
from sqlalchemy import update

from perdure.db.tables.runs import runs
from perdure.errors import Unavailable
from perdure.monitoring import metrics
from perdure.monitoring.scraping import Scraper
from perdure.monitoring.workers import live_workers
from perdure.tenants import administration
from perdure.tenants.limits import Limits
from tests.api.support import Api
from tests.monitoring.support import LOOKUP, REFUND, SHOP, Samples, on_sqlite, priced_model, scrape
from tests.support.engine import person
from tests.support.scripts import call, say


@pytest.fixture(autouse=True)
def room_for_labels(monkeypatch):
    monkeypatch.setattr(metrics, "_seen", {})


async def test_the_queue_and_the_inbox_come_from_the_database(engines, ledger):
    working = await engines.start(**SHOP, work=7)
    await working.run(REFUND)
    await working.decide((await working.run(REFUND, who=person(tenant="b"))).approvals[0], who=person(tenant="b"))
    [worker] = await live_workers(working.database)
    state = await scrape(working)
    assert (state.get("slots"), state.get("workers", agents_version=worker.agents_version)) == (7, 1)
    await working.stop()

    engine = await engines.start(**SHOP, work=0)
    already = (await scrape(engine)).get("queue_depth")
    held = [await engine.submit(say("Hi"), who=person(tenant=name)) for name in ("suspended", "full", "full")]
    await engine.database.transact(administration.set_suspended, "suspended", True)
    await engine.database.transact(administration.replace_ceilings, "full", Limits(max_running=1))
    await engine.database.transact(hold, held[-1].id)
    await engine.submit(say("Hi"))
    engine.database.clock.advance(100)
    await engine.submit(say("Hi"))
    state = await scrape(engine)
    assert (state.get("queue_depth") - already, state.get("queue_held"), state.get("approvals_pending")) == (2, 2, 1)
    assert 100 <= state.get("queue_age_seconds") <= state.get("approvals_age_seconds") < 160
    assert (state.get("workers"), state.get("slots"), state.get("database_up")) == (None, 0, 1)


async def hold(tx, run_id):
    held = {"status": "running", "worker_id": "wrk_dead", "ready_at": None, "attempt": 1}
    await tx.execute(update(runs).where(runs.c.id == run_id).values(held))


@on_sqlite
async def test_steps_count_once_across_a_park_and_name_no_tenant(engines, ledger):
    engine = await engines.start(**SHOP, model=priced_model)
    before = await scrape(engine)
    run = await engine.run(LOOKUP, call("made_up_by_the_model"), REFUND, say("Done"))
    engine.database.clock.advance(3600)
    await engine.decide(run.approvals[0])
    await engine.ended(run.id)
    await engine.stop()
    after = await scrape(await engines.start(work=0))
    assert after.since(before, "tokens_total", model="python/script", direction="input") == 40
    assert after.since(before, "tokens_total", direction="output") == 12
    assert after.since(before, "cost_usd_total") == pytest.approx(1)
    assert after.since(before, "step_duration_seconds_count", kind="model") == 4
    assert after.since(before, "step_duration_seconds_count", kind="tool") == 2
    assert after.since(before, "step_duration_seconds_sum", name="refund") < 3600
    assert after.since(before, "step_errors_total", name="(unknown)") == 1
    assert after.since(before, "runs_ended_total", agent="main", status="completed") == 1
    assert "made_up" not in after.text and "acme" not in after.text


@on_sqlite
async def test_only_named_tenants_get_series(engines, monkeypatch, request):
    monkeypatch.setenv("PERDURE_METRICS_TENANTS", "watched, other")
    metrics._named_tenants.cache_clear()
    request.addfinalizer(metrics._named_tenants.cache_clear)
    engine = await engines.start(model=priced_model)
    before = await scrape(engine)
    for tenant in ("watched", "unwatched"):
        await engine.run(say("Hi"), who=person(tenant=tenant))
    after = await scrape(engine)
    assert after.since(before, "tenant_tokens_total", tenant="watched") == 13 and "unwatched" not in after.text


def test_a_label_has_only_so_many_values():
    values = {metrics.bounded("tool", f"tool_{number}") for number in range(1000)}
    assert len(values) == metrics.MAX_LABEL_VALUES + 1 and metrics.bounded("tool", "tool_0") == "tool_0"


async def test_a_takeover_counts_once_however_many_sweep(engines):
    engine = await engines.start(work=0)
    before, orphans = await scrape(engine), [await engine.submit(say("Hi")) for _ in range(3)]
    for run in orphans:
        await engine.database.transact(hold, run.id)
    # One on its last chance is not taken over with the rest, but by itself.
    await engine.database.transact(lambda tx: tx.execute(update(runs).where(runs.c.id == run.id).values(crashes=4)))
    await asyncio.gather(engines.start(), engines.start())
    for run in orphans:
        await engine.ended(run.id)
    assert (await scrape(engine)).since(before, "takeovers_total") == 3


@on_sqlite
async def test_many_scrapes_read_once_and_an_outage_gives_no_stale_gauge(database, monkeypatch):
    reads = []

    async def down(*arguments):
        reads.append(arguments)
        raise Unavailable("down")

    monkeypatch.setattr(database, "all", down)
    scraper = Scraper(database, "default")
    await asyncio.gather(*(scraper.scrape() for _ in range(5)))
    state = Samples((await scraper.scrape()).decode())
    assert (len(reads), state.get("database_up"), state.get("queue_depth")) == (1, 0, None)
    assert state.get("takeovers_total") is not None


@on_sqlite
async def test_the_api_shows_them_to_the_operator(engines):
    api = Api(await engines.start(settings={"operator_key": (key := "0123456789abcdef" * 2)}, work=5))
    operator = api.anonymous(authorization=f"Bearer {key}")
    response = await operator.get("/v1/operator/metrics")
    assert response.headers["content-type"].startswith("text/plain") and Samples(response.text).get("slots") == 5
    assert [worker["concurrency"] for worker in (await operator.get("/v1/operator/workers")).json()["data"]] == [5]
    assert (await api.anonymous().get("/v1/operator/metrics")).status_code == 401
