from tests.api.access import OPERATOR, Attempt, case


@case("get_metrics", roles=OPERATOR)
@case("list_workers", roles=OPERATOR)
async def _(owner):
    return Attempt()
