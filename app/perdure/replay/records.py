"""What a replay is asked to do, and what it finds."""

from typing import Any, Literal

from pydantic import Field

from perdure.ids import Label
from perdure.records import Record
from perdure.requests import Request
from perdure.runs.search import Moment
from perdure.text import Json

DEFAULT_LIMIT, MAX_RUNS = 100, 100_000
DEFAULT_CONCURRENCY = 4
Verdict = Literal["same", "changed", "error"]


class Selection(Request):
    """Which runs to take. The newest come first."""

    agent: Label | None = None
    """It may be a sub-agent. If it is not given, the top-level runs of every agent are taken."""
    since: Moment | None = None
    limit: int = Field(default=DEFAULT_LIMIT, ge=1, le=MAX_RUNS)
    run_ids: list[Label] = Field(default_factory=list, max_length=MAX_RUNS)
    """Exactly these, whatever the other fields say."""


class ReplayOptions(Request):
    variant: Label | None = None
    """A variant's name, or `base`. By default, each run is replayed with the variant that it had."""
    max_cost: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    concurrency: int = Field(default=DEFAULT_CONCURRENCY, ge=1, le=100)


class ReplayedCall(Record):
    name: str
    arguments: Any
    gates: list[Json] | None = None
    """The gates that hold the call. It is null if they were not worked out."""
    refused: str | None = None
    """Why the call may not run: `invalid`, `prohibited`, `disabled` or `denied`."""


class ReplayedTurn(Record):
    text: str = ""
    calls: list[ReplayedCall] = Field(default_factory=list)
    parsed: Any = None
    problem: str | None = None
    """Why the answer can't be used, if it is not valid or a guard withheld it."""


class ReplayedRun(Record):
    run_id: str
    agent: str
    verdict: Verdict
    step: int | None = None
    """The `seq` of the first turn that differs, or that could not be replayed."""
    sub_run_id: str | None = None
    """The sub-agent's run that `step` belongs to, if it is not this run's own."""
    difference: Literal["calls", "gates", "output"] | None = None
    recorded: ReplayedTurn | None = None
    replayed: ReplayedTurn | None = None
    error: str | None = None


class SkippedRun(Record):
    run_id: str
    agent: str
    reason: str


class Estimate(Record):
    """What the replay will take if no run changes. Judges are not counted."""

    runs: int = 0
    turns: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0
    unpriced_models: list[str] = Field(default_factory=list)
    """The cost leaves out these models, because their price is not known."""


class ReplayReport(Record):
    runs: list[ReplayedRun]
    summary: dict[Verdict, int]
    skipped: list[SkippedRun]
    """These runs have no verdict. A workflow or a graph is here even if its sub-agents' runs gave it one."""
    estimate: Estimate
    cost_usd: float
    unpriced_calls: int

    @property
    def passed(self) -> bool:
        """A replay that compared no run has shown nothing, so it does not pass."""
        return bool(self.runs) and all(run.verdict == "same" for run in self.runs)
