from tests.api.access import RUNNERS, Attempt, case


@case("send_signal", roles=RUNNERS)
async def _(owner):
    run = await owner.client.parked()
    return Attempt(run_id=run["id"], name="shipped", json={"parcel": 1})
