"""How long a killed worker's runs stood still."""

from tests.chaos.evidence import run_of

ALLOWANCE = 2
"""Seconds beyond the lease within which a takeover is promised."""
_RECOVERY = 2
"""After an outage, workers give each other a moment to renew their leases."""


def takeovers(evidence, lease):
    """For each fair kill of a worker that had runs, the seconds until each had started on another worker."""
    pids = {worker["id"]: worker["pid"] for worker in evidence.workers}
    kills = {o["pid"]: o["at"] for o in evidence.outages if o["how"] == "killed" and _is_fair(o, evidence, lease)}
    orphans, times = {}, {}
    for event in evidence.events:
        run_id = run_of(event)
        if event["type"] == "run.taken_over":
            pid = pids.get(event["data"]["from_worker"])
            if pid in kills and event["at"] >= kills[pid]:
                orphans[run_id] = pid
            else:
                orphans.pop(run_id, None)
        elif event["type"] == "run.cancelled":
            orphans.pop(run_id, None)
        elif event["type"] == "run.started" and (pid := orphans.pop(run_id, None)):
            times.setdefault(pid, []).append(event["at"] - kills[pid])
    return list(times.values())


def _is_fair(kill, evidence, lease):
    """The database and one other worker were up for the whole of the time promised."""
    start, end = kill["at"] - _RECOVERY, kill["at"] + lease + ALLOWANCE
    troubled = {outage["pid"] for outage in evidence.outages if outage["at"] < end and outage["until"] > start}
    ready = {life["pid"] for life in evidence.lives if life["ready_at"] <= kill["at"]}
    return None not in troubled and bool(ready - troubled)
