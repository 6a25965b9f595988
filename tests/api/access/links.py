from perdure.spec.webhooks import NotificationSpec
from perdure.text import digest
from perdure.webhooks import links
from tests.api.access import Attempt, case
from tests.api.access.webhooks import with_secret_key


async def _linked(owner):
    runtime, settings = owner.api.runtime, with_secret_key(owner)
    # Only the routes see this config, so no message is sent.
    runtime.config = runtime.config.model_copy(
        update={"notifications": (NotificationSpec(url="unused://", approver="ann"),)}
    )
    [approval] = (await owner.client.parked())["approvals"]
    return links.token_of(settings, links.Link("acme", approval["id"], "ann", 2**33)), approval


@case("open_link", roles=None)
async def _(owner):
    return Attempt(token=(await _linked(owner))[0])


@case("decide_by_link", roles=None)
async def _(owner):
    token, approval = await _linked(owner)
    return Attempt(token=token, files={"decision": (None, "approve"), "shown": (None, digest(approval["arguments"]))})
