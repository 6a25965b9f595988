from tests.api.access import ADMINS, READERS, Attempt, case


@case("get_limits", roles=READERS, strangers="unlisted", whole_tenant=True)
async def _(owner):
    await (await owner.api.client()).put("/v1/limits", json={"max_queued": 987_654})
    return Attempt(shows="987654")


@case("set_limits", roles=ADMINS, strangers="served", whole_tenant=True)
async def _(owner):
    return Attempt(json={"max_queued": 1000})
