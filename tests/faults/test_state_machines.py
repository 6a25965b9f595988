"""Runs, sessions and approvals against a plain model, under any order of operations and with workers gone stale."""

import asyncio
import itertools
from collections import Counter
from dataclasses import dataclass, field, replace

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run_machine

from perdure.db.database import Database
from perdure.db.scope import Scope
from perdure.db.tables.runs import approvals, events, runs, waits
from perdure.errors import Conflict
from perdure.ids import new_id
from perdure.requests import Decision, RunRequest
from perdure.runs import claims, deadlines, deciding, ending, parking, recovery, submitting, transitions
from perdure.runs.commits import Commit, RunLost
from perdure.runs.events import NewEvent
from perdure.runs.group_commit import record_steps
from perdure.runs.step_types import NoteStep
from perdure.runs.transitions import Ending
from perdure.settings import load_settings
from perdure.spec.gate import Gate
from tests.support.engine import person

ENDED = ("completed", "failed", "cancelled")
picks = st.integers(0, 1000)
_tenants = itertools.count()


@dataclass
class Asked:
    id: str
    run: "Expected"
    seq: int
    kind: str
    quorum: int
    status: str = "pending"
    voters: set = field(default_factory=set)


@dataclass(eq=False)
class Expected:
    id: str
    session: str
    status: str = "queued"
    attempt: int = 0
    revision: int = 0
    crashes: int = 0


class Machine(RuleBasedStateMachine):
    def __init__(self, database, wait_for, seen):
        super().__init__()
        self.database, self.wait_for, self.seen = database, wait_for, seen
        self.tenant = f"t{next(_tenants)}"
        self.who = person(tenant=self.tenant)
        self.runs, self.asked, self.holds, self.seqs = [], [], [], itertools.count(1)

    def do(self, operation, *arguments, refused=None, **options):
        self.seen[operation.__name__, "refused" if refused else "done"] += 1
        if not refused:
            return self.wait_for(self.database.transact(operation, *arguments, **options))
        with pytest.raises(refused):
            self.wait_for(self.database.transact(operation, *arguments, **options))
        return None

    def unfinished(self, session):
        return [run for run in self.runs if run.session == session and run.status not in ENDED]

    def is_ready(self, run):
        return run.status == "queued" and self.unfinished(run.session)[0] is run

    def pending(self, run):
        return [asked for asked in self.asked if asked.run is run and asked.status == "pending"]

    def end(self, run, status):
        run.status = status
        for asked in self.pending(run):
            asked.status = "cancelled"

    def settle(self, asked, status):
        asked.status = status
        if not self.pending(asked.run):
            asked.run.status = "queued"

    def as_worker(self, pick, operation, *arguments, steps=()):
        """Write as one of the workers that ever held a run. Return the run if the write had to be accepted."""
        run, held = self.holds[-1 - pick % len(self.holds)]
        current = (run.status, run.attempt, run.revision) == ("running", held.attempt, held.revision)
        commit = Commit(held, list(steps), [NewEvent("written", self.database.now, {})])
        self.do(operation, commit, *arguments, refused=None if current else RunLost)
        run.revision += current
        return run if current else None

    @initialize(asking=st.booleans())
    def begin(self, asking):
        self.submit("a", "queue")
        self.claim()
        if asking:
            self.park(0, [("tool_call", 2), ("tool_call", 1)])

    @rule(session=st.sampled_from("ab"), on_busy=st.sampled_from(["queue", "queue", "reject", "cancel"]))
    def submit(self, session, on_busy):
        request = RunRequest(agent="main", input="Hello.", session_id=session, on_busy=on_busy)
        submission = submitting.Submission(self.who, request, "v1", "default", new_id("run"), False)
        refused = on_busy == "reject" and self.unfinished(session)
        self.do(submitting.submit, submission, refused=Conflict if refused else None)
        for run in self.unfinished(session) if on_busy == "cancel" else ():
            self.end(run, "cancelled")
        if not refused:
            self.runs.append(Expected(submission.run_id, session))

    @precondition(lambda self: any(map(self.is_ready, self.runs)))
    @rule()
    def claim(self):
        wanted = claims.Wanted("default")
        ready = {run.id: run for run in self.runs if self.is_ready(run)}
        claimed = self.do(claims.claim, "worker", wanted, self.tenant, 10)
        assert {held.id for held in claimed} == {run.id for run in ready.values() if run.crashes < 2}
        for run in ready.values():
            claimed += self.do(claims.claim, "worker", wanted, self.tenant, 1, run.id) if run.crashes >= 2 else []
            run.status, run.attempt = "running", run.attempt + 1
        self.holds += [(ready[held.id], held) for held in sorted(claimed, key=lambda held: held.created_at)]

    @rule(pick=st.integers(0, 3))
    def finish_a_step(self, pick):
        now = self.database.now
        step = NoteStep(seq=next(self.seqs), kind="nudge", started_at=now, finished_at=now)
        held = self.holds[-1 - pick % len(self.holds)][1]
        if run := self.as_worker(pick, record_steps, steps=[step]):
            run.crashes = 0
            self.holds.append((run, replace(held, revision=run.revision)))  # the old one stays, to be sent again

    @rule(pick=st.integers(0, 2), status=st.sampled_from(["completed", "failed"]))
    def finish(self, pick, status):
        if run := self.as_worker(pick, ending.finish, Ending(status)):
            self.end(run, status)

    @rule(pick=st.integers(0, 2))
    def hand_back(self, pick):
        if run := self.as_worker(pick, transitions.hand_back, None):
            run.status = "queued"

    @rule(
        pick=st.integers(0, 1),
        kinds=st.lists(
            st.tuples(st.sampled_from(["tool_call", "unknown_outcome"]), st.integers(1, 2)), min_size=1, max_size=3
        ),
    )
    def park(self, pick, kinds):
        new = [Asked(new_id("apr"), None, next(self.seqs), kind, quorum) for kind, quorum in kinds]
        needs = [
            parking.Question(
                seq=each.seq,
                id=each.id,
                kind=each.kind,
                tool="refund",
                arguments={},
                gates=(Gate(quorum=each.quorum, expires_in=3600),),
            )
            for each in new
        ]
        if run := self.as_worker(pick, parking.park, needs, None):
            run.status, run.crashes = "waiting", 0
            self.asked += [replace(each, run=run) for each in new]

    @rule(pick=st.integers(0, 2), times=st.sampled_from([1, 2, 5]))
    def crash(self, pick, times):
        run, held = self.holds[-1 - pick % len(self.holds)]
        for left in reversed(range(times)):
            self.do(recovery.take_back, self.tenant, run.id, held.attempt, crashed=True)
            if (run.status, run.attempt) != ("running", held.attempt):
                return
            if run.crashes + 1 >= 5:
                self.seen["too_many_crashes", "done"] += 1
                self.end(run, "failed")
                return
            run.status, run.crashes = "queued", run.crashes + 1
            if left:
                self.claim()
                held = next(held for other, held in reversed(self.holds) if other is run)

    @precondition(lambda self: self.asked)
    @rule(pick=st.integers(0, 3), voter=st.sampled_from(["ann", "bob"]), approve=st.sampled_from([True, True, False]))
    def vote(self, pick, voter, approve):
        asked = self.asked[-1 - pick % len(self.asked)]
        refused = asked.status != "pending" or (approve and voter in asked.voters)
        decision = Decision(decision="approve" if approve else "reject")
        who = person(voter, tenant=self.tenant)
        self.do(deciding.decide, who, asked.id, decision, refused=Conflict if refused else None)
        if not refused:
            asked.voters.add(voter)
            if not approve or len(asked.voters) >= asked.quorum:
                self.settle(asked, "approved" if approve else "rejected")

    @precondition(lambda self: self.asked)
    @rule()
    def let_time_pass(self):
        self.database.clock.advance(7200)
        for asked in self.asked:
            self.do(deadlines.pass_deadline, self.tenant, asked.run.id, asked.seq)
            if asked.status == "pending" and asked.kind != "unknown_outcome":
                self.settle(asked, "expired")

    @rule(pick=picks)
    def cancel(self, pick):
        run = self.runs[pick % len(self.runs)]
        self.do(ending.cancel, self.who, run.id)
        if run.status not in ENDED:
            self.end(run, "cancelled")

    @rule(pick=picks)
    def resume(self, pick):
        run = self.runs[-1 - pick % len(self.runs)]
        stopped = run.status in ("failed", "cancelled")
        latest = [other for other in self.runs if other.session == run.session][-1]
        refused = stopped and (latest is not run or self.unfinished(run.session))
        self.do(deciding.resume, self.who, run.id, {}, refused=Conflict if refused else None)
        if stopped and not refused:
            run.status, run.crashes = "queued", 0

    @invariant()
    def the_database_agrees(self):
        async def read():
            return [await self.database.all(Scope(self.tenant).select(t)) for t in (runs, approvals, waits, events)]

        stored, questions, waiting, log = self.wait_for(read())
        assert {
            row["id"]: (row["status"], row["attempt"], row["revision"], row["crashes"], bool(row["ready_at"]))
            for row in stored
        } == {run.id: (run.status, run.attempt, run.revision, run.crashes, self.is_ready(run)) for run in self.runs}
        assert {row["id"]: row["status"] for row in questions} == {asked.id: asked.status for asked in self.asked}
        assert {row["subject"] for row in waiting} == {asked.id for asked in self.asked if asked.status == "pending"}
        for row in stored:
            own = sorted((event["id"], event["type"]) for event in log if event["root_id"] == row["id"])
            assert [number for number, _ in own] == list(range(1, row["last_event_id"] + 1))
            assert sum(kind == "written" for _, kind in own) == row["revision"]
            assert row["status"] not in ENDED or own[-1][1] == f"run.{row['status']}"
        self.seen.update((asked.status, "done") for asked in self.asked)


def take_the_long_way(machine):
    """Through the states that chance seldom reaches, and every refusal."""
    both = [("tool_call", 2), ("unknown_outcome", 1)]
    machine.begin(asking=False)
    for name, *arguments in [
        *(("finish_a_step", 0), ("finish_a_step", 1), ("crash", 0, 5), ("finish", 0, "completed"), ("resume", 0)),
        *(("claim",), ("hand_back", 0), ("hand_back", 0), ("claim",), ("park", 0, both), ("park", 0, both)),
        *(("vote", 1, "ann", True), ("vote", 1, "ann", True), ("let_time_pass",), ("resume", 0)),
        *(("vote", 0, "bob", False), ("claim",), ("park", 0, both), ("submit", "a", "reject")),
        *(("submit", "a", "cancel"), ("resume", 1), ("claim",), ("finish", 0, "completed")),
    ]:
        getattr(machine, name)(*arguments)
        machine.the_database_agrees()


def test_runs_sessions_and_approvals_follow_the_model(database_url):
    seen = Counter()
    quick = settings(
        max_examples=20, stateful_step_count=40, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    loop = asyncio.new_event_loop()
    opening = Database.open(load_settings(database_url=database_url))
    database = loop.run_until_complete(opening.__aenter__())
    try:
        take_the_long_way(Machine(database, loop.run_until_complete, seen))
        run_machine(seed(3)(lambda: Machine(database, loop.run_until_complete, seen)), settings=quick)
    finally:
        loop.run_until_complete(opening.__aexit__(None, None, None))
        loop.close()
    both_ways = ("submit", "record_steps", "finish", "hand_back", "park", "decide", "resume")
    assert {(name, outcome) for name in both_ways for outcome in ("done", "refused")} <= seen.keys()
    assert {(name, "done") for name in ("too_many_crashes", "rejected", "expired", "cancelled")} <= seen.keys()
