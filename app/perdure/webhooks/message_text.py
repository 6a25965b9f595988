"""Words an event as a message to a person, in a size and a form that mail, Slack and Teams all take."""

import json
import re
from dataclasses import dataclass
from datetime import datetime

from perdure.records import Approval, OutcomeText
from perdure.runs.wording import decisions
from perdure.runs.wording.decisions import Ballot
from perdure.runs.wording.questions import KINDS, headline
from perdure.text import Json, dumps, printable, shortened

_MAX_TITLE_CHARS = 150
"""Slack's limit for a header block."""
_MAX_BODY_CHARS = 3000
"""Slack's limit for a section block."""
_MAX_BODY_BYTES = 20_000
"""Teams refuses a message of over 28 KB, and the card around the body needs some of that."""
_VALUE_CHARS = (500, 300, 150, 80, 40, 10)
_LINK_TEXT = "Review and decide"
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
# Some services read markup even in plain text. What a model wrote must not mention a channel, make a link, or call
# one of the date functions of a Teams card.
_LOOKALIKES = str.maketrans("<>", "\u2039\u203a")
_GAPS = re.compile(
    r"(?<=:)(?=//)|(?<=\])(?=\()|(?<=\{)(?=\{)|(?<=@)(?<![A-Za-z0-9]@)|(?<=@)(?=everyone|here|channel|all\b)"
)
_MARKDOWN = re.compile(r"[\\`*\[\]~&]|(?<![^\W_])_|_(?![^\W_])")


@dataclass(frozen=True)
class Message:
    title: str
    link: str | None
    """It comes first, since some services cut a long body short."""
    lines: list[str]

    def as_text(self) -> str:
        return "\n".join([f"{_LINK_TEXT}: {self.link}", "", *self.lines] if self.link else self.lines)

    def as_markdown(self) -> str:
        """A card in Teams needs a blank line for a break, and makes a link only of one that is marked as such."""
        link = [f"[{_LINK_TEXT}]({self.link})"] if self.link else []
        return "\n\n".join([*link, *(_MARKDOWN.sub(r"\\\g<0>", line) for line in self.lines)])

    def fits(self) -> bool:
        as_slack_counts = self.as_text().replace("&", "&amp;")
        return len(as_slack_counts) <= _MAX_BODY_CHARS and len(json.dumps(self.as_markdown())) <= _MAX_BODY_BYTES


def compose(payload: Json, link: str | None, approval: Approval | None = None) -> Message:
    """`approval` is the event's, as it is now, if it still exists."""
    data = payload["data"]
    has_ended = data.get("status") not in (None, "pending")
    outcome = approval.outcome if approval and has_ended else None
    title = shortened(_inert(_title(payload["type"], data, outcome), 500), _MAX_TITLE_CHARS)
    facts = {name: value for name, value in _facts(payload, approval, outcome).items() if value}
    for limit in _VALUE_CHARS:
        message = Message(title, link, [f"{name}: {_inert(value, limit)}" for name, value in facts.items()])
        if message.fits():
            break
    return message


def _title(event: str, data: Json, outcome: OutcomeText | None) -> str:
    subject = data["agent"] if data.get("kind") == "input" else data.get("tool") or data["agent"]
    if event == "approval.decided":
        return f"{(outcome or decisions.result_of(data['kind'], data['decision'])).label}: {subject}"
    if data.get("status") == "pending" and (warning := headline(data["kind"], subject)):
        return warning
    if event == "approval.voted" and (data["vote"] or {}).get("decision") == "edit":
        return f"Edited, so it needs new votes: {subject}"
    if event == "approval.requested" and data["kind"] != "tool_call":
        return f"{KINDS[data['kind']].title}: {subject}"
    return f"{_TITLES.get(event, event.replace('.', ' ').capitalize())}: {subject}"


def _facts(payload: Json, approval: Approval | None, outcome: OutcomeText | None) -> Json:
    data = payload["data"]
    vote, handed, comment = (data.get(name) or {} for name in ("vote", "reassignment", "comment"))
    is_pending, ballot = data.get("status") == "pending", None
    if approval:  # the message may be late, and tells only of the votes up to its event
        at, whole = datetime.fromisoformat(payload["timestamp"]), Ballot.of(approval)
        ballot = Ballot(whole.kind, whole.status, [each for each in whole.votes if each.at <= at], whole.asked)
    has_vote = ballot and ballot.votes and vote and is_pending
    return {
        "Warning": _Whole(KINDS[data["kind"]].question or "") if is_pending else None,
        "Outcome": outcome and outcome.text,
        "Vote": ballot and has_vote and decisions.vote_texts(ballot)[-1],
        "Edited": ballot and is_pending and not vote and " ".join(decisions.edits_of(ballot)),
        "Message": vote.get("message"),
        "Summary": data.get("summary"),
        "Note": data.get("reason"),
        "Arguments": data.get("arguments"),
        "Stage": data.get("stage") and ", ".join([str(data["stage"]), *data["gate_names"]]),
        "Reassigned": handed and f"by {handed['by']} to {handed['to']}",
        "Reason": handed.get("reason"),
        "Comment": comment and f"{comment['principal']}: {comment['text']}",
        "Error": (data.get("error") or {}).get("message"),
        "Expires": is_pending and data["expires_at"] and _Whole(_time(data["expires_at"])),
        "Agent": data["agent"],
        "Started by": data.get("requested_by"),
        "User": data.get("user_id"),
        "Tenant": data["tenant"],
        "Approval": _Whole(data.get("approval_id", "")),
        "Run": _Whole(data["run_id"]),
    }


class _Whole(str):
    """Text that is short already, and of no use if it is cut."""


def _time(written: str) -> str:
    return f"{datetime.fromisoformat(written):%Y-%m-%d %H:%M} UTC"


def _inert(value: object, limit: int) -> str:
    if isinstance(value, _Whole):
        return value
    if isinstance(value, dict) and len(dumps(value)) > limit:  # a long memo must not push the amount out
        each = max(limit // len(value), 30)
        value = {name: shortened(item, each) if isinstance(item, str) else item for name, item in value.items()}
        limit *= 2
    text = shortened(value if isinstance(value, str) else dumps(value), limit)
    return _GAPS.sub(" ", printable(" ".join(text.split()))).translate(_LOOKALIKES)
