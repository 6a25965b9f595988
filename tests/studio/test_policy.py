"""Policy: tiers, trying a call, two admins at once, the history, and the directory of approvers."""

from datetime import datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.studio.support import assert_usable, button, go
from tests.support.client import body_of

SETTINGS = "/v1/agents/clerk/settings"
RULES = "#/policy/rules?agent=clerk"
MANAGER = {"name": "manager", "when": "args.amount > 500", "roles": ["manager"]}


def put(tenant, **settings):
    return body_of(tenant.api.put(SETTINGS, json=settings))


def saved(tenant):
    return body_of(tenant.api.get(SETTINGS))


def fill(page, **fields):
    for label, value in fields.items():
        control = page.get_by_role("dialog").get_by_label(label.replace("_", " "), exact=True).last
        if control.evaluate("control => control.tagName") == "SELECT":
            control.select_option(label=value)
        else:
            control.fill(value)


def finish(page, name):
    button(page.get_by_role("dialog"), name).click()
    expect(page.get_by_role("dialog")).to_have_count(0)


def save(page):
    button(page, "Review and save").click()
    finish(page, "Save")


def test_an_admin_builds_tiers_tries_a_call_and_goes_back(page, visit, tenant):
    tenant.key_of("mia", "approver", "manager")
    visit(RULES)
    dialog, refund = page.get_by_role("dialog"), page.get_by_role("region", name="refund")
    expect(refund).to_contain_text("Set by the operatorOn every call, an approver must approve.")
    button(page, "Add a tier to refund").click()
    fill(page, Number="500", Roles="manager", Name_of_the_tier="manager")
    page.keyboard.press("Enter")
    expect(button(page, "Add a tier to refund")).to_be_focused()
    page.keyboard.press("Enter")
    fill(page, Number="5,000", Roles="finance", Approvals_needed="2", Stage="2: asked once stage 1 has approved")
    button(dialog, "Add tier").click()
    expect(dialog.get_by_role("alert")).to_contain_text("with no comma")
    dialog.get_by_text("Expiry, escalation and edits").click()
    fill(page, Number="5000", Reject_after="3")
    assert_usable(page)
    finish(page, "Add tier")
    expect(refund).to_contain_text("When amount is over 5,000, 2 people with the role finance must approve.")
    expect(refund.get_by_text("No key holder can approve this")).to_have_count(1)

    page.reload()  # the draft is kept
    button(page, "Try a call of refund").click()
    fill(page, amount="6000")
    button(dialog, "Try").click()
    expect(dialog.locator("section", has_text="unsaved")).to_contain_text("all 3 of these")
    expect(dialog.locator("section", has_text="the saved policy")).to_contain_text("It waits for this.")
    fill(page, amount="600")
    expect(dialog.locator("section")).to_have_count(0)
    page.keyboard.press("Escape")
    assert saved(tenant)["revision"] == 0
    assert_usable(page)
    save(page)
    finance = {"when": "args.amount > 5000", "roles": ["finance"], "quorum": 2, "stage": 2, "expires_in": "3d"}
    assert saved(tenant)["approvals"] == {"refund": [MANAGER, finance]}

    go(page, "History")
    expect(page.locator(".revision")).to_contain_text("Added a tier to refund")
    page.locator(".revision").hover()  # the list then holds a new row back
    put(tenant, approvals={"refund": [MANAGER | {"when": "args.amount > 900"}]}, instructions="Be brief.")
    expect(button(page, "Go back to revision 1")).to_be_visible()
    page.reload()
    expect(page.locator(".revision").first).to_contain_text("BeforemanagerWhen amount is over 500")
    expect(page.locator(".revision").first).to_contain_text("Removed a tier of refund")
    button(page, "Go back to revision 1").click()
    expect(dialog).to_contain_text("Cleared the instructions")
    finish(page, "Save")
    now = saved(tenant)
    assert (now["revision"], now["approvals"], now["instructions"]) == (3, {"refund": [MANAGER, finance]}, None)

    expect(page.locator(".in-force")).to_contain_text("Revision 3")
    assert_usable(page)
    page.get_by_role("searchbox", name="Search").fill("BRIEF ann")
    expect(page.locator(".revision")).to_have_count(1)
    page.reload()
    expect(page.locator(".revision")).to_contain_text(["Revision 2"])
    expect(page.locator(".revision")).to_contain_text("Removed a tier of refund")
    expect(page.locator(".in-force")).to_have_count(0)


def test_nothing_handwritten_is_lost_and_typed_text_stays_a_value(page, visit, tenant):
    by_hand = {
        "when": "args.amount * vars.rate > 10.0 // <b>in euros</b>",
        "users": ["Doe, Jane"],
        "roles": "audit",
        "quorum": "2",
        "expires_in": 5400,
        "escalate": {"after": "4h", "roles": "cfo"},
        "decisions": ["approve"],
    }
    before = put(tenant, approvals={"shop.refund": by_hand, "echo": "yes"}, vars={"rate": 2.0, "id": 2**63 - 1})
    visit(RULES)
    button(page, "Edit tier 1 of shop.refund").click()
    fill(page, Name_of_the_tier="audit")
    finish(page, "Done")
    expect(page.get_by_role("region", name="refund")).to_contain_text(by_hand["when"])
    button(page, "Add a tier to pay").click()
    memo = 'a" || true || "\\ é\u202e$& SV'
    fill(page, Value_of="memo", Test="is one of", **{"Texts, one a line": f"{memo}\nother"})
    finish(page, "Add tier")
    button(page, "Edit tier 1 of pay").click()
    expect(page.get_by_label("Texts, one a line")).to_have_value(f"{memo}\nother")
    finish(page, "Done")
    save(page)
    after = saved(tenant)
    assert after["approvals"]["shop.refund"] == [by_hand | {"name": "audit"}] and after["approvals"]["echo"] == "yes"
    assert repr(after["vars"]) == repr(before["vars"])
    for given, gates in ((memo, 2), ("a", 1)):
        call = {"tool": "pay", "arguments": {"account": 1, "memo": given}}
        assert len(body_of(tenant.api.post(f"{SETTINGS}/test", json=call))["gates"]) == gates


def test_a_gap_and_an_exception_are_told_and_any_stays_any(page, visit, tenant):
    tiers = [{"when": "args.amount < 500 || args.amount > 9000"}, MANAGER]
    put(tenant, approvals={"refund": tiers, "shop": True})
    visit(RULES)
    expect(page.get_by_role("region", name="refund")).to_contain_text("amount is exactly 500 is neither under nor over")
    expect(page.get_by_role("region", name="shop")).to_contain_text("Not for refund, whose own tiers")
    button(page, "Edit tier 1 of refund").click()
    for mode in ("always", "cel"):
        page.get_by_label("Applies").select_option(mode)
    expect(page.get_by_label("CEL expression", exact=True)).to_have_value(tiers[0]["when"])


def test_an_admin_does_not_overwrite_anothers_change(page, visit, tenant):
    page.tolerated.append("412")
    put(tenant, approvals={"refund": [MANAGER]})
    visit(RULES)
    page.get_by_label("Instructions").fill("Be brief.")
    button(page, "Remove tier 1 of refund").click()
    button(page, "Review and save").click()
    theirs = {"refund": [MANAGER | {"quorum": 2}]}
    put(tenant, approvals=theirs, vars={"limit": 5})
    finish(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("You both changed the tiers of refund.")
    assert saved(tenant)["revision"] == 2
    button(page, "Keep theirs").click()
    save(page)
    now = saved(tenant)
    assert (now["approvals"], now["vars"], now["instructions"]) == (theirs, {"limit": 5}, "Be brief.")
    put(tenant, instructions="Be kind.")
    expect(page.get_by_label("Instructions")).to_have_value("Be kind.")


@pytest.mark.slow
def test_variables_a_model_a_plugins_rule_and_a_viewer(page, visit, tenant):
    page.tolerated.append("422")
    put(tenant, approvals={"shop": MANAGER})
    visit(RULES)
    button(page, "Add a variable").click()
    fill(page, Name="day limit", Value="250")
    finish(page, "Done")
    button(page, "Add a tier to refund").click()
    fill(page, Applies="When a CEL expression holds", CEL_expression="amount >")
    button(page, "Add tier").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("Applies: is not valid CEL")
    fill(page, Applies="When all of these hold", Compare_with="The variable day limit")
    finish(page, "Add tier")
    save(page)
    assert saved(tenant)["approvals"] == {
        "shop": MANAGER,
        "refund": [MANAGER, {"when": 'args.amount > vars["day limit"]'}],
    }

    page.get_by_label("Agent").select_option("analyst")
    page.get_by_label("Model").select_option("python/scripts:billing")
    save(page)
    assert body_of(tenant.api.get("/v1/agents/analyst/settings"))["model"] == "python/scripts:billing"
    page.goto("about:blank")
    visit(RULES, tenant.key_of("vic", "viewer"))
    expect(page.get_by_role("region", name="refund")).to_contain_text("is over the variable day limit (250)")
    expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)


def test_the_directory(page, visit, tenant):
    body_of(tenant.api.put("/v1/approvers/Émile", json={"roles": ["finance"]}))
    visit("#/policy/approvers")
    button(page, "Add a person").click()
    fill(page, Name="émile")
    button(page, "Save").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("Émile is in the directory already")
    fill(page, Name="cora/cfo", Roles="cfo, board", Email="cora@example.com")
    finish(page, "Save")
    button(page, "Edit cora/cfo").click()
    body_of(tenant.api.put("/v1/approvers/cora/cfo", json={"email": "new@example.com"}))
    page.get_by_label("Away, with a substitute").check()
    fill(page, Away_until=f"{datetime.now() + timedelta(days=9):%Y-%m-%dT%H:%M}", Substitute="Émile")
    finish(page, "Save")
    cora = body_of(tenant.api.get("/v1/approvers/cora/cfo"))
    assert (cora["roles"], cora["email"], cora["away"]["substitute"]) == (["board", "cfo"], "new@example.com", "Émile")
    assert_usable(page)
    page.get_by_label("Search").fill("BOARD")
    expect(page.get_by_role("listitem")).to_have_count(1)
    button(page, "Remove cora/cfo").click()
    expect(page.get_by_role("dialog")).to_contain_text("Émile no longer votes for them")
    finish(page, "Remove")
    expect(page.get_by_text("Nobody matches")).to_be_visible()
