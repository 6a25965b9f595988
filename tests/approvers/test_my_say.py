"""An approval tells its caller exactly the answers that would be taken."""

from tests.approvers.support import TIERS, Office, act, vote

ALL = ["approve", "edit", "reject", "respond"]


async def say_of(client, approval):
    """Every route says the same, and each decision that it leaves out is refused."""
    say = (await client.read(f"/v1/approvals/{approval['id']}"))["my_say"]
    assert (await client.read("/v1/approvals"))["data"][0]["my_say"] == say
    assert (await client.read(f"/v1/runs/{approval['run_id']}"))["approvals"][0]["my_say"] == say
    assert (await client.read("/v1/runs"))["data"][0]["approvals"][0]["my_say"] == say
    needs = {"edit": {"arguments": approval["arguments"]}, "respond": {"message": "Done"}}
    for decision in set(ALL) - set(say["decisions"]):
        assert await vote(client, approval, decision, **needs.get(decision, {})) in (403, 409)
    return sorted(say["decisions"]), say["has_voted"], say["why_not"]


async def test_it_follows_stages_reassignments_votes_and_absences(engines):
    office = await Office.open_with(engines, TIERS)
    mia = await office.approver("mia", "manager")
    cora, tom, sam = [await office.approver(name) for name in ("cora", "tom", "sam")]
    approval = await office.ask()
    assert await say_of(mia, approval) == (ALL, False, None)
    assert await say_of(cora, approval) == ([], False, "Your turn comes after the earlier stages.")
    assert await say_of(tom, approval) == ([], False, "Only someone with the role manager can decide this now.")
    assert await act(mia, approval, "reassign", to="tom") == 200
    assert await say_of(mia, approval) == ([], False, "You reassigned this to tom.")
    assert await vote(tom, approval) == 200
    assert await say_of(tom, approval) == (["reject"], True, "Your vote is in.")
    await office.enter("cora", **office.away("sam"))
    assert await say_of(sam, approval) == (ALL, False, None)
    decided = await sam.post(f"/v1/approvals/{approval['id']}/decision", json={"decision": "approve"})
    assert decided.json()["my_say"] == {"decisions": [], "has_voted": True, "why_not": "It has already ended."}


async def test_someone_who_only_fills_a_quorum_is_offered_only_approve(engines):
    office = await Office.open_with(engines, [{"users": ["cora"]}, {"quorum": 2}])
    tom, approval = await office.approver("tom"), await office.ask()
    assert await say_of(tom, approval) == (["approve"], False, "Only cora can give the other answers.")
    assert await vote(tom, approval) == 200
