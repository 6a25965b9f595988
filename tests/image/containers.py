"""Containers of the image, with the options that the compose file and the Kubernetes manifests give them.

They share the host's network, so every address becomes loopback and every port a free one.
"""

import re
import subprocess
from dataclasses import dataclass, field

import httpx
import yaml

from tests.support.environment import REPOSITORY
from tests.support.processes import Process, free_port

PASSWORD = "p@ss/w:rd #1"


def podman(*arguments, check=True):
    done = subprocess.run(["podman", *map(str, arguments)], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 or not check, f"podman {arguments} failed:\n{done.stdout}\n{done.stderr}"
    return done


@dataclass
class Container:
    image: str
    command: list
    options: list
    grace_seconds: int
    health_command: list = field(default_factory=list)
    health_paths: set = field(default_factory=set)

    def __post_init__(self):
        self.port = free_port()
        self.name, self.url = f"perdure-check-{self.port}", f"http://127.0.0.1:{self.port}"

    def start(self, folder, cleanup):
        command = ["podman", "run", "--name", self.name, "--network=host", *self.options, self.image]
        self.process = Process([*command, *self._on_loopback(self.command)], folder / f"{self.name}.log")
        cleanup.callback(self.process.kill)
        cleanup.callback(podman, "rm", "--force", "--ignore", "--time=0", self.name)
        return self

    def execute(self, *command, check=True):
        return podman("exec", self.name, *command, check=check)

    def is_running(self):
        return podman("inspect", "--format={{.State.Running}}", self.name, check=False).stdout.strip() == "true"

    def is_healthy(self):
        try:
            answers = [httpx.get(self.url + path, trust_env=False) for path in self.health_paths or ["/healthz"]]
        except httpx.TransportError:
            return False
        if self.health_command:
            return self.execute(*self._on_loopback(self.health_command), check=False).returncode == 0
        return all(answer.is_success for answer in answers)

    def stop(self):
        """Send SIGTERM, and SIGKILL after the grace period. Return the exit status."""
        podman("stop", f"--time={self.grace_seconds}", self.name)
        return self.process.wait()

    def _on_loopback(self, words):
        return [re.sub(r"\b800[01]\b", str(self.port), word).replace("0.0.0.0", "127.0.0.1") for word in words]


def _variables(values):
    return [f"--env={name}={value}" for name, value in values.items() if value is not None]


def from_compose(name, image, database_url):
    text = (REPOSITORY / "docker-compose.yml").read_text()
    text = text.replace("${PERDURE_PROJECT:-./examples/demo}", str(REPOSITORY / "examples" / "demo"))
    service = yaml.safe_load(text)["services"][name]
    options = _variables(service["environment"] | {"PERDURE_DATABASE_URL": database_url, "PGPASSWORD": PASSWORD})
    options += ["--init"] * service.get("init", False)
    for option, key in (("cap-drop", "cap_drop"), ("security-opt", "security_opt"), ("volume", "volumes")):
        options += [f"--{option}={value}" for value in service[key]]
    grace = int(service["stop_grace_period"].removesuffix("s"))
    check = service["healthcheck"]["test"][1:] if "healthcheck" in service else []
    return Container(image, service["command"], options, grace, health_command=check)


def from_kubernetes(name, image, database_url):
    files = (REPOSITORY / "deploy" / "kubernetes").glob("*.yaml")
    specs = [resource["spec"] for file in files for resource in yaml.safe_load_all(file.read_text())]
    pods = [spec["template"]["spec"] for spec in specs if "template" in spec]
    [(pod, container)] = [(pod, each) for pod in pods for each in pod["containers"] if each["name"] == name]
    secret = {"PERDURE_DATABASE_URL": database_url, "PGPASSWORD": PASSWORD}
    options = _variables(secret | {each["name"]: each["value"] for each in container.get("env", [])})
    if limit := container.get("resources", {}).get("limits", {}).get("memory"):
        options.append(f"--memory={limit.replace('Gi', 'g')}")
    paths = {probe["httpGet"]["path"] for key, probe in container.items() if key.endswith("Probe")}
    return Container(
        image, container["args"], options, pod.get("terminationGracePeriodSeconds", 30), health_paths=paths
    )
