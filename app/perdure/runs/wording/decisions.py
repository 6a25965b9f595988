"""Words what people did with an approval: each vote, how it ended, and its whole story."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from perdure.records import Approval, ApprovalStatus, OutcomeText, StoryLine, Tone, Vote
from perdure.runs.result_text import as_text
from perdure.runs.wording.changes import changes_text, listed, undoes
from perdure.runs.wording.questions import KINDS, voters_of
from perdure.spec.gate import DecisionKind
from perdure.text import Json


def worded(code: str, label: str, tone: Tone, text: str = "") -> OutcomeText:
    return OutcomeText(code=code, label=label, tone=tone, text=text)


class _Result(NamedTuple):
    code: str
    label: str
    tone: Tone
    did: str
    """It follows the voter's name."""


_MOST_UNDONE = 20
"""An edit is compared with this many of the edits before it."""
_OF_A_CALL: dict[DecisionKind, _Result] = {
    "approve": _Result("approved", "Approved", "success", "approved"),
    "edit": _Result("edited", "Edited and approved", "success", "approved"),
    "reject": _Result("rejected", "Rejected", "danger", "rejected it"),
    "respond": _Result("result_given", "Result given", "neutral", "gave a result instead of running it"),
}
_RUN_AGAIN = _Result("run_again", "Run again", "warning", "chose to run it again")
_RESULTS: dict[str, dict[DecisionKind, _Result]] = {
    "unknown_outcome": {
        "approve": _RUN_AGAIN,
        "reject": _Result("did_not_happen", "It did not happen", "neutral", "said that it did not happen"),
        "respond": _Result("happened", "It happened", "success", "said that it happened"),
    },
    "repeated_write": {
        "approve": _RUN_AGAIN,
        "reject": _Result("not_repeated", "Not run again", "neutral", "chose not to run it again"),
    },
    "input": {
        "approve": _Result("yes", "Answered yes", "success", "answered yes"),
        "reject": _Result("no", "Answered no", "neutral", "answered no"),
        "respond": _Result("answered", "Answered", "success", "answered"),
    },
}
WITHDRAWN = worded("withdrawn", "Withdrawn", "neutral", "It was withdrawn before it was decided.")
ENDED = {"expired": "It expired.", "cancelled": WITHDRAWN.text}


@dataclass(frozen=True)
class Ballot:
    """The facts that these words need. They come from an approval, or from its entries in the audit trail."""

    kind: str
    status: ApprovalStatus
    votes: Sequence[Vote]
    asked: Json | None
    """The arguments before any edit, if they are known."""

    @classmethod
    def of(cls, approval: Approval) -> Self:
        asked = approval.arguments if approval.proposed_arguments is None else approval.proposed_arguments
        return cls(approval.kind, approval.status, approval.votes, asked)


def result_of(kind: str, decision: DecisionKind) -> OutcomeText:
    """What a decision is called once it has settled an approval. It has no `text`."""
    code, label, tone, _ = _result(kind, decision)
    return worded(code, label, tone)


def _result(kind: str, decision: DecisionKind) -> _Result:
    return _RESULTS.get(kind, {}).get(decision) or _OF_A_CALL[decision]


def outcome_of(approval: Approval) -> OutcomeText:
    """The approval must have its `progress`."""
    if approval.status != "pending":
        return ending_of(Ballot.of(approval))
    needs = [
        f"{_votes_needed(gate.quorum - len(gate.approved_by), bool(gate.approved_by))} from {voters_of(gate)}"
        for gate in approval.progress
        if gate.status == "open"
    ]
    later = [voters_of(gate) for gate in approval.progress if gate.status == "upcoming"]
    sentences = [
        *_votes_so_far(Ballot.of(approval)),
        f"It needs {listed(list(dict.fromkeys(needs)))}." if needs else "",
        f"Then it goes to {listed(list(dict.fromkeys(later)))}." if later else "",
    ]
    text = " ".join(filter(None, sentences)) or "Nobody has answered yet."
    return worded("pending", KINDS[approval.kind].title, "warning", text)


def _votes_needed(count: int, has_some: bool) -> str:
    return f"{count}{' more' if has_some else ''} vote{'s' if count > 1 else ''}"


def ending_of(ballot: Ballot) -> OutcomeText:
    """How a settled approval ended. The text names every voter who counts, and every edit."""
    said = _votes_so_far(ballot)
    if ballot.status == "cancelled":
        return WITHDRAWN.model_copy(update={"text": " ".join([*said, WITHDRAWN.text])})
    if ballot.status == "expired" or not ballot.votes:
        late = "It did not get all its votes in time" if said else "Nobody answered in time"
        then = "." if ballot.kind == "input" else ", so the call was not run."
        return worded("expired", "Expired", "warning", " ".join([*said, late + then]))
    was_edited = ballot.status == "approved" and any(vote.decision == "edit" for vote in ballot.votes)
    result = result_of(ballot.kind, "edit" if was_edited else ballot.votes[-1].decision)
    return result.model_copy(update={"text": " ".join(said)})


def _votes_so_far(ballot: Ballot) -> list[str]:
    voters: dict[str, list[str]] = {}
    for vote in ballot.votes:
        if not vote.voided:
            voters.setdefault(_result(ballot.kind, vote.decision).did, []).append(voter_of(vote))
    return [*edits_of(ballot), *(f"{listed(names)} {did}." for did, names in voters.items())]


def _with_changes(ballot: Ballot) -> Iterator[tuple[Vote, str]]:
    """Each vote, with what it changed from the arguments as they then stood."""
    before, edits = ballot.asked, list[tuple[str, Json, Json]]()
    for vote in ballot.votes:
        if vote.decision != "edit":
            yield vote, ""
            continue
        if before is None or vote.arguments is None:
            yield vote, "edited the arguments"
        else:
            undone = [
                who
                for who, old, new in edits[-_MOST_UNDONE:]
                if who != vote.principal and undoes(old, new, before, vote.arguments)
            ]
            undoing = f", undoing an edit by {listed(list(dict.fromkeys(undone)))}" if undone else ""
            yield vote, changes_text(before, vote.arguments) + undoing
            edits.append((vote.principal, before, vote.arguments))
        before = vote.arguments


def edits_of(ballot: Ballot) -> list[str]:
    """An edit is told even if its vote no longer counts, because its changes may have stayed."""
    return [f"{voter_of(vote)} {changed}." for vote, changed in _with_changes(ballot) if changed]


def voter_of(vote: Vote) -> str:
    return vote.principal + (f" (in place of {vote.in_place_of})" if vote.in_place_of else "")


def vote_texts(ballot: Ballot) -> list[str]:
    """One sentence for each vote, in order."""
    texts, has_voted = [], set()
    for vote, changed in _with_changes(ballot):
        did = _result(ballot.kind, vote.decision).did
        if vote.decision == "reject" and vote.voided and vote.principal in has_voted:
            did = "withdrew their vote"
        has_voted.add(vote.principal)
        via = "" if not vote.via else ", by a link" if vote.via == "link" else f", via {vote.via}"
        texts.append(f"{voter_of(vote)} {f'{changed}, and ' if changed else ''}{did}{via}.")
    return texts


def request_text(kind: str, agent: str, tool: str | None) -> str:
    asks = {
        "input": f"{agent} asked a question.",
        "unknown_outcome": f"{agent}'s call of {tool} had an unknown outcome.",
        "repeated_write": f"{agent} asked to call {tool} again.",
        "changed_tool": f"{agent} asked to call {tool}, which had changed since it first asked.",
    }
    return asks.get(kind, f"{agent} asked to call {tool}.")


def reassignment_text(by: str, to: str) -> str:
    return f"{by} reassigned it to {to}."


def comment_text(principal: str) -> str:
    return f"{principal} commented."


ESCALATED = "It had waited too long, so more people were asked."


def story_of(approval: Approval) -> tuple[StoryLine, ...]:
    """All that has happened to the approval, oldest first."""
    asked = request_text(approval.kind, approval.agent, approval.tool)
    lines = [StoryLine(type="requested", at=approval.created_at, text=asked)]
    for vote, text in zip(approval.votes, vote_texts(Ballot.of(approval)), strict=True):
        quote = None if vote.message is None else as_text(vote.message)
        is_void = vote.voided and vote.decision != "reject"
        lines.append(StoryLine(type="voted", at=vote.at, actor=vote.principal, text=text, quote=quote, voided=is_void))
    for each in approval.reassignments:
        text = reassignment_text(each.by, each.to)
        lines.append(StoryLine(type="reassigned", at=each.at, actor=each.by, text=text, quote=each.reason))
    for comment in approval.comments:
        text = comment_text(comment.principal)
        lines.append(StoryLine(type="commented", at=comment.at, actor=comment.principal, text=text, quote=comment.text))
    if approval.escalated_at:
        lines.append(StoryLine(type="escalated", at=approval.escalated_at, text=ESCALATED))
    if approval.settled_at and approval.status in ENDED:
        lines.append(StoryLine(type="ended", at=approval.settled_at, text=ENDED[approval.status]))
    return tuple(sorted(lines, key=lambda line: line.at))
