"""Who gets which variant, and how the variants compare."""

import json

import pytest
from typer.testing import CliRunner

from perdure import Agent
from perdure.cli.app import build_app
from perdure.errors import ConfigError, InvalidRequest, NotFound
from perdure.rollouts import service
from perdure.rollouts.records import WeightsRequest
from perdure.runs import audit
from tests.agent_settings.support import put
from tests.api.support import Api
from tests.runs.test_forks import fork
from tests.support import scripts, shop
from tests.support.engine import OPS, person
from tests.support.scripts import call, say


async def echo(messages, tools):
    return {"role": "assistant", "content": messages[0]["content"]}


async def other(messages, tools):
    return {"role": "assistant", "content": "other model"}


async def broken(messages, tools):
    raise ValueError("no")


MODELS = {"python/echo": echo, "python/other": other, "python/broken": broken, "python/script": scripts.model}


def start(engines, weight, prompt="New.", **more):
    variants = {"next": {"weight": weight, "system_prompt": prompt}}
    return engines.start(model=echo, system_prompt="Old.", variants=variants, **more)


def weigh(engine, agent="main", **weights):
    return service.set_weights(engine.database, engine.runtime.catalog, agent, WeightsRequest(weights=weights), "ann")


async def test_a_session_keeps_its_variant_until_the_weight_is_zero(engines):
    engine, elsewhere = await start(engines, 50), await start(engines, 50, work=0)

    async def variants(prefix="s"):
        runs = [await engine.run(input="Hi", user_id="u", session_id=f"{prefix}{i}") for i in range(8)]
        assert [run.output for run in runs] == ["New." if run.variant else "Old." for run in runs]
        return [run.variant for run in runs]

    first = await variants()
    assert set(first) == {"next", None}
    for weight in (1, 100):
        await weigh(elsewhere, next=weight)
        assert await variants() == first
    assert set(await variants("new")) == {"next"}
    await weigh(elsewhere, next=0)
    assert set(await variants()) == {None}

    entries = (await audit.page(engine.database, OPS, audit.AuditFilter(type="rollout.changed"))).data
    assert (len(entries), entries[0].actor, entries[0].agent) == (3, "ann", "main")
    assert entries[0].content == {"weights": {"next": 0}, "before": {"next": 100}}


async def test_variants_leave_the_base_version_alone(engines):
    plain, varied = await engines.start(model=echo, system_prompt="Old."), await start(engines, 0, work=0)
    assert (await plain.run(input="Hi")).version == (await varied.run(input="Hi")).version


async def test_an_edited_variant_starts_from_its_own_weight_unless_it_was_withdrawn(engines):
    before, after = await start(engines, 10, work=0), await start(engines, 5, "Newer.", work=0)
    for weight, expected in ((100, 5), (0, 0)):
        await weigh(before, next=weight)
        assert (await service.get_rollout(after.database, after.runtime.catalog, "main")).weights == {"next": expected}


async def test_a_sub_agent_has_variants_too(engines):
    helper = {"model": "python/echo", "system_prompt": "Old.", "variants": {"next": {"system_prompt": "New."}}}
    engine = await engines.start(agents=["helper"], others={"helper": helper}, objects={"functions": MODELS})

    async def answer(session):
        run = await engine.run(call("call_agent", agent="helper", prompt="Hi"), session_id=session)
        return json.loads(run.output)[-1]

    assert await answer("a") == "Old."
    await weigh(engine, "helper", next=100)
    assert [await answer("a"), await answer("b")] == ["Old.", "New."]
    rollout = await weigh(engine, "helper", next=1)
    assert [(each.variant, each.runs) for each in rollout.variants] == [(None, 2), ("next", 1)]
    assert await answer("b") == "New."


async def test_a_tenants_own_choice_of_model_and_its_instructions_hold(engines):
    variants = {"next": {"weight": 100, "model": "python/other", "system_prompt": "New."}}
    engine = await engines.start(variants=variants, objects={"functions": MODELS | {"python/script": echo}})
    assert (await engine.run(input="Hi")).output == "other model"
    await put(engine, model="python/script", instructions="Smile.")
    assert (await engine.run(input="Hi")).output == "New.\n\nSmile."


async def test_the_comparison_counts_failures_and_what_people_changed(engines, ledger):
    variants = {"next": {"system_prompt": "New."}, "bad": {"model": "python/broken"}}
    engine = await engines.start(
        tools=[shop.refund], approvals={"refund": True}, variants=variants, objects={"functions": MODELS}
    )
    await engine.run(say("Hi"), who=person(tenant="other"))
    await weigh(engine, next=100)
    for decision, fields in (("approve", {}), ("reject", {}), ("edit", {"arguments": {"order": "A", "amount": 1}})):
        run = await engine.run(call("refund", order="A", amount=5))
        await engine.decide(run.approvals[0], decision, **fields)
        await engine.ended(run.id)
    await engine.run(call("refund", order="A", amount=5))
    await weigh(engine, next=0, bad=100)
    await engine.run(say("Hi"))

    base, good, bad = (await service.get_rollout(engine.database, engine.runtime.catalog, "main")).variants
    assert [(each.weight, each.runs) for each in (base, good, bad)] == [(0, 1), (0, 4), (100, 1)]
    rates = [(rate.count, rate.of) for rate in (good.failed, good.rejected, good.edited, bad.failed)]
    assert rates == [(0, 3), (1, 3), (1, 3), (1, 1)]
    assert 0 < good.latency.p50 <= good.latency.p95 and bad.latency.p50 is None and base.rejected.rate is None
    assert (good.rejected.low, good.rejected.high) == pytest.approx((0.0615, 0.7923), abs=1e-4)
    assert (good.failed.low, bad.failed.high, base.rejected.high, good.latency.runs) == (0, 1, None, 3)
    listed = service.agents_with_variants(engine.runtime.catalog)
    assert listed["main"].variants == {"next": ["system_prompt"], "bad": ["model"]}
    own = await service.get_rollout(engine.database, engine.runtime.catalog, "main", tenant="other")
    assert [each.runs for each in own.variants] == [1, 0, 0]

    with pytest.raises(InvalidRequest, match="add up to 101"):
        await weigh(engine, next=1)
    with pytest.raises(InvalidRequest, match=r"weights\.nxt"):
        await weigh(engine, nxt=0)
    with pytest.raises(NotFound):
        await weigh(engine, "nobody", next=0)


@pytest.mark.parametrize(
    ("variants", "message"),
    [
        ({"next": {"approvals": {"refund": False}}}, "`approvals` can't differ by variant"),
        ({"next": {"policy": {}}}, "`policy` can't differ by variant"),
        ({"a": {"weight": 60}, "b": {"weight": "41%"}}, "add up to 101"),
        ({"base": {}}, "can't name a variant"),
        ({"next": {"model_params": {"api_key": "x"}}}, "looks like a secret"),
    ],
)
def test_a_wrong_variant_is_refused(variants, message):
    with pytest.raises(ConfigError, match=message):
        Agent(echo, variants=variants)


async def test_the_library(sqlite_url):
    async with Agent(echo, "Old.", variants={"next": {"model": other}}, database_url=sqlite_url) as agent:
        assert (await agent.rollout.set({"next": 100}, by="ann")).variants[1].updated_by == "ann"
        run = await agent.run("Hi")
        assert (run.variant, run.output) == ("next", "other model")
        assert [each.runs for each in (await agent.rollout.get()).variants] == [0, 1]


def test_the_commands(sqlite_url, tmp_path, monkeypatch):
    monkeypatch.setenv("PERDURE_DATABASE_URL", sqlite_url)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "perdure.yaml").write_text("agents: {main: {model: openai/gpt-4o, variants: {next: {weight: 10}}}}")

    def perdure(*arguments, status=0):
        done = CliRunner().invoke(build_app(), ["rollouts", *arguments], catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done.output

    assert "90%" in perdure("show", "main", "--since", "7d")
    assert "75%" in perdure("set", "main", "next=25%")
    assert "weights.next" in perdure("set", "main", "next=101", status=2)
    assert "as in next=25" in perdure("set", "main", "next", status=2)


async def test_a_fork_keeps_its_sessions_variant_and_is_left_out_of_the_comparison(engines):
    engine = await start(engines, 100)
    run = await engine.run(input="Hi")
    await weigh(engine, next=1)
    kept = await fork(engine, run, from_step=1, definition="current")
    await weigh(engine, next=0)
    pinned, current = [await fork(engine, run, from_step=1, definition=each) for each in ("pinned", "current")]
    found = [(each.variant, each.output) for each in (kept, pinned, current)]
    assert found == [("next", "New."), ("next", "New."), (None, "Old.")]
    rollout = await service.get_rollout(engine.database, engine.runtime.catalog, "main")
    assert [(each.variant, each.runs) for each in rollout.variants] == [(None, 0), ("next", 1)]
    client = await Api(engine).client()
    assert [each["id"] for each in (await client.read("/v1/runs", variant="base"))["data"]] == [current.id]
