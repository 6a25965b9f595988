"""The workload. To add a kind of work, add a row to `SCENARIOS`."""

import json
import random
from dataclasses import dataclass, field, replace

from tests.chaos.effects import COMPENSATED, GRANT_SECONDS, PAYMENT, QUORUMS, REPEATED

AGENT, GRAPH, WORKFLOW = "clerk", "graph", "workflow"
FRAMEWORKS = PYDANTIC_AI, LANGCHAIN = "pydantic_ai", "langchain"
BUILTINS = ["sleep", "wait_for_signal", "ask_human"]
SIGNAL = "shipped"
_RELEASED_TOOLS = ["lookup", "survey", "reserve", "ship", "notify", "charge", "refund", "wire", "grant"]
_TOOLS = [*_RELEASED_TOOLS, PAYMENT, REPEATED, COMPENSATED]
_COMMON = {"model": "python/world:model", "system_prompt": "Play the script.", "tools": _TOOLS, "builtins": BUILTINS}
_GATES = {name: {"quorum": quorum} for name, quorum in QUORUMS.items()} | {"grant": {"expires_in": GRANT_SECONDS}}
_RESTARTING_NODES = dict.fromkeys(("ask_twice", "ask_beside", "delegate"), "idempotent")
AGENTS = {
    # Only the top agents have gates: they must pass down.
    AGENT: {**_COMMON, "agents": ["helper"], "approvals": _GATES},
    GRAPH: {"graph": "flow:graph", "effects": _RESTARTING_NODES, "agents": ["deputy"], "approvals": _GATES},
    WORKFLOW: {"workflow": "workflows:play", "tools": _TOOLS, "agents": ["deputy"], "approvals": _GATES},
    PYDANTIC_AI: {"workflow": "frameworks:ask_clerk", "approvals": {"refund": True}, "effects": {"lookup": "read"}},
    LANGCHAIN: {"graph": "frameworks:langchain_clerk", "approvals": {"refund": True}, "effects": {"lookup": "read"}},
    "helper": {**_COMMON, "agents": ["deputy"]},
    "deputy": _COMMON,
}
RELEASED_AGENTS = {name: AGENTS[name] | {"tools": _RELEASED_TOOLS} for name in (AGENT, "helper", "deputy")}
"""What the last release runs until the upgrade."""


@dataclass(frozen=True)
class Call:
    tool: str
    arguments: dict = field(default_factory=dict)
    turns: tuple = ()
    """A sub-agent's."""


@dataclass(frozen=True)
class Plan:
    """One run. A turn is a call or a list of calls; text in that list is a trouble that the model has first."""

    turns: tuple
    deciding: str = "approve"
    """What people do when a gate asks: `approve`, `edit`, `reject`, `race`, `ignore` or `last_moment`."""
    cancel: bool = False
    resume: bool = False
    """Whenever it is found cancelled or failed."""
    roll_back: bool = False
    """By the route, once it has ended."""
    fork_from: int = 0
    """Once it has ended, it is forked with another result for this step."""
    scheduled: bool = False
    """A schedule starts it, when the next minute begins."""
    follow: bool = False
    start_in: float = 0
    signals: tuple = ()
    """For each signal, the least and most seconds that pass before it is sent."""
    agent: str = AGENT
    """The turns of a graph are those of its child."""
    label: str = ""

    @property
    def input(self):
        if self.agent == GRAPH:
            return json.dumps({"label": self.label, "child": _script(f"{self.label}/child", self.turns)})
        return _script(self.label, self.turns)


@dataclass(frozen=True)
class Job:
    """The runs of one session, submitted in order without waiting for each other."""

    label: str
    tenant: str
    plans: list[Plan]


def run(*turns, **options):
    return Plan(turns, **options)


def sub_agent(name, *turns):
    return Call("call_agent", {"agent": name}, turns)


LOOKUP, SURVEY, SHIP, NOTIFY, CHARGE = map(Call, ("lookup", "survey", "ship", "notify", "charge"))
RESERVE, FLAKY_RESERVE = Call("reserve", {"flaky": False}), Call("reserve", {"flaky": True})
LOSSY_NOTIFY, LOSSY_CHARGE = Call("notify", {"lossy": True}), Call("charge", {"lossy": True})
HOLD, LOSSY_HOLD, ROLLBACK = Call(COMPENSATED), Call(COMPENSATED, {"lossy": True}), Call("rollback")
REMIND, PAY = Call(REPEATED), Call(PAYMENT)
REFUND, WIRE = Call("refund", {"amount": 40}), Call("wire", {"amount": 9000})
GRANT, ASK, SLEEP = Call("grant"), Call("ask_human"), Call("sleep", {"seconds": 2})
AWAIT = Call("wait_for_signal", {"name": SIGNAL})
AWAIT_BRIEFLY = Call("wait_for_signal", {"name": SIGNAL, "timeout_seconds": 1})
AT_ONCE, RACING, LATER = (0, 0), (0, 0.5), (0.5, 2.5)

SCENARIOS = {
    # name: (weight, the session's runs)
    "read": (5, [run(LOOKUP)]),
    "long_read": (1, [run(SURVEY, NOTIFY)]),
    "idempotent": (6, [run(RESERVE, FLAKY_RESERVE)]),
    "writes": (10, [run(SHIP, NOTIFY)]),
    "reconciled": (8, [run(CHARGE, CHARGE)]),
    "lost_answers": (5, [run(LOSSY_NOTIFY, [LOSSY_CHARGE, FLAKY_RESERVE])]),
    "repeated": (3, [run(REMIND, LOOKUP, REMIND)]),
    "repeated_at_once": (2, [run([REMIND, REMIND], cancel=True, resume=True)]),
    "repeated_in_a_tree": (3, [run([sub_agent("helper", REMIND), sub_agent("helper", REMIND)], REMIND)]),
    "approved_beside_a_child": (2, [run([REFUND, sub_agent("helper", SLEEP, NOTIFY)])]),
    "parallel": (8, [run([LOOKUP, RESERVE, SHIP, NOTIFY, CHARGE])]),
    "approved": (6, [run(LOOKUP, REFUND)]),
    "edited": (4, [run(REFUND, deciding="edit")]),
    "rejected": (3, [run([REFUND, NOTIFY], deciding="reject")]),
    "raced": (5, [run(REFUND, deciding="race")]),
    "quorum": (3, [run([WIRE, REFUND, SHIP])]),
    "sub_agents": (4, [run([sub_agent("helper", NOTIFY), sub_agent("helper", REFUND)], deciding="edit")]),
    "nested": (2, [run(sub_agent("helper", sub_agent("deputy", WIRE)), follow=True)]),
    "session": (4, [run(SHIP), run(REFUND), run(LOOKUP)]),
    "cancelled": (3, [run(NOTIFY, SHIP, REFUND, cancel=True), run(LOOKUP)]),
    "resumed": (4, [run(SHIP, [NOTIFY, CHARGE], REFUND, cancel=True, resume=True)]),
    "resumed_tree": (2, [run(sub_agent("helper", SHIP, REFUND), cancel=True, resume=True)]),
    "flaky_model": (4, [run(["overloaded", NOTIFY], ["empty", "overloaded", LOOKUP])]),
    "throttled_model": (1, [run(SHIP, ["throttled", LOOKUP])]),
    "failed_model": (2, [run(NOTIFY, ["refused", SHIP], resume=True)]),
    "followed": (6, [run(LOOKUP, [SHIP, RESERVE], REFUND, follow=True)]),
    "slept": (3, [run([SLEEP, NOTIFY])]),
    "resumed_sleep": (1, [run(SLEEP, cancel=True, resume=True)]),
    "started_later": (2, [run(NOTIFY, start_in=2), run(LOOKUP)]),
    "early_signals": (2, [run(AWAIT, AWAIT, start_in=1, signals=(AT_ONCE, AT_ONCE))]),
    "racing_signals": (3, [run(AWAIT, [AWAIT, NOTIFY], signals=(RACING, RACING))]),
    "signal_or_timeout": (2, [run(AWAIT_BRIEFLY, AWAIT_BRIEFLY, signals=(LATER,))]),
    "signalled_tree": (1, [run(sub_agent("helper", AWAIT), signals=(LATER,))]),
    "expired": (2, [run(GRANT, deciding="ignore")]),
    "nearly_expired": (2, [run(GRANT, deciding="last_moment")]),
    "asked": (1, [run(ASK)]),
    "graph": (2, [run(NOTIFY, agent=GRAPH)]),
    "resumed_graph": (1, [run(REFUND, agent=GRAPH, cancel=True, resume=True)]),
    "workflow": (4, [run(LOOKUP, [SHIP, REFUND, CHARGE, WIRE], LOSSY_NOTIFY, agent=WORKFLOW)]),
    "rejected_workflow": (1, [run([REFUND, NOTIFY], SHIP, agent=WORKFLOW, deciding="reject")]),
    "resumed_workflow": (2, [run(NOTIFY, [SHIP, REFUND], HOLD, agent=WORKFLOW, cancel=True, resume=True)]),
    "workflow_rolls_back": (3, [run(HOLD, [LOSSY_HOLD, REFUND, sub_agent("deputy", HOLD)], ROLLBACK, agent=WORKFLOW)]),
    "resumed_rollback": (2, [run(HOLD, [HOLD, HOLD], ROLLBACK, agent=WORKFLOW, cancel=True, resume=True)]),
    "rolled_back": (3, [run(HOLD, [HOLD, NOTIFY, sub_agent("helper", HOLD)], roll_back=True)]),
    "cancelled_and_rolled_back": (
        2,
        [run(HOLD, [HOLD, LOSSY_HOLD], HOLD, agent=WORKFLOW, cancel=True, roll_back=True)],
    ),
    "forked": (2, [run(SHIP, LOOKUP, REMIND, fork_from=4)]),
    "forked_workflow": (1, [run(SHIP, LOOKUP, REMIND, agent=WORKFLOW, fork_from=2)]),
    "scheduled": (2, [run(NOTIFY, SHIP, scheduled=True)]),
    "tenants_gate": (3, [run(PAY)]),
    "tenants_gate_in_a_tree": (1, [run(sub_agent("helper", PAY))]),
    **{name: (3, [run(LOOKUP, [SHIP, REFUND], LOSSY_NOTIFY, agent=name)]) for name in FRAMEWORKS},
    **{
        f"resumed_{name}": (2, [run(NOTIFY, ["refused", SHIP], REFUND, agent=name, cancel=True, resume=True)])
        for name in FRAMEWORKS
    },
}
RELEASED = (
    *("read", "long_read", "idempotent", "writes", "reconciled", "parallel", "approved", "edited", "rejected"),
    *("quorum", "sub_agents", "nested", "session", "cancelled", "flaky_model", "followed", "slept", "started_later"),
    *("early_signals", "racing_signals", "signalled_tree", "expired", "asked"),
)
"""The scenarios that the last release can play."""
UNSCHEDULED = tuple(name for name in SCENARIOS if name != "scheduled")
"""For when there is no time to wait for the next minute."""


class Workload:
    """An endless supply of jobs. Each scenario comes once before any comes twice."""

    def __init__(self, seed, tenants):
        self._rng, self._tenants, self._count = random.Random(f"{seed}/workload"), tenants, 0
        self._unused = self._rng.sample(list(SCENARIOS), len(SCENARIOS))
        self.runs = 0
        """How many runs the jobs so far have between them."""

    def job(self, names=tuple(SCENARIOS)):
        if name := next((name for name in self._unused if name in names), None):
            self._unused.remove(name)
        else:
            (name,) = self._rng.choices(names, [SCENARIOS[name][0] for name in names])
        label = f"{name}-{self._count}"
        plans = [replace(plan, label=f"{label}-{number}") for number, plan in enumerate(SCENARIOS[name][1])]
        self._count, self.runs = self._count + 1, self.runs + len(plans)
        return Job(label, self._rng.choice(self._tenants), plans)


def workload(seed, runs, tenants, names=tuple(SCENARIOS)):
    """Jobs with at least this many runs between them."""
    supply, jobs = Workload(seed, tenants), []
    while supply.runs < runs:
        jobs.append(supply.job(names))
    return jobs


def _script(label, turns):
    """Each call gets a `ref` that says where it stands. A sub-agent's label is the ref of the call that starts it."""
    played = []
    for number, turn in enumerate([*turns, []]):
        parts = turn if isinstance(turn, list) else [turn]
        calls = [part for part in parts if isinstance(part, Call)]
        functions = [_function(call, f"{label}/{number}.{index}") for index, call in enumerate(calls)]
        played.append({"troubles": [part for part in parts if isinstance(part, str)], "calls": functions})
    return json.dumps({"label": label, "turns": played})


def _function(call, ref):
    if call.tool in BUILTINS:
        own = {"question": ref} if call == ASK else {}
    elif call == ROLLBACK:
        own = {}
    elif call == REMIND:
        own = {"ref": f"{ref.partition('/')[0]}/0.repeated"}
    else:
        own = {"prompt": _script(ref, call.turns)} if call.turns else {"ref": ref}
    return {"name": call.tool, "arguments": json.dumps(own | call.arguments)}
