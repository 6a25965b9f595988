"""Which sessions a database that went back in time may have set back. It goes by the harness's own records."""

import copy

from tests.chaos.effects import session_of

_MARGIN = 1
"""Seconds. A run's last commits can come a little after its people have left."""


def is_asynchronous(evidence):
    return evidence.options.get("replication") == "asynchronous"


def is_set_back(session, promotion):
    """It was under way between the last commit that is known to have survived and the new primary's first."""
    return session["began"] <= promotion["at"] and session["ended"] >= promotion["kept_until"] - _MARGIN


def sessions_set_back(evidence):
    """With a synchronous replica there are none, since nothing may be lost."""
    promotions = evidence.promotions if is_asynchronous(evidence) else []
    return {label for label, each in evidence.sessions.items() if any(is_set_back(each, p) for p in promotions)}


def without(evidence, sessions):
    """The evidence about all other sessions."""

    def others(items, label):
        return [item for item in items if session_of(label(item)) not in sessions]

    runs = others(evidence.runs, lambda run: run["label"])
    ids = {run["id"] for run in runs}
    sent = {each["id"] for each in evidence.submitted if session_of(each["label"]) in sessions}
    gone = (sent | {run["id"] for run in evidence.runs}) - ids

    def is_about_another(request):
        about = request["body"]["data"]
        return about.get("root_id") not in gone and about.get("session_id") not in sessions

    rest = copy.copy(evidence)
    vars(rest).update(
        sessions={label: each for label, each in evidence.sessions.items() if label not in sessions},
        submitted=others(evidence.submitted, lambda sent: sent["label"]),
        endings=dict(others(evidence.endings.items(), lambda item: item[0])),
        votes=[vote for vote in evidence.votes if vote.get("session") not in sessions],
        forks=others(evidence.forks, lambda fork: fork["label"]),
        schedules=others(evidence.schedules, lambda schedule: schedule["label"]),
        signals=others(evidence.signals, lambda signal: signal["payload"]),
        webhooks=list(filter(is_about_another, evidence.webhooks)),
        ledger=others(evidence.ledger, lambda entry: entry.get("ref") or entry["label"]),
        runs=runs,
        steps=[step for step in evidence.steps if step["run_id"] in ids],
        approvals=[approval for approval in evidence.approvals if approval.get("run_id") not in gone],
        events=[event for event in evidence.events if event["root_id"] in ids],
    )
    return rest
