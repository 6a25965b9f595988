"""What this process has done since it started. A registry of our own leaves a host program's alone."""

from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector

from perdure.monitoring.settings import MonitoringSettings
from perdure.tenants.usage import Charge

OTHER = "(other)"
MAX_LABEL_VALUES = 200
_SECONDS = (0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(f"perdure_{name}", meaning, labels, registry=REGISTRY)


TAKEOVERS = _counter("takeovers", "Runs taken from a worker whose lease had ended.")
_ENDED = _counter("runs_ended", "Runs that ended, sub-agents included.", "agent", "status")
_STEP_ERRORS = _counter("step_errors", "Steps that ended in an error.", "kind", "name")
_RETRIES = _counter("retries", "Calls that failed and were to be made again.", "kind")
_TOKENS = _counter("tokens", "Tokens of runs' model calls.", "model", "direction")
_COST = _counter("cost_usd", "Dollars for runs' model calls whose price is known.", "model")
_UNPRICED = _counter("unpriced_calls", "Model calls whose price is not known.", "model")
_TENANT_TOKENS = _counter("tenant_tokens", "Tokens of those in PERDURE_METRICS_TENANTS.", "tenant", "direction")
_TENANT_COST = _counter("tenant_cost_usd", "Dollars of those in PERDURE_METRICS_TENANTS.", "tenant")
_STEP_SECONDS = Histogram(
    "perdure_step_duration_seconds",
    "How long a model call, a tool call or a graph's node took, without any wait for a person.",
    ("kind", "name"),
    buckets=_SECONDS,
    registry=REGISTRY,
)

_seen: dict[str, set[str]] = {}


def bounded(label: str, value: str) -> str:
    """Names come from the config, but a tenant's skills or a long life of deploys could add to them without end."""
    seen = _seen.setdefault(label, set())
    if value not in seen and len(seen) >= MAX_LABEL_VALUES:
        return OTHER
    seen.add(value)
    return value


@cache
def _named_tenants() -> frozenset[str]:
    return MonitoringSettings().named_tenants


def count_step(kind: str, name: str, seconds: float | None, *, is_error: bool) -> None:
    name = bounded(kind, name)
    if seconds is not None:
        _STEP_SECONDS.labels(kind, name).observe(max(0, seconds))
    if is_error:
        _STEP_ERRORS.labels(kind, name).inc()


def count_retry(kind: str) -> None:
    _RETRIES.labels(kind).inc()


def count_ending(agent: str, status: str) -> None:
    _ENDED.labels(bounded("agent", agent), status).inc()


def count_charge(charge: Charge) -> None:
    if not (charge.input_tokens or charge.output_tokens or charge.nanodollars):
        return
    model = bounded("model", charge.model)
    _spend(_TOKENS, _COST, model, charge)
    if charge.unpriced_calls:
        _UNPRICED.labels(model).inc(charge.unpriced_calls)
    if charge.tenant in _named_tenants():
        _spend(_TENANT_TOKENS, _TENANT_COST, charge.tenant, charge)


def _spend(tokens: Counter, cost: Counter, label: str, charge: Charge) -> None:
    tokens.labels(label, "input").inc(charge.input_tokens)
    tokens.labels(label, "output").inc(charge.output_tokens)
    cost.labels(label).inc(charge.nanodollars / 1e9)
