"""What measures work with: a Postgres with fsync on, fresh databases, and processes."""

import asyncio
import contextlib
import json
import sys
import tempfile
from pathlib import Path

from perdure.runtime import migrate
from perdure.settings import load_settings
from tests.support.deployment import Deployment
from tests.support.environment import REPOSITORY, clean_environment
from tests.support.postgres import Cluster, query
from tests.support.processes import Process, free_port

_PROBE_SECONDS = 1800
_AGENTS = {
    "w": {"model": "python/desk:w", "tools": ["lookup"]},
    "gated": {"model": "python/desk:gated", "tools": ["stamp"], "approvals": {"stamp": True}},
    "sleeper": {"model": "python/desk:sleeper", "builtins": ["sleep"]},
}


@contextlib.contextmanager
def model_server(folder):
    """Serves workload R's model from a process of its own. Gives its base URL."""
    port = free_port()
    server = Process([sys.executable, "-m", "benchmarks.model_server", port], folder / "model.log", cwd=REPOSITORY)
    try:
        server.wait_for_log("serving")
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()


class Lab:
    """Use it in a `with` block."""

    def __init__(self, *, quick=False, passes=3, peers=True, profile=False, against=None):
        self.quick, self.passes, self.peers, self.profile = quick, passes, peers, profile
        self.against = against
        self.environment = clean_environment() | {"PYTHONPATH": str(REPOSITORY), "OTEL_SDK_DISABLED": "true"}

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self._folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="perdure-benchmarks-"))
            self.cluster = stack.enter_context(Cluster(fsync=True, shared_preload_libraries="pg_stat_statements"))
            self._empty = self.cluster.create_database()
            query(self._empty, "CREATE EXTENSION pg_stat_statements")
            self._migrated = self.cluster.create_database(self._empty)
            asyncio.run(migrate(load_settings(database_url=self._migrated)))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def size(self, full, quick):
        return quick if self.quick else full

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self._folder))

    def model_server(self):
        return model_server(self.new_folder())

    def database(self, *, ours=True):
        """A fresh one for a `with` block, with Perdure's tables or with none."""
        return self.cluster.database(self._migrated if ours else self._empty)

    @contextlib.contextmanager
    def service(self, **config):
        """A deployment on a fresh database, with nothing started yet."""
        with self.database() as url, Deployment(self.new_folder(), url) as deployment:
            deployment.configure({"plugins": [str(Path(__file__).with_name("desk.py"))], "agents": _AGENTS, **config})
            yield deployment

    def probe(self, name, python=sys.executable, **arguments):
        """Call a function of `benchmarks.probes` in a new process."""
        folder = self.new_folder()
        command = [python, "-m", "benchmarks.probes", name, json.dumps(arguments), folder / "result.json"]
        process = Process(command, folder / "probe.log", cwd=folder, env=self.environment)
        try:
            if process.wait(_PROBE_SECONDS):
                raise RuntimeError(f"{name} failed:\n{process.log[-5000:]}")
        finally:
            process.kill()
        return json.loads((folder / "result.json").read_text())

    def probe_service(self, name, service, **arguments):
        return self.probe(f"service.{name}", url=service.database_url, config=str(service.config_path), **arguments)

    def probe_afresh(self, name, *, ours=True, **arguments):
        with self.database(ours=ours) as url:
            return self.probe(name, url=url, **arguments)

    def alternately(self, contenders):
        """Each one's results, a pass after another. The order turns round, so that none always goes first."""
        results, order = {name: [] for name in contenders}, list(contenders)
        for _ in range(self.passes):
            for name in order:
                results[name].append(contenders[name]())
            order = order[1:] + order[:1]
        return results
