"""The checks of timers, signals, expiry, questions and webhooks. Each takes the `Audit`."""

from collections import Counter

from tests.chaos.effects import GRANT_SECONDS, MODEL, NODE
from tests.chaos.evidence import CLOCK_SLACK, grouped, run_of
from tests.chaos.receiver import RUN_ENDS
from tests.support.client import ENDED

_TIMED_OUT = "Timed out"


def timers(audit):
    """For each sleep, signal's timeout and `start_at`: its run, its time, and when the run was seen to go on."""
    starts = grouped(audit.starts, "label")
    for step in audit.evidence.steps:
        if (due_at := _due_at(step)) and (step["name"] == "sleep" or not _took_a_signal(step)):
            run = audit.runs[step["run_id"]]
            shown = [e["at"] for e in starts[run["label"]] if e["tool"] == MODEL and len(e["saw"]) >= step["seq"]]
            yield run, due_at, min([*shown, step["finished_at"]]) if step["status"] == "finished" else None
    for sent in audit.evidence.submitted:
        if sent["start_at"] and (run := audit.runs.get(sent["id"])):
            yield run, sent["start_at"], min((entry["at"] for entry in starts[run["label"]]), default=None)


def timers_early_or_lost(audit):
    for run, due_at, fired_at in timers(audit):
        if fired_at is None and run["status"] != "cancelled":
            yield f"{run['label']} is {run['status']}, and its timer never fired"
        elif fired_at is not None and fired_at < due_at - CLOCK_SLACK:
            yield f"{run['label']} went on {due_at - fired_at:.2f} s early"


def signals_lost_or_repeated(audit):
    """Each run's signals are sent in order, and its waits come one after another."""
    received = Counter(event["root_id"] for event in audit.evidence.events if event["type"] == "signal.received")
    ended = (step for step in audit.evidence.steps if step["name"] == "wait_for_signal" and step["finished_at"])
    waits = grouped(sorted(ended, key=lambda step: step["finished_at"]), lambda s: audit.runs[s["run_id"]]["root_id"])
    signals = grouped(audit.evidence.signals, "run_id")
    for run_id in signals.keys() | waits.keys():
        for signal in signals[run_id]:
            if len(set(signal["numbers"])) > 1:
                yield f"{signal['payload']} was acknowledged as the numbers {signal['numbers']}"
        unused = [signal for signal in signals[run_id] if signal["acknowledged_at"]]
        if received[run_id] != len(unused):
            yield f"{run_id} acknowledged {len(unused)} signals, and announced {received[run_id]}"
        for step in waits[run_id]:
            if _took_a_signal(step):
                due = unused.pop(0)["payload"] if unused else None
                if step["data"]["result"] != due:
                    yield f"{run_id} was given {step['data']['result']!r} when the next signal was {due!r}"
            elif unused and unused[0]["acknowledged_at"] < _due_at(step) - CLOCK_SLACK:
                yield f"{run_id} timed out, though {unused[0]['payload']} had come in time"
        if unused and (run := audit.runs.get(run_id)) and run["status"] not in ENDED:
            yield f"{run['label']} is still {run['status']}, and has not used {unused[0]['payload']}"


def deadlines_not_kept(audit):
    votes = grouped(audit.evidence.votes, "approval_id")
    for approval in audit.evidence.approvals:
        name, status = approval["id"], approval["status"]
        if (approval["tool"], approval["kind"]) != ("grant", "tool_call"):
            if status == "expired":
                yield f"{name} expired, and had no deadline"
            continue
        deadline = approval["created_at"] + GRANT_SECONDS
        counted = [vote for vote in votes[name] if vote["acknowledged"] or audit.was_recorded(vote)]
        if status == "pending":
            yield f"{name} never expired"
        elif status == "expired" and approval["settled_at"] < deadline - CLOCK_SLACK:
            yield f"{name} expired {deadline - approval['settled_at']:.2f} s early"
        elif status == "expired" and counted:
            yield f"{name} expired, though it had been decided"
        elif any(vote["at"] > deadline + CLOCK_SLACK for vote in counted):
            yield f"{name} took a vote that was sent after its deadline"


def answers_not_used_once(audit):
    """Every question and every answer is unique, so an answer that reaches the wrong call shows."""
    asked = (each for each in audit.evidence.approvals if each["kind"] == "input" and each["status"] != "cancelled")
    for question, approvals in grouped(asked, lambda approval: approval["arguments"]["value"]).items():
        if len(approvals) > 1:
            yield f"{question} was asked {len(approvals)} times"
    votes = (vote for vote in audit.evidence.votes if vote["kind"] == "input")
    counted = (vote for vote in votes if vote["acknowledged"] or audit.was_recorded(vote))
    answers = grouped(counted, lambda vote: vote["arguments"]["value"])
    for question, got in _answers_got(audit):
        if [got] != (given := [vote["message"] for vote in answers[question]]):
            yield f"{question} got {got!r}, and the answers accepted were {given}"


def graphs_gone_astray(audit):
    children = grouped((run for run in audit.evidence.runs if run["id"] != run["root_id"]), "root_id")
    nodes = grouped((entry for entry in audit.evidence.ledger if entry["tool"] == NODE), "label")
    for run in filter(audit.is_graph, audit.evidence.runs):
        label, outputs = run["label"], [child["output"] for child in children[run["id"]]]
        if len(outputs) > 1:
            yield f"{label} started {len(outputs)} children"
        for entry in nodes[label]:
            if "from_child" in entry and [entry["from_child"]] != outputs[:1]:
                yield f"{label} got {entry['from_child']!r} from its child, whose output is {outputs}"
        for ref, entries in grouped(nodes[label], "ref").items():
            if len({entry["key"] for entry in entries}) > 1:
                yield f"{ref} restarted with another key"
        got = {answer for entry in nodes[label] for answer in entry["answers"].values()} | set(outputs)
        if run["status"] == "completed" and (not outputs or sorted(run["output"]) != sorted(got)):
            yield f"{label} ended with {run['output']}, but its nodes got {sorted(got)}"


def webhooks_lost(audit):
    """A run that is resumed ends more than once, so messages are counted."""
    due = Counter(
        (event["type"], event["data"].get("approval_id", event["root_id"]))
        for event in audit.evidence.events
        if event["type"] == "approval.requested" or (event["type"] in RUN_ENDS and run_of(event) == event["root_id"])
    )
    accepted = {request["id"]: request["body"] for request in audit.evidence.webhooks if request["accepted"]}
    delivered = Counter(map(_subject, accepted.values()))
    for subject in due.keys() | delivered.keys():
        if due[subject] != delivered[subject]:
            yield f"{' of '.join(subject)} happened {due[subject]} times, and {delivered[subject]} ids were accepted"


def webhooks_malformed(audit):
    requests = audit.evidence.webhooks
    for request in requests:
        if not request["signed"]:
            yield f"{request['id']} was not correctly signed"
    for message_id, tries in grouped(requests, "id").items():
        if any(request["body"] != tries[0]["body"] for request in tries):
            yield f"{message_id} was the id of different bodies"
    for subject, tries in grouped(requests, lambda each: (*_subject(each["body"]), each["body"]["timestamp"])).items():
        if len(ids := {request["id"] for request in tries}) > 1:
            yield f"{' of '.join(subject[:2])} came with the ids {sorted(ids)}"


def _subject(body):
    return body["type"], body["data"].get("approval_id", body["data"]["run_id"])


def _due_at(step):
    """From what the model asked for, not from the deadline that Perdure worked out."""
    field = {"sleep": "seconds", "wait_for_signal": "timeout_seconds"}.get(step["name"])
    seconds = step["data"].get("arguments", {}).get(field)
    return None if seconds is None else step["started_at"] + seconds


def _took_a_signal(step):
    return step["status"] == "finished" and not (_due_at(step) and step["data"]["result"].startswith(_TIMED_OUT))


def _answers_got(audit):
    for entry in audit.evidence.ledger:
        if entry["tool"] == NODE:
            yield from entry["answers"].items()
    for step in audit.evidence.steps:
        if (step["name"], step["status"]) == ("ask_human", "finished"):
            yield step["data"]["arguments"]["question"], step["data"]["result"]
