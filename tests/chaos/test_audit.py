"""The audit passes a clean record, and catches each kind of violation when it is written into that record."""

import pytest

from tests.chaos import test_audit_failovers, test_audit_features, test_audit_waits, test_audit_workflows
from tests.chaos.audit import CHECKS, Audit
from tests.chaos.effects import CHARGE_SECONDS
from tests.chaos.faults import FAULTS, schedule
from tests.chaos.records import PID, Record, found
from tests.chaos.scenarios import SCENARIOS, workload
from tests.chaos.takeover import takeovers


def _contradict(record):
    record.approvals[0]["votes"].append({"principal": "bob", "decision": "reject"})
    record.votes.append(record.votes[0] | {"who": "bob", "decision": "reject"})


def _repeat_twice_on_one_answer(record):
    record.ask("cut off", "unknown_outcome", at=4)
    record.execute(at=5)
    record.execute(at=6)


def _repeat_before_the_answer(record):
    record.execute(at=5)
    record.ask("cut off", "unknown_outcome", at=6)


def _repeat_before_the_deadline(record):
    record.find_no_trace(at=4)
    record.execute(at=5)


def _lose_the_answer_and_fail(record):
    record.ledger.append(record.entry("notify", phase="effect") | {"phase": "lost"})
    record.steps[1]["data"].update(is_error=True)


def _blame_crashes_that_never_happened(record):
    record.endings["b"].update(status="failed")
    next(run for run in record.runs if run["label"] == "b").update(error={"code": "too_many_crashes"})


def _go_on_after_thawing(record):
    record.outages.append({"how": "frozen", "pid": PID + 1, "at": 2, "until": 40})
    record.execute(at=40, pid=PID + 1)
    record.call_model("a", 1, at=41, saw=["a0", "receipt 3"])
    record.ledger[-1]["pid"] = PID + 1


VIOLATIONS = [
    ("Runs lost", "refund", lambda r: r.runs.pop()),
    ("Runs lost", "refund", lambda r: r.endings["a"].update(output="another answer")),
    ("Runs duplicated", "refund", lambda r: r.runs.append(r.runs[1] | {"id": "twin"})),
    ("Runs stuck", "refund", lambda r: r.runs[1].update(status="waiting")),
    ("Untrue statuses and results", "refund", lambda r: r.endings["b"].update(status="failed")),
    ("Untrue statuses and results", "refund", _blame_crashes_that_never_happened),
    ("Untrue statuses and results", "refund", lambda r: r.steps.pop(1)),
    ("Untrue statuses and results", "refund", lambda r: r.ledger.remove(r.entry("refund", phase="effect"))),
    ("Untrue statuses and results", "refund", lambda r: r.steps[1]["data"].update(is_error=True, approval_id="gate")),
    ("Acknowledged decisions lost", "refund", lambda r: r.approvals[0].update(votes=[])),
    ("Acknowledged decisions lost", "refund", lambda r: r.approvals.clear()),
    ("Acknowledged decisions lost", "refund", _contradict),
    ("Finished steps run again", "lookup", lambda r: r.execute(at=25)),
    ("Finished steps run again", "lookup", lambda r: r.call_model("a", 0, at=5, saw=[])),
    ("Finished steps run again", "lookup", _go_on_after_thawing),
    ("Finished steps changed", "refund", lambda r: r.steps[0]["data"]["message"].update(content="rewritten")),
    ("Writes repeated unasked", "ship", lambda r: r.execute(at=5)),
    ("Writes repeated unasked", "refund", lambda r: r.execute(at=5)),
    ("Writes repeated unasked", "ship", _repeat_twice_on_one_answer),
    ("Writes repeated unasked", "ship", _repeat_before_the_answer),
    ("Writes repeated unasked", "charge", _repeat_before_the_deadline),
    ("Lost answers taken for failures", "notify", _lose_the_answer_and_fail),
    ("A model's repeats run unasked", "remind", lambda r: r.execute(at=5, key="another")),
    ("A model's repeats run unasked", "remind", _repeat_before_the_answer),
    ("Unapproved executions", "refund", lambda r: r.votes.clear()),
    ("Unapproved executions", "refund", lambda r: r.votes[0].update(at=4)),
    ("Unapproved executions", "refund", lambda r: r.approvals[0].update(status="rejected")),
    ("Unapproved executions", "refund", lambda r: r.entry("refund").update(arguments=r.arguments | {"amount": 41})),
    ("Unapproved executions", "refund", lambda r: r.entry("refund").update(release="2")),
    ("Unapproved executions", "wire", lambda r: r.votes.pop()),
    ("Repeats with another key", "reserve", lambda r: r.execute(at=5, key="another")),
    ("Repeats with another key", "reserve", lambda r: r.execute(at=5, ref="a/0.1")),
    ("Sessions out of order", "refund", lambda r: r.entry("model", label="b").update(at=10)),
    ("Sessions out of order", "refund", lambda r: r.entry("model", label="b").update(history=[])),
    ("Gaps in events", "refund", lambda r: r.runs[1].update(last_event_id=2)),
    ("Gaps in events", "refund", lambda r: r.event("b", "model.finished", 31, step=1)),
    ("Gaps in events", "refund", lambda r: r.followed["a"].pop(1)),
    ("Gaps in events", "refund", lambda r: r.followed.clear()),
    ("Drains that did not exit 0", "refund", lambda r: r.drains[0].update(status=-15)),
    ("Unexpected answers and exits", "refund", lambda r: r.surprises.append("GET /v1/runs/a gave 500")),
]


@pytest.mark.parametrize(("title", "tool", "spoil"), VIOLATIONS)
def test_a_violation_is_caught(title, tool, spoil):
    record = Record(tool)
    assert not found(record)
    spoil(record)
    assert title in found(record)


def test_every_check_is_shown_to_fail():
    others = (test_audit_failovers, test_audit_features, test_audit_waits, test_audit_workflows)
    violations = VIOLATIONS + [violation for module in others for violation in module.VIOLATIONS]
    assert {title for title, *_ in violations} == CHECKS.keys()


def test_a_repeat_that_the_operator_authorised_is_no_violation():
    record = Record("ship")
    record.ask("cut off", "unknown_outcome", at=4)
    record.execute(at=5)
    assert not found(record)


def test_a_models_repeat_that_a_person_approved_is_no_violation():
    record = Record("remind")
    record.ask("again", "repeated_write", at=4)
    record.execute(at=5, key="another")
    assert not found(record)


def test_a_repeat_that_reconcile_allowed_after_the_deadline_is_no_violation():
    record = Record("charge")
    record.find_no_trace(at=3 + CHARGE_SECONDS)
    record.execute(at=4 + CHARGE_SECONDS)
    assert not found(record)


def test_the_call_that_a_freeze_caught_on_its_way_is_counted_apart():
    record = Record("lookup")
    record.outages.append({"how": "frozen", "pid": PID + 1, "at": 2, "until": 40})
    record.execute(at=40, pid=PID + 1)
    assert not found(record)
    assert Audit(record).calls_caught_in_a_freeze() == 1


@pytest.mark.parametrize(
    ("meanwhile", "expected"),
    [
        ([], [4]),
        ([{"how": "database", "pid": None, "at": 11, "until": 12}], []),
        ([{"how": "frozen", "pid": PID + 1, "at": 9, "until": 11}], []),
    ],
)
def test_takeover_is_timed_only_while_the_database_and_another_worker_are_up(meanwhile, expected):
    record = Record()
    record.workers = [{"id": "victim", "pid": PID}]
    record.lives = [{"pid": PID, "ready_at": 0}, {"pid": PID + 1, "ready_at": 0}]
    record.outages = [{"how": "killed", "pid": PID, "at": 10, "until": float("inf")}, *meanwhile]
    record.event("b", "run.taken_over", 13, from_worker="victim")
    record.event("b", "run.started", 14)
    assert [takeover.seconds for takeover in takeovers(record, lease=3)] == expected


def test_a_seed_fixes_the_workload_and_the_faults_and_covers_every_kind():
    jobs = workload(1, 100, ["acme", "zenith"])
    assert jobs == workload(1, 100, ["acme", "zenith"]) != workload(2, 100, ["acme", "zenith"])
    assert {job.label.rpartition("-")[0] for job in jobs} == SCENARIOS.keys()
    assert schedule(1, 50, postgres=True) == schedule(1, 50, postgres=True) != schedule(2, 50, postgres=True)
    assert set(schedule(1, len(FAULTS), postgres=True)) == FAULTS.keys()
