"""The table that a chaos run ends with."""

import sys
import time
from collections import Counter
from statistics import median

from tests.chaos.audit_waits import timers
from tests.chaos.effects import COMPENSATION, MODEL, NODE_WRITE, PAYMENT, WRITES
from tests.chaos.takeover import ALLOWANCE, FAILOVER_ALLOWANCE, failovers, is_alone, resumptions, takeovers, trace

_EXAMPLES = 3
_BEGAN = time.monotonic()


def progress(text):
    print(f"{time.monotonic() - _BEGAN:4.0f} s  {text}", file=sys.stderr, flush=True)


def report(audit, violations, lease):
    happened, counts, timing = tables(audit, violations, lease)
    late = {"Late takeovers": late_takeovers(audit.evidence, lease)}
    return "\n\n".join([*map(_table, (happened, counts, timing)), *examples(violations | late)])


def tables(audit, violations, lease):
    counts = {title: len(found) for title, found in violations.items()}
    happened = _what_happened(audit) | _waits(audit) | _promotions(audit)
    return happened, counts, _timing(audit.evidence, lease) | audit.evidence.cost


def late_takeovers(evidence, lease):
    return [trace(each, evidence) for each in takeovers(evidence, lease) if (each.seconds or 0) > lease + ALLOWANCE]


def examples(violations):
    return ["\n  ".join([f"{title}, such as:", *found[:_EXAMPLES]]) for title, found in violations.items() if found]


def _what_happened(audit):
    """Zero violations mean little unless the faults did hit something."""
    evidence = audit.evidence
    top_level = sum(run["id"] == run["root_id"] for run in evidence.runs)
    writes = [entry for entry in evidence.ledger if entry["tool"] in WRITES]
    landed = Counter(entry["ref"] for entry in writes if entry["phase"] == "effect")
    unknown = [approval for approval in evidence.approvals if approval["kind"] == "unknown_outcome"]
    finishes = [event["data"] for event in evidence.events if event["type"] == "tool.finished"]
    return {
        "Runs": f"{top_level}, and {len(evidence.runs) - top_level} of sub-agents",
        "Faults": _tally(fault["kind"] for fault in evidence.faults),
        "Model calls": sum(entry["tool"] == MODEL for entry in audit.starts),
        "Tool calls": f"{sum(entry['tool'] != MODEL for entry in audit.starts)}, "
        f"of which {sum(entry['phase'] == 'start' for entry in writes)} writes",
        "Approvals": _tally(approval["kind"] for approval in evidence.approvals),
        "Runs taken over or handed back": sum(event["type"] == "run.taken_over" for event in evidence.events),
        "Repeats the operator authorised": sum(approval["status"] == "approved" for approval in unknown),
        "Answers lost after a write": sum(entry["phase"] == "lost" for entry in evidence.ledger),
        "Writes found by reconcile": sum("reconciled" in data for data in finishes),
        "Late results kept": sum("late" in data for data in finishes),
        "Calls begun late, on thawing": audit.of_whole_sessions.calls_caught_in_a_freeze(),
        "Writes that landed twice": sum(count > 1 for count in landed.values()),
        "Runs followed by SSE": len(evidence.followed),
    }


def _waits(audit):
    evidence = audit.evidence
    signals = [signal for signal in evidence.signals if signal["acknowledged_at"]]
    repeated = sum(len(signal["numbers"]) > 1 for signal in signals)
    refused = sum(not request["accepted"] for request in evidence.webhooks)
    accepted = Counter(request["id"] for request in evidence.webhooks if request["accepted"])
    return {
        "Timers fired": sum(fired_at is not None for _, _, fired_at in timers(audit)),
        "Signals": f"{len(signals)}, of which {repeated} sent more than once",
        "Approvals that expired": sum(approval["status"] == "expired" for approval in evidence.approvals),
        "Runs of a user's graph": sum(map(audit.is_graph, evidence.runs)),
        "Nodes with an unknown outcome": sum(approval["tool"] == NODE_WRITE for approval in evidence.approvals),
        "Compensations": sum(entry["tool"] == COMPENSATION for entry in audit.starts),
        "Forks": len(evidence.forks),
        "Runs started by a schedule": len(evidence.schedules),
        "Calls under a tenant's own gate": sum(approval["tool"] == PAYMENT for approval in evidence.approvals),
        "Webhooks": f"{len(accepted)}, with {refused} failed requests and {accepted.total() - len(accepted)} repeats",
    }


def _promotions(audit):
    evidence = audit.evidence
    if not (promotions := evidence.promotions):
        return {}
    lossy = sum(bool(promotion["lost_probes"]) for promotion in promotions)
    lost = {sent["id"] for sent in evidence.submitted} - audit.runs.keys()
    votes = (vote for vote in evidence.votes if vote["acknowledged"])
    return {
        "Failovers": f"{len(failovers(evidence))}, of which {lossy} lost commits",
        "Sessions set back": len(audit.set_back),
        "Acknowledged runs that are gone": len(lost),
        "Acknowledged votes that are gone": sum(not audit.was_recorded(vote) for vote in votes),
        "Writes whose intent was lost": audit.writes_without_an_intent(),
    }


def _timing(evidence, lease):
    found = takeovers(evidence, lease)
    rows = {"Takeover": "no worker was lost while the database and another worker were up"}
    if times := [takeover.seconds for takeover in found if takeover.seconds is not None]:
        late, faults = sum(seconds > lease + ALLOWANCE for seconds in times), {each.outage["at"] for each in found}
        rows = {
            "Takeover": f"median {median(times):.2f} s, maximum {max(times):.2f} s, with a lease of {lease:g} s",
            f"Takeovers beyond the lease + {ALLOWANCE} s": f"{late} of {len(times)} runs, in {len(faults)} faults",
            "Runs whose next worker was lost too": len(found) - len(times),
        }
    resumed = resumptions(evidence)
    alone = [each for each, failover in zip(resumed, failovers(evidence), strict=True) if is_alone(failover, evidence)]
    for title, chosen in {"Runs go on after a failover": resumed, "The same, with no other fault": alone}.items():
        if times := [seconds for each in chosen for seconds in each]:
            late = sum(seconds > FAILOVER_ALLOWANCE for seconds in times)
            rows[title] = (
                f"median {median(times):.2f} s, maximum {max(times):.2f} s; "
                f"{late} of {len(times)} runs beyond {FAILOVER_ALLOWANCE} s, in {len(chosen)} failovers"
            )
    if drains := [drain["seconds"] for drain in evidence.drains]:
        rows["Drains"] = f"{len(drains)}: median {median(drains):.2f} s, maximum {max(drains):.2f} s"
    return rows


def _tally(kinds):
    counts = Counter(kinds)
    return f"{counts.total()} ({', '.join(f'{count} {kind}' for kind, count in counts.most_common())})"


def _table(rows):
    return "\n".join(f"{title:<44}{value}" for title, value in rows.items())
