"""A backend behind MCP gets each tenant's credential, and its writes are looked up, waited for and undone."""

import json
from itertools import pairwise

import pytest

from perdure import flow
from perdure.errors import ConfigError
from perdure.spec.loader import load_config
from perdure.tenants import secrets
from tests.support.engine import OPS, person, results_of
from tests.support.scripts import call, script
from tests.tools.mcp.support import listed, text

RIVAL = person(tenant="rival")
KEYS = {"headers": {"Authorization": "Bearer ${secret:desk}"}, "list_headers": {"authorization": "Bearer list"}}


async def start(engines, desk, spec=None, **entry):
    config = {"mcps": [desk.entry | entry]}
    return await engines.start(config=config, settings={"secret_key": "k" * 32}, **{"mcps": ["desk"], **(spec or {})})


async def put(engine, who, value):
    await engine.database.transact(secrets.put, engine.database.settings, who, "tool", "desk", value)


async def until_parked(engine, run):
    run = await engine.until(run.id, lambda run: any(reason.kind == "outage" for reason in run.waiting_for))
    assert run.waiting_for[0].service == "MCP server desk"


async def test_each_credential_has_its_own_session_and_never_changes_the_list(engines, desk):
    desk.pages_by_key["Bearer key-of-acme"] = {None: {"tools": [listed("file"), listed("private")]}}
    engine = await start(engines, desk, send_context=True, prefix="desk_", **KEYS)
    await put(engine, OPS, "key-of-acme")
    await put(engine, RIVAL, "key-of-rival")
    run = await engine.run(call("desk_file"), user_id="ann")
    await engine.run(call("desk_file"), who=RIVAL)
    [refused] = results_of(await engine.run(call("desk_file"), who=person(tenant="other")))
    assert "needs the secret 'desk'" in refused
    assert [sent["key"] for sent in desk.calls] == ["Bearer key-of-acme", "Bearer key-of-rival"]
    assert len({desk.listings[0][0], *(sent["session"] for sent in desk.calls)}) == 3
    context = desk.calls[0]["_meta"]["perdure/context"]
    assert (context["tenant"], context["user_id"], context["run_id"]) == ("acme", "ann", run.id)
    assert [tool.name for tool in engine.runtime.agent("main").definition.tools] == ["desk_file", "desk_close"]


async def test_a_changed_secret_gets_a_new_session(engines, desk):
    engine = await start(engines, desk, **KEYS)
    for value in ("old", "old", "new"):
        await put(engine, OPS, value)
        await engine.run(call("file"))
    assert [sent["key"] for sent in desk.calls] == ["Bearer old", "Bearer old", "Bearer new"]
    first, second, third = (sent["session"] for sent in desk.calls)
    assert first == second != third


async def test_a_call_waits_parked_while_the_server_is_down(engines, desk):
    engine = await start(engines, desk, retry_for="1h")
    desk.is_up = False
    await until_parked(engine, run := await engine.submit(call("file")))
    desk.is_up = True
    assert results_of(await engine.ended(run.id)) == ["done"] and len(desk.calls) == 1


async def test_a_call_gives_up_after_retry_for(engines, desk):
    engine = await start(engines, desk, retry_for=0.3)
    desk.answer = 429, None
    [result] = results_of(await engine.ended((await engine.submit(call("file"))).id))
    assert "not back within its retry_for" in result


async def test_a_lost_answer_is_looked_up_once_the_server_is_back(engines, desk):
    engine = await start(engines, desk, retry_for="1h", reconcile={"file": "close"})
    desk.answers = {"file": (502, None), "close": (503, None)}
    await until_parked(engine, run := await engine.submit(call("file", case=7)))
    desk.answers["close"] = 200, {"result": text('{"happened": true, "result": "Filed."}')}
    assert "Filed." in results_of(await engine.ended(run.id))[0]
    filed, *lookups = desk.calls
    assert {sent["name"] for sent in lookups} == {"close"} and lookups[-1]["arguments"] == {"case": 7}
    assert lookups[-1]["_meta"]["perdure/context"] == filed["_meta"]["perdure/context"]


async def test_a_write_is_held_back_from_a_server_that_is_down_and_unknown_once_it_gets_a_503(engines, desk):
    engine = await start(engines, desk, retry_for="1h")
    await engine.ended((await engine.submit(call("close"))).id)  # the connection is open now
    desk.is_up, desk.answers = False, {"file": (503, None)}
    await until_parked(engine, run := await engine.submit(call("file")))
    assert not (await engine.get(run.id)).approvals
    desk.is_up = True
    run = await engine.until(run.id, lambda run: run.approvals)
    assert (run.approvals[0].kind, [sent["name"] for sent in desk.calls]) == ("unknown_outcome", ["close", "file"])


async def test_a_write_that_got_a_503_is_not_sent_again_if_it_happened(engines, desk):
    engine = await start(engines, desk, retry_for="1h", reconcile={"file": "close"})
    desk.answers = {"file": (503, None), "close": (200, {"result": text('{"happened": true, "result": "Filed."}')})}
    assert "Filed." in results_of(await engine.ended((await engine.submit(call("file"))).id))[0]
    assert [sent["name"] for sent in desk.calls] == ["file", "close"]


async def test_a_write_that_got_a_503_and_did_not_happen_is_sent_again_within_retry_for(engines, desk):
    engine = await start(engines, desk, retry_for=1.5, reconcile={"file": "close"})
    desk.answers = {"file": (503, None), "close": (200, {"result": text('{"happened": false}')})}
    [result] = results_of(await engine.ended((await engine.submit(call("file"))).id))
    names = [sent["name"] for sent in desk.calls]
    assert "not back within its retry_for" in result and names[:3] == ["file", "close", "file"]
    assert ("file", "file") not in pairwise(names)


async def test_a_compensation_gets_what_its_schema_names(engines, desk):
    async def workflow(input):
        await flow.tool("file", case=7, note="urgent")
        await flow.rollback()

    desk.offer(listed("file"), listed("close", properties={"case": {}, "result": {}}, additionalProperties=False))
    engine = await start(engines, desk, {"workflow": workflow}, compensate={"file": "close"})
    assert (await engine.ended((await engine.submit(call("file"))).id)).status == "completed"
    assert (desk.calls[1]["name"], desk.calls[1]["arguments"]) == ("close", {"case": 7, "result": "done"})


async def test_a_sub_agent_does_not_start_without_its_servers_tools(engines, desk):
    desk.is_up = False
    engine = await start(engines, desk, {"mcps": [], "agents": ["clerk"], "others": {"clerk": {"mcps": ["desk"]}}})
    [result] = results_of(await engine.run(call("call_agent", agent="clerk", prompt=script(call("file")))))
    assert "MCP server 'desk'" in result


def loaded(tmp_path, **config):
    (file := tmp_path / "perdure.yaml").write_text(json.dumps({"agents": {"a": {"model": "openai/m"}}, **config}))
    return load_config(file)


def test_desktop_clients_entries_are_read(tmp_path):
    erp = {"type": "http", "url": "https://erp.test", **KEYS}
    config = loaded(tmp_path, mcpServers={"erp": erp, "old": {"command": "x", "disabled": True}})
    assert [(server.name, server.uses_secrets) for server in config.mcps] == [("erp", True)]


@pytest.mark.parametrize(
    ("config", "why"),
    [
        ({"providers": {"p": {"api_key": "${secret:key}"}}}, "works only in"),
        ({"mcpServers": {"s": {"command": "x", "env": {"KEY": "${secret:key}"}}}}, "works only in"),
        ({"mcpServers": {"s": {"url": "https://s.test", "shared": True, **KEYS}}}, "can't be `shared`"),
        ({"mcpServers": {"s": {"url": "https://s.test", "headers": {"Key": "${secret: key}"}}}}, "no space"),
        ({"mcpServers": {"s": {"url": "https://s.test", "type": "sse"}}}, "SSE"),
        ({"mcpServers": {"s": {"command": "x", "reconcile": {"pay": "pay"}}}}, "another tool"),
    ],
)
def test_an_entry_that_could_not_work_is_refused(tmp_path, config, why):
    with pytest.raises(ConfigError, match=why):
        loaded(tmp_path, **config)
