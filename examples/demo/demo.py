"""A refund waits for approval, its server is killed, and a new server pays it: once.

Run it with `make demo`, or `make demo MODEL=openai/gpt-4o` for a real model.
"""

import argparse
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx

CONFIG = str(Path(__file__).resolve().with_name("perdure.yaml"))
PERDURE = [sys.executable, "-m", "perdure.cli"]
PROMPT = "Refund order A-1 for 25 dollars."
PATIENCE_SECONDS = 300


class Failure(Exception):
    """The demo can't go on; the message says why."""


class Shop:
    """A SQLite database, a key and a file of payments, all in a folder that is thrown away afterwards."""

    def __init__(self, folder: Path, model: str | None) -> None:
        self._folder, self._payments = folder, folder / "payments.jsonl"
        self._payments.touch()
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith("PERDURE_")} | {
            "PERDURE_DATABASE_URL": f"sqlite:///{folder / 'perdure.db'}",
            "DEMO_MODEL": model or "python/shop:scripted",
            "DEMO_PAYMENTS": str(self._payments),
        }
        # Such as a model that is misspelt, or that has no key.
        if problems := json.loads(self._perdure("check", "--config", CONFIG, "--json"))["problems"]:
            raise Failure("\n".join(problem["message"] for problem in problems))
        self._key = self._perdure("keys", "create", "--name", "maria", "--role", "admin").strip()

    def _perdure(self, *arguments: str) -> str:
        done = subprocess.run([*PERDURE, *arguments], env=self._environment, capture_output=True, text=True)
        if not done.stdout:
            raise Failure(f"`perdure {arguments[0]}` failed:\n{done.stderr}")
        return done.stdout

    def payments(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self._payments.read_text(encoding="utf-8").splitlines()]

    @contextlib.contextmanager
    def server(self) -> Iterator[httpx.Client]:
        """A real `perdure serve`. Leaving the block kills it, with no chance to clean up."""
        port, log = free_port(), self._folder / "server.log"
        command = [*PERDURE, "serve", "--config", CONFIG, "--host", "127.0.0.1", "--port", str(port)]
        headers = {"Authorization": f"Bearer {self._key}"}
        with (
            log.open("w") as output,
            httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=60, trust_env=False) as api,
            subprocess.Popen(command, env=self._environment, stdout=output, stderr=output) as process,
        ):
            try:
                deadline = time.monotonic() + PATIENCE_SECONDS
                while not is_ready(api):
                    if process.poll() is not None or time.monotonic() > deadline:
                        raise Failure(f"The server did not start:\n{log.read_text(errors='replace')}")
                    time.sleep(0.1)
                detail(f"process {process.pid} serves {api.base_url}")
                yield api
            finally:
                process.kill()


def demonstrate(shop: Shop) -> None:
    step("1. Start a server, on SQLite")
    with shop.server() as api:
        step("2. Ask for a refund, over HTTP")
        run = send(api, "POST", "/v1/runs", {"agent": "support", "input": PROMPT})
        run = settled(api, run)
        if not run["approvals"]:
            raise Failure(f"The model asked for no refund. The run is {run['status']}: {outcome(run)}")
        approval = run["approvals"][0]

        step("3. The run is parked until a person decides")
        detail(f"{run['id']} is {run['status']}")
        detail(f"it asks to call {approval['tool']} with {json.dumps(approval['arguments'])}")
        detail(f"payments so far: {len(shop.payments())}")
        expect(not shop.payments(), "The refund was paid before anyone approved it.")

        step("4. Kill the server (kill -9)")
    detail("nothing is running now; the run is only rows in the database")

    step("5. Start a new server, and approve through it")
    with shop.server() as api:
        decide = f"/v1/approvals/{approval['id']}/decision"
        send(api, "POST", decide, {"decision": "approve"})
        while (run := settled(api, run))["approvals"]:
            detail("the model asks for a further refund, which nobody wants")
            send(api, "POST", f"/v1/approvals/{run['approvals'][0]['id']}/decision", {"decision": "reject"})
        detail(f"{run['id']} is {run['status']}: {outcome(run)}")
        expect(run["status"] == "completed", "The run did not complete.")

        step("6. Approve again, as a double click would")
        send(api, "POST", decide, {"decision": "approve"}, refusal=409)

    step("7. Count the payments")
    for payment in (payments := shop.payments()):
        detail(f"${payment['amount']:.2f} for order {json.dumps(payment['order'])}, by process {payment['pid']}")
    expect(len(payments) == 1, f"The refund was paid {len(payments)} times.")
    step("The refund was paid once.")


def send(api: httpx.Client, method: str, path: str, body: object, refusal: int | None = None) -> Any:
    response = api.request(method, path, json=body)
    detail(f"{method} {path} {json.dumps(body)}")
    detail(f"  {response.status_code} {response.reason_phrase}")
    expect(response.status_code == refusal if refusal else response.is_success, f"Unexpected: {response.text}")
    return response.json()


def settled(api: httpx.Client, run: dict[str, Any]) -> Any:
    """The run, once it has ended or needs a person."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        run = api.get(f"/v1/runs/{run['id']}", params={"wait": 20}).raise_for_status().json()
        if run["approvals"] or run["finished_at"]:
            return run
    raise Failure(f"The run is still {run['status']} after {PATIENCE_SECONDS} seconds.")


def outcome(run: dict[str, Any]) -> str:
    """As JSON, so that a model's text can't steer the terminal."""
    return json.dumps(run["error"]["message"] if run["error"] else run["output"])


def is_ready(api: httpx.Client) -> bool:
    with contextlib.suppress(httpx.TransportError):
        return api.get("/readyz").is_success
    return False


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def expect(condition: bool, otherwise: str) -> None:
    if not condition:
        raise Failure(otherwise)


def step(text: str) -> None:
    print(f"\n\033[1m{text}\033[0m" if sys.stdout.isatty() else f"\n{text}", flush=True)


def detail(text: str) -> None:
    print(f"   {text}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="any litellm model, such as openai/gpt-4o (default: a scripted one)")
    model = parser.parse_args().model
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no server is left behind
    try:
        if model:
            print(f"The model is {model}.", flush=True)
        else:
            print("The model is scripted, so no key is needed. For a real one: make demo MODEL=openai/gpt-4o")
        with tempfile.TemporaryDirectory(prefix="perdure-demo-") as folder:
            demonstrate(Shop(Path(folder), model))
    except (Failure, httpx.HTTPError) as failure:
        print(f"\nThe demo stopped. {failure}", file=sys.stderr)
        return 1
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
