"""Words the entries of the audit trail. It outlives its approvals, so their votes are read from its own entries."""

from collections.abc import Sequence
from typing import cast

from perdure.records import ApprovalStatus, OutcomeText, Vote
from perdure.runs.wording import decisions, steps
from perdure.runs.wording.decisions import Ballot, worded
from perdure.runs.wording.questions import KINDS
from perdure.text import Json, same_json

VOTES = ("approval.voted", "approval.decided")
ENDINGS = ("approval.decided", "approval.expired", "approval.cancelled")
_ERASED = "Its details have been erased."
_UNNAMED = "Someone"
_CHANGES = {
    "approval.escalated": ("Escalated", decisions.ESCALATED),
    "approval.stage_opened": ("Next stage", "It went on to stage {stage}."),
    "approver.changed": ("Approver changed", "{actor} changed the approver {name}."),
    "approver.removed": ("Approver removed", "{actor} removed the approver {name}."),
    "tool.started": ("Call started", "The call of {tool} started."),
    "settings.changed": ("Settings changed", "{actor} changed the settings of {agent}."),
    "rollout.changed": ("Variants changed", "{actor} changed the weights of the variants of {agent}."),
    "rollback.requested": ("Rollback asked for", "A rollback of the run was asked for."),
    "rollback.listed": ("Rollback began", "The rollback listed the writes to undo."),
    "batch.started": ("Batch started", "{actor} started a batch."),
    "batch.cancelled": ("Batch cancelled", "{actor} cancelled a batch."),
    "run.forked": ("Run forked", "{actor} forked the run."),
    "run.cleared": ("Run cleared", "{actor} said that the run made no write which the database has lost."),
}


def words_for(entry: Json, vote_entries: Sequence[Json]) -> tuple[OutcomeText, str]:
    """Return where things stood after the entry, and one sentence for the entry alone.

    `vote_entries` are all the votes on the entry's approval, oldest first.
    """
    if entry["type"] not in (*VOTES, *ENDINGS):
        outcome = _of_another_entry(entry)
        return outcome, f"{outcome.label}. {outcome.text}".strip() if entry["type"] == "tool.finished" else outcome.text
    earlier = [each for each in vote_entries if each["position"] < entry["position"]]
    earlier += [entry] if entry["type"] in VOTES else []
    kinds = [each["content"]["kind"] for each in (entry, *earlier) if each["content"]]
    if not kinds and entry["type"] in VOTES:  # without its kind, `reject` may mean "No" or "It did not happen"
        return worded("erased", "Decided" if entry["type"] in ENDINGS else "Vote", "neutral", _ERASED), _ERASED
    ballot = _ballot(entry, kinds[0] if kinds else "tool_call", earlier)
    if entry["type"] not in VOTES:
        return decisions.ending_of(ballot), decisions.ENDED[ballot.status]
    action = decisions.vote_texts(ballot)[-1]
    return decisions.ending_of(ballot) if entry["type"] in ENDINGS else worded(
        "voted", "Vote", "active", action
    ), action


def _ballot(entry: Json, kind: str, vote_entries: Sequence[Json]) -> Ballot:
    status = entry["type"].removeprefix("approval.")
    if status in ("voted", "decided"):
        is_against = entry["decision"] == "reject" or (entry["decision"] == "respond" and kind != "input")
        status = "pending" if status == "voted" else "rejected" if is_against else "approved"
    votes: list[Vote] = []
    for each in vote_entries:
        content = each["content"] or {}
        vote = Vote(
            principal=each["actor"] or _UNNAMED,
            via=each["via"],
            in_place_of=content.get("in_place_of"),
            decision=each["decision"],
            arguments=content.get("arguments"),
            message=content.get("message"),
            at=each["created_at"],
            voided=each["decision"] == "reject" and each["type"] == "approval.voted",
        )
        votes = [*(old.model_copy(update={"voided": True}) if _voids(vote, old, kind) else old for old in votes), vote]
    edits = (each["content"] for each in vote_entries if each["decision"] == "edit" and each["content"])
    asked = next((edit.get("proposed_arguments") for edit in edits), None)
    return Ballot(kind, cast(ApprovalStatus, status), votes, asked)


def _voids(new: Vote, old: Vote, kind: str) -> bool:
    if new.decision == "reject":
        return new.principal == old.principal
    if kind == "input":
        return new.decision != old.decision or (new.decision == "respond" and not same_json(new.message, old.message))
    return new.decision == "edit"


def _of_another_entry(entry: Json) -> OutcomeText:
    kind, content, actor = entry["type"], entry["content"], entry["actor"] or _UNNAMED
    code = kind.partition(".")[2]
    label, text = _CHANGES.get(kind, (kind.replace(".", " ").replace("_", " ").capitalize(), ""))
    if content is None:
        return worded(code, label, "neutral", _ERASED)
    match kind:
        case "approval.requested":
            text = decisions.request_text(content["kind"], entry["agent"], entry["tool"])
            return worded(
                code, "Asked" if content["kind"] == "tool_call" else KINDS[content["kind"]].title, "active", text
            )
        case "approval.reassigned":
            return worded(code, "Reassigned", "neutral", decisions.reassignment_text(actor, content["to"]))
        case "approval.commented":
            return worded(code, "Comment", "neutral", decisions.comment_text(actor))
        case "tool.finished":
            return steps.of_event(content)
    return worded(
        code, label, "neutral", text.format_map({"stage": "", "name": ""} | content | entry | {"actor": actor})
    )
