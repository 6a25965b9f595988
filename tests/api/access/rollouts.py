from tests.api.access import OPERATOR, Attempt, case


@case("list_rollouts", roles=OPERATOR)
async def _(owner):
    return Attempt()


@case("get_rollout", roles=OPERATOR)
async def _(owner):
    return Attempt(agent="main")


@case("set_rollout", roles=OPERATOR)
async def _(owner):
    return Attempt(agent="main", json={"weights": {"next": 0}})
