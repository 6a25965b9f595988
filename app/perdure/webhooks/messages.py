"""Messages to people, through Apprise."""

import asyncio
import logging
import re
from datetime import datetime
from urllib.parse import quote

import apprise

from perdure import threads
from perdure.approvers import store as directory
from perdure.db.database import Database
from perdure.errors import ConfigError
from perdure.runs.wording.questions import MAY_REPEAT_A_WRITE, consequence
from perdure.spec.webhooks import EMAIL, NotificationSpec
from perdure.text import Json, dumps, printable, shortened
from perdure.webhooks import links
from perdure.webhooks.records import Outcome

_TIMEOUT_SECONDS = 60
_TITLES = {
    "approval.requested": "Approval needed",
    "approval.escalated": "Approval escalated",
    "approval.stage_opened": "Approval needed",
    "approval.reassigned": "Approval reassigned",
    "approval.commented": "Comment on an approval",
    "approval.voted": "Vote cast",
    "approval.expired": "Approval expired",
    "approval.cancelled": "Approval withdrawn",
}
# Some services read markup even in plain text. What a model wrote must not mention a channel or make a link.
_LOOKALIKES = str.maketrans("<>", "\u2039\u203a")
_GAPS = re.compile(r"(?<=:)(?=//)|(?<=\])(?=\()|(?<=@)(?<![A-Za-z0-9]@)|(?<=@)(?=everyone|here|channel|all\b)")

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
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            accepted = await threads.call(_notify, spec, email, *compose(payload, link))
    except TimeoutError:
        return Outcome(error="The service did not answer in time")
    return Outcome(error=None if accepted else "The service refused the message, or could not be reached")


def _notify(spec: NotificationSpec, email: str, title: str, body: str) -> bool:
    notifier = apprise.Apprise()
    notifier.add(service_of(spec, email))
    return bool(notifier.notify(body, title, body_format=apprise.NotifyFormat.TEXT))


def compose(payload: Json, link: str | None) -> tuple[str, str]:
    """A title and a body. The link comes first, since some services cut a long body short."""
    event, data = payload["type"], payload["data"]
    what = f"Approval {data['status']}" if event == "approval.decided" else event.replace(".", " ").capitalize()
    heading, question = _TITLES.get(event, what), None
    if wording := MAY_REPEAT_A_WRITE.get(data.get("kind", "")):
        # "Approval needed" would invite a yes, and here a yes runs the call again.
        stage = event.removeprefix("approval.")
        heading = wording.title if stage in ("requested", "stage_opened") else f"{wording.title}, {stage}"
        question = wording.question if data.get("status") == "pending" else None
    vote, handed, comment = (data.get(name) or {} for name in ("vote", "reassignment", "comment"))
    voter = vote and " in place of ".join(filter(None, [vote["principal"], vote.get("in_place_of")]))
    expires = data.get("status") == "pending" and data.get("expires_at")
    facts = {
        "Question": question,
        "Summary": data.get("summary"),
        "Note": data.get("reason"),
        "Arguments": data.get("arguments"),
        "Vote": vote and f"{consequence(data.get('kind'), vote['decision'])}, by {voter}",
        "Stage": data.get("stage") and ", ".join([str(data["stage"]), *data["gate_names"]]),
        "Reassigned": handed and f"by {handed['by']} to {handed['to']}",
        "Reason": handed.get("reason"),
        "Comment": comment and f"{comment['principal']}: {comment['text']}",
        "Error": (data.get("error") or {}).get("message"),
        "Expires": expires and f"{datetime.fromisoformat(expires):%Y-%m-%d %H:%M} UTC",
        "Agent": data["agent"],
        "Started by": data.get("requested_by"),
        "User": data.get("user_id"),
        "Tenant": data["tenant"],
        "Approval": data.get("approval_id"),
        "Run": data["run_id"],
    }
    lines = [f"{name}: {_inert(value)}" for name, value in facts.items() if value]
    title = f"{heading}: {_inert(data.get('tool') or data['agent'])}"
    return title, "\n".join([f"Review and decide: {link}", "", *lines] if link else lines)


def _inert(value: object) -> str:
    text = shortened(value if isinstance(value, str) else dumps(value), 500)
    return _GAPS.sub(" ", printable(" ".join(text.split()))).translate(_LOOKALIKES)
