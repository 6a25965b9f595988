"""The checks of forks, schedules and tenants' policies. Each takes the `Audit`."""

from tests.chaos.effects import CORRECTED, PAYMENT, session_of, tenants_quorum
from tests.chaos.evidence import CLOCK_SLACK, grouped, text_of


def forks_gone_astray(audit):
    """A fork has its original's first steps, and then the result that it was given."""
    steps = grouped((step for step in audit.evidence.steps if step["status"] == "finished"), "run_id")
    for fork in audit.evidence.forks:
        kept = [text_of(step) for step in steps[fork["of"]] if step["seq"] < fork["from_step"]]
        found = [text_of(step) for step in steps[fork["id"]] if step["seq"] <= fork["from_step"]]
        if found != [*kept, CORRECTED]:
            yield f"{fork['label']} begins with {found}, and its original with {kept}"


def schedules_not_kept(audit):
    runs, starts = grouped(audit.evidence.runs, "label"), grouped(audit.starts, "label")
    for schedule in audit.evidence.schedules:
        label = schedule["label"]
        if len(runs[label]) != 1 or not starts[label]:
            yield f"the schedule of {label} started {len(runs[label])} runs, which made {len(starts[label])} calls"
        elif (early := schedule["due_at"] - min(entry["at"] for entry in starts[label])) > CLOCK_SLACK:
            yield f"{label} began {early:.2f} s before its schedule's time"


def tenants_gates_bypassed(audit):
    for entry in audit.starts:
        if entry["tool"] == PAYMENT and (voters := audit.voters_for(entry)) < (quorum := _quorum(audit, entry["ref"])):
            yield f"{entry['ref']} ran with {voters} votes, and its tenant asks for {quorum}"


def tenants_gates_leaked(audit):
    for approval in audit.evidence.approvals:
        if (approval["tool"], approval["kind"]) == (PAYMENT, "tool_call"):
            ref = approval["arguments"]["ref"]
            if len(approval["votes"]) > (quorum := _quorum(audit, ref)) or not quorum:
                yield f"{ref} took {len(approval['votes'])} votes, and its tenant asks for {quorum}"


def _quorum(audit, ref):
    return tenants_quorum(audit.evidence.sessions[session_of(ref)]["tenant"])
