import re
from datetime import datetime

import pytest
from playwright.sync_api import expect

from tests.studio.support import assert_fits, assert_usable, button, press
from tests.support.scripts import call, calls, fail, say, script
from tests.support.waiting import until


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
    steps.filter(has_text="billing").first.click()
    child = next(step for step in tenant.api.steps(run) if step["child_run_id"])
    used = tenant.api.run(child["child_run_id"])["usage"]
    assert used["input_tokens"] and used["cost_usd"]
    expect(page.locator(".detail:visible, dialog")).to_contain_text(f"Tokens in{used['input_tokens']:,}")
    expect(page.locator(".detail:visible, dialog")).to_contain_text("Cost$0.")
    page.keyboard.press("Escape")
    steps.filter(has_text="refund A-7").click()
    expect(page.locator(".detail:visible, dialog")).to_contain_text("Refunded €84.50 on order A-7.")
    page.keyboard.press("Escape")
    button(page, "Roll back…").click()
    expect(page.get_by_role("list", name="Will be undone")).to_contain_text("refund step 2 of a sub-agent")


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

    page.route("**/retry", resume_first)
    with page.expect_response("**/retry") as resumed:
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


def row(page, text):
    return page.get_by_role("treeitem").filter(has_text=text)


def test_the_step_in_progress_is_shown_and_a_resume_elsewhere_too(page, tenant, visit):
    tenant.ledger.hold("model")
    run = tenant.api.start(script(say("Done")), "agency")
    visit(f"#/runs/{run['id']}")
    expect(row(page, "python/travel:model")).to_contain_text("Running")
    tenant.api.cancel(run)
    expect(row(page, "python/travel:model")).to_contain_text("Stopped")
    expect(button(page, "Resume")).to_be_visible()
    tenant.ledger.release("model")
    tenant.api.resume(run)
    expect(page.locator(".heading")).to_contain_text("Completed")
    expect(page.locator(".step .badge")).to_have_count(0)

    tenant.ledger.hold("lookup")
    run = tenant.play(calls(call("lookup", order="A"), call("echo", text="quick")))
    page.goto(f"{tenant.url}#/runs/{run['id']}")
    expect(row(page, "lookup")).to_contain_text("Running")
    tenant.ledger.release("lookup")
    expect(page.locator(".step .badge")).to_have_count(0)


def test_each_call_says_how_it_ended_and_is_drawn_as_long_as_it_ran(page, tenant, visit):
    rejected, approval = tenant.asks("refund", order="A", amount=1)
    tenant.api.decide(approval, "reject")
    turns = [call("think", seconds=seconds) for seconds in (0.4, 2.8, -1, 0)]
    run = tenant.api.ended(tenant.api.start(script(*turns), "agency"))
    visit(f"#/runs/{run['id']}")
    expect(page.locator(".step .badge")).to_have_text(["Failed", "Expired"])
    expect(row(page, "think 2.8")).to_contain_text(re.compile(r"[23]\.\d s"))
    lengths = [
        datetime.fromisoformat(step["finished_at"]) - datetime.fromisoformat(step["started_at"])
        for step in tenant.api.steps(run)[1:4:2]
    ]
    widths = "tree => [...tree.querySelectorAll('[data-kind=tool] .bar')].map(bar => bar.getBoundingClientRect().width)"
    short, long, *_ = page.get_by_role("tree").evaluate(widths)
    assert long / short == pytest.approx(lengths[1] / lengths[0], rel=0.15)
    button(page, "Next error").click()
    expect(page.get_by_label("Chosen step").locator(".badge")).to_have_text("Failed")
    assert_usable(page)

    page.goto(f"{tenant.url}#/runs/{rejected['id']}")
    row(page, "refund").click()
    expect(page.get_by_label("Chosen step").locator(".badge")).to_have_text("Rejected")
    expect(page.get_by_label("Chosen step")).to_contain_text("ann rejected")


def test_resume_is_offered_only_where_it_can_work(page, tenant, visit):
    run = tenant.api.ended(tenant.api.start(script(fail("No luck")), "clerk", session_id="s"), "failed")
    visit(f"#/runs/{run['id']}")
    expect(button(page, "Resume")).to_be_visible()
    later = tenant.api.start("Later", "clerk", session_id="s")
    expect(page.locator(".notices")).to_contain_text("It can't be resumed. The run's session has moved on")
    expect(button(page, "Resume")).to_have_count(0)
    expect(page.get_by_role("link", name=later["id"])).to_be_visible()


def test_a_fork_whose_answer_was_lost_is_not_started_twice(page, tenant, visit):
    run = tenant.api.ended(tenant.play(say("Done")))
    page.tolerated.append("ERR_FAILED")
    visit(f"#/runs/{run['id']}")
    press(button(page, "Fork…"))
    page.route("**/fork", lambda route: (route.fetch(), route.abort()), times=1)
    expect(button(page, "Start the fork")).to_be_enabled()
    press(button(page, "Start the fork"))
    expect(page.get_by_role("dialog").get_by_role("alert")).not_to_be_empty()
    button(page, "Start the fork").dblclick()
    expect(page.locator(".notices")).to_contain_text("This is a fork")
    assert len(tenant.api.get("/v1/runs").json()["data"]) == 2


def test_forking_from_a_step_with_another_result(page, tenant, visit):
    run = tenant.api.ended(tenant.play(call("lookup", order="A")))
    visit(f"#/runs/{run['id']}")
    row(page, "lookup").click()
    button(page, "Fork from here…").click()
    page.get_by_label("That step").select_option("text")
    page.get_by_label("Start from").select_option("1")
    expect(button(page, "Start the fork")).to_be_enabled()
    expect(page.get_by_label("That step")).to_be_hidden()
    page.get_by_label("Start from").select_option("2")
    page.get_by_label("That step").select_option("json")
    assert_usable(page)
    button(page, "Start the fork").click()
    expect(page.get_by_role("alert")).to_contain_text("The result is not valid JSON")
    page.get_by_label("That step").select_option("text")
    page.get_by_label("Result", exact=True).fill("order A was lost")
    button(page, "Start the fork").click()
    expect(page.locator(".notices")).to_contain_text("This is a fork")
    expect(page.locator(".markdown")).to_contain_text("order A was lost")
    expect(row(page, "kept")).to_have_count(2)
    assert tenant.ledger.count("lookup", tenant=tenant.name) == 1


def test_a_workflows_steps_and_its_rollback(page, tenant, visit):
    run = tenant.api.start({"city": "Oslo"}, "trip")
    visit(f"#/runs/{run['id']}")
    expect(page.get_by_role("treeitem")).to_contain_text(["pick_day", "book_room", "send_card", "Sleep", "Signal paid"])
    expect(page.locator(".notices")).to_contain_text("Waiting for the signal paid")
    expect(button(page, "Roll back…")).to_have_count(0)
    tenant.api.cancel(run)
    button(page, "Roll back…").click()
    expect(page.get_by_role("list", name="Will be undone")).to_contain_text("book_room")
    expect(page.get_by_role("list", name="Won't be undone")).to_contain_text("send_card")
    assert_usable(page)
    assert tenant.ledger.count("free_room", tenant=tenant.name) == 0
    button(page, "Roll back").click()
    expect(page.get_by_role("list", name="Undone", exact=True)).to_contain_text("Oslo")
    expect(page.get_by_role("list", name="Not undone")).to_contain_text("has no compensate")
    assert tenant.ledger.count("free_room", tenant=tenant.name) == 1
    page.get_by_role("link", name="another run").click()
    expect(page.locator(".notices")).to_contain_text("It can't be resumed")
    expect(button(page, "Roll back…")).to_have_count(0)


@pytest.mark.slow
def test_a_graphs_nodes_are_on_the_timeline(page, tenant, visit):
    run = tenant.api.ended(tenant.api.start("A letter", "triage"))
    visit(f"#/runs/{run['id']}")
    expect(page.locator(".step .name")).to_have_text(["read_mail", "file_mail"])
    page.get_by_text("Why it can't be forked").click()
    expect(page.locator(".notices")).to_contain_text("is a graph's")


def test_searching_and_then_retrying_or_cancelling_all_that_match(page, tenant, visit):
    later = {"start_at": "2999-01-01T00:00:00Z"}
    teapots = [tenant.api.start(f"Teapot {number}", "clerk", metadata={"shop": "a"}, **later) for number in range(3)]
    tenant.api.ended(tenant.api.start("Teapot done", "clerk"))
    kettle = tenant.api.start("Kettle", "clerk", **later)
    visit("#/runs")
    button(page, "Cancel all…").click()
    expect(page.get_by_role("dialog")).to_contain_text("Search or filter first")
    button(page, "Go back").click()
    page.get_by_label("Search").fill("TEAPOT")
    expect(page.locator("a.run-row")).to_have_count(4)
    page.reload()
    button(page, "Cancel all…").click()
    expect(page.get_by_role("dialog")).to_contain_text("Up to 3 runs will be cancelled. Left alone: 1 already ended.")
    unseen = tenant.api.start("Teapot after the preview", "clerk", **later)
    button(page, "Cancel 3 runs").click()
    expect(page.locator(".batch")).to_contain_text("3 of 4 runs cancelled. Skipped: 1 completed.")
    expect(page.locator("a.run-row").filter(has_text="Cancelled")).to_have_count(3)
    assert [tenant.api.run(run)["status"] for run in (kettle, unseen)] == ["queued", "queued"]

    page.get_by_text("More filters").click()
    page.get_by_label("Metadata").fill("shop=a")
    expect(page.locator("a.run-row")).to_have_count(3)
    assert_usable(page)
    button(page, "Retry all…").click()
    expect(page.get_by_role("dialog")).to_contain_text("cancelled on purpose are retried too")
    button(page, "Retry 3 runs").click()
    for run in teapots:
        until(lambda run=run: tenant.api.run(run)["status"] == "completed", "the retry")
    page.get_by_role("link", name="Batches").click()
    expect(page.locator(".batch")).to_contain_text(["3 of 3 runs retried", "3 of 4 runs cancelled"])
    page.get_by_label("Search").fill("ANN cancel")
    expect(page.locator(".batch")).to_have_count(1)
    expect(page.locator(".batch")).to_contain_text("Cancel all")
    expect(page.locator(".total")).to_have_text("1 batch")


def test_by_keyboard_a_batch_asks_again_if_more_runs_have_come_to_match(page, tenant, visit):
    (resumed, _), (waiting, _) = (tenant.asks("refund", order=order, amount=1) for order in "AB")
    tenant.api.cancel(resumed)
    visit("#/runs?agent=clerk")
    press(button(page, "Cancel all…"))
    expect(button(page, "Close")).to_be_focused()
    page.keyboard.press("Tab")
    expect(button(page, "Cancel 1 run")).to_be_focused()
    tenant.api.resume(resumed)
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("More runs match")
    expect(button(page, "Cancel 2 runs")).to_be_focused()
    assert tenant.api.run(waiting)["status"] == "waiting"
    page.keyboard.press("Enter")
    expect(page.locator(".batch")).to_contain_text("2 of 2 runs cancelled")
    expect(button(page, "Cancel all…")).to_be_focused()
