"""The audit passes a clean record, and catches each kind of violation when it is written into that record."""

import pytest

from tests.chaos.audit import CHECKS, Audit
from tests.chaos.effects import CHARGE_SECONDS
from tests.chaos.evidence import Evidence
from tests.chaos.faults import FAULTS, schedule
from tests.chaos.scenarios import SCENARIOS, workload
from tests.chaos.takeover import takeovers

PID = 100


class Record(Evidence):
    """A session of two runs. `a` makes one call, approved if it is gated, at time 3. `b` only answers."""

    def __init__(self, tool="refund"):
        super().__init__()
        self.arguments = {"ref": "a/0.0", "amount": 40}
        self.tool = tool
        self._run("a", finished_at=21, follow=True)
        self._reply("a", 1, turn=0, at=1, saw=[], calls=[{}])
        if tool in ("refund", "wire"):
            self.ask("gate", "tool_call", at=2, voters=["ann", "bob"] if tool == "wire" else ["ann"])
        self.event("a", "tool.started", 3, step=2, arguments=self.arguments)
        self.execute(at=3)
        self._step("a", 2, "tool", 19, arguments=self.arguments, result="receipt 3")
        self._reply("a", 3, turn=1, at=20, saw=["a0", "receipt 3"])
        self._run("b", finished_at=31, follow=False)
        self._reply("b", 1, turn=0, at=30, saw=[])
        self.runs[0]["output"] = self.endings["a"]["output"] = "a1"
        self.followed["a"] = [[event["id"], event["type"]] for event in self.events if event["root_id"] == "a"]
        self.drains.append({"name": "worker-1", "status": 0, "seconds": 1})

    def ask(self, name, kind, at, voters=("ann",)):
        votes = [{"principal": who, "decision": "approve"} for who in voters]
        self.approvals.append({"id": name, "status": "approved", "arguments": self.arguments, "votes": votes})
        vote = {"approval_id": name, "kind": kind, "decision": "approve", "arguments": self.arguments, "at": at}
        self.votes += [vote | {"who": who, "release": "1", "acknowledged": True} for who in voters]

    def execute(self, at, **changes):
        common = {"tool": self.tool, "pid": PID, "at": at, "ref": "a/0.0", "receipt": f"receipt {at}"}
        start = {"phase": "start", "label": "a", "turn": 0, "key": "k", "release": "1", "arguments": self.arguments}
        self.ledger += [common | start | changes, common | {"phase": "effect"}]

    def call_model(self, label, turn, at, saw):
        history = ["a"] if label == "b" else []
        entry = {"tool": "model", "phase": "start", "pid": PID, "at": at, "label": label, "turn": turn}
        self.ledger.append(entry | {"saw": saw, "history": history})

    def find_no_trace(self, at):
        self.ledger.append({"tool": "charge", "phase": "no_trace", "ref": "a/0.0", "asked_at": at})

    def event(self, label, kind, at, **data):
        (run,) = (run for run in self.runs if run["id"] == label)
        run["last_event_id"] += 1
        self.events.append({"root_id": label, "id": run["last_event_id"], "type": kind, "at": at, "data": data})

    def entry(self, tool, **wanted):
        return next(each for each in self.ledger if (wanted | {"tool": tool}).items() <= each.items())

    def _run(self, label, finished_at, follow):
        ending = {"status": "completed", "output": f"{label}0"}
        names = {"id": label, "label": label}
        self.runs.append(names | ending | {"root_id": label, "finished_at": finished_at, "last_event_id": 0})
        self.submitted.append(names | {"session": "s", "follow": follow})
        self.endings[label] = ending | {"expected": ["completed"]}

    def _reply(self, label, seq, turn, at, saw, calls=()):
        self.call_model(label, turn, at, saw)
        self._step(label, seq, "model", at + 0.5, message={"content": f"{label}{turn}", "tool_calls": calls})

    def _step(self, label, seq, kind, at, **data):
        step = {"run_id": label, "seq": seq, "kind": kind, "status": "finished", "finished_at": at, "data": data}
        self.steps.append(step)
        self.event(label, f"{kind}.finished", at, step=seq)


def found(record):
    return {title for title, lines in Audit(record).violations().items() if lines}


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
    assert {title for title, _, _ in VIOLATIONS} == CHECKS.keys()


def test_a_repeat_that_the_operator_authorised_is_no_violation():
    record = Record("ship")
    record.ask("cut off", "unknown_outcome", at=4)
    record.execute(at=5)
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
        ([], [[4]]),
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
    assert takeovers(record, lease=3) == expected


def test_a_seed_fixes_the_workload_and_the_faults_and_covers_every_kind():
    jobs = workload(1, 40, ["acme", "zenith"])
    assert jobs == workload(1, 40, ["acme", "zenith"]) != workload(2, 40, ["acme", "zenith"])
    assert {job.label.rpartition("-")[0] for job in jobs} == SCENARIOS.keys()
    assert schedule(1, 50, postgres=True) == schedule(1, 50, postgres=True) != schedule(2, 50, postgres=True)
    assert set(schedule(1, len(FAULTS), postgres=True)) == FAULTS.keys()
