"""An HTTP client for a running server, with the steps that most tests take."""

import json
from dataclasses import dataclass
from typing import Any

import httpx

from tests.support.waiting import PATIENCE, until

ENDED = ("completed", "failed", "cancelled")


@dataclass(frozen=True)
class Event:
    id: int
    type: str
    data: Any


def body_of(response, status=200):
    assert response.status_code == status, (
        f"{response.request.method} {response.url.path} gave {response.status_code}, not {status}: {response.text}"
    )
    return response.json()


class Client(httpx.Client):
    """Its helpers take a run or an approval as JSON or by id, and fail on an unexpected status."""

    def __init__(self, base_url, key=None):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        super().__init__(base_url=base_url, headers=headers, timeout=PATIENCE, trust_env=False)

    def start(self, text, agent="support", *, headers=None, **fields):
        return body_of(self.post("/v1/runs", json={"agent": agent, "input": text, **fields}, headers=headers), 201)

    def run(self, run, **params):
        return body_of(self.get(f"/v1/runs/{_id(run)}", params=params))

    def steps(self, run):
        return self.pages(f"/v1/runs/{_id(run)}/steps")

    def pages(self, path, **params):
        """Every item of a list, across its pages."""
        page = body_of(self.get(path, params=params))
        items = page["data"]
        while page["next_cursor"]:
            page = body_of(self.get(path, params={**params, "cursor": page["next_cursor"]}))
            items += page["data"]
        return items

    def settled(self, run, *, timeout=PATIENCE):
        """The run, once it has ended or asks a person."""
        return self._wait(run, lambda now: now["status"] in ENDED or now["approvals"], "end or ask", timeout)

    def ended(self, run, status="completed", *, timeout=PATIENCE):
        """The run, once it has ended with this status (None for any)."""
        run = self._wait(run, lambda now: now["status"] in ENDED, "end", timeout)
        assert status in (None, run["status"]), f"expected a {status} run, got {run}"
        return run

    def asked(self, run, *, timeout=PATIENCE):
        """The run's pending approvals, once it has some."""
        run = self.settled(run, timeout=timeout)
        assert run["approvals"], f"expected the run to ask, got {run}"
        return run["approvals"]

    def decide(self, approval, decision="approve", **fields):
        path = f"/v1/approvals/{_id(approval)}/decision"
        return body_of(self.post(path, json={"decision": decision, **fields}))

    def resume(self, run, decisions=None):
        body = {} if decisions is None else {"decisions": decisions}
        return body_of(self.post(f"/v1/runs/{_id(run)}/resume", json=body))

    def cancel(self, run):
        return body_of(self.post(f"/v1/runs/{_id(run)}/cancel"))

    def events(self, run, *, after=None):
        """Yield the run's events as they arrive, until the server closes the stream."""
        headers = {} if after is None else {"Last-Event-ID": str(after)}
        with self.stream("GET", f"/v1/runs/{_id(run)}/events", headers=headers) as response:
            assert response.status_code == 200, response.read()
            yield from _parse_events(response.iter_bytes())

    def _wait(self, run, reached, what, timeout):
        last = None

        def poll():
            nonlocal last
            last = self.run(run, wait=1)
            return reached(last)

        try:
            until(poll, f"the run to {what}", timeout=timeout, interval=0.05)
        except AssertionError as error:
            error.add_note(f"The run was last: {last}")
            raise
        return last


def _id(thing):
    return thing["id"] if isinstance(thing, dict) else thing


def _parse_events(chunks):
    # Split as bytes: httpx's `iter_lines` also breaks at U+2028 and the like, which SSE does not.
    pending, fields = b"", {}
    for chunk in chunks:
        *lines, pending = (pending + chunk).split(b"\n")
        for line in lines:
            name, colon, value = line.decode().removesuffix("\r").partition(":")
            if name:
                fields.setdefault(name, []).append(value.removeprefix(" "))
            elif not colon:
                if "data" in fields:
                    yield Event(int(fields["id"][-1]), fields["event"][-1], json.loads("\n".join(fields["data"])))
                fields = {}
