import base64
import wave
from datetime import UTC, datetime

from playwright.sync_api import expect

from tests.studio.support import PHONE, button
from tests.support.scripts import call, say, script
from tests.support.waiting import until

PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///ywAAAAAAQABAAACAUwAOw==")


def send(page, text):
    page.get_by_label("Message").fill(text)
    button(page, "Send").click()


def choose_clerk(page):
    page.get_by_label("Agent", exact=True).select_option("clerk")


def test_a_refund_with_a_hand_off_and_a_reload_in_the_middle(page, tenant, visit, both_widths):
    visit()
    send(page, "Refund order A-5")
    expect(button(page, "Approve")).to_be_visible()
    page.get_by_label("Message").fill("half a thought")
    page.reload()

    thread = page.get_by_role("region", name="Conversation")
    expect(thread).to_contain_text("support hands off to billing")
    expect(page.get_by_label("Message")).to_have_value("half a thought")
    expect(page.locator("[data-agent=billing]")).to_contain_text("Needs you")
    expect(page.locator("[data-agent=billing]")).to_contain_text("refund-rules")
    button(page, "Approve").click()
    expect(button(page, "Send")).to_be_visible()
    expect(thread.locator(".markdown").last).to_have_text("Refunded €84.50 on order A-5.")
    thread.get_by_text("find_order").click()
    expect(thread).to_contain_text("Stoneware teapot")
    expect(page.locator(".tracker [data-state=done]")).to_have_count(3)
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
    send(page, "Third")
    expect(page.locator(".markdown").last).to_have_text("Third")
    third, second, first, _ = tenant.api.pages("/v1/runs")
    assert first["status"] == "cancelled"
    assert first["session_id"] == second["session_id"] != third["session_id"]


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
