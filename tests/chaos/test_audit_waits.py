"""As test_audit.py, for the checks of timers, signals, expiry, questions, graphs and webhooks."""

import json
from datetime import UTC, datetime

import aiohttp
import pytest
from standardwebhooks import Webhook

from tests.chaos.effects import GRANT_SECONDS
from tests.chaos.evidence import Evidence
from tests.chaos.receiver import SECRET, Receiver
from tests.chaos.records import WaitingRecord, found


def _take_the_first_signal_again(record):
    record.step_of("second")["data"]["result"] = "one"


def _time_out_on_a_signal_that_came(record):
    record.step_of("second")["data"]["result"] = "Timed out: the signal did not arrive in time."
    record.step_of("second")["finished_at"] = 70


def _leave_a_signal_unused(record):
    record.step_of("second").update(status="waiting", finished_at=None)
    record.run_of("w")["status"] = "waiting"


def _vote_on_the_grant(record, at, status):
    record.approval("grant").update(status=status, votes=[{"principal": "ann", "decision": "approve"}])
    record.votes.append(record.votes[0] | {"approval_id": "grant", "arguments": {"ref": "w/9.0"}, "at": at})


def _accept_a_second_answer(record):
    record.votes.append(record.votes[-1] | {"who": "bob", "message": "another answer"})


TIMERS, SIGNALS, DEADLINES = "Timers early or never fired", "Signals lost or used twice", "Approval deadlines not kept"
ANSWERS, GRAPHS = "Answers not used exactly once", "Graphs gone astray"
WEBHOOKS, SIGNATURES = "Webhooks lost or invented", "Wrong webhook signatures and ids"
VIOLATIONS = [
    (TIMERS, lambda r: r.step_of("sleep").update(finished_at=51)),
    (TIMERS, lambda r: r.entry("model", label="w", turn=1).update(at=51)),
    (TIMERS, lambda r: r.step_of("sleep").update(status="waiting", finished_at=None)),
    (TIMERS, lambda r: r.step_of("second")["data"].update(result="Timed out")),
    (TIMERS, lambda r: r.submitted[-1].update(start_at=45)),
    (TIMERS, lambda r: setattr(r, "ledger", [entry for entry in r.ledger if entry.get("label") != "w"])),
    (SIGNALS, _take_the_first_signal_again),
    (SIGNALS, _time_out_on_a_signal_that_came),
    (SIGNALS, _leave_a_signal_unused),
    (SIGNALS, lambda r: r.signals.reverse()),
    (SIGNALS, lambda r: r.signals.clear()),
    (SIGNALS, lambda r: r.signals[0]["numbers"].append(3)),
    (SIGNALS, lambda r: r.event("w", "signal.received", 60)),
    (DEADLINES, lambda r: r.approval("grant").update(status="pending")),
    (DEADLINES, lambda r: r.approval("grant").update(settled_at=50.5)),
    (DEADLINES, lambda r: _vote_on_the_grant(r, 51, "expired")),
    (DEADLINES, lambda r: _vote_on_the_grant(r, 51 + GRANT_SECONDS, "approved")),
    (DEADLINES, lambda r: r.approval("gate").update(status="expired")),
    (ANSWERS, lambda r: r.approvals.append(r.approval("g/ask.0") | {"id": "again"})),
    (ANSWERS, lambda r: r.entry("node")["answers"].update({"g/ask.0": "someone else's"})),
    (ANSWERS, lambda r: r.step_of("question")["data"].update(result="someone else's")),
    (ANSWERS, _accept_a_second_answer),
    (GRAPHS, lambda r: r.runs.append(r.run_of("g/child") | {"id": "twin"})),
    (GRAPHS, lambda r: r.entry("node").update(from_child="something else")),
    (GRAPHS, lambda r: r.ledger.append(r.entry("node") | {"key": "another"})),
    (GRAPHS, lambda r: r.run_of("g")["output"].append("blue")),
    (WEBHOOKS, lambda r: r.webhooks[-1].update(accepted=False)),
    (WEBHOOKS, lambda r: r.webhooks.pop()),
    (WEBHOOKS, lambda r: r.event("w", "run.completed", 90)),
    (WEBHOOKS, lambda r: r.webhooks.append(r.webhooks[1] | {"id": "another"})),
    (SIGNATURES, lambda r: r.webhooks[0].update(signed=False)),
    (SIGNATURES, lambda r: r.webhooks[0].update(id="another")),
    (SIGNATURES, lambda r: r.webhooks[0].update(body=r.webhooks[-1]["body"])),
]


@pytest.mark.parametrize(("title", "spoil"), VIOLATIONS)
def test_a_violation_is_caught(title, spoil):
    record = WaitingRecord()
    assert not found(record)
    spoil(record)
    assert title in found(record)


async def test_the_receiver_tells_a_true_signature_from_a_false_one():
    evidence, now, body = Evidence(), datetime.now(UTC), json.dumps({"type": "run.completed"})
    receiver = Receiver(1, evidence)
    receiver.flaky = False
    true = {"webhook-id": "m", "webhook-timestamp": str(int(now.timestamp()))}
    true["webhook-signature"] = Webhook(SECRET).sign("m", now, body)
    async with receiver.listening(), aiohttp.ClientSession() as http:
        for headers, sent in ((true, body), (true, body + " "), (true | {"webhook-id": "n"}, body), ({}, body)):
            async with http.post(receiver.url, data=sent, headers=headers) as response:
                assert response.ok
    assert [request["signed"] for request in evidence.webhooks] == [True, False, False, False]
