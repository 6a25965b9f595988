"""The people in a job: who submits, follows, signals, cancels and resumes it, its approvers, and the operator."""

import asyncio
import contextlib
import secrets
import time
from datetime import UTC, datetime
from functools import partial

from tests.chaos.api import Refused
from tests.chaos.effects import CORRECTED, NODE_WRITE, PAYMENT, QUORUMS, fork_label, ref_in
from tests.chaos.evidence import rollback_label
from tests.chaos.losses import is_asynchronous
from tests.chaos.scenarios import SIGNAL, Plan
from tests.support.client import ENDED

PEOPLE = ("ann", "bob")
_MAX_RESUMES = 5
_NOTICE_SECONDS = 2
"""A schedule is made at least this long before its time."""


class People:
    def __init__(self, job, api, rng, ledger, is_running, evidence):
        """`is_running` says whether a process id is still one of the fleet's."""
        self._api, self._rng, self._ledger, self._is_running, self._evidence = api, rng, ledger, is_running, evidence
        self._job, self._followers, self._done = job, [], []
        cancels = any(plan.cancel for plan in job.plans)
        self.session = {"tenant": job.tenant, "cancels": cancels, "began": time.time(), "ended": float("inf")}
        evidence.sessions[job.label] = self.session

    async def play(self):
        async with asyncio.TaskGroup() as group:
            for plan in self._job.plans:
                await self._attempt(self._begin, plan, group)
        self.session["ended"] = time.time()

    async def look_again(self):
        """The database has lost its last commits. So people send their signals again, and see to runs that had ended.

        They never start a run again, since that would be asking for its writes again.
        """
        for follower in self._followers:
            follower.cancel()  # its place in the log may no longer exist
        done, self._done = self._done, []
        await asyncio.gather(*map(self._attempt, done))
        self.session["ended"] = max(self.session["ended"], time.time())

    async def _attempt(self, act, *arguments):
        with self._noting_refusals():
            await act(*arguments)

    @contextlib.contextmanager
    def _noting_refusals(self):
        try:
            yield
        except Refused as refusal:
            self._evidence.refusals.append({"session": self._job.label, "status": refusal.status, "text": str(refusal)})

    async def _begin(self, plan, group):
        if plan.scheduled:
            await self._schedule(plan)
            return
        run_id = await self._submit(plan)
        group.create_task(self._attempt(self._see_through, run_id, plan))
        group.create_task(self._attempt(self._signal, run_id, plan))
        if plan.follow:
            self._followers.append(group.create_task(self._attempt(self._follow, run_id)))

    async def _schedule(self, plan):
        """The expression names one minute of the year. If the request was held up past it, they choose another."""
        due_at = 0
        while due_at <= time.time():
            due_at = ((time.time() + _NOTICE_SECONDS) // 60 + 1) * 60
            due = datetime.fromtimestamp(due_at, UTC)
            body = {"name": f"{plan.label}-{due_at:.0f}", "cron": f"{due.minute} {due.hour} {due.day} {due.month} *"}
            body |= {"agent": plan.agent, "input": plan.input, "session_id": self._job.label}
            made = (await self._api.send("POST", "/v1/schedules", json=body, expect=(200, 201))).body
            if datetime.fromisoformat(made["created_at"]) < due:
                break
        self._evidence.schedules.append({"label": plan.label, "due_at": due_at})
        await asyncio.sleep(due_at - time.time())
        await self._see_firing_through(made["id"], plan)

    async def _see_firing_through(self, schedule_id, plan):
        """A firing that the database has lost happens again, so a missing run sends them back to the schedule."""
        while True:
            await asyncio.sleep(self._rng.uniform(0.5, 1.5))
            if run_id := (await self._api.send("GET", f"/v1/schedules/{schedule_id}")).body["last_run_id"]:
                with self._noting_refusals():
                    await self._until_ended(run_id, plan)
                    self._done.append(partial(self._see_firing_through, schedule_id, plan))
                    return

    async def _submit(self, plan):
        job = self._job
        body = {"agent": plan.agent, "input": plan.input, "session_id": job.label, "stream": plan.follow}
        if start_at := plan.start_in and time.time() + plan.start_in:
            body["start_at"] = datetime.fromtimestamp(start_at, UTC).isoformat()
        request = {"json": body, "headers": {"Idempotency-Key": plan.label}, "expect": (200, 201)}
        sends = 2 if self._rng.random() < 0.05 else 1  # an impatient double click
        responses = await asyncio.gather(*(self._api.send("POST", "/v1/runs", **request) for _ in range(sends)))
        for run_id in {response.body["id"] for response in responses}:
            self._evidence.submitted.append(
                {"label": plan.label, "id": run_id, "session": job.label, "follow": plan.follow, "start_at": start_at}
            )
        return run_id

    async def _see_through(self, run_id, plan):
        run = {"status": "queued"}
        if plan.cancel:
            await asyncio.sleep(self._rng.uniform(0, 1.2))
            run = (await self._api.send("POST", f"/v1/runs/{run_id}/cancel")).body
            if run["status"] not in ENDED and is_asynchronous(self._evidence):  # a failover lost it just now
                run = (await self._api.send("POST", f"/v1/runs/{run_id}/cancel")).body
            if run["status"] not in ENDED:
                raise Refused(f"{run_id} is {run['status']} after a cancel")
        await self._attend(run_id, plan, run)
        if plan.roll_back:
            await self._roll_back(run_id, plan)
        if plan.fork_from:
            await self._fork(run_id, plan)

    async def _attend(self, run_id, plan, run=None):
        await self._until_ended(run_id, plan, run)
        self._done.append(partial(self._attend, run_id, plan))

    async def _until_ended(self, run_id, plan, run=None):
        path, resumes, run = f"/v1/runs/{run_id}", 0, run or {"status": "queued"}
        while run["status"] not in ENDED or (plan.resume and run["status"] != "completed" and resumes < _MAX_RESUMES):
            if run["status"] in ENDED:
                await asyncio.sleep(self._rng.uniform(1, 2))
                with self._noting_refusals():
                    resumes += bool(await self._api.try_once("POST", f"{path}/resume", json={}))
            run = (await self._api.send("GET", path, params={"wait": 5})).body
            await asyncio.gather(*(self._answer(approval, plan) for approval in run["approvals"]))
        expected = ["completed", "cancelled"] if plan.cancel and not plan.resume else ["completed"]
        self._evidence.endings[plan.label] = {"status": run["status"], "output": run["output"], "expected": expected}

    async def _fork(self, run_id, plan):
        label, body = fork_label(plan.label), {"from_step": plan.fork_from, "result": CORRECTED}
        request = {"json": body, "headers": {"Idempotency-Key": label}, "expect": (200, 201)}
        fork_id = (await self._api.send("POST", f"/v1/runs/{run_id}/fork", **request)).body["id"]
        self._evidence.forks.append({"id": fork_id, "of": run_id, "label": label, "from_step": plan.fork_from})
        self._note_submitted(label, fork_id)
        await self._attend(fork_id, Plan((), label=label))

    def _note_submitted(self, label, run_id):
        sent = {"label": label, "id": run_id, "session": label, "follow": False, "start_at": None}
        self._evidence.submitted.append(sent)

    async def _roll_back(self, run_id, plan):
        """It may be asked for twice at once. It is resumed if the operator finds that a compensation did not happen."""
        path, label = f"/v1/runs/{run_id}/rollback", rollback_label(plan.label)
        sends = (self._api.send("POST", path, expect=(200, 201)) for _ in range(self._rng.choice([1, 1, 2])))
        for rollback_id in {response.body["id"] for response in await asyncio.gather(*sends)}:
            self._note_submitted(label, rollback_id)
        await self._see_through(rollback_id, Plan((), resume=True, label=label))

    async def _signal(self, run_id, plan):
        """A sender may send the same signal twice at once, and again later. A run that has ended refuses a new one."""
        path = f"/v1/runs/{run_id}/signals/{SIGNAL}"

        async def send(signal):
            headers = {"Idempotency-Key": signal["payload"]}
            response = await self._api.send("POST", path, json=signal["payload"], headers=headers, expect=(200, 409))
            if response.status == 200:
                signal["acknowledged_at"] = signal["acknowledged_at"] or time.time()
            elif response.body["error"]["code"] != "run_ended":
                raise Refused(f"{path} gave {response.body}")
            signal["numbers"].append(response.body.get("number"))

        async def send_again():
            self._done.append(send_again)
            for signal in list(sent):
                await send(signal)

        sent = []
        if plan.signals:
            self._done.append(send_again)
        for number, pause in enumerate(plan.signals):
            await asyncio.sleep(self._rng.uniform(*pause))
            signal = {"run_id": run_id, "payload": f"{plan.label}#{number}", "acknowledged_at": None, "numbers": []}
            self._evidence.signals.append(signal)
            sent.append(signal)
            await asyncio.gather(*(send(signal) for _ in range(self._rng.choice([1, 1, 2]))))
        for signal in sent:
            if self._rng.random() < 0.5:
                await asyncio.sleep(self._rng.uniform(0, 1))
                await send(signal)

    async def _follow(self, run_id):
        """Reconnects until it has seen the run's own end. It also hangs up now and then of its own accord."""
        seen = []
        while run_id not in self._evidence.followed:
            async with contextlib.aclosing(self._api.events(run_id, seen[-1][0] if seen else 0)) as events:
                async for event_id, kind, data in events:
                    seen.append([event_id, kind])
                    if kind.removeprefix("run.") in ENDED and data["run_id"] == run_id:
                        self._evidence.followed[run_id] = seen
                        break
                    if self._rng.random() < 0.1:
                        break

    async def _answer(self, approval, plan):
        if approval["kind"] == "unknown_outcome":
            await self._look_into(approval)
            return
        if approval["expires_at"]:
            await self._dawdle(approval, plan)
            return
        await asyncio.sleep(self._rng.uniform(0, 2 if self._rng.random() < 0.2 else 0.2))
        if approval["kind"] == "input":
            people = PEOPLE[: self._rng.choice([1, 1, 2])]
            answers = [{"decision": "respond", "message": f"answer {secrets.token_hex(6)}"} for _ in people]
            await self._vote_together(approval, answers)
            return
        if approval["kind"] == "repeated_write":
            await self._vote_together(approval, [{"decision": self._rng.choice(["approve", "reject"])}])
            return
        if approval["tool"] == PAYMENT:  # Ann goes first, so a gate that asks too little shows
            for who in PEOPLE:
                await self._vote(approval, who, {"decision": "approve"})
            return
        shown = approval["arguments"]
        approve = {"decision": "approve", "arguments": shown}
        edit = {"decision": "edit", "arguments": shown | {"amount": self._rng.randrange(1, 40)}}
        reject = {"decision": "reject", "message": "No."}
        if QUORUMS[approval["tool"]] > 1:
            decisions = [approve, approve]
        elif approval["kind"] == "changed_tool":
            decisions = [approve]
        else:
            race = self._rng.sample([approve, edit, reject], 2)
            decisions = {"approve": [approve], "edit": [edit], "reject": [reject], "race": race}[plan.deciding]
        await self._vote_together(approval, decisions)

    async def _dawdle(self, approval, plan):
        left = datetime.fromisoformat(approval["expires_at"]).timestamp() - time.time()
        if plan.deciding == "ignore":
            await asyncio.sleep(max(left, 0) + 0.5)
        else:
            await asyncio.sleep(left + self._rng.uniform(-0.6, 0.6))
            await self._vote_together(approval, [{"decision": "approve"}])

    async def _look_into(self, approval):
        """The operator says what the ledger says, once no living process has the request on its way."""
        if not (ref := ref_in(approval["arguments"])):  # after a loss, even a node that only asks is in doubt
            await self._vote_together(approval, [{"decision": "approve"}])
            return
        entries = self._ledger.about(ref)
        over = {entry["receipt"] for entry in entries if entry["phase"] == "gave_up"}
        starts = [entry for entry in entries if entry["phase"] == "start" and entry["receipt"] not in over]
        if effects := [entry for entry in entries if entry["phase"] == "effect"]:
            await self._vote_together(approval, [{"decision": "respond", "message": effects[0]["receipt"]}])
        elif any(self._is_running(entry["pid"]) for entry in starts):
            await asyncio.sleep(0.5)
        elif "approve" in approval["decisions"] and (approval["tool"] == NODE_WRITE or self._rng.random() < 0.8):
            # A rollback never makes a write again, and rejecting a node would fail its run.
            quorum = max((gate["quorum"] for gate in approval["gates"]), default=1)
            await self._vote_together(approval, [{"decision": "approve"}] * quorum)
        else:
            await self._vote_together(approval, [{"decision": "reject"}])

    async def _vote_together(self, approval, decisions):
        await asyncio.gather(*(self._vote(approval, *each) for each in zip(PEOPLE, decisions, strict=False)))

    async def _vote(self, approval, who, decision):
        vote = {
            "approval_id": approval["id"],
            "session": self._job.label,
            "kind": approval["kind"],
            "who": who,
            "decision": decision["decision"],
            "arguments": decision.get("arguments", approval["arguments"]),
            "message": decision.get("message"),
            "release": approval["summary"],
            "at": time.time(),
            "acknowledged": False,
            "unanswered": True,
        }
        self._evidence.votes.append(vote)
        path = f"/v1/approvals/{approval['id']}/decision"
        with self._noting_refusals():
            response = await self._api.send("POST", path, who=who, json=decision, expect=(200, 409))
            vote |= {"acknowledged": response.status == 200, "unanswered": response.was_retried}
