from tests.api.access import ANYONE, READERS, Attempt, case


@case("get_health", roles=None, strangers="served")
@case("get_readiness", roles=None, strangers="served")
@case("list_agents", roles=READERS, strangers="served")
async def _(owner):
    return Attempt()


@case("get_me", roles=ANYONE, strangers="unlisted")
async def _(owner):
    return Attempt(shows='"u1"')
