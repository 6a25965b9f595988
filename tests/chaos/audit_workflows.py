"""The checks of workflows, rollbacks and a graph's writing node. Each takes the `Audit`."""

import json

from tests.chaos.effects import COMPENSATED, COMPENSATION, CORRECTED, NODE_WRITE, node_ref, place_of, undo_ref
from tests.chaos.evidence import grouped
from tests.chaos.scenarios import WORKFLOW


def writes_lost(audit):
    """A completed workflow got each call's own receipt, or was refused. A completed graph made its node's write."""
    for run in audit.evidence.runs:
        if run["status"] != "completed" or run.get("rollback_of"):
            continue
        if audit.is_graph(run) and not _receipts(audit, ref := node_ref(run["label"])):
            yield f"{run['label']} is completed, and its node {NODE_WRITE} ({ref}) never took effect"
        if run["agent"] == WORKFLOW:
            for ref in _refs_in(run["script"]):
                got = run["output"]["results"].get(ref)
                if got == CORRECTED and run.get("forked_from"):
                    continue
                if got not in _receipts(audit, ref) and not (got is None and _was_refused(audit, ref)):
                    yield f"{ref} gave its workflow {got!r}, and its receipts are {_receipts(audit, ref)}"


def compensations_repeated(audit):
    """A person allows one more try by approving a repeat, or by finding that the last try did not happen."""
    for ref, starts in grouped((entry for entry in audit.starts if entry["tool"] == COMPENSATION), "ref").items():
        votes = [vote for vote in audit.votes[ref] if vote["decision"] != "respond" and audit.was_cast(vote)]
        times = audit.for_repeats(audit.times_of(votes), starts)
        for repeats, entry in enumerate(starts):
            if repeats > (allowed := sum(at <= entry["at"] for at in times)):
                yield f"{ref}: pid {entry['pid']} made execution {repeats + 1}, with {allowed} repeats allowed"


def compensations_lost_or_invented(audit):
    """Every write of a tree that was rolled back is undone, with its own result, and no other write is."""
    reports = dict(_reports(audit))
    writes = grouped((entry for entry in audit.starts if entry["tool"] == COMPENSATED), "ref")
    for ref in writes:
        tree, receipts, undoing = ref.partition("/")[0], _receipts(audit, ref), undo_ref(ref)
        if tree in reports and receipts and not _was_refused(audit, ref):
            listed = [write["arguments"].get("ref") for write in reports[tree]["undone"]]
            if listed.count(ref) != 1 or not _receipts(audit, undoing):
                yield f"{ref} took effect, is listed {listed.count(ref)} times and has {_receipts(audit, undoing)}"
    for entry in audit.starts:
        if entry["tool"] == COMPENSATION:
            tree, undone = entry["ref"].partition("/")[0], entry["arguments"]
            if tree not in reports:
                yield f"{entry['ref']} ran, though no rollback of {tree} completed"
            elif undone["result"] not in _receipts(audit, undone["write"]):
                yield f"{entry['ref']} undid {undone['result']!r}, which {undone['write']} never gave"


def compensations_out_of_order(audit):
    """A run's later turn is undone before its earlier one, unless a compensation had to be tried again."""
    for label, starts in grouped((entry for entry in audit.starts if entry["tool"] == COMPENSATION), "label").items():
        turns = [place_of(entry["ref"])[1] for entry in starts]
        is_undisturbed = not any(audit.votes.get(entry["ref"]) for entry in starts)
        if is_undisturbed and turns != sorted(turns, reverse=True):
            yield f"{label} had the writes of its turns undone in the order {turns}"


def _reports(audit):
    """The label of each run that was rolled back, with the report."""
    for run in audit.evidence.runs:
        if run["status"] == "completed" and run.get("rollback_of"):
            yield audit.runs[run["rollback_of"]]["label"], run["output"]
        elif run["status"] == "completed" and run["agent"] == WORKFLOW and run["output"]["report"]:
            yield run["label"], run["output"]["report"]


def _refs_in(script):
    calls = (call for turn in script["turns"] for call in turn["calls"])
    return filter(None, (json.loads(call["arguments"]).get("ref") for call in calls))


def _receipts(audit, ref):
    return [entry["receipt"] for entry in audit.calls.get(ref, ()) if entry["phase"] == "effect"]


def _was_refused(audit, ref):
    """An approver rejected it, or the operator found that it had not happened."""
    return any(vote["decision"] == "reject" and audit.was_recorded(vote) for vote in audit.votes.get(ref, ()))
