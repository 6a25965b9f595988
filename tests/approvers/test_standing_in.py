"""The directory, absences, reassignments and comments."""

from datetime import timedelta

from tests.api.support import error_of, on_sqlite
from tests.approvers.support import Office, act, listed, vote
from tests.support.client import body_of

DAY = 86400


async def test_a_substitute_has_the_absent_persons_say_as_it_is_at_the_vote(engines):
    office = await Office.open_with(engines, {"roles": ["manager"], "quorum": 2})
    mia, sam = await office.approver("mia", "manager"), await office.approver("sam")
    first, second = await office.ask(), await office.ask()
    assert await vote(sam, first) == 403
    body_of(await mia.put("/v1/approvers/mia", json=office.away("sam")))
    assert (await office.shown(first))["can_vote"]["users"] == ["sam"]
    assert [await vote(sam, first), await vote(mia, first)] == [200, 409]
    [cast] = (await office.shown(first))["votes"]
    assert (cast["principal"], cast["in_place_of"]) == ("sam", "mia")
    assert await listed(sam, mine=True) == [second["id"]]
    await office.revoke(mia)
    assert await vote(sam, second) == 403
    await office.enter("mia", roles=["manager"])
    assert await listed(sam, mine=True) == [second["id"]]
    office.database.clock.advance(8 * DAY)
    assert await vote(sam, second) == 403
    assert (await office.ops.read("/v1/approvers/mia"))["away"] is None


@on_sqlite
async def test_the_requesters_say_passes_to_nobody(engines):
    office = await Office.open_with(engines, {"users": ["cora", "clerk"], "allow_self": False})
    cora, sam, clerk = [await office.approver(name) for name in ("cora", "sam", "clerk")]
    approval = await office.ask(user_id="clerk")
    await office.enter("clerk", **office.away("sam"))
    await office.enter("cora", **office.away("clerk"))
    assert [await vote(sam, approval), await vote(clerk, approval)] == [403, 403]
    assert [await act(clerk, approval, "reassign", to="sam"), await act(cora, approval, "reassign", to="clerk")] == [
        403,
        422,
    ]


async def test_a_reassignment_moves_the_say_and_can_be_handed_back(engines):
    office = await Office.open_with(engines, {"roles": ["manager"]})
    mia, sam, tom = await office.approver("mia", "manager"), await office.approver("sam"), await office.approver("tom")
    approval = await office.ask()
    assert await act(sam, approval, "reassign", to="tom") == 403
    assert await act(mia, approval, "reassign", to="sam", reason="His supplier.") == 200
    assert [await vote(mia, approval), await listed(mia, mine=True)] == [403, []]
    assert await act(sam, approval, "reassign", to="mia") == 200
    assert await act(mia, approval, "reassign", to="tom") == 200
    assert [await vote(sam, approval), await listed(tom, mine=True)] == [403, [approval["id"]]]
    assert [await vote(tom, approval), await act(tom, approval, "reassign", to="mia")] == [200, 409]
    entries = (await office.ops.read("/v1/audit", approval_id=approval["id"], type="approval.reassigned"))["data"]
    assert [(e["actor"], e["content"]["to"]) for e in entries] == [("mia", "tom"), ("sam", "mia"), ("mia", "sam")]
    assert (await office.shown(approval))["votes"][0]["in_place_of"] == "mia"


async def test_the_directory_is_the_admins_but_an_absence_is_ones_own(engines):
    office = await Office.open_with(engines, True)
    mia = await office.approver("mia")
    await office.enter("mia", roles="manager", email=" mia@example.com ")
    await office.enter("sam")
    for name, change in (("mia", {"roles": ["cfo"]}), ("mia", {"email": "x@example.com"}), ("sam", office.away("mia"))):
        error_of(await mia.put(f"/v1/approvers/{name}", json=change), 403)
    for wrong in ({"email": "a@example.com,b@example.com"}, office.away("mia"), office.away("sam", days=-1)):
        error_of(await office.ops.put("/v1/approvers/mia", json=wrong), 422)
    kept = body_of(await mia.put("/v1/approvers/mia", json=office.away("sam")))
    assert (kept["roles"], kept["email"], kept["away"]["substitute"]) == (["manager"], "mia@example.com", "sam")
    page = await mia.read("/v1/approvers", limit=1)
    rest = await mia.read("/v1/approvers", cursor=page["next_cursor"])
    assert [each["name"] for each in page["data"] + rest["data"]] == ["sam", "mia"]
    assert (await office.ops.delete("/v1/approvers/mia")).status_code == 204
    entries = (await office.ops.read("/v1/audit", user_id="mia"))["data"]
    assert [(e["type"], e["actor"]) for e in entries] == [
        ("approver.removed", "ops"),
        ("approver.changed", "mia"),
        ("approver.changed", "ops"),
    ]


async def test_a_comment_is_kept_and_a_runs_end_stays_its_last_event(engines, ledger):
    office = await Office.open_with(engines, True)
    ann, approval = await office.approver("ann"), await office.ask()
    assert [await act(ann, approval, "comments", text=text) for text in ("Why?", " ", "x" * 4001)] == [200, 422, 422]
    await vote(ann, approval)
    await office.engine.ended(approval["run_id"])
    assert await act(office.ops, approval, "comments", text="Nul\0 too.", on_behalf_of={"user_id": "bob"}) == 200
    comments = (await office.shown(approval))["comments"]
    assert [(c["principal"], c["text"]) for c in comments] == [("ann", "Why?"), ("bob", "Nul\0 too.")]
    assert (await office.engine.events(approval["run_id"]))[-1].type == "run.completed"


async def test_erasing_someone_gives_back_the_say_that_was_passed_to_them(engines):
    office = await Office.open_with(engines, {"users": ["cora"]})
    cora, approval = await office.approver("cora"), await office.ask()
    await act(cora, approval, "reassign", to="sam", reason="Sam knows them.")
    assert body_of(await office.ops.delete("/v1/users/sam"))["status"] == "completed"
    assert "sam" not in (await office.ops.get(f"/v1/approvals/{approval['id']}")).text.lower()
    assert await listed(cora, mine=True) == [approval["id"]]


async def test_the_directory_is_searched_and_counted(engines):
    office = await Office.open_with(engines, True, work=0)
    away = {"until": (office.database.now + timedelta(days=1)).isoformat(), "substitute": "sam"}
    for name, entry in {"Émile": {"roles": ["finance"], "away": away}, "sam": {"email": "100%@fin.example"}}.items():
        body_of(await office.ops.put(f"/v1/approvers/{name}", json=entry))

    async def found(**filters):
        page = await office.ops.read("/v1/approvers", limit=1, **filters)
        return page["total"], [each["name"] for each in page["data"]]

    assert await found(q="FIN") == (2, ["sam"])
    assert await found(q="émi finance") == await found(away=True) == (1, ["Émile"])
    assert await found(q="%") == await found(away=False) == (1, ["sam"])
