from perdure.ids import new_id
from tests.api.access import ADMINS, ANYONE, OPERATOR, READERS, Attempt, case
from tests.support.client import body_of


@case("sign_in", roles=ANYONE, strangers="unlisted")
async def _(owner):
    return Attempt(shows='"u1"')


@case("create_signin_link", roles=ANYONE, strangers="served")
async def _(owner):
    return Attempt()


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


async def stored_secret(owner):
    secret = (await owner.api.client()).put(f"/v1/secrets/tool/{new_id('crm')}", json={"value": "hunter2"})
    return body_of(await secret)["name"]


@case("list_secrets", roles=ADMINS, strangers="unlisted", whole_tenant=True)
async def _(owner):
    return Attempt(shows=await stored_secret(owner))


@case("delete_secret", roles=ADMINS, whole_tenant=True)
async def _(owner):
    return Attempt(kind="tool", name=await stored_secret(owner))


@case("set_secret", roles=ADMINS, strangers="served", whole_tenant=True)
async def _(owner):
    return Attempt(kind="tool", name="erp", json={"value": "hunter2"})


@case("create_tenant", roles=OPERATOR)
async def _(owner):
    return Attempt(json={"name": new_id("customer")})


@case("list_tenants", roles=OPERATOR)
async def _(owner):
    return Attempt()


async def customer(owner):
    return (await owner.api.client(tenant=new_id("customer"))).key


@case("get_tenant", roles=OPERATOR)
@case("suspend_tenant", roles=OPERATOR)
@case("resume_tenant", roles=OPERATOR)
@case("list_tenant_keys", roles=OPERATOR)
@case("revoke_tenant_key", roles=OPERATOR)
async def _(owner):
    key = await customer(owner)
    await owner.api.client(tenant=key.tenant)  # the last admin key can't be revoked
    return Attempt(tenant=key.tenant, key_id=key.id)


@case("set_ceilings", roles=OPERATOR)
async def _(owner):
    return Attempt(tenant=(await customer(owner)).tenant, json={"max_running": 1})


@case("create_tenant_key", roles=OPERATOR)
async def _(owner):
    return Attempt(tenant=(await customer(owner)).tenant, json={"name": "ann", "roles": ["admin"]})
