from tests.api.access import READERS, RUNNERS, Attempt, case


@case("roll_back_run", roles=RUNNERS, whole_tenant=True, other_user="not_found")
@case("preview_rollback", roles=READERS)
@case("get_run_actions", roles=READERS)
async def _(owner):
    return Attempt(run_id=(await owner.finished())["id"])
