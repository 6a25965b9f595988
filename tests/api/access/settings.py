from tests.api.access import ADMINS, READERS, Attempt, case
from tests.support.client import body_of

SETTINGS = {"instructions": "Sign as Okapi Ltd."}


@case("set_settings", roles=ADMINS, strangers="served", whole_tenant=True)
async def _(owner):
    return Attempt(name="main", json={"vars": {"limit": 5}})


@case("test_settings", roles=ADMINS, strangers="served", whole_tenant=True)
async def _(owner):
    return Attempt(name="main", json={"tool": "refund", "arguments": {"order": "A-1", "amount": 5}})


@case("get_settings", roles=READERS, strangers="unlisted", whole_tenant=True)
@case("list_settings_revisions", roles=READERS, strangers="unlisted", whole_tenant=True)
async def _(owner):
    admin = await owner.api.client(name="policy-admin")
    body_of(await admin.put("/v1/agents/main/settings", json=SETTINGS))
    return Attempt(name="main", shows="Okapi")


@case("get_settings_options", roles=READERS, strangers="served", whole_tenant=True)
async def _(owner):
    return Attempt(name="main")


@case("get_run_definition", roles=READERS, whole_tenant=True)
async def _(owner):
    return Attempt(run_id=(await owner.client.start())["id"])
