from tests.api.access import ADMINS, ANYONE, READERS, Attempt, case
from tests.support.client import body_of


@case("sign_in", roles=ANYONE, strangers="unlisted")
async def _(owner):
    return Attempt(shows='"u1"')


@case("sign_out", roles=ANYONE, strangers="served")
async def _(owner):
    return Attempt()


async def spare_key(owner):
    return (await owner.api.client("viewer", user="u1")).key.id


@case("create_key", roles=ADMINS, strangers="served", other_user="forbidden")
async def _(owner):
    return Attempt(json={"name": "admin", "roles": ["viewer"], "user_id": "u1"})


@case("list_keys", roles=ADMINS, strangers="unlisted")
async def _(owner):
    return Attempt(shows=await spare_key(owner))


@case("get_key", roles=ADMINS)
@case("revoke_key", roles=ADMINS)
async def _(owner):
    return Attempt(key_id=await spare_key(owner))


@case("expire_key", roles=ADMINS)
async def _(owner):
    return Attempt(key_id=await spare_key(owner), json={"expires_in": "1h"})


@case("create_token", roles=READERS, strangers="served", other_user="forbidden")
async def _(owner):
    return Attempt(json={"user_id": "u1"})


@case("revoke_token", roles=ADMINS)
async def _(owner):
    return Attempt(token_id=body_of(await owner.client.post("/v1/tokens", json={"user_id": "u1"}), 201)["id"])
