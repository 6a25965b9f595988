"""What the operator sends to change an agent's weights, and the comparison of its variants."""

from datetime import datetime

from pydantic import ConfigDict, Field

from perdure.ids import Label
from perdure.records import Record
from perdure.requests import Request
from perdure.runs.search import Moment
from perdure.spec.agent import Percent


class WeightsRequest(Request):
    model_config = ConfigDict(json_schema_extra={"examples": [{"weights": {"next": 25}}]})

    weights: dict[Label, Percent] = Field(min_length=1)
    """The percentage of new sessions for each variant. A variant that is left out keeps its weight."""


class Period(Request):
    since: Moment | None = None
    until: Moment | None = None


class Rate(Record):
    count: int
    of: int
    rate: float | None
    """`count` divided by `of`, or null if `of` is 0."""
    low: float | None
    high: float | None
    """The true rate is probably between `low` and `high`. They are Wilson's 95% interval."""


class Latency(Record):
    """The seconds that completed runs spent working. Time spent waiting for people or timers is left out."""

    runs: int
    """How many runs these figures are from."""
    mean: float | None
    p50: float | None
    p95: float | None


class VariantReport(Record):
    variant: str | None
    """Null for the base."""
    weight: float
    """The percentage of new sessions that get it now."""
    updated_by: str | None = None
    """Who set the weight. Null if it is the config's."""
    updated_at: datetime | None = None
    runs: int
    failed: Rate
    """Of the runs that have ended."""
    cost_usd: float
    cost_usd_per_run: float | None
    """The mean for the runs that have ended."""
    unpriced_calls: int
    """The cost leaves out these model calls, because their price is not known."""
    latency: Latency
    rejected: Rate
    """Of the calls that people have decided on."""
    edited: Rate
    """Of the calls that people have decided on."""


class AgentVariants(Record):
    agent: str
    variants: dict[str, list[str]]
    """The keys of the agent that each variant replaces."""


class Rollout(Record):
    agent: str
    weights: dict[str, float]
    """The base has the rest."""
    since: datetime
    until: datetime | None
    variants: list[VariantReport]
    """The base comes first. A variant that has left the config is listed while it has runs in the period."""
