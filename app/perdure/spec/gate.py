"""Who must approve a tool's calls, and when."""

from typing import Literal

from pydantic import Field

from perdure.spec.base import Duration, Spec

DecisionKind = Literal["approve", "edit", "reject", "respond"]
ALL_DECISIONS: tuple[DecisionKind, ...] = ("approve", "edit", "reject", "respond")


class Escalation(Spec):
    """After this long, these roles may decide too."""

    after: Duration
    roles: tuple[str, ...] = Field(min_length=1)


class Gate(Spec):
    """An approval policy. `approvals: {tool: true}` is a gate with every default."""

    when: str | None = None
    """CEL. A Python predicate is stored as `python:<qualified name>`; its code is in `AgentCode.predicates`."""
    roles: tuple[str, ...] = ()
    quorum: int = Field(default=1, ge=1)
    allow_self: bool = True
    expires_in: Duration | None = None
    escalate: Escalation | None = None
    decisions: tuple[DecisionKind, ...] = ALL_DECISIONS
