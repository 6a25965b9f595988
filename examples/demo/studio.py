"""Studio, on a made-up support desk whose data is thrown away afterwards. Run it with `make studio`."""

import argparse
import contextlib
import json
import os
import random
import re
import secrets
import signal
import sqlite3
import subprocess
import sys
import tempfile
import webbrowser
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import httpx

CONFIG = Path(__file__).resolve().parent / "desk" / "perdure.yaml"
DECIDED = {
    "Refund order A-0977, please. The lid was cracked.": {"decision": "approve"},
    "I want a refund for A-0981 again.": {"decision": "reject", "message": "It was refunded last week."},
}
OTHERS = [
    "Where is order B-77?",
    "Audit the stock.",
    "Chart this week's sales.",
    "Book a pickup for A-1017, I am sending it back.",
]
SIGNALS = [
    ("correction", "refund-rules", "Shipping is refunded too when goods arrive damaged.", "An approver raised a sum."),
    ("hint", "house-tone", "Give the day on which a refund will arrive.", "The customer had to ask for it."),
]


def fill(api: httpx.Client) -> None:
    """Give each page something to show, through the API, with an admin's key."""

    def post(path: str, body: object, key: str | None = None) -> Any:
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        return api.post(f"/v1/{path}", json=body, headers=headers).raise_for_status().json()

    def ask(*texts: str, agent: str = "support") -> list[Any]:
        runs = [
            post("runs", {"agent": agent, "input": text, "user_id": f"customer-{len(text)}"}, storefront)
            for text in texts
        ]
        return [api.get(f"/v1/runs/{run['id']}", params={"wait": 120}).raise_for_status().json() for run in runs]

    storefront = post("keys", {"name": "storefront", "roles": ["runner"]})["key"]
    treasury = post("keys", {"name": "treasury", "roles": ["approver", "finance"]})["key"]
    for run, decision in zip(ask(*DECIDED, *OTHERS), DECIDED.values(), strict=False):
        post(f"approvals/{run['approvals'][0]['id']}/decision", decision, treasury)
    (payment,) = ask("Pay Example Ceramics' open invoices.", agent="billing")
    post(f"approvals/{payment['approvals'][0]['id']}/decision", {"decision": "approve"}, treasury)
    ask("My teapot arrived in pieces. Can I have a refund for order A-1042?")
    ask(*["Report on this week's orders."] * 6, agent="analyst")
    post("memories", {"user_id": "customer-20", "text": "Wants parcels left with the neighbour at number 12."})
    lines = [json.dumps(dict(zip(("type", "skill", "learning", "context"), each, strict=True))) for each in SIGNALS]
    api.post("/v1/improvements/import", content="\n".join(lines)).raise_for_status()


def invent_past_usage(database: Path, tenant: str) -> None:
    """The chart needs earlier days, and no API can backdate a model call."""
    chance, rows = random.Random(1), []
    for back in range(1, 30):
        day = (datetime.now(UTC) - timedelta(days=back)).date()
        for agent, busy in {"support": 90, "billing": 30, "analyst": 10}.items():
            calls = int(busy * chance.uniform(0.7, 1.3) * (0.4 if day.weekday() > 4 else 1))
            amounts = calls, calls * 950, calls * 60, calls * 3_750_000
            rows.append((tenant, day.isoformat(), agent, f"python/scripts:{agent}", *amounts))
    with contextlib.closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        connection.executemany(
            "INSERT INTO perdure_usage_days (tenant, day, agent, model, calls, input_tokens, output_tokens,"
            " nanodollars, user_id, unpriced_calls) VALUES (?, ?, ?, ?, ?, ?, ?, ?, '', 0)",
            rows,
        )


def serve(database: Path, port: int, browse: bool) -> int:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PERDURE_")}
    environment["PERDURE_DATABASE_URL"] = f"sqlite:///{database}"
    operator_key = environment["PERDURE_OPERATOR_KEY"] = secrets.token_hex(16)
    command = [sys.executable, "-m", "perdure.cli", "serve", "--studio", "--config", str(CONFIG), "--port", str(port)]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            shown = (re.search(r"pdk_\S+|http\S+(?=#key=)", line) for line in server.stdout or ())
            found = (match[0] for match in shown if match)
            admin_key, url = next(found, None), next(found, None)
            if not url:
                return server.wait()  # it has said why
            headers = {"Authorization": f"Bearer {admin_key}"}
            with httpx.Client(base_url=url, headers=headers, timeout=150, trust_env=False) as api:
                fill(api)
                key = api.post("/v1/keys", json={"name": "demo", "roles": ["admin", "finance"]}).json()["key"]
                code = api.post("/v1/signin/links", headers={"Authorization": f"Bearer {key}"}).json()["code"]
            invent_past_usage(database, "default")
            print(f"\nStudio is open, on made-up data, until Ctrl-C:\n\n    {url}#key={code}\n", flush=True)
            print(f"The link works once. To sign in again, paste this key: {key}\n", flush=True)
            print(f"To compare variants, open {url}variants with the operator's key: {operator_key}\n", flush=True)
            if browse:
                webbrowser.open(f"{url}#key={code}")
            return server.wait()
        except KeyboardInterrupt:
            return 0
        finally:
            server.kill()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=0, help="by default, any that is free")
    parser.add_argument("--no-browser", action="store_true", help="only print the link")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no server is left behind
    with tempfile.TemporaryDirectory(prefix="perdure-studio-") as folder:
        return serve(Path(folder, "perdure.db"), options.port, not options.no_browser)


if __name__ == "__main__":
    sys.exit(main())
