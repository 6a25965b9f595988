from tests.api.access import READERS, Attempt, case


@case("stream_changes", roles=READERS, strangers="served")
async def _(owner):
    return Attempt(params={"follow": "false"}, shows="approvals")
