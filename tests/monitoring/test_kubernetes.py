"""As much of the example as can be checked with no cluster."""

import kubernetes_validate
import pytest
import typer
import yaml

from perdure.api.routes import health
from perdure.cli.app import build_app
from perdure.settings import Settings
from tests.support.environment import REPOSITORY

FILES = sorted((REPOSITORY / "deploy" / "kubernetes").glob("*.yaml"))
RESOURCES = [resource for file in FILES for resource in yaml.safe_load_all(file.read_text())]
PODS = {
    resource["spec"]["template"]["spec"]["containers"][0]["name"]: resource
    for resource in RESOURCES
    if "template" in resource["spec"]
}


def container_of(name):
    return PODS[name]["spec"]["template"]["spec"]["containers"][0]


def options_of(name):
    command, *arguments = container_of(name)["args"]
    return typer.main.get_command(build_app()).commands[command].make_context(command, arguments).params


def test_every_resource_fits_the_schema_of_kubernetes():
    assert sorted(resource["kind"] for resource in RESOURCES) == ["Deployment", "Deployment", "Job", "Service"]
    for resource in RESOURCES:
        kubernetes_validate.validate(resource, "1.34", strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(PODS["api"] | {"spec": PODS["api"]["spec"] | {"replica": 2}}, "1.34", strict=True)


def test_the_job_migrates_with_the_same_image_and_settings():
    assert container_of("migrate")["args"] == ["migrate"]
    assert len({str((container_of(name)["image"], container_of(name)["envFrom"])) for name in PODS}) == 1


@pytest.mark.parametrize(
    ("name", "prefix", "paths"),
    [("api", "", {route.path for route in health.router.routes}), ("worker", "health_", {"/healthz"})],
)
def test_probes_reach_the_command_and_the_grace_period_fits_the_drain(name, prefix, paths):
    spec, container, options = PODS[name]["spec"], container_of(name), options_of(name)
    [port] = container["ports"]
    assert (options[f"{prefix}host"], options[f"{prefix}port"]) == ("0.0.0.0", port["containerPort"])
    for kind in ("startup", "readiness", "liveness"):
        probe = container[f"{kind}Probe"]["httpGet"]
        assert probe["port"] == port["name"] and probe["path"] in paths
    settings = Settings(**{each["name"].removeprefix("PERDURE_").lower(): each["value"] for each in container["env"]})
    pause = container["lifecycle"]["preStop"]["sleep"]["seconds"] if "lifecycle" in container else 0
    assert spec["template"]["spec"]["terminationGracePeriodSeconds"] >= pause + settings.drain_seconds + 5
    assert spec["selector"]["matchLabels"] == spec["template"]["metadata"]["labels"]


def test_the_service_leads_to_the_api():
    [service] = (resource["spec"] for resource in RESOURCES if resource["kind"] == "Service")
    assert service["selector"] == PODS["api"]["spec"]["template"]["metadata"]["labels"]
    assert service["ports"][0]["targetPort"] == container_of("api")["ports"][0]["name"]
