from tests.api.access import READERS, RUNNERS, Attempt, case
from tests.support.client import body_of

FACT = {"user_id": "u1", "text": "Likes tea."}


async def remembered(owner):
    return body_of(await owner.client.post("/v1/memories", json=FACT), 201)["id"]


@case("list_memories", roles=READERS, strangers="unlisted")
async def _(owner):
    return Attempt(shows=await remembered(owner), params={"user_id": "u1"})


@case("add_memory", roles=RUNNERS, strangers="served", other_user="forbidden")
async def _(owner):
    return Attempt(json=FACT | {"app_id": "other"})


@case("forget_memories", roles=RUNNERS, strangers="unlisted", other_user="forbidden")
async def _(owner):
    await owner.client.post("/v1/memories", json=FACT | {"app_id": "forgetful"})
    return Attempt(shows='"deleted":1', params={"user_id": "u1", "app_id": "forgetful"})


@case("delete_memory", roles=RUNNERS)
async def _(owner):
    return Attempt(memory_id=await remembered(owner))
