"""All that the audit goes by. Times are seconds on this machine's one clock."""

import copy
import json
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache

from sqlalchemy import NullPool, create_engine, text

from perdure.runs.result_text import outcome_text
from perdure.runs.step_data import decode
from tests.chaos.effects import Effects, fork_label

CLOCK_SLACK = 0.25
"""Perdure stamps rows by its estimate of the database's clock, which a busy machine makes a little off."""


@dataclass
class Evidence:
    options: dict = field(default_factory=dict)
    cost: dict = field(default_factory=dict)

    # What clients sent and were told.
    sessions: dict = field(default_factory=dict)
    """By a job's label: its `tenant`, whether it `cancels` a run, and when it `began` and `ended`."""
    submitted: list = field(default_factory=list)
    """Acknowledged runs, in order: `label`, `id`, `session`, `start_at`, and whether someone was to `follow` it."""
    endings: dict = field(default_factory=dict)
    """By label: the `status` and `output` that the client was left with, and the statuses `expected`."""
    votes: list = field(default_factory=list)
    """Every decision that was sent, whether it was `acknowledged`, and whether a try of it went `unanswered`."""
    forks: list = field(default_factory=list)
    """Acknowledged forks: `id`, `label`, the run that it is `of`, and its `from_step`."""
    schedules: list = field(default_factory=list)
    """Acknowledged schedules: the `label` of the one run that each starts, and when it is `due_at`."""
    signals: list = field(default_factory=list)
    """In order: `run_id`, `payload`, when it was first `acknowledged_at`, and the `numbers` that its sends got."""
    webhooks: list = field(default_factory=list)
    """Every request that the receiver got: `id`, `body`, `at`, and whether it was `signed` and `accepted`."""
    followed: dict = field(default_factory=dict)
    """By run id: the `[id, type]` of each event that a follower got, over all its connections."""
    refusals: list = field(default_factory=list)
    """Requests that were refused: the `session`, the `status` and the `text`."""
    surprises: list = field(default_factory=list)
    """Answers that no client should get, and processes that ended or would not start."""

    # What the harness did.
    faults: list = field(default_factory=list)
    """`kind`, `at`."""
    outages: list = field(default_factory=list)
    """`how` (killed, frozen, cut off, slowed, drained or database), `pid`, `at`, `until`."""
    promotions: list = field(default_factory=list)
    """Each new timeline: `from` which host `to` which.

    It took its first write `at`. It has the old one's commits up to `kept_until`, and lacks this many `lost_probes`.
    """
    lives: list = field(default_factory=list)
    """Of processes with a worker: `pid`, `ready_at`."""
    drains: list = field(default_factory=list)
    """`name`, exit `status`, `seconds`."""

    ledger: list = field(default_factory=list)

    # The database's rows, once it is all over.
    database: str = ""
    runs: list = field(default_factory=list)
    steps: list = field(default_factory=list)
    approvals: list = field(default_factory=list)
    events: list = field(default_factory=list)
    workers: list = field(default_factory=list)

    def read_workers(self, url):
        """This is done all along, because a worker that stops removes its row."""
        known = {worker["id"] for worker in self.workers}
        with _connect(url) as connection:
            rows = connection.execute(text("SELECT id, pid FROM perdure_workers"))
            self.workers += [{"id": id, "pid": pid} for id, pid in rows if id not in known]

    def read_database(self, url):
        """With plain SQL, so that a fault in Perdure's own reading can't hide one in its writing."""
        with _connect(url) as connection:
            kind = {"postgresql": "Postgres", "sqlite": "SQLite"}[connection.dialect.name]
            self.database = f"{kind} {'.'.join(map(str, connection.dialect.server_version_info))}"
            for table, query in _QUERIES.items():
                result = connection.execute(text(query))
                names = list(result.keys())
                setattr(self, table, [dict(zip(names, row, strict=True)) for row in result])
        self.read_workers(url)

    def save(self, folder):
        """The rows are saved as they were read, so that a bug in making sense of them does not lose the run."""
        with (folder / _FILE).open("w") as file:
            for name, value in vars(self).items():
                file.write(json.dumps({name: value}, default=datetime.isoformat) + "\n")

    @staticmethod
    def is_in(folder):
        return (folder / _FILE).exists()

    @classmethod
    def load(cls, folder):
        with (folder / _FILE).open() as file:
            evidence = cls(**{name: value for line in file for name, value in json.loads(line).items()})
        evidence.ledger = Effects(folder / "ledger").entries()
        for table in _QUERIES:
            for row in getattr(evidence, table):
                row.update({name: _value(name, value) for name, value in row.items()})
        for step in evidence.steps:
            if "outcome" in step["data"]:
                step["data"] |= _result_of(step)
        evidence._label_runs()
        return evidence

    def _label_runs(self):
        for run in self.runs:
            if not run["rollback_of"]:
                run["script"] = json.loads(run.pop("input"))
                run["label"] = fork_label(run["script"]["label"]) if run["forked_from"] else run["script"]["label"]
        labels = {run["id"]: run.get("label") for run in self.runs}
        for run in self.runs:
            if run["rollback_of"]:
                run["label"] = rollback_label(labels[run["rollback_of"]])


def rollback_label(label):
    return f"{label}/rollback"


def has_webhooks_to_send(url):
    with _connect(url) as connection:
        return bool(connection.execute(text("SELECT 1 FROM perdure_deliveries WHERE due_at IS NOT NULL")).first())


def _connect(url):
    return _engine(url).connect()


@cache
def _engine(url):
    return create_engine(url.replace("postgresql://", "postgresql+psycopg://"), poolclass=NullPool)


_FILE = "evidence.jsonl"
_QUERIES = {
    "runs": "SELECT id, root_id, agent, status, input, output, error, finished_at, last_event_id, rollback_of, "
    "forked_from FROM perdure_runs",
    "steps": "SELECT run_id, seq, kind, name, status, started_at, finished_at, data FROM perdure_steps "
    "ORDER BY run_id, seq",
    "approvals": "SELECT id, run_id, step, kind, tool, status, arguments, votes, created_at, settled_at "
    "FROM perdure_approvals",
    "events": "SELECT root_id, id, type, at, data FROM perdure_events ORDER BY root_id, id",
}


def _result_of(step):
    """The words for a call's outcome are not stored, so they are the one thing that Perdure's own code supplies."""
    times = {name: step[name] and datetime.fromtimestamp(step[name], UTC) for name in ("started_at", "finished_at")}
    typed = decode(step | times | {"data": copy.deepcopy(step["data"])})
    return {"result": outcome_text(typed), "is_error": typed.is_error}


def _value(name, value):
    if value is None:
        return None
    if name in ("input", "output", "error", "data", "arguments", "votes"):
        return json.loads(value)
    if name == "at" or name.endswith("_at"):
        moment = datetime.fromisoformat(value)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return value


def grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[item[key] if isinstance(key, str) else key(item)].append(item)
    return groups


def text_of(step):
    return step["data"]["message"]["content"] if step["kind"] == "model" else step["data"]["result"]


def run_of(event):
    """A tree's events are all kept under its root."""
    return event["data"].get("_from", {}).get("run_id", event["root_id"])
