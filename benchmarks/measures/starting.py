"""How long the commands take to start."""

import contextlib
import json
import subprocess
import sys
import time
from functools import partial

import httpx

from benchmarks import workload
from benchmarks.report import Row, column
from tests.support.environment import REPOSITORY
from tests.support.processes import Process, free_port
from tests.support.provider import ScriptedProvider
from tests.support.waiting import until

_PATIENCE = 300
_LABELS = {
    "serve": "`perdure serve` until its first run has called a remote model",
    "worker": "`perdure worker` until a queued run has called a remote model",
    "run": "`perdure run` with a remote model, to its exit",
    "list": "`perdure runs list`",
}


class _Checkout:
    """The commands of one checkout, on this environment's packages and a database of its own."""

    def __init__(self, lab, root, url, provider):
        self._folder, self._provider = lab.new_folder(), provider
        self._environment = lab.environment | {"PYTHONPATH": str(root / "app"), "PERDURE_DATABASE_URL": url}
        self._environment.pop("PYTHONDONTWRITEBYTECODE", None)
        config = {"providers": {"local": provider.settings}, "agents": {"clerk": {"model": "local/r"}}}
        (self._folder / "perdure.yaml").write_text(json.dumps(config))
        self._command("migrate")
        self._key = self._command("keys", "create", "--name", "benchmark", "--role", "admin").strip()

    def seconds(self):
        found, prompt, queued = {}, self._provider.script(workload.ANSWER), self._provider.script(workload.ANSWER)
        with httpx.Client(headers={"Authorization": f"Bearer {self._key}"}, trust_env=False, verify=False) as http:

            def started(**run):
                with contextlib.suppress(httpx.ConnectError):
                    return http.post(f"http://127.0.0.1:{port}/v1/runs", json=run, timeout=_PATIENCE).raise_for_status()

            with self._service("serve", "--port", port := free_port()) as began:
                until(
                    partial(started, agent="clerk", input=prompt),
                    "the API to take a run",
                    timeout=_PATIENCE,
                    interval=0.02,
                )
                found["serve"] = self._provider.wait_for_requests(prompt, timeout=_PATIENCE)[0].at - began
            with self._service("serve", "--no-worker", "--port", port := free_port()):
                until(
                    partial(started, agent="clerk", input=queued),
                    "the API to take a run",
                    timeout=_PATIENCE,
                    interval=0.02,
                )
        with self._service("worker") as began:
            found["worker"] = self._provider.wait_for_requests(queued, timeout=_PATIENCE)[0].at - began
        for name, arguments in {"run": ["run", "--no-input", "--prompt", prompt], "list": ["runs", "list"]}.items():
            began = time.monotonic()
            said = self._command(*arguments)
            found[name] = time.monotonic() - began
            workload.expect((workload.ANSWER if name == "run" else "completed") in said, True)
        return found

    def _command(self, *arguments):
        command = [sys.executable, "-m", "perdure.cli", *arguments]
        options = {"cwd": self._folder, "env": self._environment, "timeout": _PATIENCE}
        return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout

    @contextlib.contextmanager
    def _service(self, *arguments):
        """Yields the time at which it was started."""
        began, command = time.monotonic(), [sys.executable, "-m", "perdure.cli", *arguments]
        process = Process(command, self._folder / "service.log", cwd=self._folder, env=self._environment)
        try:
            yield began
            process.terminate()
            process.wait()
        finally:
            process.kill()


def start(lab):
    """Start-up of the commands, against the checkout in --against"""
    roots = {"ours": REPOSITORY} | ({"theirs": lab.against} if lab.against else {})
    with contextlib.ExitStack() as stack:
        provider = stack.enter_context(ScriptedProvider())
        urls = {name: stack.enter_context(lab.database(ours=False)) for name in roots}
        results = lab.alternately({name: _Checkout(lab, roots[name], urls[name], provider).seconds for name in roots})
    for key, label in _LABELS.items():
        theirs = column(results.get("theirs", []), key)
        target = 0.5 if theirs and key == "serve" else None
        yield Row(f"{label}: s", column(results["ours"], key), "the other checkout", theirs, at_most=target)
