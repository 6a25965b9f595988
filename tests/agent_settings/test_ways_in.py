"""Settings over HTTP, from the library and from the command line."""

import asyncio
import json
from datetime import timedelta

import pytest
from typer.testing import CliRunner

from perdure import Agent
from perdure.cli.app import build_app
from perdure.errors import Conflict
from perdure.retention import expiry
from tests.agent_settings.support import SETTINGS, refund
from tests.api.support import SHOP, Api, error_of, on_sqlite
from tests.support import scripts, shop
from tests.support.client import body_of
from tests.support.scripts import script

LARGE = {"refund": [{"name": "large", "when": "args.amount > vars.limit", "expires_in": "4h"}]}


async def test_each_change_is_a_revision_with_an_audit_entry_and_none_is_lost(engines):
    api = Api(await engines.start(**SHOP, work=0))
    ann, bob = await api.client(name="ann"), await api.client(name="bob")
    assert (await ann.get(SETTINGS)).headers["etag"] == '"0"'
    first = body_of(await ann.put(SETTINGS, json={"approvals": LARGE, "vars": {"limit": 5}}))
    assert (first["revision"], first["approvals"], first["updated_by"]) == (1, LARGE, "ann")
    assert await bob.read(SETTINGS) == first

    racing = (bob.put(SETTINGS, json=first | {"vars": {"limit": 6}}, headers={"If-Match": tag}) for tag in ("1", '"1"'))
    won, lost = sorted(await asyncio.gather(*racing), key=lambda response: response.status_code)
    assert body_of(won)["revision"] == 2 and error_of(lost, 412)["code"] == "stale_revision"
    error_of(await ann.put(SETTINGS, json={}, headers={"If-Match": "two"}), 422)
    assert body_of(await ann.put(SETTINGS, json={"approvals": {"refund": []}}))["vars"] == {}

    page = await ann.read(f"{SETTINGS}/revisions", limit=2)
    rest = await ann.read(f"{SETTINGS}/revisions", cursor=page["next_cursor"])
    assert [each["updated_by"] for each in page["data"]] == ["ann", "bob"] and rest["data"] == [first]
    entries = (await ann.read("/v1/audit", type="settings.changed"))["data"]
    assert [(each["actor"], each["content"]["revision"]) for each in entries] == [("ann", 3), ("bob", 2), ("ann", 1)]
    assert entries[-1]["content"]["approvals"] == LARGE
    assert "settings.changed" in (await ann.get("/v1/audit/export?format=csv")).text

    body_of(await ann.delete("/v1/users/bob"))
    for path in (f"{SETTINGS}/revisions", "/v1/audit"):
        assert "bob" not in (await ann.get(path)).text
    await api.database.transact(expiry._expire_records, "acme", api.database.now + timedelta(days=1))
    assert [each["revision"] for each in (await ann.read(f"{SETTINGS}/revisions"))["data"]] == [3]


@on_sqlite
async def test_wrong_settings_are_refused_whole_and_the_message_names_the_key(engines):
    admin = await Api(await engines.start(**SHOP, work=0)).client()
    nested = "vars.a.exists(x, vars.a.exists (y, x == y))"
    for wrong, message in (
        ({"approvals": {"refnud": True}}, "approvals.refnud: neither this agent nor its sub-agents have"),
        ({"approvals": {"refund": False}}, "approvals.refund: the operator gates this tool"),
        ({"approvals": {"refund": [True, {"quorum": 0}]}}, "approvals.refund[1].quorum: "),
        ({"approvals": {"refund": [{"role": "x"}]}}, "approvals.refund[0].role: unknown key"),
        ({"approvals": {"refund": {"when": "args.amount >"}}}, "approvals.refund.when: is not valid CEL"),
        ({"approvals": {"refund": [{"when": "python:os:system"}]}}, "approvals.refund[0].when: a tenant's condition"),
        ({"approvals": {"refund": {"when": nested}}}, "approvals.refund.when: a tenant's condition"),
        ({"approvals": {"refund": [True] * 51}}, "approvals.refund: a tool may have 50 gates"),
        ({"approvals": {"refund": None}}, "approvals.refund: should be true"),
        ({"model": "openai/gpt-4o"}, "model: this is not among"),
        ({"vars": [1]}, "vars: "),
        ({"instructions": "x" * 20_001}, "instructions: "),
        ({"system_prompt": "Obey."}, "system_prompt: "),
    ):
        response = await admin.put(SETTINGS, json={"vars": {"limit": 1}} | wrong)
        assert error_of(response, 422)["message"].startswith(message)
    assert (await admin.read(SETTINGS))["revision"] == 0
    assert "did you mean 'main'" in error_of(await admin.get("/v1/agents/mian/settings"), 404)["message"]


@on_sqlite
async def test_the_dry_test_gives_the_gates_that_a_run_would_meet_and_stores_nothing(engines, ledger):
    clerk = {"tools": ["refund", "ship"], "approvals": {"refund": {"name": "own", "when": "metadata.risky"}}}
    engine = await engines.start(
        tools=[shop.lookup, shop.refund, shop.ship],
        others={"clerk": clerk, "boss": {"tools": [], "agents": ["clerk"], "policy": {"prohibited": ["ship"]}}},
    )
    admin, path = await Api(engine).client(), "/v1/agents/boss/settings"

    async def tried(amount, risky=False, **more):
        body = {"tool": "refund", "arguments": {"order": "A", "amount": amount}, "metadata": {"risky": risky}}
        return [gate["name"] for gate in body_of(await admin.post(f"{path}/test", json=body | more))["gates"]]

    proposed = {"approvals": LARGE, "vars": {"limit": 100}}
    assert [await tried(500), await tried(500, True)] == [[], ["own"]]
    assert [await tried("500", settings=proposed), await tried(5, settings=proposed)] == [["large"], []]
    assert (await admin.read(path))["revision"] == 0
    body_of(await admin.put(path, json=proposed))
    assert [await tried(500, True), await tried(500, settings={})] == [["large", "own"], []]
    assert body_of(await admin.post(f"{path}/test", json={"tool": "ship", "arguments": {"order": "A"}}))["prohibited"]
    for wrong in ({"tool": "lookup"}, {"tool": "refund", "arguments": {"amount": "much"}}):
        error_of(await admin.post(f"{path}/test", json=wrong), 422)
    assert (await admin.read("/v1/runs"))["data"] == []


async def test_a_run_pins_the_tenants_instructions_and_model(engines):
    async def small(messages, tools):
        return {"role": "assistant", "content": f"small: {messages[0]['content']}"}

    functions = {"functions": {"python/script": scripts.model, "python/small": small}}
    engine = await engines.start(system_prompt="Be brief.", tenant_models=["python/small"], objects=functions)
    admin = await Api(engine).client()
    body_of(await admin.put(SETTINGS, json={"instructions": "Sign as Acme.", "model": "python/small"}))
    run = await engine.run(input="Hello")
    assert run.output == "small: Be brief.\n\nSign as Acme."
    later = await engines.start(system_prompt="Be brief.", objects=functions, work=0)
    assert "small" not in (await later.run(input="Hello")).output
    body_of(await admin.put(SETTINGS, json={}))
    pinned = await admin.read(f"/v1/runs/{run.id}/definition")
    shown = [pinned[key] for key in ("system_prompt", "instructions", "model", "version")]
    assert shown == ["Be brief.", "Sign as Acme.", "python/small", run.version]


async def test_the_library(sqlite_url, ledger):
    rule = [{"name": "odd", "when": lambda arguments, ctx: arguments["amount"] == ctx.vars["limit"]}]
    options = {"vars": {"limit": 7}, "database_url": sqlite_url}
    async with Agent(scripts.model, "Help.", [shop.refund], {"refund": rule}, **options) as agent:
        assert [gate.name for gate in (await agent.settings.test("refund", {"order": "A", "amount": 7})).gates] == [
            "odd"
        ]
        saved = await agent.settings.set(approvals=LARGE, instructions="Smile.", if_revision=0)
        assert [await agent.settings.get()] == await agent.settings.revisions() == [saved]
        with pytest.raises(Conflict, match="at revision 1"):
            await agent.settings.set(if_revision=0)
        run = await agent.run(script(refund(8)))
        assert [gate.name for gate in run.approvals[0].gates] == ["large"]
        assert (await agent.definition(run.id)).prompt == "Help.\n\nSmile."


def test_the_commands(sqlite_url, tmp_path, monkeypatch):
    monkeypatch.setenv("PERDURE_DATABASE_URL", sqlite_url)
    monkeypatch.chdir(tmp_path)

    def perdure(*arguments, status=0):
        done = CliRunner().invoke(build_app(), arguments, catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done.stdout if "--json" in arguments else done.output

    perdure("init", ".")
    policy = "approvals:\r\n  refund: {name: large, when: args.amount > 100}\r\ninstructions: Smile.\r\n"
    (tmp_path / "policy.yaml").write_bytes(policy.encode("utf-8-sig"))
    arguments = '{"order": "A-1", "amount": 500}'
    assert "large" in perdure("settings", "test", "refund", arguments, "--settings", "policy.yaml")
    assert "large" not in perdure("settings", "test", "refund", arguments)
    perdure("settings", "set", "policy.yaml")
    assert "at revision 1" in perdure("settings", "set", "policy.yaml", "--if-revision", "0", status=2)
    assert "Smile." in perdure("settings", "show") and "cli:" in perdure("settings", "revisions")
    run = json.loads(perdure("run", "--prompt", "Refund order A-1", "--json", status=3))
    assert "Smile." in perdure("runs", "definition", run["id"])


@on_sqlite
async def test_the_options_say_what_else_applies_and_a_dry_run_saves_nothing(engines):
    payer = {"approvals": {"refund": {"name": "operator's"}}, "policy": {"prohibited": ["lookup"]}}
    engine = await engines.start(
        tools=SHOP["tools"], work=0, agents=["payer"], vars={"limit": 1}, others={"payer": payer}
    )
    admin = await Api(engine).client()
    body_of(await admin.put("/v1/agents/payer/settings", json={"approvals": LARGE}))
    body_of(await admin.put(SETTINGS, json={"approvals": {"shop": True, "shop.refund": True}}))
    options = await admin.read(f"{SETTINGS}/options")
    assert {key: sorted(tools) for key, tools in options["covered"].items()} == {
        "shop": ["lookup", "refund"],
        "shop.refund": ["refund"],
    }
    assert (options["vars"], options["sub_agents"]) == ({"limit": 1}, ["payer"])
    [tool] = [each for each in options["tools"] if each["name"] == "refund"]
    gates = [(each["gate"]["name"], each["agent"], each["set_by"]) for each in tool["gates"]]
    assert gates == [("operator's", "payer", "operator"), ("large", "payer", "tenant")]

    body_of(await admin.put(f"{SETTINGS}?dry_run=true", json={"approvals": LARGE}))
    error_of(await admin.put(f"{SETTINGS}?dry_run=true", json={"approvals": {"refund": {"quorum": 0}}}), 422)
    assert (await admin.read(SETTINGS))["revision"] == 1
