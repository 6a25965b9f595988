"""Sends messages to people, through Apprise."""

import asyncio
import logging
from urllib.parse import quote

import apprise

from perdure import threads
from perdure.approvers import store as directory
from perdure.db.database import Database
from perdure.errors import ConfigError
from perdure.records import Approval
from perdure.runs import approvals
from perdure.spec.webhooks import EMAIL, NotificationSpec
from perdure.text import Json
from perdure.webhooks import links
from perdure.webhooks.message_text import Message, compose
from perdure.webhooks.records import Outcome

_TIMEOUT_SECONDS = 60

# Apprise's log repeats URLs and responses, which hold credentials.
logging.getLogger("apprise").propagate = False


def service_of(spec: NotificationSpec, email: str = "someone@example.com") -> apprise.NotifyBase:
    asset = apprise.AppriseAsset(app_id="Perdure", app_desc="Perdure", async_mode=False, http_redirects=False)
    url = spec.url.get_secret_value()
    service = apprise.Apprise.instantiate(
        url.replace(EMAIL, quote(email, safe="")) if spec.directory else url, asset=asset
    )
    if service is None:
        raise ConfigError("Apprise can't use this `url`; try it with `apprise -v --dry-run URL`")
    return service


async def send(database: Database, spec: NotificationSpec, payload: Json) -> Outcome:
    data, link = payload["data"], None
    name, email = spec.approver, ""
    if spec.directory:
        approver = await directory.find(database, data["tenant"], data.get("recipient", ""))
        if not (approver and approver.email):
            return Outcome(error="Its recipient no longer has an address in the directory", is_final=True)
        name, email = approver.name, approver.email
    if name and data.get("status") == "pending":
        expires = int(database.now.timestamp() + spec.link_expires_in)
        mailbox = links.mailbox_of(email) if email else None
        claims = links.Link(data["tenant"], data["approval_id"], name, expires, spec.roles, mailbox)
        link = links.url_of(database.settings, claims)
    message = compose(payload, link, await _approval_of(database, data))
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            accepted = await threads.call(_notify, spec, email, message)
    except TimeoutError:
        return Outcome(error="The service did not answer in time")
    return Outcome(error=None if accepted else "The service refused the message, or could not be reached")


async def _approval_of(database: Database, data: Json) -> Approval | None:
    """An event has only its own vote, and a message names all of them."""
    ids = [data["approval_id"]] if "approval_id" in data else []
    return next(iter((await approvals.by_id(database, data["tenant"], ids)).values()), None)


def _notify(spec: NotificationSpec, email: str, message: Message) -> bool:
    notifier, service = apprise.Apprise(), service_of(spec, email)
    notifier.add(service)
    if service.secure_protocol and "workflows" in service.secure_protocol:  # Teams
        return bool(notifier.notify(message.as_markdown(), message.title, body_format=apprise.NotifyFormat.MARKDOWN))
    return bool(notifier.notify(message.as_text(), message.title, body_format=apprise.NotifyFormat.TEXT))
