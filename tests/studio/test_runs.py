from playwright.sync_api import expect

from tests.studio.support import assert_fits, button
from tests.support.scripts import call, calls, say


def test_finding_a_run_and_reading_its_steps(page, tenant, visit, both_widths):
    run = tenant.api.start("Refund order A-7")
    tenant.play(say("Another"))
    tenant.api.decide(tenant.api.asked(run)[0])
    tenant.api.ended(run)
    visit("#/runs")
    expect(page.locator("a.run-row")).to_have_count(2)
    page.get_by_label("Agent").select_option("support")
    expect(page.locator("a.run-row")).to_have_count(1)
    assert_fits(page)
    page.get_by_text("Refund order A-7").click()

    steps = page.get_by_role("treeitem")
    expect(steps).to_contain_text(["2 calls in parallel", "find_order", "track_parcel", "billing", "refund"])
    expect(page.locator(".step .waited")).to_have_count(1)
    steps.filter(has_text="refund A-7").click()
    expect(page.locator(".detail:visible, dialog")).to_contain_text("Refunded €84.50 on order A-7.")


def test_cancel_and_resume(page, tenant, visit):
    tenant.ledger.hold("lookup")
    run = tenant.play(call("lookup", order="A"), say("Found it"))
    visit(f"#/runs/{run['id']}")
    button(page, "Cancel run").click()
    button(page.get_by_role("dialog"), "Cancel run").click()
    tenant.api.ended(run, "cancelled")
    tenant.ledger.release("lookup")
    button(page, "Resume").click()
    expect(page.locator(".heading")).to_contain_text("Completed")
    expect(page.locator(".markdown")).to_have_text("Found it")


def test_resume_leaves_alone_a_run_that_someone_else_has_just_resumed(page, tenant, visit):
    run, _ = tenant.asks("refund", order="A", amount=1)
    tenant.api.post(f"/v1/runs/{run['id']}/cancel")
    visit(f"#/runs/{run['id']}")

    def resume_first(route):
        tenant.api.post(f"/v1/runs/{run['id']}/resume")
        tenant.api.asked(run)
        route.continue_()

    page.route("**/resume", resume_first)
    with page.expect_response("**/resume") as resumed:
        button(page, "Resume").click()
    assert [approval["status"] for approval in resumed.value.json()["approvals"]] == ["pending"]


def test_the_list_is_paged(page, tenant, visit):
    for _ in range(51):
        tenant.api.start("Later", "clerk", start_at="2999-01-01T00:00:00Z")
    visit("#/runs?status=queued")
    expect(page.locator("a.run-row")).to_have_count(50)
    button(page, "Show more").click()
    expect(page.locator("a.run-row")).to_have_count(51)
    expect(button(page, "Show more")).to_be_hidden()


def test_two_thousand_steps_make_few_elements(page, tenant, visit):
    turns = [calls(*(call("echo", text=f"{turn}-{number}") for number in range(199))) for turn in range(10)]
    run = tenant.api.ended(tenant.play(*turns, say("The end")))
    visit(f"#/runs/{run['id']}")
    expect(page.locator(".timeline")).to_contain_text("2,001 steps")
    page.get_by_role("tree").press("End")
    expect(page.get_by_label("Chosen step")).to_contain_text("The end")
    page.keyboard.press("ArrowUp")
    expect(page.get_by_role("treeitem", selected=True)).to_contain_text("9-198")
    expect(page.get_by_role("treeitem", selected=True)).to_be_in_viewport()
    page.get_by_role("tree").evaluate("tree => { tree.scrollTop = tree.scrollHeight / 2 }")
    expect(page.get_by_role("treeitem").filter(has_text="echo 5-20")).to_be_attached()
    assert page.locator("*").count() < 1500
