"""The checks of a failover to a synchronous replica. Each takes the `Audit`."""

from tests.chaos.effects import ref_in, session_of
from tests.chaos.evidence import grouped
from tests.chaos.losses import is_asynchronous


def commits_lost(audit):
    """These are the probe's commits. If it loses one, the cluster was not synchronous, and proves nothing."""
    for promotion in audit.evidence.promotions:
        if promotion["lost_probes"] and not is_asynchronous(audit.evidence):
            yield f"{promotion['to']} was promoted without {promotion['lost_probes']} acknowledged commits"


def people_asked(audit):
    """A person had to settle a call's outcome after a promotion, and no other fault accounts for that."""
    evidence = audit.evidence
    if is_asynchronous(evidence) or not evidence.promotions:
        return
    holders = _holders(audit)
    asked = (vote for vote in evidence.votes if vote["kind"] == "unknown_outcome")
    for vote, *_ in grouped(asked, "approval_id").values():
        ref, session = ref_in(vote["arguments"]), evidence.sessions[vote["session"]]
        entries = audit.calls.get(ref, ())
        if session["cancels"] or any(entry["phase"] == "lost" for entry in entries):
            continue
        pids = holders[vote["session"]] | {entry["pid"] for entry in entries}
        meanwhile = [
            each for each in evidence.outages if each["at"] <= vote["at"] and each["until"] >= session["began"]
        ]
        if any(outage["pid"] in pids for outage in meanwhile):
            continue
        # A new timeline reaches back, and also forward, if it is taken for a loss.
        if any(promotion["at"] <= vote["at"] for promotion in evidence.promotions):
            yield f"{vote['who']} was asked whether {ref} took effect, though its worker met no fault"


def _holders(audit):
    """By session, the processes that its runs were taken from."""
    pids = {worker["id"]: worker["pid"] for worker in audit.evidence.workers}
    taken = (event for event in audit.evidence.events if event["type"] == "run.taken_over")
    by_session = grouped(taken, lambda event: session_of(audit.runs[event["root_id"]]["label"]))
    found = {label: {pids.get(e["data"]["from_worker"], 0) for e in events} for label, events in by_session.items()}
    return {label: found.get(label, set()) for label in audit.evidence.sessions}
