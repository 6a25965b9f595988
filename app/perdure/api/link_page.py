"""The page that an approver's link opens. It has no script and loads nothing."""

import base64
import hashlib
import json
from collections.abc import Iterable
from datetime import datetime
from html import escape

from fastapi.responses import HTMLResponse

from perdure.policy import votes
from perdure.records import Approval, Reassignment, Vote
from perdure.runs.wording.questions import MAY_REPEAT_A_WRITE, consequence, gate_line
from perdure.spec.gate import DecisionKind
from perdure.text import Json, digest

_STYLE = """
:root{color-scheme:light dark;--line:#8885;--soft:#8882}
body{font:17px/1.45 system-ui,sans-serif;max-width:36rem;margin:0 auto;padding:1rem 1rem 3rem;overflow-wrap:anywhere}
h1{font-size:1.45rem;margin:.2rem 0 .8rem}h2{font-size:1rem;margin:1.4rem 0 .4rem}
dl{margin:0;border:1px solid var(--line);border-radius:.6rem;padding:.2rem .8rem .7rem}
dt{margin-top:.5rem;opacity:.75;font-size:.85rem}dd{margin:0;white-space:pre-wrap}
.code dd{font:15px/1.4 ui-monospace,monospace}.quiet{opacity:.75;font-size:.9rem}
.notice{background:var(--soft);border-left:.3rem solid #d98e04;border-radius:.3rem;padding:.7rem .8rem}
label{display:block;margin:1.4rem 0 .3rem}
textarea,button{box-sizing:border-box;width:100%;font:inherit;padding:.8rem;border-radius:.6rem;border:1px solid var(--line)}
button{margin-top:.7rem;font-weight:600;background:var(--soft);color:inherit;cursor:pointer}
button.suggested{background:#17703a;border-color:#17703a;color:#fff}
"""  # noqa: E501
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "X-Robots-Tag": "noindex",
}
_HEADINGS = {
    "tool_call": "Approve this call of {}?",
    "changed_tool": "Approve this call of {}?",
    "input": "A question for you",
}
_INPUT_BUTTONS: dict[DecisionKind, str] = {"respond": "Send this answer", "approve": "Yes", "reject": "No"}
_CALL_BUTTONS: dict[DecisionKind, str] = {
    "approve": "Approve",
    "reject": "Reject",
    "respond": "Don't run it; send my message as its result",
}
_VOTED = {"approve": "approved", "edit": "edited and approved", "reject": "rejected", "respond": "answered"}


def refusal_page(message: str, status: int) -> HTMLResponse:
    return _page("Nothing to decide here", f"<p>{_text(message)}</p>", status)


def approval_page(approval: Approval, approver: str, notice: str | None = None, status: int = 200) -> HTMLResponse:
    has_voted, is_open = votes.has_voted(approval, approver), approval.status == "pending"
    wording = MAY_REPEAT_A_WRITE.get(approval.kind)
    edited = "Someone has edited this call since it was asked for. The arguments below are the ones that count."
    question = wording.question if wording and is_open else None
    notices = [notice, question, approval.reason, edited if approval.proposed_arguments is not None else None]
    facts = {
        "Tool": approval.tool,
        "Agent": approval.agent,
        "Started by": approval.requested_by,
        "User": approval.user_id,
        "Asked": _time(approval.created_at),
        "Expires": approval.expires_at and _time(approval.expires_at),
    }
    parts = [
        *(f'<p class="notice" role="status">{_text(each)}</p>' for each in notices if each),
        # The summary was written for the arguments as they were first asked for.
        f"<p>{_text(approval.summary)}</p>" if approval.summary and approval.proposed_arguments is None else "",
        _arguments("Question" if approval.kind == "input" else "Arguments", approval.arguments),
        _arguments("Before the edit", approval.proposed_arguments) if approval.proposed_arguments is not None else "",
        f"<h2>Votes</h2><ul>{''.join(_vote(approval, v) for v in approval.votes)}</ul>" if approval.votes else "",
        _listed("Who must approve", map(gate_line, approval.progress) if is_open else ()),
        _listed("Reassigned", map(_reassignment, approval.reassignments)),
        _listed("Comments", (f"{c.principal}, {_time(c.at)}: {c.text}" for c in approval.comments if c.text)),
        _form(approval, approver, has_voted) if is_open else "",
        f"<h2>Details</h2><dl>{_pairs({name: value for name, value in facts.items() if value})}</dl>",
    ]
    return _page(_heading(approval, has_voted), "\n".join(filter(None, parts)), status)


def _heading(approval: Approval, has_voted: bool) -> str:
    wording = MAY_REPEAT_A_WRITE.get(approval.kind)
    if wording and approval.decision:
        return f"Answered. {consequence(approval.kind, approval.decision)}"
    if approval.status != "pending":
        return "Answered" if approval.decision == "respond" else approval.status.capitalize()
    if has_voted:
        return "Your vote is in; more are needed"
    if wording:
        return f"{wording.title}: {approval.tool or approval.agent}"
    return _HEADINGS[approval.kind].format(approval.tool)


def _page(heading: str, body: str, status: int) -> HTMLResponse:
    """The title says nothing of the call, since chat programs show it in previews."""
    return HTMLResponse(
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>Approval</title><style>{_STYLE}</style></head>\n"
        f"<body><main><h1>{_text(heading)}</h1>\n{body}\n</main></body></html>\n",
        status,
        _HEADERS,
    )


def _form(approval: Approval, approver: str, has_voted: bool) -> str:
    wording = MAY_REPEAT_A_WRITE.get(approval.kind)
    labels = wording.answers if wording else _INPUT_BUTTONS if approval.kind == "input" else _CALL_BUTTONS
    if has_voted:
        labels = {"reject": f"Withdraw my vote. {labels['reject']}"}
    styles = {} if wording else {"approve": ' class="suggested"'}
    buttons = "".join(
        f'<button name="decision" value="{decision}"{styles.get(decision, "")}>{label}</button>'
        for decision, label in labels.items()
        if decision in approval.decisions
    )
    return (
        f'<form method="post"><input type="hidden" name="shown" value="{digest(approval.arguments)}">'
        f'<label for="message">{"Your answer" if approval.kind == "input" else "Message (optional)"}</label>'
        f'<textarea id="message" name="message" rows="2"></textarea>{buttons}'
        f'<p class="quiet">You decide as {_text(approver)}.</p></form>'
    )


def _arguments(heading: str, arguments: Json) -> str:
    """As JSON, so that 5 and "5" differ and no value can pass for two."""
    shown = {name: json.dumps(value, ensure_ascii=False, indent=2) for name, value in arguments.items()}
    listed = f'<dl class="code">{_pairs(shown)}</dl>' if shown else "<p>None.</p>"
    return f"<h2>{heading}</h2>{listed}"


def _pairs(values: Json) -> str:
    return "".join(f"<dt>{_text(name)}</dt><dd>{_text(value)}</dd>" for name, value in values.items())


def _vote(approval: Approval, vote: Vote) -> str:
    chose = f"chose “{consequence(approval.kind, vote.decision)}”"
    did = chose if approval.kind in MAY_REPEAT_A_WRITE else _VOTED[vote.decision]
    voided = " (no longer counts)" if vote.voided else ""
    place = f" in place of {vote.in_place_of}" if vote.in_place_of else ""
    return f"<li>{_text(vote.principal)} {did}{_text(place)}, {_time(vote.at)}{voided}</li>"


def _reassignment(each: Reassignment) -> str:
    return f"By {each.by} to {each.to}, {_time(each.at)}" + (f": {each.reason}" if each.reason else "")


def _listed(heading: str, lines: Iterable[str]) -> str:
    items = "".join(f"<li>{_text(line)}</li>" for line in lines)
    return f"<h2>{heading}</h2><ul>{items}</ul>" if items else ""


def _time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC"


def _text(text: str) -> str:
    """Characters that can't be seen, or that reorder others, are shown as their JSON escapes."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in text)
    return escape(text)
