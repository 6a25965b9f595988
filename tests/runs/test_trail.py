import csv
import io
import json

import pytest
from sqlalchemy import delete, update
from sqlalchemy.exc import DBAPIError

from perdure.db.tables.audit import audit as table
from perdure.db.tables.runs import runs
from perdure.runs import audit, inbox
from tests.api.support import SHOP, Api, error_of, on_sqlite
from tests.support.engine import OPS, person
from tests.support.scripts import call

REFUND = call("refund", order="A-1", amount=5)


async def start(engines, **gate):
    return Api(await engines.start(**SHOP | {"approvals": {"refund": gate or True}}))


async def test_the_trail_tells_the_whole_story_and_outlives_its_run(engines, ledger, monkeypatch):
    api = await start(engines, quorum=2)
    engine, admin = api.engine, await api.client()
    run = await engine.run(REFUND, user_id="u1")
    [approval] = run.approvals
    for queue, expected in (("default", [approval]), ("other", [])):
        assert (await inbox.page(api.database, OPS, inbox.ApprovalFilter(), queue=queue)).data == expected
    await engine.decide(approval, who=person("ann"))
    await engine.decide(approval, "edit", person("bob"), arguments={"order": "A-1", "amount": 4})
    await engine.decide(approval, who=person("ann"), message="Fine.", seen={"order": "A-1", "amount": 4})
    await engine.ended(run.id)
    await api.database.transact(lambda tx: tx.execute(delete(runs)))

    monkeypatch.setattr(audit, "_BATCH", 2)
    entries = [json.loads(line) for line in (await admin.get("/v1/audit/export")).text.splitlines()]
    assert [(e["type"], e["actor"], e["decision"]) for e in entries] == [
        ("approval.requested", "ops", None),
        ("approval.voted", "ann", "approve"),
        ("approval.voted", "bob", "edit"),
        ("approval.decided", "ann", "approve"),
        ("tool.started", None, None),
        ("tool.finished", None, None),
    ]
    assert [e["content"]["arguments"]["amount"] for e in entries[:5]] == [5, 5, 4, 4, 4]
    assert [e["action"] for e in entries] == [
        "main asked to call refund.",
        "ann approved.",
        "bob changed amount from 5 to 4, and approved.",
        "ann approved.",
        "The call of refund started.",
        "Finished.",
    ]
    assert entries[3]["outcome"]["text"] == "bob changed amount from 5 to 4. bob and ann approved."
    first = await admin.read("/v1/audit", limit=4, run_id=run.id)
    assert first["data"] + (await admin.read("/v1/audit", cursor=first["next_cursor"]))["data"] == entries[::-1]
    assert (await admin.read("/v1/audit", decision="edit", actor="bob"))["data"] == [entries[2]]
    window = {"since": entries[1]["created_at"], "until": entries[2]["created_at"]}
    assert (await admin.read("/v1/audit", **window))["data"] == [entries[1]]
    assert "acter" in error_of(await admin.get("/v1/audit/export?acter=bob"), 422)["message"]
    for odd in ({"since": "0001-01-01T00:00+10:00"}, {"actor": "\0"}, {"until": "2020-01-01"}):
        assert approval.id not in (await admin.get("/v1/audit", params=odd)).text

    tombstone = {"content": None, "erased_at": api.database.now}
    for change in (
        delete(table),
        update(table).values(content={}),
        update(table).values(content=None),
        update(table).values(**tombstone, actor="eve"),
        update(table).values(**tombstone, decision="reject"),
    ):
        with pytest.raises(DBAPIError, match="append-only"):
            await api.database.transact(lambda tx, change=change: tx.execute(change))
    assert (await admin.delete("/v1/users/u1")).status_code == 200
    left = (await admin.read("/v1/audit"))["data"]
    assert len(left) == 6 and all(e["erased_at"] and e["content"] is e["user_id"] is None for e in left)


@on_sqlite
async def test_escalation_and_expiry_are_recorded_in_order_even_with_no_worker(engines, ledger):
    gate = {"roles": ["finance"], "quorum": 2, "expires_in": "2h", "escalate": {"after": "1h", "roles": ["cfo"]}}
    first = (await start(engines, **gate)).engine
    run = await first.run(REFUND)
    await first.stop()
    idle = await engines.start(**SHOP, work=0)
    idle.database.clock.advance(3600)
    await idle.decide(run.approvals[0], who=person("cy", "approver", "cfo"))
    idle.database.clock.advance(3600)
    async with idle.runtime.working():
        await idle.ended(run.id)
    entries = (await audit.page(idle.database, OPS, audit.AuditFilter())).data[::-1]
    assert [e.type.partition(".")[2] for e in entries] == ["requested", "escalated", "voted", "expired", "finished"]
    assert entries[-1].content["ran"] is False


async def test_parts_of_words_in_any_case_filter_the_list_and_the_export_alike(engines, ledger):
    api = await start(engines, quorum=2)
    admin = await api.client()
    for order, voters in (("Müller 50%*[x]", ("ÉLISE", "bob")), ('say "B_2"', ("cy", "bob"))):
        [approval] = (await api.engine.run(call("refund", order=order, amount=5))).approvals
        for voter in voters:
            await api.engine.decide(approval, who=person(voter))
    for filters, count in [
        ({}, 2),
        ({"person": "élis"}, 1),
        ({"person": "BO", "tool_contains": "FUN"}, 2),
        ({"tool_contains": "look"}, 0),
        ({"contains": "MÜL 0%*[x"}, 1),
        ({"contains": '"b_'}, 1),
        *(({"contains": odd}, 0) for odd in ("m.ller", "m?ller", "m%r", "\0", "\\(", "^]")),
    ]:
        page = await admin.read("/v1/audit", settled=True, limit=1, **filters)
        exported = await admin.get("/v1/audit/export", params={"settled": True, **filters})
        assert (page["total"], len(exported.text.splitlines())) == (count, count), filters
        if "person" not in filters:
            assert (await admin.read("/v1/approvals", **filters))["total"] == count, filters
    assert [each["id"] for each in (await admin.read("/v1/approvals", ids=f"{approval.id},x"))["data"]] == [approval.id]
    error_of(await admin.get("/v1/audit", params={"contains": "x" * 201}), 422)


@on_sqlite
async def test_the_csv_calls_no_answer_a_rejection(engines):
    def wire() -> str:
        """Send money."""
        raise TimeoutError

    api = Api(await engines.start(tools=[wire]))
    run = await api.engine.run(call("wire"))
    await api.engine.decide(run.approvals[0], "respond", person("ann"), message="Ref 7")
    await api.engine.ended(run.id)
    text = (await (await api.client()).get("/v1/audit/export?format=csv")).content.decode("utf-8-sig")
    assert [(row["outcome"], row["story"]) for row in csv.DictReader(io.StringIO(text))] == [
        ("Outcome unknown", "main's call of wire had an unknown outcome."),
        ("It happened", "ann said that it happened."),
        ("It happened", ""),
    ]
    assert "rejected" not in text


@on_sqlite
async def test_csv_is_inert_in_a_spreadsheet(engines, ledger):
    api = await start(engines)
    run = await api.engine.run(REFUND, user_id="@SUM(A1)")
    await api.engine.decide(run.approvals[0], "reject", person("+ann"), message=' =1+1\r\n"é",\0')
    response = await (await api.client()).get("/v1/audit/export?format=csv&decision=reject")
    [row] = csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"), newline=""))
    assert (row["user_id"], row["actor"], row["message"]) == ("'@SUM(A1)", "'+ann", '\' =1+1\\r\n"é",\\x00')
    assert json.loads(row["content"])["message"] == ' =1+1\r\n"é",\0'
