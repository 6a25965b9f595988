"""Perdure as an operator runs it: a config in a folder, commands, and real `serve` and `worker` processes.

def test_a_refund_waits(deployment):
    deployment.configure(approvals={"refund": True})
    client = deployment.client(deployment.serve())
    run = client.start(script(call("refund", order="A-1", amount=5)))
    client.decide(client.asked(run)[0])
    client.ended(run)
    assert deployment.ledger.count("refund") == 1
"""

import contextlib
import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import httpx
import yaml

from tests.support.client import Client
from tests.support.environment import REPOSITORY, clean_environment
from tests.support.ledger import FOLDER_VARIABLE, Ledger
from tests.support.processes import Process, free_port

PERDURE = Path(sys.executable).with_name("perdure")
SHOP = Path(__file__).with_name("shop.py")
SHOP_AGENT = {
    "model": "python/shop:model",
    "system_prompt": "You work in a shop.",
    "tools": ["lookup", "reserve", "refund", "ship"],
}


class ServerProcess(Process):
    port: int
    url: str


class Deployment:
    """Use it in a `with` block, which kills all that it started. Change `environment` before starting a process."""

    def __init__(self, folder, database_url):
        self.folder = Path(folder)
        self.database_url = database_url
        self.ledger = Ledger(self.folder / "ledger")
        self.config_path = self.folder / "perdure.yaml"
        self.processes = []
        self.environment = {
            **clean_environment(),
            "PATH": os.pathsep.join([str(PERDURE.parent), os.environ.get("PATH", os.defpath)]),
            "PYTHONPATH": str(REPOSITORY),
            "PYTHONUNBUFFERED": "1",
            "PERDURE_DATABASE_URL": database_url,
            FOLDER_VARIABLE: str(self.ledger.folder),
        }
        self._cleanup = contextlib.ExitStack()
        self.configure()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def configure(self, config=None, /, **agent):
        """Write perdure.yaml, with the shop plugin and one agent, `support`.

        Keywords override that agent's keys, and `config` overrides the top-level ones.
        """
        base = {"version": "1", "plugins": [{"path": str(SHOP)}], "agents": {"support": {**SHOP_AGENT, **agent}}}
        self.write(self.config_path.name, yaml.safe_dump({**base, **(config or {})}, sort_keys=False))

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    def cli(self, *arguments, status=0, env=None, input="", timeout=120):
        """Run a command to its end, in the folder, and check its exit status (None for any)."""
        done = subprocess.run(
            [PERDURE, *map(str, arguments)],
            input=input,
            capture_output=True,
            encoding="utf-8",
            timeout=timeout,
            **self._options(env),
        )
        assert status in (None, done.returncode), (
            f"perdure {arguments} exited with {done.returncode}, not {status}:\n{done.stdout}\n{done.stderr}"
        )
        return done

    def cli_json(self, *arguments, **options):
        return json.loads(self.cli(*arguments, "--json", **options).stdout)

    def spawn(self, *arguments, env=None):
        """Start any command in the background."""
        return self._spawn(Process, arguments, env)

    def serve(self, *arguments, worker=True, port=None, env=None):
        """Start the API, and return once it is ready."""
        port = port or free_port()
        command = ["serve", "--port", port, *([] if worker else ["--no-worker"]), *arguments]
        prefix = arguments[arguments.index("--root-path") + 1] if "--root-path" in arguments else ""
        server = self._spawn(ServerProcess, command, env)
        server.port, server.url = port, f"http://127.0.0.1:{port}{prefix}"
        server.wait_until(lambda: _is_up(f"{server.url}/readyz"), "it is ready")
        return server

    def worker(self, *arguments, wait=True, env=None):
        """Start a worker and, unless told otherwise, return once it is healthy."""
        port = free_port()
        worker = self._spawn(ServerProcess, ["worker", "--health-port", port, *arguments], env)
        worker.port, worker.url = port, f"http://127.0.0.1:{port}"
        if wait:
            worker.wait_until(lambda: _is_up(f"{worker.url}/healthz"), "it is healthy")
        return worker

    def process_of(self, entry):
        """The process that made this entry of the ledger."""
        (process,) = (process for process in self.processes if process.pid == entry["pid"])
        return process

    def key(self, *roles, tenant="default", name="tester", user=None):
        """Make a key, an admin's if no role is given."""
        options = [part for role in roles or ["admin"] for part in ("--role", role)]
        options += ["--user", user] if user else []
        return self.cli("keys", "create", "--tenant", tenant, "--name", name, *options).stdout.strip()

    @functools.cached_property
    def admin_key(self):
        return self.key(name="operator")

    def client(self, server, key=None):
        """A client of this server, with the default tenant's admin key unless given another."""
        client = Client(server.url, key or self.admin_key)
        self._cleanup.callback(client.close)
        return client

    def logs(self, last_lines=100):
        return "\n".join(
            "\n".join([f"--- {process.name} (pid {process.pid}) ---", *process.log.splitlines()[-last_lines:]])
            for process in self.processes
        )

    def _spawn(self, kind, arguments, env):
        log_path = self.folder / f"{arguments[0]}-{len(self.processes) + 1}.log"
        process = kind([PERDURE, *arguments], log_path, **self._options(env))
        self.processes.append(process)
        self._cleanup.callback(process.kill)
        return process

    def _options(self, env):
        variables = {**self.environment, **(env or {})}
        return {"cwd": self.folder, "env": {name: str(value) for name, value in variables.items() if value is not None}}


def _is_up(url):
    try:
        # Plain HTTP: `verify=False` only spares each poll the loading of certificates.
        return httpx.get(url, timeout=5, trust_env=False, verify=False).is_success
    except httpx.TransportError:
        return False
