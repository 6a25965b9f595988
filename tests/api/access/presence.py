from tests.api.access import RUNNERS, Attempt, case


@case("leave_session", roles=RUNNERS)
@case("stay_in_session", roles=RUNNERS)
async def _(owner):
    return Attempt(session_id=(await owner.finished())["session_id"], params={"user_id": "u1"})
