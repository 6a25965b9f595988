"""What a replay sends, what it finds, and what it leaves alone."""

import json
from xml.etree import ElementTree

import pytest
from sqlalchemy import func, select
from typer.testing import CliRunner

from perdure import Agent, flow
from perdure.cli.app import build_app
from perdure.db.tables import declared
from perdure.errors import InvalidRequest, NotFound
from perdure.replay import reports, service
from perdure.replay.records import ReplayOptions, Selection
from perdure.requests import ForkRequest
from perdure.tenants import secrets
from perdure.worker.forks import start_fork
from tests.agent_settings.support import put
from tests.api.support import on_sqlite
from tests.support import scripts, shop
from tests.support.engine import OPS, person
from tests.support.scripts import call, calls, say

TOOLS = {"tools": [shop.lookup, shop.refund]}


def refund(amount):
    return call("refund", order="A", amount=amount)


async def replay(engine, source=None, variant=None, max_cost=None, **selection):
    runtime, options = engine.runtime, ReplayOptions(variant=variant, max_cost=max_cost)
    source = source or (engine.database, OPS)
    async with service.open_replay(source, runtime.config, runtime.catalog, Selection(**selection), options) as opened:
        return await opened.run(await opened.estimate())


def verdicts(report, *runs):
    found = {run.run_id: (run.verdict, run.difference) for run in report.runs}
    return [found[run.id][1] or found[run.id][0] for run in runs]


def changing(change):
    async def model(messages, tools):
        reply = await scripts.model(messages, tools)
        return change(reply, messages) or reply

    return model


async def row_counts(database):
    tables = [table for name, table in declared().tables.items() if not name.startswith("perdure_usage")]
    return {table.name: await database.scalar(select(func.count()).select_from(table)) for table in tables}


async def test_only_other_calls_are_a_change_and_nothing_runs_or_is_written(engines, ledger):
    engine = await engines.start(**TOOLS)
    paid = await engine.run(call("lookup", order="A"), refund(7), say("Done"))
    both = await engine.run(calls(call("lookup", order="B"), refund(5)), say("Done"))
    await engine.run(refund(7), who=person(tenant="other"))
    await engine.stop()

    def change(reply, messages):
        for each in reply.get("tool_calls", ()):
            arguments = each["function"]["arguments"]
            each["function"]["arguments"] = arguments.replace(": 7", ": 70").replace(": 5", ": 5.0")
        return reply | {"content": "In other words", "tool_calls": reply.get("tool_calls", [])[::-1]}

    engine = await engines.start(**TOOLS, model=changing(change), work=0)
    before = await row_counts(engine.database), ledger.count()
    report = await replay(engine)
    assert verdicts(report, paid, both) == ["calls", "same"]
    assert (report.summary, report.passed) == ({"same": 1, "changed": 1, "error": 0}, False)
    assert (await row_counts(engine.database), ledger.count()) == before
    changed = report.runs[1]
    assert changed.step == 3
    assert ["amount:", "7.0", "|", "amount:", "70.0"] in [s.split() for s in reports.side_by_side(changed).splitlines()]


async def test_each_request_is_the_one_that_the_run_sent(engines, ledger, tmp_path):
    """The session has an attachment, an edited call, a cut result and a summary."""
    sent = []

    async def model(messages, tools):
        if messages[0]["content"].startswith("Summarise"):
            return {"content": "They talked."}
        sent.append(json.dumps([messages, tools]))
        return (
            {"content": "Read."} if isinstance(messages[-1]["content"], list) else await scripts.model(messages, tools)
        )

    context = {"max_tokens": 1200, "summarize": "auto", "max_tool_chars": 300}
    options = {"context": context, "database_url": engines._database_url}
    async with Agent(model, "Help.", TOOLS["tools"], {"refund": True}, **options) as agent:
        await agent.settings.set(instructions="Smile.")
        path = await agent.upload(b"The okapi order", "note.txt")
        await agent.run([{"type": "file", "file": {"file_id": path}}], session_id="s")
        run = await agent.run(scripts.script(refund(9), say("Paid")), session_id="s")
        edit = {"decision": "edit", "arguments": {"order": "A", "amount": 1}}
        await agent.resume(run.id, {run.approvals[0].id: edit})
        for number in range(4):
            last = await agent.run(scripts.script(call("lookup", order=f"{number}" * 400), say("OK")), session_id="s")
        recorded = sorted(sent)
        assert all(text in "".join(recorded) for text in ("okapi", "They talked.", "Smile.", "tool-results/"))

        await agent.replay.export(tmp_path / "cases.jsonl")
        for cases in (None, tmp_path / "cases.jsonl"):
            sent.clear()
            assert (await agent.replay.run(cases=cases)).summary == {"same": 6, "changed": 0, "error": 0}
            assert sorted(sent) == recorded
        sent.clear()
        assert (await agent.replay.estimate(run_ids=[last.id])).turns == 2 and not sent
        assert (await agent.replay.run(run_ids=[last.id])).passed and set(sent) < set(recorded)


@on_sqlite
async def test_a_policy_changes_only_the_runs_whose_calls_it_treats_differently(engines, ledger):
    def over(amount, **gate):
        return {"refund": {"when": f"args.amount > {amount}", **gate}}

    engine = await engines.start(**TOOLS, approvals=over(100))
    runs = [await engine.run(refund(amount)) for amount in (5, 150, 500)]
    twice = await engine.run(refund(1), refund(1))
    assert twice.approvals[0].kind == "repeated_write"
    await engine.decide(runs[1].approvals[0], "reject")
    await engine.ended(runs[1].id)

    async def under(**spec):
        return verdicts(await replay(await engines.start(**TOOLS, **spec, work=0)), *runs, twice)

    assert await under(approvals=over(100)) == ["same"] * 4
    assert await under(approvals=over(200)) == ["same", "gates", "same", "same"]
    assert await under(approvals=over(100, quorum=2)) == ["same", "gates", "gates", "same"]
    assert await under(policy={"prohibited": ["refund"]}) == ["gates"] * 4
    await put(engine, approvals={"refund": {"when": "args.amount == 5"}})
    assert await under(approvals=over(100)) == ["gates", "same", "same", "same"]


@on_sqlite
async def test_a_fork_has_its_history_and_the_approvals_of_its_original(engines, ledger):
    sent = []
    model = changing(lambda reply, messages: sent.append(messages))
    engine = await engines.start(**TOOLS, model=model, approvals={"refund": True})
    await engine.run(say("Hello"), session_id="s")
    run = await engine.run(refund(5), say("Paid"), session_id="s")
    await engine.decide(run.approvals[0])
    await engine.ended(run.id)
    fork, _ = await start_fork(engine.runtime.services, "default", OPS, run.id, ForkRequest(from_step=3))
    await engine.ended(fork.id)
    recorded = sent[-1]
    sent.clear()
    assert verdicts(await replay(engine, run_ids=[fork.id]), fork) == ["same"]
    assert sent[-1] == recorded


@on_sqlite
async def test_parsed_output_is_compared_and_its_spelling_is_not(engines):
    schema = {"type": "object", "properties": {"n": {"type": "number"}}, "required": ["n"]}
    answers = {"a": '{"n": 1, "m": 2}', "b": '{"n": 2}', "c": '{"n": 3}', "d": "oops"}

    async def model(messages, tools):
        return {"content": answers.get(messages[-1]["content"], '{"n": 4}')}

    engine = await engines.start(model=model, output_schema=schema)
    runs = [await engine.run(input=key) for key in answers]
    assert verdicts(await replay(engine), *runs) == ["same"] * 4
    answers.update(a='{"m":2,"n":1.0}', b='{"n": 20}', c="no JSON", d='{"n": 4}')
    assert verdicts(await replay(engine), *runs) == ["same", "output", "output", "same"]


async def test_a_workflow_is_skipped_and_its_sub_agents_are_replayed_with_their_variant(engines, ledger):
    async def ask(input):
        return await flow.agent("helper", scripts.script(call("lookup", order="A"), say("Fine")))

    async def idle(input):
        return "nothing"

    def change(reply, messages):
        return {"content": "No need."} if messages[0]["content"] == "New." else None

    others = {"helper": {"variants": {"next": {"system_prompt": "New."}}}, "idle": {"workflow": idle}}
    engine = await engines.start(**TOOLS, model=changing(change), workflow=ask, agents=["helper"], others=others)
    run, alone = await engine.run(input="Go"), await engine.run(input="Go", agent="idle")
    report = await replay(engine)
    assert [(each.run_id, each.verdict) for each in report.runs] == [(run.id, "same")]
    assert {each.run_id for each in report.skipped if "workflow" in each.reason} == {run.id, alone.id}
    assert ElementTree.fromstring(reports.junit(report)).get("skipped") == "1"
    [changed] = (await replay(engine, variant="next")).runs
    [own] = (await replay(engine, variant="next", agent="helper")).runs
    assert (changed.difference, changed.sub_run_id, own.sub_run_id) == ("calls", own.run_id, None)
    with pytest.raises(InvalidRequest, match="variant"):
        await replay(engine, variant="nxt")
    with pytest.raises(NotFound):
        await replay(engine, run_ids=["nothing"])


@on_sqlite
async def test_it_says_what_it_will_cost_and_stops_at_the_limit(engines):
    asked = []

    async def model(messages, tools):
        asked.append(messages)
        return {"content": "Hi", "usage": {"input_tokens": 100, "output_tokens": 5, "cost_usd": 0.1}}

    engine = await engines.start(model=model)
    for _ in range(5):
        await engine.run(input="Hi")
    report = await replay(engine, max_cost=0.3)
    assert (report.estimate.cost_usd, report.estimate.input_tokens, report.cost_usd) == (0.5, 500, 0.3)
    assert (len(asked), report.summary) == (8, {"same": 3, "changed": 0, "error": 2})
    assert "limit of $0.3" in next(run.error for run in report.runs if run.error)

    providers = {"own": {"base_url": "http://127.0.0.1:9/v1", "prices": {"dear": {"input": 1e4, "output": 1e5}}}}
    variants = {name: {"model": f"own/{name}"} for name in ("dear", "unpriced")}
    engine = await engines.start(variants=variants, config={"providers": providers}, work=0)
    report = await replay(engine, variant="dear", max_cost=1)
    assert (report.estimate.cost_usd, report.cost_usd, report.summary["error"]) == (7.5, 0, 5)
    with pytest.raises(InvalidRequest, match="price of own/unpriced"):
        await replay(engine, variant="unpriced", max_cost=1)


@on_sqlite
async def test_a_models_failure_is_an_error_and_stays_text_in_the_xml(engines):
    await (await engines.start()).run(say("Hi"))

    async def model(messages, tools):
        raise ValueError("<down> \x1b[31m \uffff")

    report = await replay(await engines.start(model=model, work=0))
    assert "<down>" in ElementTree.fromstring(reports.junit(report)).find(".//error").get("message")


async def test_a_file_of_cases_has_no_secret_and_no_other_run(engines, tmp_path):
    engine, path = await engines.start(settings={"secret_key": "0123456789abcdef"}), tmp_path / "cases.jsonl"
    await engine.database.transact(secrets.put, engine.database.settings, OPS, "tool", "erp", "okapi-token-123")
    run = await engine.run(say("Is it okapi-token-123?"))
    await engine.run(say("zebra"))
    await service.export_cases(engine.database, OPS, Selection(run_ids=[run.id]), path)
    text = path.read_text()
    assert "Is it" in text and "okapi-token" not in text and "zebra" not in text

    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert (await replay(engine, path)).summary["same"] == 1
    for damaged, message in ((text[:-20], "line 3"), ("[]", "not a file of cases"), (text.split("\n")[0], run.id)):
        path.write_text(damaged)
        with pytest.raises((InvalidRequest, NotFound), match=message):
            await replay(engine, path)


def test_the_command(sqlite_url, tmp_path, monkeypatch):
    monkeypatch.setenv("PERDURE_DATABASE_URL", sqlite_url)
    monkeypatch.chdir(tmp_path)

    def perdure(*arguments, status=0):
        done = CliRunner().invoke(build_app(), arguments, catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done.stdout if "--json" in arguments else done.output

    perdure("init", ".")
    run = json.loads(perdure("run", "--prompt", "Refund order A-1", "--json", status=3))
    assert json.loads(perdure("replay", "--since", "1h", "--json"))["summary"]["same"] == 1
    assert "No run was compared" in perdure("replay", "--since", "2999-01-01", "--junit", "none.xml", status=1)
    assert ElementTree.parse(tmp_path / "none.xml").find(".//testcase[error]") is not None
    assert "Cost: about" in perdure("replay", "--dry-run")
    assert "--since" in perdure("replay", "--since", "soon", status=2)
    (tmp_path / "policy.yaml").write_text("approvals: {refund: {roles: [finance]}}")
    perdure("settings", "set", "policy.yaml")
    perdure("replay", "--export", "cases.jsonl")

    monkeypatch.setenv("PERDURE_DATABASE_URL", f"sqlite:///{tmp_path / 'none.db'}")
    shown = perdure("replay", "--cases", "cases.jsonl", "--junit", "out/replay.xml", status=1)
    assert "the gates differ" in shown and "finance" in shown and not (tmp_path / "none.db").exists()
    assert ElementTree.parse(tmp_path / "out/replay.xml").find(".//testcase[failure]").get("name") == run["id"]
