"""Exports spans after the fact, with ids that any process can work out. It is imported only when tracing is on."""

import hashlib
import os
from collections.abc import Mapping
from contextvars import ContextVar
from datetime import datetime
from importlib.metadata import version

from opentelemetry import context, trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.util.types import AttributeValue

from perdure.runs.rows import RunRow

_next_ids: ContextVar[tuple[int, int]] = ContextVar("perdure_span_ids")


class _DerivedIds(IdGenerator):
    def generate_trace_id(self) -> int:
        return _next_ids.get()[0]

    def generate_span_id(self) -> int:
        return _next_ids.get()[1]


def _hashed(size: int, *parts: str) -> int:
    return int.from_bytes(hashlib.sha256("\0".join(parts).encode()).digest()[:size]) or 1


def _nanoseconds(at: datetime) -> int:
    return round(at.timestamp() * 1e6) * 1000


class Tracer:
    """A span is named by a key that is unique in its tree of runs."""

    def __init__(self, exporters: list[SpanExporter], *, with_content: bool) -> None:
        self.with_content = with_content
        is_named = os.environ.get("OTEL_SERVICE_NAME") or "service.name" in os.environ.get(
            "OTEL_RESOURCE_ATTRIBUTES", ""
        )
        # A provider of our own, since the ids are ours. It sends what is left when the process exits.
        self.provider = TracerProvider(
            resource=Resource.create({} if is_named else {"service.name": "perdure"}), id_generator=_DerivedIds()
        )
        for exporter in exporters:
            self.provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self.provider.get_tracer("perdure", version("perdure"))

    def trace_id(self, run: RunRow) -> int:
        return _hashed(16, run.tenant, run.root_id)

    def enter(self, run: RunRow, key: str) -> None:
        """Spans that others make in this context become children of that one."""
        context.attach(self._under(run, key))

    def emit(
        self,
        run: RunRow,
        name: str,
        *,
        key: str,
        parent: str | None,
        during: tuple[datetime, datetime],
        attributes: Mapping[str, AttributeValue | None],
        error: str | None = None,
        is_client: bool = False,
    ) -> None:
        token = _next_ids.set((self.trace_id(run), _hashed(8, run.tenant, run.root_id, key)))
        try:
            span = self._tracer.start_span(
                name,
                self._under(run, parent) if parent else context.Context(),
                trace.SpanKind.CLIENT if is_client else trace.SpanKind.INTERNAL,
                {name: value for name, value in {**attributes, "error.type": error}.items() if value is not None},
                start_time=_nanoseconds(during[0]),
            )
        finally:
            _next_ids.reset(token)
        if error:
            span.set_status(trace.StatusCode.ERROR)
        span.end(_nanoseconds(max(during)))

    def _under(self, run: RunRow, key: str) -> context.Context:
        # The standard samplers decide a root by its trace id alone, so this is what the root's process will decide.
        trace_id = self.trace_id(run)
        decision = self.provider.sampler.should_sample(context.Context(), trace_id, "").decision
        is_sampled = decision is Decision.RECORD_AND_SAMPLE
        flags = trace.TraceFlags(trace.TraceFlags.SAMPLED if is_sampled else trace.TraceFlags.DEFAULT)
        parent = trace.SpanContext(trace_id, _hashed(8, run.tenant, run.root_id, key), False, flags)
        return trace.set_span_in_context(trace.NonRecordingSpan(parent), context.Context())
