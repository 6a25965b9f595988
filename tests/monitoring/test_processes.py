"""An operator's view of a real worker: its port, its log, a collector and the commands."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.metadata import version

import httpx
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.monitoring.support import LOOKUP, REFUND, Samples, on_sqlite
from tests.support.scripts import script


@pytest.fixture
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
            server.spans += [s for found in request.resource_spans for scope in found.scope_spans for s in scope.spans]
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.spans = []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@on_sqlite
def test_a_run_is_seen_from_every_side(deployment, collector):
    deployment.configure({"logs": {"keep_days": 7}}, approvals={"refund": True})
    deployment.environment["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{collector.server_port}"
    worker = deployment.worker("--concurrency", 3, wait=False)
    run = deployment.cli_json("run", "--prompt", script(LOOKUP, REFUND), status=3)
    follower = deployment.spawn("logs", run["id"], "--follow")
    worker.wait_for_log("is ready")

    state = Samples(httpx.get(f"{worker.url}/metrics", trust_env=False).text)
    assert (state.get("approvals_pending"), state.get("slots")) == (1, 3)
    [listed] = deployment.cli_json("workers")["data"]
    assert (listed["pid"], listed["version"], listed["concurrency"]) == (worker.pid, version("perdure"), 3)

    follower.wait_for_log("approval.requested")
    deployment.cli("approvals", "approve", run["approvals"][0]["id"])
    assert follower.wait() == 0
    worker.terminate()
    assert worker.wait() == 0

    followed = follower.log.splitlines()
    assert json.loads(followed[-1])["type"] == "run.completed" and "approval.decided" in follower.log
    files = sorted((deployment.folder / ".perdure" / "logs").iterdir())
    assert [line for file in files for line in file.read_text().splitlines()] == followed
    assert {json.loads(line)["level"] for line in worker.log.splitlines()} == {"info"}
    assert len({span.trace_id for span in collector.spans}) == 1 and len(collector.spans) == 6
    assert [span.name for span in collector.spans if not span.parent_span_id] == ["invoke_agent support"]
