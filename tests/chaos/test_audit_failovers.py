"""What a failover may lose depends on the replica, and what it may never do does not."""

import pytest

from tests.chaos.cluster.faults import FAILOVERS, FAULTS, schedule
from tests.chaos.records import PID, Record, found
from tests.chaos.takeover import is_alone, resumptions

LOST, ASKED = "Synchronous commits lost", "People asked despite a synchronous replica"
REPEATED, UNAPPROVED = "Writes repeated unasked", "Unapproved executions"


def promoted(replication, tool="refund"):
    """A new primary takes writes at 6, and has the commits up to 1.5. The call was made at 3."""
    record = Record(tool)
    record.options["replication"] = replication
    record.promotions.append({"from": "one", "to": "two", "at": 6, "kept_until": 1.5, "lost_probes": 0})
    return record


def lose_the_rows(record):
    for rows in (record.runs, record.steps, record.events, record.approvals):
        rows.clear()


VIOLATIONS = [
    (LOST, lambda r: r.promotions[0].update(lost_probes=1)),
    (ASKED, lambda r: r.ask("in doubt", "unknown_outcome", at=7)),
    ("Runs lost", lose_the_rows),
    ("Acknowledged decisions lost", lambda r: r.approvals[0].update(votes=[])),
    ("Unexpected answers and exits", lambda r: r.refusals.append({"session": "a", "status": 404, "text": "gone"})),
]


@pytest.mark.parametrize(("title", "spoil"), VIOLATIONS)
def test_only_an_asynchronous_replica_may_lose_commits_and_cause_questions(title, spoil):
    synchronous, asynchronous = promoted("synchronous"), promoted("asynchronous")
    assert not found(synchronous)
    spoil(synchronous)
    spoil(asynchronous)
    assert title in found(synchronous)
    assert not found(asynchronous)


def test_a_session_that_had_ended_before_the_lost_time_may_lose_nothing():
    record = promoted("asynchronous")
    record.promotions[0] |= {"at": 70, "kept_until": 60}
    lose_the_rows(record)
    assert "Runs lost" in found(record)


def test_a_question_that_a_workers_death_explains_is_not_put_down_to_the_failover():
    record = promoted("synchronous")
    record.ask("cut off", "unknown_outcome", at=7)
    record.outages.append({"how": "killed", "pid": PID, "at": 3.1, "until": float("inf")})
    assert not found(record)


def _approve_the_gate_again(record):
    record.ask("gate", "tool_call", at=7)
    record.execute(at=8)


def _repeat_on_an_answer_from_before_the_first_call(record):
    record.ask("never begun", "unknown_outcome", at=2.5)
    record.execute(at=8)


def _repeat_on_an_answer_that_was_refused(record):
    record.ask("in doubt", "unknown_outcome", at=7)
    record.votes[-1]["acknowledged"] = False
    record.execute(at=8)


@pytest.mark.parametrize(
    ("title", "spoil"),
    [
        (REPEATED, lambda r: r.execute(at=8)),
        (REPEATED, _approve_the_gate_again),
        (REPEATED, _repeat_on_an_answer_from_before_the_first_call),
        (REPEATED, _repeat_on_an_answer_that_was_refused),
        (UNAPPROVED, lambda r: r.votes.clear()),
        (UNAPPROVED, lambda r: r.votes[0].update(acknowledged=False)),
        (UNAPPROVED, lambda r: r.votes[0].update(decision="reject")),
        ("Unexpected answers and exits", lambda r: r.refusals.append({"session": "a", "status": 500, "text": "!"})),
    ],
)
def test_the_ledger_and_the_peoples_records_show_a_violation_without_the_database(title, spoil):
    record = promoted("asynchronous")
    spoil(record)
    lose_the_rows(record)
    assert found(record) == {title}


def test_a_repeat_that_a_person_allowed_is_no_violation_though_the_vote_is_lost():
    record = promoted("asynchronous")
    record.ask("cut off", "unknown_outcome", at=4)
    record.execute(at=5)
    record.ask("cut off", "unknown_outcome", at=7)
    record.execute(at=8)
    lose_the_rows(record)
    assert not found(record)


def test_an_interrupted_run_is_timed_until_it_works_again_and_a_parked_one_is_not():
    record = promoted("synchronous")
    record.events.clear()
    for kind, at in [("run.started", 1), ("tool.started", 3), ("run.taken_over", 7), ("run.started", 13)]:
        record.event("a", kind, at)
    for kind, at in [("run.started", 1), ("run.waiting", 2), ("run.started", 30)]:
        record.event("b", kind, at)
    assert resumptions(record) == [[7]]
    assert is_alone(record.promotions[0], record)
    record.outages.append({"how": "frozen", "pid": PID, "at": 7, "until": 12})
    assert not is_alone(record.promotions[0], record)


def test_the_clusters_schedule_has_every_kind_of_fault_and_spaces_the_failovers():
    names = schedule(1, 40, failovers=4)
    assert len(names) == 40
    assert set(names) == {*FAULTS, *FAILOVERS}
    assert [number for number, name in enumerate(names) if name in FAILOVERS] == [5, 15, 25, 35]
