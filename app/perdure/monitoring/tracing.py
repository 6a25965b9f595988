"""Whether to trace, and where to, from OpenTelemetry's standard variables."""

import logging
import os
from functools import cache
from importlib.metadata import entry_points
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from perdure.monitoring.tracer import Tracer

log = logging.getLogger(__name__)

_OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_WITH_CONTENT = ("true", "span_only", "span_and_event")


@cache
def tracer() -> "Tracer | None":
    """A mistake here is only logged: the variables may be meant for another library in the process."""
    if _variable("SDK_DISABLED") == "true" or not (names := _exporter_names()):
        return None
    installed = entry_points(group="opentelemetry_traces_exporter")
    if missing := [name for name in names if name not in installed.names]:
        log.warning(
            "Runs are not traced: the exporter '%s' is not installed. perdure[otel] has the one for OTLP over HTTP",
            missing[0],
        )
        return None
    try:
        from perdure.monitoring.tracer import Tracer

        with_content = _variable("INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT") in _WITH_CONTENT
        return Tracer([installed[name].load()() for name in names], with_content=with_content)
    except Exception as error:
        log.warning("Runs are not traced: OpenTelemetry did not start with these OTEL_ variables: %s", error)
        return None


def _exporter_names() -> list[str]:
    has_endpoint = _variable("EXPORTER_OTLP_TRACES_ENDPOINT") or _variable("EXPORTER_OTLP_ENDPOINT")
    names = _variable("TRACES_EXPORTER").replace(",", " ").split() or (["otlp"] if has_endpoint else [])
    protocol = _variable("EXPORTER_OTLP_TRACES_PROTOCOL") or _variable("EXPORTER_OTLP_PROTOCOL") or "http/protobuf"
    return [_OTLP_EXPORTERS.get(protocol, protocol) if name == "otlp" else name for name in names if name != "none"]


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()
