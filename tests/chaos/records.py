"""Clean records, for the audit's own tests to spoil."""

from tests.chaos.audit import Audit
from tests.chaos.effects import GRANT_SECONDS
from tests.chaos.evidence import Evidence
from tests.chaos.scenarios import AGENT, GRAPH

PID = 100


class Record(Evidence):
    """A session of two runs. `a` makes one call, approved if it is gated, at time 3. `b` only answers."""

    def __init__(self, tool="refund"):
        super().__init__()
        self.arguments = {"ref": "a/0.0", "amount": 40}
        self.tool = tool
        self.sessions = {label: {"tenant": "tenant-1", "cancels": False, "began": 0, "ended": 32} for label in "ab"}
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
        approval = {"id": name, "kind": kind, "tool": self.tool, "arguments": self.arguments}
        self.approvals.append(approval | {"status": "approved", "votes": votes})
        vote = {"approval_id": name, "kind": kind, "decision": "approve", "arguments": self.arguments, "at": at}
        vote |= {"session": "a", "release": "1", "acknowledged": True, "unanswered": False}
        self.votes += [vote | {"who": who} for who in voters]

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

    def _run(self, label, finished_at, follow, session="s"):
        ending = {"status": "completed", "output": f"{label}0"}
        names = {"id": label, "label": label, "agent": AGENT}
        self.runs.append(names | ending | {"root_id": label, "finished_at": finished_at, "last_event_id": 0})
        self.submitted.append(names | {"session": session, "follow": follow, "start_at": None})
        self.endings[label] = ending | {"expected": ["completed"]}

    def _reply(self, label, seq, turn, at, saw, calls=()):
        self.call_model(label, turn, at, saw)
        self._step(label, seq, "model", at + 0.5, message={"content": f"{label}{turn}", "tool_calls": calls})

    def _step(self, label, seq, kind, at, **data):
        step = {"run_id": label, "seq": seq, "kind": kind, "status": "finished", "finished_at": at, "data": data}
        self.steps.append(step | {"name": self.tool if kind == "tool" else kind})
        self.event(label, f"{kind}.finished", at, step=seq)


class WaitingRecord(Record):
    """Also `w`, which starts late, sleeps, takes two signals and asks; and `g`, a graph with a question and a child."""

    def __init__(self):
        super().__init__()
        self.named = {}
        self._graph()
        self._waiter()
        grant = {"id": "grant", "kind": "tool_call", "tool": "grant", "arguments": {"ref": "w/9.0"}, "votes": []}
        self.approvals.append(grant | {"status": "expired", "created_at": 50, "settled_at": 50 + GRANT_SECONDS})
        self._deliver("approval.requested", [False, True, True], approval_id="grant")
        self._deliver("run.completed", [True])

    def step_of(self, name):
        return self.named[name]

    def run_of(self, label):
        return next(run for run in self.runs if run["label"] == label)

    def approval(self, name):
        return next(approval for approval in self.approvals if approval["id"] == name)

    def _graph(self):
        self._run("g/child", finished_at=41, follow=False, session="child")
        self._reply("g/child", 1, turn=0, at=40, saw=[])
        self._run("g", finished_at=45, follow=False, session="g")
        self.run_of("g/child")["root_id"] = "g"
        self.run_of("g").update(agent=GRAPH, output=["blue", "g/child0"])
        self.endings.pop("g")
        self._answer("g/ask.0", "blue")
        self.ledger.append({"tool": "post", "phase": "effect", "ref": "g/0.post", "receipt": "posted"})
        visit = {"tool": "node", "phase": "visit", "label": "g", "ref": "g/ask", "key": "n"}
        self.ledger.append(visit | {"answers": {"g/ask.0": "blue"}, "from_child": "g/child0"})

    def _waiter(self):
        self._run("w", finished_at=81, follow=False, session="w")
        self.submitted[-1]["start_at"] = 40
        self._reply("w", 1, turn=0, at=41, saw=[], calls=[{}] * 4)
        waits = {
            "sleep": ("sleep", {"seconds": 2}, "The wait is over."),
            "first": ("wait_for_signal", {}, "one"),
            "second": ("wait_for_signal", {"timeout_seconds": 20}, "two"),
            "question": ("ask_human", {"question": "w/0.3"}, "red"),
        }
        for seq, (name, (tool, arguments, result)) in enumerate(waits.items(), 2):
            self._step("w", seq, "tool", 50 + seq, arguments=arguments, result=result)
            self.steps[-1].update(name=tool, started_at=50)
            self.named[name] = self.steps[-1]
        self._reply("w", 6, turn=1, at=80, saw=["w0", *(result for _, _, result in waits.values())])
        self.run_of("w")["output"] = self.endings["w"]["output"] = "w1"
        for number, payload in enumerate(["one", "two"], 1):
            self.signals.append({"run_id": "w", "payload": payload, "acknowledged_at": 51, "numbers": [number] * 2})
            self.event("w", "signal.received", 51)
        self._answer("w/0.3", "red")

    def _answer(self, question, message):
        asked = {"kind": "input", "arguments": {"value": question}}
        votes = [{"principal": "ann", "decision": "respond"}]
        self.approvals.append(asked | {"id": question, "tool": None, "status": "approved", "votes": votes})
        vote = {"approval_id": question, "who": "ann", "decision": "respond", "message": message}
        self.votes.append(asked | vote | {"acknowledged": True})

    def _deliver(self, kind, accepted, **data):
        self.event("w", kind, 81, **data)
        body = {"type": kind, "timestamp": "81", "data": {"run_id": "w", **data}}
        self.webhooks += [{"id": kind, "body": body, "signed": True, "accepted": each} for each in accepted]


def found(record):
    return {title for title, lines in Audit(record).violations().items() if lines}
