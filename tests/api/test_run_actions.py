"""What `actions` says of a run is what the request itself then answers."""

from perdure import Agent
from tests.support import scripts
from tests.support.client import body_of
from tests.support.scripts import call, say, script


async def refusals(client, run, **params):
    """The codes by action. Each refusal is also asked for, to see that the request gets that very error."""
    actions = await client.read(f"/v1/runs/{run['id']}/actions", **params)
    for name, action in actions.items():
        if action and action["code"] not in (None, "nothing_to_do"):
            body = {"fork": params, "fork_with_result": params | {"result": "x"}}.get(name)
            refused = await client.post(f"/v1/runs/{run['id']}/{name.removesuffix('_with_result')}", json=body)
            assert refused.json()["error"] == {"code": action["code"], "message": action["message"]}
        assert not action or action["allowed"] == (action["code"] is None)
    return {name: action["code"] for name, action in actions.items() if action and action["code"]}


async def test_actions_follow_a_run_through_its_life(api, admin):
    run = await admin.parked(session_id="s")
    assert await refusals(admin, run) == {
        "retry": "nothing_to_do",
        "rollback": "run_not_ended",
        "fork": "run_not_ended",
    }
    await admin.post(f"/v1/runs/{run['id']}/cancel")
    assert await refusals(admin, run) == {"cancel": "nothing_to_do"}
    assert await refusals(await api.client("viewer", name="eve"), run) == {
        "cancel": "nothing_to_do",
        **dict.fromkeys(("retry", "rollback", "fork"), "forbidden"),
    }

    await admin.settled(await admin.start(script(say("Later")), session_id="s"))
    assert (await refusals(admin, run))["retry"] == "session_moved_on"
    body_of(await admin.post(f"/v1/runs/{run['id']}/fork"), 201)
    assert (await refusals(admin, run))["retry"] == "forked"
    rollback = await admin.settled(body_of(await admin.post(f"/v1/runs/{run['id']}/rollback"), 201))
    assert await refusals(admin, run) == {
        "cancel": "nothing_to_do",
        "retry": "rolled_back",
        "rollback": "nothing_to_do",
    }
    assert (await refusals(admin, rollback)).items() >= {"fork": "is_rollback", "rollback": "is_rollback"}.items()


async def test_a_fork_is_judged_step_by_step(admin):
    run = await admin.parked(input=script(call("refund", order="A", amount=1), say("Done")))
    await admin.post(f"/v1/approvals/{run['approvals'][0]['id']}/decision", json={"decision": "approve"})
    await admin.settled(run)
    ended = dict.fromkeys(("cancel", "retry"), "nothing_to_do")
    assert await refusals(admin, run, from_step=1) == ended | {"fork_with_result": "invalid_request"}
    assert await refusals(admin, run, from_step=2) == ended
    assert (await refusals(admin, run, from_step=9))["fork"] == "invalid_request"

    await admin.post(f"/v1/runs/{run['id']}/rollback")
    assert "fork" not in await refusals(admin, run, from_step=2)
    assert (await refusals(admin, run, from_step=3))["fork"] == "rolled_back"


async def test_the_library_says_it_too(database_url):
    async with Agent(model=scripts.model, database_url=database_url) as agent:
        run = await agent.run(script(say("Done")))
        actions = await agent.actions(run.id, from_step=1)
    assert (actions.fork.allowed, actions.retry.code) == (True, "nothing_to_do")
    assert "can't be given a result" in actions.fork_with_result.message
