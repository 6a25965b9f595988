from tests.api.access import READERS, RUNNERS, Attempt, case
from tests.support.client import body_of

YEARLY = {"agent": "main", "input": "Hello", "cron": "@yearly"}


async def made(owner):
    return body_of(await owner.client.post("/v1/schedules", json=YEARLY), 201)["id"]


@case("create_schedule", roles=RUNNERS, strangers="served")
async def _(owner):
    return Attempt(json=YEARLY)


@case("list_schedules", roles=READERS, strangers="unlisted")
async def _(owner):
    return Attempt(shows=await made(owner))


@case("get_schedule", roles=READERS)
@case("pause_schedule", roles=RUNNERS)
@case("resume_schedule", roles=RUNNERS)
@case("delete_schedule", roles=RUNNERS)
async def _(owner):
    return Attempt(schedule_id=await made(owner))


@case("update_schedule", roles=RUNNERS)
async def _(owner):
    return Attempt(schedule_id=await made(owner), json={"input": "Goodbye"})
