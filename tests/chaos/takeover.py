"""How long runs stood still after their worker was lost, and after a failover."""

from typing import NamedTuple

from tests.chaos.evidence import grouped, run_of

ALLOWANCE = 2
"""Seconds beyond the lease within which a takeover is promised."""
FAILOVER_ALLOWANCE = 5
"""Seconds from a new primary's first write within which runs should go on."""
_RECOVERY = 2
"""After an outage, workers give each other a moment to renew their leases."""
_LETS_GO = ("run.waiting", "run.completed", "run.failed", "run.cancelled")
_SIGNS_OF_WORK = ("run.started", "model.", "tool.", "step.", "node.", *_LETS_GO)


class Takeover(NamedTuple):
    run_id: str
    outage: dict
    requeued: float
    """Seconds from the loss of its worker until it was queued again."""
    seconds: float | None
    """Until it started on another worker. None if the worker that claimed it was lost too, before starting it."""


def takeovers(evidence, lease):
    """Of each run whose worker was killed, or was frozen or cut off for longer than the lease."""
    pids = {worker["id"]: worker["pid"] for worker in evidence.workers}
    lost = (o for o in evidence.outages if o["how"] in ("killed", "frozen", "cut off") and o["until"] - o["at"] > lease)
    losses = grouped((outage | {"is_fair": _is_fair(outage, evidence, lease)} for outage in lost), "pid")
    orphans, found = {}, []
    for event in evidence.events:
        run_id, at = run_of(event), event["at"]
        if event["type"] == "run.taken_over":
            its_own = losses.get(pids.get(event["data"]["from_worker"]), ())
            if outage := next((o for o in reversed(its_own) if o["at"] <= at <= o["until"] + lease), None):
                found += [orphans.pop(run_id)] if run_id in orphans else []
                orphans[run_id] = Takeover(run_id, outage, at - outage["at"], None)
        elif event["type"] == "run.cancelled":
            orphans.pop(run_id, None)
        elif event["type"] == "run.started" and (orphan := orphans.pop(run_id, None)):
            found.append(orphan._replace(seconds=at - orphan.outage["at"]))
    return [takeover for takeover in found if takeover.outage["is_fair"]]


def _is_fair(loss, evidence, lease):
    """The database and one other worker were up for the whole of the time promised."""
    start, end = loss["at"] - _RECOVERY, loss["at"] + lease + ALLOWANCE
    troubled = {outage["pid"] for outage in evidence.outages if outage["at"] < end and outage["until"] > start}
    ready = {life["pid"] for life in evidence.lives if life["ready_at"] <= loss["at"]}
    return None not in troubled and bool(ready - troubled)


def trace(takeover, evidence):
    """Where a late takeover's time went, and what else went wrong meanwhile."""
    loss, end = takeover.outage, takeover.outage["at"] + takeover.seconds
    others = (o for o in evidence.outages if o["pid"] != loss["pid"] and loss["at"] < o["until"] and o["at"] < end)
    recent = (o for o in others if o["until"] < float("inf") or o["at"] > loss["at"] - _RECOVERY)
    meanwhile = ", ".join(f"{o['pid']} {o['how']} at {o['at'] - loss['at']:.1f} s" for o in recent)
    return (
        f"{takeover.run_id}: {loss['pid']} was {loss['how']}; queued after {takeover.requeued:.2f} s and started after "
        f"{takeover.seconds:.2f} s; meanwhile {meanwhile or 'no other fault'}"
    )


def failovers(evidence):
    """The promotions of another host. Patroni also gives a primary that has restarted a new timeline."""
    return [promotion for promotion in evidence.promotions if promotion["from"] != promotion["to"]]


def is_alone(failover, evidence):
    """No process met a fault from shortly before the old primary's last commit until runs should have gone on."""
    start, end = failover["kept_until"] - _RECOVERY, failover["at"] + FAILOVER_ALLOWANCE
    theirs = (outage for outage in evidence.outages if outage["pid"])
    return not any(o["at"] < end and start < (o["at"] if o["until"] == float("inf") else o["until"]) for o in theirs)


def resumptions(evidence):
    """For each failover, the seconds from the new primary's first write until each interrupted run went on."""
    moments = [promotion["at"] for promotion in failovers(evidence)]
    found, running_at = {moment: [] for moment in moments}, {}
    for event in evidence.events if moments else ():
        run_id, at = run_of(event), event["at"]
        if event["type"].startswith(_SIGNS_OF_WORK):
            for moment in moments:
                if running_at.get(run_id, moment) < moment <= at:
                    found[moment].append(at - moment)
            if event["type"] in _LETS_GO:
                running_at.pop(run_id, None)
            elif run_id in running_at or event["type"] == "run.started":
                running_at[run_id] = at
    return list(found.values())
