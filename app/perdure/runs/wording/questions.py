"""Words what an approval asks, and the answers that it takes."""

from typing import NamedTuple

from perdure.records import Approval, ApprovalKind, Choice, GateProgress, Prompt
from perdure.spec.gate import DecisionKind


class Wording(NamedTuple):
    title: str
    question: str | None
    """It is shown as a warning above the answers."""
    choices: dict[DecisionKind, tuple[str, str]]
    """Each decision's label, and what it does. They are offered in this order."""

    @property
    def answers(self) -> dict[DecisionKind, str]:
        return {decision: f"{label}: {does}" for decision, (label, does) in self.choices.items()}


_OF_A_CALL: dict[DecisionKind, tuple[str, str]] = {
    "approve": ("Approve", "the call runs with these arguments, once it has all the votes that it needs"),
    "edit": ("Edit", "you approve the call with other arguments, and earlier votes no longer count"),
    "reject": ("Reject", "nothing runs, and the agent is told, with your reason"),
    "respond": ("Respond", "nothing runs, and the agent gets your words as the call's result"),
}

MAY_REPEAT_A_WRITE: dict[str, Wording] = {
    "unknown_outcome": Wording(
        "Outcome unknown",
        # After the database has gone back in time, the call may never have begun. The approval's reason has the cause.
        "This call may have taken effect already. Check in the system that it acts on before you answer.",
        {
            "respond": ("It happened", "give the agent its result, and don't run it again"),
            "reject": ("It did not happen", "the call is not run now either, and the agent is told"),
            "approve": ("Run it again", "the call runs now, so if it did happen, it happens twice"),
        },
    ),
    "repeated_write": Wording(
        "Repeated write",
        "The agent asks to repeat an earlier call, which took effect or may have.",
        {
            "respond": ("Give a result instead", "nothing runs, and the agent gets your words as the result"),
            "reject": ("Don't run it again", "tell the agent that it was refused"),
            "approve": ("Run it again", "if the first call took effect, it happens twice"),
        },
    ),
}
"""On these kinds a careless yes makes a write happen twice. No answer is suggested, and each must be confirmed."""

KINDS: dict[str, Wording] = {
    "tool_call": Wording("Needs approval", None, _OF_A_CALL),
    "changed_tool": Wording(
        "Tool changed",
        "This tool was changed after the call was asked for, so earlier votes no longer count. "
        "Approving runs the new version.",
        _OF_A_CALL,
    ),
    "input": Wording(
        "Question",
        None,
        {
            "respond": ("Answer", "the run goes on with your answer"),
            "approve": ("Yes", "the run goes on with the answer yes"),
            "reject": ("No", "the run goes on with the answer no"),
        },
    ),
    **MAY_REPEAT_A_WRITE,
}


def prompt_of(approval: Approval) -> Prompt:
    wording, is_risky = KINDS[approval.kind], approval.kind in MAY_REPEAT_A_WRITE
    offered = [decision for decision in wording.choices if _is_offered(approval, decision)]
    choices = [
        Choice(
            decision=decision,
            label=label,
            help=f"{does[0].upper()}{does[1:]}.",
            is_suggested=not is_risky and decision == offered[0] != "reject",
            needs_confirming=is_risky,
        )
        for decision in offered
        for label, does in [wording.choices[decision]]
    ]
    title = title_of(approval.kind, approval.tool, approval.agent, None if is_edited(approval) else approval.summary)
    return Prompt(label=wording.title, title=title, warning=wording.question, choices=tuple(choices))


def is_edited(approval: Approval) -> bool:
    return approval.proposed_arguments is not None


def title_of(kind: ApprovalKind, tool: str | None, agent: str, summary: str | None) -> str:
    if summary or kind == "input":
        return summary or f"{agent} has a question"
    name = (tool or agent).replace("_", " ")
    return name[0].upper() + name[1:]


def _is_offered(approval: Approval, decision: DecisionKind) -> bool:
    """A question whose schema names a type would refuse either a plain yes, or anything else."""
    wanted = (approval.parameters or {}).get("type") if approval.kind == "input" else None
    if isinstance(wanted, str) and decision == "approve" and wanted != "boolean":
        return False
    if wanted == "boolean" and decision == "respond" and "approve" in approval.decisions:
        return False
    return decision in approval.decisions


def headline(kind: str, tool: str) -> str | None:
    """The title of a message or a page, where "Approval needed" would invite a yes that runs the call again."""
    risks = {"unknown_outcome": "may already have happened", "repeated_write": "may happen twice"}
    return f"{KINDS[kind].title}: {tool} {risks[kind]}" if kind in risks else None


_STATES = {"met": " (met)", "upcoming": " (comes later)"}


def voters_of(gate: GateProgress) -> str:
    return " or ".join([*gate.users, *(f"the role {role}" for role in gate.roles)]) or "any approver"


def gate_line(gate: GateProgress) -> str:
    """Such as "cfo: 0 of 1 from cora (comes later)"."""
    name = f"{gate.name}: " if gate.name else ""
    return f"{name}{len(gate.approved_by)} of {gate.quorum} from {voters_of(gate)}{_STATES.get(gate.status, '')}"
