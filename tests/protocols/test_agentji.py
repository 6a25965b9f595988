"""The requests that a page written for agentji makes."""

import json

import pytest

from perdure.api.chat.default_agent import set_default_agent
from perdure.errors import ConfigError
from tests.api.support import REFUND, on_sqlite
from tests.support.scripts import call, say, script

pytestmark = on_sqlite
NOTES = [{"key": "notes", "description": "What was found."}]


async def send(chat, text, **body):
    body["messages"] = [{"role": "user", "content": text}]
    return await chat.http.post("/v1/chat/completions", json=body, headers={"X-Agentji-Session-Id": "s1"})


async def events_of(chat, response, **options):
    stream = await chat.http.get(f"/v1/events/{response.headers['x-agentji-run-id']}", **options)
    *events, last = [line.removeprefix("data: ") for line in stream.text.splitlines() if line.startswith("data: ")]
    assert last == "[DONE]"
    return list(map(json.loads, events))


async def test_a_chat_its_events_and_its_sessions_end(chats):
    others = {"finder": {"outputs": NOTES}, "writer": {"inputs": NOTES}}
    chat = await chats(agents=list(others), others=others)
    delegated = [call("call_agent", agent=name, prompt="Found.") for name in others]
    response = await send(chat, script(call("lookup", order="A-1"), *delegated, say("Done.")), stream=True)
    events, run_id = await events_of(chat, response), response.headers["x-run-id"]
    own = [event for event in events if event["run_id"] == run_id]
    turn = ["llm_call", "llm_response", "tool_call", "tool_result"]
    assert [event["event"] for event in own] == ["run_start", *turn * 3, *turn[:2], "run_end"]
    assert (own[3]["tool"], own[3]["args"]) == ("lookup", {"order": "A-1"})
    assert (own[4]["error"], own[4]["result_preview"]) == (False, "order A-1 was delivered")
    assert (own[-1]["response_preview"], own[-1]["iterations"]) == ("Done.", 4)
    handed = [(event["event"], event["agent"], ":" in event["run_id"]) for event in events if "key" in event]
    assert handed == [("context_write", "finder", True), ("context_read", "writer", True)]
    later = await events_of(chat, response, headers={"Last-Event-ID": "5"})
    assert 0 < len(later) < len(events) and later == events[-len(later) :]
    assert (await chat.http.post(f"/v1/cancel/{run_id}")).json() == {"cancelled": None}
    assert (await chat.http.post("/v1/sessions/s1/end")).json()["session_id"] == "s1"


async def test_a_cancel_and_a_limit_both_end_the_events(chats):
    chat = await chats(max_iterations=1)
    parked = await send(chat, REFUND)
    run_id = parked.headers["x-agentji-run-id"]
    assert (await chat.http.post(f"/v1/cancel/{run_id}")).json() == {"cancelled": run_id}
    assert (await events_of(chat, parked))[-1]["status"] == "cancelled"
    endless = await send(chat, script(call("lookup", order="A-1")))
    assert [event["event"] for event in await events_of(chat, endless)][-2:] == ["run_limit", "run_end"]


async def test_the_pipeline_and_the_default_agent(chats):
    chat = await chats(others={"painter": {"accepted_inputs": ["text", "image"]}})
    pipeline = await chat.http.read("/v1/pipeline")
    assert (pipeline["default_agent"], pipeline["stateful"], pipeline["improvement_enabled"]) == ("main", True, False)
    assert pipeline["agents"]["painter"]["accepted_inputs"] == ["text", "image"]
    with pytest.raises(ConfigError, match="Did you mean 'painter'"):
        set_default_agent(chat.api.app, chat.api.runtime, "paintr")
    set_default_agent(chat.api.app, chat.api.runtime, "painter")
    for body, agent in [({}, "painter"), ({"model": "gpt-4o"}, "painter"), ({"model": "x", "agent": "main"}, "main")]:
        assert (await send(chat, "Hi", **body)).json()["model"] == agent
