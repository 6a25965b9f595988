"""A real Prometheus scrapes a real server and worker, with the config and the alerts that are shipped."""

import contextlib
import re
import subprocess
from pathlib import Path

import httpx
import yaml

from perdure.db.tables import declared
from tests.manual.pages import assert_same, doc
from tests.monitoring.support import LOOKUP, REFUND, on_sqlite
from tests.support.environment import REPOSITORY
from tests.support.processes import Process, free_port
from tests.support.programs import require_program
from tests.support.scripts import script

SHIPPED = REPOSITORY / "deploy" / "prometheus"
CASES = Path(__file__).with_name("alert_cases.yml")
[GROUP] = yaml.safe_load((SHIPPED / "alerts.yml").read_text())["groups"]
ALERTS = {rule["alert"]: rule["expr"] for rule in GROUP["rules"]}
METRICS = doc("monitoring").section("Metrics")
OPERATOR_KEY = "an-operator-key-that-is-long-enough-for-tests"


def promtool(*arguments, given=""):
    command = [require_program("promtool", "prometheus"), *arguments]
    done = subprocess.run(command, input=given, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_fires_when_it_should_and_is_in_the_manual():
    promtool("check", "rules", SHIPPED / "alerts.yml")
    promtool("test", "rules", CASES)
    assert set(re.findall(r'alertname="(\w+)"', CASES.read_text())) == set(ALERTS)
    assert_same(doc("monitoring").listed("Alert"), ALERTS)


@contextlib.contextmanager
def prometheus(deployment, api, worker):
    """It has the shipped config, with only the ports and the intervals changed."""
    config = (SHIPPED / "prometheus.yml").read_text().replace("15s", "1s")
    config = config.replace(":8000", f":{api.port}").replace(":8001", f":{worker.port}")
    path, address = deployment.write("prometheus.yml", config), f"127.0.0.1:{free_port()}"
    deployment.write("alerts.yml", (SHIPPED / "alerts.yml").read_text())
    deployment.write("operator.key", OPERATOR_KEY + "\n")
    promtool("check", "config", path)
    options = [f"--config.file={path}", f"--web.listen-address={address}", "--storage.tsdb.path=data"]
    process = Process([require_program("prometheus"), *options], path.with_suffix(".log"), cwd=deployment.folder)
    try:
        process.wait_for_log("Server is ready")
        with httpx.Client(base_url=f"http://{address}/api/v1", trust_env=False, timeout=60) as client:
            yield process, lambda path, **params: client.get(path, params=params).raise_for_status().json()["data"]
    finally:
        process.kill()


@on_sqlite
def test_prometheus_gets_every_metric_that_the_alerts_and_the_manual_name(deployment):
    deployment.configure(approvals={"refund": True})
    deployment.environment["PERDURE_OPERATOR_KEY"] = OPERATOR_KEY
    worker = deployment.worker("--concurrency", 3, wait=False)
    api = deployment.serve(worker=False)
    with prometheus(deployment, api, worker) as (process, ask):

        def values(query):
            return [float(series["value"][1]) for series in ask("query", query=query)["result"]]

        def alerts():
            rules = [rule for group in ask("rules")["groups"] for rule in group["rules"]]
            return {rule["name"]: (rule["health"], rule["state"]) for rule in rules}

        client = deployment.client(api)
        client.asked(client.start(script(LOOKUP, REFUND)))
        process.wait_until(lambda: values("perdure_approvals_pending") == [1, 1], "both processes report the approval")
        assert values("max(perdure_slots)") == [3]
        assert values('sum(perdure_step_duration_seconds_count{kind="tool", name="lookup"})') == [1]
        process.wait_until(lambda: alerts() == dict.fromkeys(ALERTS, ("ok", "inactive")), "every alert is quiet")

        for name in re.findall(r"\b(?:perdure|process)_\w+", " ".join(ALERTS.values())):
            assert values(name), f"an alert names {name}, which has no series"
        real = {name for name in ask("metadata") if name.startswith("perdure_") and not name.endswith("_created")}
        documented = doc("monitoring").listed("Gauge|Metric") | set(re.findall(r"`(tenant_\w+)`", METRICS))
        assert_same({f"perdure_{name.partition('{')[0]}" for name in documented}, real)
        mentioned = re.findall(r"\bperdure_[a-z_]+", doc("monitoring").text + doc("deploying").text)
        assert set(mentioned) - set(declared().tables) <= real
        promtool("check", "metrics", given=httpx.get(f"{worker.url}/metrics", trust_env=False).text)

        worker.terminate()
        process.wait_until(lambda: alerts()["PerdureNoWorker"] == ("ok", "pending"), "the worker is missed")
