"""Counts what came of each variant's runs."""

import math
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Text, and_, case, cast, func, select

from perdure.db.tables.runs import approvals, runs
from perdure.db.tables.tenants import tenants
from perdure.db.transaction import Reader
from perdure.rollouts.records import Latency, Rate, VariantReport
from perdure.rollouts.store import Weight

_Z = 1.96
"""A normal variable is within this many standard deviations of its mean 95 times in 100."""
_ENDED = runs.c.finished_at.is_not(None)
_COMPLETED = runs.c.status == "completed"


@dataclass(frozen=True)
class Sample:
    """The runs to compare."""

    agent: str
    is_sub_agent: bool
    tenant: str | None
    since: datetime
    until: datetime | None

    @property
    def condition(self) -> ColumnElement[bool]:
        # Every index starts with the tenant, so the tenants are named even when all are wanted.
        tenant = runs.c.tenant == self.tenant if self.tenant else runs.c.tenant.in_(select(tenants.c.tenant))
        parts = [tenant, runs.c.agent == self.agent, runs.c.created_at >= self.since, runs.c.rollback_of.is_(None)]
        parts.append(runs.c.forked_from.is_(None))  # a fork's kept steps cost nothing and take no time
        parts += [runs.c.created_at < self.until] if self.until else []
        return and_(*parts) if self.is_sub_agent else and_(*parts, runs.c.parent_id.is_(None))


async def compare(reader: Reader, sample: Sample, weights: dict[str, Weight]) -> list[VariantReport]:
    totals, decided = await _totals(reader, sample), await _decided_calls(reader, sample)
    base = Weight(round(100 - sum(weight.percent for weight in weights.values()), 9))
    reports = []
    for name in dict.fromkeys([None, *weights, *totals]):
        total, calls = totals.get(name, {}), decided.get(name, {})
        weight = base if name is None else weights.get(name, Weight(0))
        ended, completed = total.get("ended", 0), total.get("completed", 0)
        reports.append(
            VariantReport(
                variant=name,
                weight=weight.percent,
                updated_by=weight.updated_by,
                updated_at=weight.updated_at,
                runs=total.get("runs", 0),
                failed=_rate(total.get("failed", 0), ended),
                cost_usd=round(total.get("cost", 0), 9),
                cost_usd_per_run=total.get("mean_cost"),
                unpriced_calls=int(total.get("unpriced", 0)),
                latency=Latency(
                    runs=completed,
                    mean=total.get("mean_seconds"),
                    p50=await _percentile(reader, sample, name, completed, 0.5),
                    p95=await _percentile(reader, sample, name, completed, 0.95),
                ),
                rejected=_rate(calls.get("rejected", 0), calls.get("decided", 0)),
                edited=_rate(calls.get("edited", 0), calls.get("decided", 0)),
            )
        )
    return reports


def _rate(count: int, of: int) -> Rate:
    """Wilson's interval stays honest for a few runs, and for a rate near 0."""
    if not of:
        return Rate(count=count, of=of, rate=None, low=None, high=None)
    middle, spread = count + _Z**2 / 2, _Z * math.sqrt(count * (of - count) / of + _Z**2 / 4)
    low, high = (round((middle + side * spread) / (of + _Z**2), 6) for side in (-1, 1))
    return Rate(count=count, of=of, rate=count / of, low=abs(low), high=high)


async def _totals(reader: Reader, sample: Sample) -> dict[str | None, dict[str, Any]]:
    query = select(
        runs.c.variant,
        func.count().label("runs"),
        func.count().filter(_ENDED).label("ended"),
        func.count().filter(_COMPLETED).label("completed"),
        func.count().filter(runs.c.status == "failed").label("failed"),
        func.sum(runs.c.cost_usd).label("cost"),
        func.avg(runs.c.cost_usd).filter(_ENDED).label("mean_cost"),
        func.sum(runs.c.unpriced_calls).label("unpriced"),
        func.avg(runs.c.working_seconds).filter(_COMPLETED).label("mean_seconds"),
    )
    return {row["variant"]: row for row in await reader.all(query.where(sample.condition).group_by(runs.c.variant))}


async def _decided_calls(reader: Reader, sample: Sample) -> dict[str | None, dict[str, Any]]:
    """A call that was asked about twice counts once. A top-level run's calls include those of its sub-agents."""
    call = approvals.c.tenant + "/" + approvals.c.run_id + "/" + cast(approvals.c.step, Text)
    of_run = (approvals.c.tenant == runs.c.tenant) & (approvals.c.root_id == runs.c.root_id)
    of_run &= runs.c.parent_id.is_(None) | (approvals.c.run_id == runs.c.id)
    query = (
        select(
            runs.c.variant,
            func.count(call.distinct()).label("decided"),
            func.count(case((approvals.c.decision == "reject", call)).distinct()).label("rejected"),
            func.count(case((approvals.c.proposed_arguments.is_not(None), call)).distinct()).label("edited"),
        )
        .select_from(runs.join(approvals, of_run))
        .where(sample.condition, approvals.c.status.in_(["approved", "rejected"]))
        .where(approvals.c.kind.not_in(["input", "unknown_outcome"]))
        .group_by(runs.c.variant)
    )
    return {row["variant"]: row for row in await reader.all(query)}


async def _percentile(reader: Reader, sample: Sample, variant: str | None, count: int, share: float) -> float | None:
    """It takes the nearest rank, because SQLite has no function for percentiles."""
    if not count:
        return None
    query = select(runs.c.working_seconds).where(sample.condition, _COMPLETED, runs.c.variant == variant)
    seconds: float | None = await reader.scalar(
        query.order_by(runs.c.working_seconds).offset(math.ceil(share * count) - 1).limit(1)
    )
    return seconds
