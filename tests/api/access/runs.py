from tests.api.access import APPROVERS, READERS, RUNNERS, Attempt, case


@case("create_run", roles=RUNNERS, strangers="served", other_user="forbidden")
async def _(owner):
    return Attempt(json={"agent": "main", "input": "Hello", "user_id": "u1"})


@case("list_runs", roles=READERS, strangers="unlisted")
async def _(owner):
    return Attempt(shows=(await owner.finished())["id"], params={"user_id": "u1"})


@case("get_run", roles=READERS)
@case("list_steps", roles=READERS)
@case("stream_events", roles=READERS)
async def _(owner):
    return Attempt(run_id=(await owner.finished())["id"])


@case("cancel_run", roles=RUNNERS)
async def _(owner):
    return Attempt(run_id=(await owner.client.parked())["id"])


@case("resume_run", roles=APPROVERS)
async def _(owner):
    run = await owner.client.parked()
    return Attempt(run_id=run["id"], json={"decisions": {run["approvals"][0]["id"]: True}})


@case("list_approvals", roles=READERS, strangers="unlisted")
async def _(owner):
    return Attempt(shows=(await owner.client.parked())["approvals"][0]["id"])


@case("get_approval", roles=READERS)
async def _(owner):
    return Attempt(approval_id=(await owner.client.parked())["approvals"][0]["id"])


@case("decide_approval", roles=APPROVERS)
async def _(owner):
    return Attempt(approval_id=(await owner.client.parked())["approvals"][0]["id"], json={"decision": "approve"})
