from tests.api.access import READERS, Attempt, case


@case("get_database", roles=READERS, strangers="served")
async def _(owner):
    return Attempt()
