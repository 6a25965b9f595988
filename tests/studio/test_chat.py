import base64
import wave
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from tests.studio.support import PHONE, assert_usable, button
from tests.support.scripts import call, fail, say, script, transcript
from tests.support.waiting import until

PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///ywAAAAAAQABAAACAUwAOw==")


def send(page, text):
    page.get_by_label("Message").fill(text)
    button(page, "Send").click()


def choose(page, agent):
    page.get_by_label("Agent", exact=True).select_option(agent)


def choose_clerk(page):
    choose(page, "clerk")


def test_a_refund_with_a_hand_off_and_a_reload_in_the_middle(page, tenant, visit, both_widths):
    visit()
    send(page, "Refund order A-5")
    expect(button(page, "Approve")).to_be_visible()
    page.get_by_label("Message").fill("half a thought")
    page.reload()

    thread = page.get_by_role("region", name="Conversation")
    expect(thread).to_contain_text("support hands off to billing")
    expect(page.get_by_label("Message")).to_have_value("half a thought")
    expect(page.locator("[data-agent=billing]")).to_contain_text("Needs a decision")
    expect(page.locator("[data-agent=billing]")).to_contain_text("refund-rules")
    button(page, "Approve").click()
    expect(button(page, "Send")).to_be_visible()
    expect(thread.locator(".markdown").last).to_have_text("Refunded €84.50 on order A-5.")
    thread.get_by_text("find_order").click()
    expect(thread).to_contain_text("Stoneware teapot")
    expect(page.locator(".tracker [data-tone=success]")).to_have_count(3)
    assert len(tenant.api.pages("/v1/runs")) == 1

    if page.viewport_size == PHONE:
        button(page, "Events").click()
    expect(page.get_by_text("run.completed").last).to_be_in_viewport()
    expect(page.locator(".log dd").first).to_have_text("5")


def test_a_hand_off_to_a_plugins_skill_is_named(page, tenant, visit):
    visit("#/chat")
    choose_clerk(page)
    send(page, script(call("auditor", prompt=script(say("In order."))), say("Done.")))
    expect(page.locator(".handoff")).to_contain_text("clerk hands off to auditor")
    expect(page.locator(".tracker")).to_contain_text("Ask auditor")


def test_attachments_go_in_and_files_come_out(page, tenant, visit, tmp_path):
    with wave.open(str(tmp_path / "note.wav"), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16000))
    visit("#/chat")
    page.locator("[type=file]").set_input_files(tmp_path / "note.wav")
    expect(button(page, "Remove note.wav")).to_be_visible()
    page.locator("[type=file]").set_input_files({"name": "my cat #1.gif", "mimeType": "image/gif", "buffer": PIXEL})
    expect(page.locator(".tray img")).to_have_js_property("naturalWidth", 1)
    send(page, "Chart the sales")
    expect(page.locator(".mine img")).to_have_js_property("naturalWidth", 1)
    expect(page.locator(".mine audio")).to_have_js_property("duration", 1)
    expect(page.get_by_role("cell", name="Fri")).to_be_visible()
    expect(page.get_by_alt_text("sales.png")).to_have_js_property("naturalWidth", 336)
    expect(page.locator(".tray li")).to_have_count(0)
    with page.expect_download() as download:
        page.get_by_role("link", name="sales.csv").click()
    assert download.value.path().read_text().startswith("day,orders\nMon,42")


def test_continue_at_the_limit_then_stop_and_forget(page, tenant, visit):
    visit("#/chat")
    send(page, "Audit the stock")
    button(page, "Continue").click()
    expect(page.locator(".markdown")).to_have_text("All eight orders match the stock.")

    choose_clerk(page)
    tenant.ledger.hold("lookup")
    send(page, script(call("lookup", order="A")))
    expect(page.locator(".tool")).to_contain_text("Running")
    button(page, "Stop").click()
    expect(page.locator(".notice")).to_contain_text("Stopped.")
    send(page, "Second")
    expect(page.locator(".markdown").last).to_have_text("Second")
    page.get_by_role("switch", name="Stateful").click()
    send(page, script(transcript()))
    expect(page.locator(".markdown").last).to_contain_text("messages")
    third, second, first, _ = tenant.api.pages("/v1/runs")
    assert first["status"] == "cancelled"
    assert first["session_id"] == second["session_id"] == third["session_id"]
    assert "Second" not in third["output"]


def test_a_message_whose_answer_was_lost_is_not_sent_twice(page, tenant, visit):
    def lose_the_answer(route):
        route.fetch()
        route.abort()

    visit("#/chat")
    choose_clerk(page)
    page.route("**/v1/runs", lose_the_answer, times=1)
    page.tolerated.append("ERR_FAILED")
    send(page, script(say("Once")))
    expect(page.get_by_role("alert")).to_contain_text("can't be reached")
    page.reload()
    expect(page.locator(".markdown")).to_have_text("Once")
    expect(page.get_by_label("Message")).to_have_value("")
    assert len(tenant.api.pages("/v1/runs")) == 1


def test_a_message_on_its_way_does_not_follow_to_another_chat(page, tenant, visit):
    def change_agent_first(route):
        choose(page, "billing")
        route.continue_()

    visit("#/chat")
    choose_clerk(page)
    page.route("**/v1/runs", change_agent_first, times=1)
    send(page, script(say("Once")))
    expect(page.get_by_placeholder("Message billing")).to_have_value("")
    choose_clerk(page)
    expect(page.locator(".markdown")).to_have_text("Once")
    assert len(tenant.api.pages("/v1/runs")) == 1


def test_leaving_starts_a_grace_period_that_coming_back_ends(page, tenant, visit):
    def seconds_left():
        (job,) = tenant.api.pages(f"/v1/runs/{run['id']}/jobs")
        assert job["status"] == "waiting"
        return (datetime.fromisoformat(job["due_at"]) - datetime.now(UTC)).total_seconds()

    visit("#/chat")
    page.get_by_role("switch", name="Improvement").click()
    send(page, "No, sign with your first name.")
    expect(page.get_by_text("run.completed")).to_be_visible()
    (run,) = tenant.api.pages("/v1/runs")
    assert seconds_left() > 300

    page.goto("about:blank")
    until(lambda: 0 < seconds_left() <= 30, "the grace period")
    page.goto(tenant.url)
    until(lambda: seconds_left() > 300, "the session to be kept")

    button(page, "New chat").click()
    (signal,) = until(lambda: tenant.api.pages("/v1/improvements"), "a signal")
    assert signal["learning"] == "sign with your first name."


def test_no_thread_is_lost_and_a_past_chat_goes_on(page, tenant, visit):
    for number in range(21):
        latest = tenant.api.start(f"Teapot {number}", "clerk", session_id="old/1", user_id="ann")
    tenant.api.ended(tenant.api.start("Teapot of another", "clerk", session_id="old/1", user_id="bob"))
    tenant.api.ended(latest)
    visit("#/chat")
    choose_clerk(page)
    send(page, "About kettles")
    replies = page.locator(".markdown")
    expect(replies).to_have_text(["About kettles"])
    choose(page, "support")
    expect(page.get_by_text("Talk to support")).to_be_visible()
    choose_clerk(page)
    expect(replies).to_have_text(["About kettles"])
    button(page, "New chat").click()
    expect(page.get_by_text("Talk to clerk")).to_be_visible()
    page.go_back()
    expect(replies).to_have_text(["About kettles"])

    page.get_by_role("link", name="Past chats").click()
    expect(page.locator(".past-chat")).to_contain_text(["About kettles", "Teapot 0"])
    assert_usable(page)
    page.get_by_label("Search").fill("teapot")
    expect(page.locator(".past-chat")).to_have_count(1)
    page.locator(".past-chat").click()
    expect(replies).to_have_count(20)
    button(page, "Show earlier messages").click()
    expect(replies).to_have_text([f"Teapot {number}" for number in range(21)])
    send(page, script(transcript()))
    expect(replies.nth(21)).to_contain_text("Teapot 20")


def test_after_stop_a_payment_that_goes_through_is_shown_so(page, tenant, visit):
    visit("#/chat")
    choose_clerk(page)
    tenant.ledger.hold("ship")
    send(page, script(call("ship", order="A"), say("Shipped")))
    tenant.ledger.wait_for("ship", tenant=tenant.name)
    button(page, "Stop").click()
    expect(page.locator(".tool")).to_contain_text("May still finish")
    expect(page.locator(".notices")).to_contain_text("It may still finish and take effect.")
    assert_usable(page)
    tenant.ledger.release("ship")
    expect(page.locator(".tool .badge")).to_have_text("Finished")
    expect(page.locator(".notices")).not_to_contain_text("may still")

    (run,) = tenant.api.pages("/v1/runs")
    tenant.api.resume(run)
    expect(page.locator(".markdown")).to_have_text("Shipped")
    expect(page.locator(".notice")).to_have_count(0)


def test_a_file_that_is_written_again_shows_its_new_bytes(page, tenant, visit):
    visit("#/chat")
    choose(page, "agency")
    pictures = page.locator(".files img")
    send(page, script(call("draw", width=2), say("One")))
    expect(pictures).to_have_js_property("naturalWidth", 2)
    send(page, script(call("draw", width=3), call("send_card", to="Gran"), call("draw", width=4), say("Two")))
    expect(button(page, "Approve")).to_be_visible()
    button(page, "Stop").click()
    expect(pictures.nth(1)).to_have_js_property("naturalWidth", 3)
    button(page, "Resume").click()
    (asked_again,) = until(lambda: tenant.api.pages("/v1/approvals", status="pending"), "the question")
    tenant.api.decide(asked_again, "reject")
    expect(pictures.nth(1)).to_have_js_property("naturalWidth", 4)
    expect(pictures.first).to_have_js_property("naturalWidth", 2)
    expect(page.locator(".tool .badge")).to_have_text(["Finished", "Finished", "Rejected", "Finished"])


def test_a_request_that_fails_on_reload_loses_no_message(page, tenant, visit):
    runs = [tenant.api.start(text, "clerk", session_id="s", user_id="ann") for text in ("One", "Two", "Three")]
    tenant.api.ended(runs[-1])
    page.tolerated += ["ERR_FAILED", "403"]
    page.route("**/v1/runs?*", lambda route: route.abort(), times=1)
    refusal = {"error": {"code": "forbidden", "message": "A proxy said no."}}
    page.route(f"**/{runs[1]['id']}/events*", lambda route: route.fulfill(status=403, json=refusal), times=1)
    visit("#/chat?session=s&agent=clerk")
    expect(page.locator(".mine")).to_contain_text(["One", "Two", "Three"])
    expect(page.locator(".markdown")).to_have_text(["One", "Three"])
    expect(page.locator(".turn").nth(1)).to_contain_text("A proxy said no.")
    button(page, "Load again").click()
    expect(page.locator(".markdown")).to_have_text(["One", "Two", "Three"])
    expect(page.locator(".notice")).to_have_count(0)


def test_a_providers_retries_are_told_and_a_forked_run_is_not_offered_another_try(page, tenant, visit):
    visit("#/chat")
    choose(page, "agency")
    tenant.ledger.hold("provider")
    send(page, script(fail("No luck")))
    expect(page.locator(".notices")).to_contain_text("The model call failed: The provider answered 503. Next try:")
    tenant.ledger.release("provider")
    expect(button(page, "Try again")).to_be_visible()
    expect(page.locator(".notices")).not_to_contain_text("Next try")
    (run,) = tenant.api.pages("/v1/runs")
    tenant.api.post(f"/v1/runs/{run['id']}/fork")
    expect(page.locator(".notices")).to_contain_text("has been forked")
    expect(button(page, "Try again")).to_have_count(0)


@pytest.mark.slow
def test_a_workflow_is_started_with_an_object_and_sent_its_signal(page, tenant, visit):
    visit("#/chat?agent=trip")
    send(page, '{"city": Oslo}')
    expect(page.get_by_role("alert")).to_contain_text("The input is not valid JSON")
    send(page, '{"city": "Oslo"}')
    expect(page.locator(".tool")).to_contain_text(["pick_day", "book_room", "send_card", "Sleep", "Signal paid"])
    expect(page.get_by_label("Message")).to_have_value("")
    button(page, "Send the signal").click()
    page.get_by_label("Payload").fill("120")
    button(page.get_by_role("dialog"), "Send").click()
    expect(page.locator(".output")).to_contain_text("room in Oslo")
    assert tenant.api.pages("/v1/runs")[0]["output"] == {"room": "room in Oslo", "day": "Monday", "paid": 120}
