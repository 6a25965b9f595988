from tests.api.access import READERS, Attempt, case


@case("list_audit_entries", roles=READERS, strangers="unlisted")
@case("export_audit_entries", roles=READERS, strangers="unlisted")
async def _(owner):
    run = await owner.client.parked()
    return Attempt(shows=run["approvals"][0]["id"], params={"run_id": run["id"]})
