"""The page that an approver's link opens. It has no script and loads nothing."""

import base64
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from html import escape

from fastapi.responses import HTMLResponse, RedirectResponse

from perdure.policy import votes
from perdure.records import Approval, Choice, StoryLine
from perdure.runs.wording.changes import changes_text
from perdure.runs.wording.questions import gate_line, headline
from perdure.spec.gate import DecisionKind
from perdure.text import Json, digest

_STYLE = """
:root{color-scheme:light dark;background:Canvas;color:CanvasText;--line:#8885;--soft:#8882}
body{font:17px/1.45 system-ui,sans-serif;max-width:36rem;margin:0 auto;padding:1rem 1rem 3rem;overflow-wrap:anywhere}
h1{font-size:1.45rem;margin:.2rem 0 .8rem}h2{font-size:1rem;margin:1.4rem 0 .4rem}
dl{margin:0;border:1px solid var(--line);border-radius:.6rem;padding:.2rem .8rem .7rem}
dt{margin-top:.5rem;opacity:.75;font-size:.85rem}dd{margin:0;white-space:pre-wrap}
.code dd{font:15px/1.4 ui-monospace,monospace}.quiet{opacity:.75;font-size:.9rem}
.notice{background:var(--soft);border-left:.3rem solid #d98e04;border-radius:.3rem;padding:.7rem .8rem}
label{display:block;margin:1.4rem 0 .3rem}
textarea,button{box-sizing:border-box;width:100%;font:inherit;padding:.8rem;border-radius:.6rem;border:1px solid var(--line)}
button{margin-top:.7rem;font-weight:600;background:var(--soft);color:inherit;cursor:pointer}
.help{margin:.25rem .1rem 0}a{color:inherit}blockquote{margin:0;white-space:pre-wrap;font-style:italic}
li{margin:.3rem 0}ol,ul{padding-left:1.3rem}input{width:1.3rem;height:1.3rem;margin:0 .6rem 0 0;vertical-align:-.25rem}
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


@dataclass(frozen=True)
class Visit:
    """Who has the page open, and what came of the form that they sent."""

    approver: str
    barred: Mapping[DecisionKind, str] = field(default_factory=dict)
    """The decisions that they can't make now, each with the reason."""
    refusal: str | None = None
    message: str = ""
    """What they had typed, so that a refusal doesn't lose it."""
    shown: str = ""
    """The digest of the arguments that their page had."""


def refusal_page(message: str, status: int) -> HTMLResponse:
    return _page("Nothing to decide here", f"<p>{_text(message)}</p>", status)


def see_again(token: str) -> RedirectResponse:
    """After a vote the browser fetches the link, so that reloading it sends nothing."""
    return RedirectResponse(f"./{token}", 303, _HEADERS)


def approval_page(approval: Approval, visit: Visit, status: int = 200) -> HTMLResponse:
    has_voted, is_open = votes.has_voted(approval, visit.approver), approval.status == "pending"
    is_question = approval.kind == "input"
    notices = [visit.refusal, approval.prompt.warning, _news(approval, visit)] if is_open else [visit.refusal]
    facts = {
        "Tool": None if is_question else approval.tool,
        "Agent": approval.agent,
        "Started by": approval.requested_by,
        "User": approval.user_id,
        "Asked": _time(approval.created_at),
        "Expires": is_open and approval.expires_at and _time(approval.expires_at),
    }
    schema = approval.parameters if is_question and is_open else None
    is_plain_question = is_question and approval.arguments.get("value") == approval.summary
    parts = [
        *map(_notice, filter(None, notices)),
        f"<p>{_text(approval.outcome.text)}</p>" if approval.votes or not is_open else "",
        f"<p>{_text(approval.summary)}</p>" if approval.summary else "",
        f'<p class="quiet">{_text(approval.reason)}</p>' if approval.reason else "",
        "" if is_plain_question else _arguments("Question" if is_question else "Arguments", approval.arguments),
        _arguments("The answer must fit this JSON Schema", schema) if schema else "",
        _listed("Who must approve", map(gate_line, approval.progress) if is_open else ()),
        _story(approval.story),
        _form(approval, visit, has_voted) if is_open else "",
        f"<h2>Details</h2><dl>{_pairs({name: value for name, value in facts.items() if value})}</dl>",
    ]
    return _page(_heading(approval, has_voted), "\n".join(filter(None, parts)), status)


def confirmation_page(approval: Approval, choice: Choice, visit: Visit) -> HTMLResponse:
    """The box must be ticked, so that a second tap on the same spot confirms nothing."""
    parts = [
        _notice(approval.prompt.warning or ""),
        f"<p>Nothing has been recorded yet. You chose <b>{_text(choice.label)}</b>. {_text(choice.help)}</p>",
        f"<blockquote>{_text(visit.message)}</blockquote>" if visit.message else "",
        _arguments(f"The call of {_text(approval.tool or approval.agent)}", approval.arguments),
        f'<form method="post">{_shown(approval)}<input type="hidden" name="message" value="{escape(visit.message)}">',
        f'<label><input type="checkbox" name="confirmed" value="{choice.decision}" required>I have checked</label>',
        f'<button name="decision" value="{choice.decision}">Confirm: {_text(choice.label)}</button></form>',
        '<p><a href="">Go back</a></p>',
    ]
    return _page("Are you sure?", "\n".join(parts), 200)


def _heading(approval: Approval, has_voted: bool) -> str:
    if approval.status != "pending":
        return approval.outcome.label
    if has_voted:
        return "Your vote is in; more are needed"
    if approval.kind == "input":
        return "A question for you"
    return headline(approval.kind, approval.tool or approval.agent) or f"Approve this call of {approval.tool}?"


def _news(approval: Approval, visit: Visit) -> str | None:
    """What has changed since the approver last looked, as far as their page or their last vote tells."""
    if (asked := approval.proposed_arguments) is None:
        return None
    since, before, current = "it was asked for", asked, asked
    versions = {digest(asked): asked}
    for vote in approval.votes:
        current = vote.arguments if vote.arguments is not None else current
        versions[digest(current)] = current
        if vote.principal == visit.approver:
            since, before = "you voted", current
    if visit.shown in versions and visit.shown != digest(current):
        since, before = "you opened this page", versions[visit.shown]
    changes = changes_text(before, current)
    return changes and f"Since {since}, an edit has {changes}. The arguments below are the ones that count."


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


def _form(approval: Approval, visit: Visit, has_voted: bool) -> str:
    choices = [each for each in approval.prompt.choices if each.decision != "edit"]
    why = next((visit.barred[each.decision] for each in choices if each.decision in visit.barred), None)
    if not (choices := [each for each in choices if each.decision not in visit.barred]):
        return _notice(f"You can't decide this now. {why}.")
    missing = _notice(f"Some answers are not open to you. {why}.") if why else ""
    if has_voted:
        choices = [
            each.model_copy(update={"label": f"Withdraw my vote: {each.label}"})
            for each in choices
            if each.decision == "reject"
        ]
    needed = next((f", needed for “{each.label}”" for each in choices if each.decision == "respond"), " (optional)")
    return (
        f'{missing}<form method="post">{_shown(approval)}<label for="message">Your message{needed}</label>'
        f'<textarea id="message" name="message" rows="2">{escape(visit.message)}</textarea>'
        f'{"".join(map(_button, choices))}<p class="quiet">You decide as {_text(visit.approver)}.</p></form>'
    )


def _shown(approval: Approval) -> str:
    return f'<input type="hidden" name="shown" value="{digest(approval.arguments)}">'


def _button(choice: Choice) -> str:
    style = ' class="suggested"' if choice.is_suggested else ""
    return (
        f'<button name="decision" value="{choice.decision}"{style}>{_text(choice.label)}</button>'
        f'<p class="quiet help">{_text(choice.help)}</p>'
    )


def _notice(text: str) -> str:
    return f'<p class="notice" role="status">{_text(text)}</p>'


def _arguments(heading: str, arguments: Json) -> str:
    """As JSON, so that 5 and "5" differ and no value can pass for two."""
    shown = {name: json.dumps(value, ensure_ascii=False, indent=2) for name, value in arguments.items()}
    listed = f'<dl class="code">{_pairs(shown)}</dl>' if shown else "<p>None.</p>"
    return f"<h2>{heading}</h2>{listed}"


def _pairs(values: Json) -> str:
    return "".join(f"<dt>{_text(name)}</dt><dd>{_text(value)}</dd>" for name, value in values.items())


def _story(lines: Sequence[StoryLine]) -> str:
    """The request alone is no story."""
    items = "".join(
        f"<li>{_text(line.text)}{' This vote no longer counts.' if line.voided else ''} "
        f'<span class="quiet">{_time(line.at)}</span>'
        f"{f'<blockquote>{_text(line.quote)}</blockquote>' if line.quote else ''}</li>"
        for line in lines
    )
    return f"<h2>What has happened</h2><ol>{items}</ol>" if len(lines) > 1 else ""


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
