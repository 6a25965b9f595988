import csv
import json
from datetime import date, timedelta

from playwright.sync_api import expect

from tests.studio.support import assert_usable, button, go
from tests.support.client import body_of
from tests.support.scripts import call, calls

LARGE = 9007199254740993


def card_of(page, approval):
    return page.locator(f"[data-id='{approval['id']}']")


def test_each_decision_reaches_the_run_and_the_history(page, tenant, visit):
    run = tenant.play(calls(*(call("refund", order=order, amount=20) for order in "ABCD")))
    cards = {each["arguments"]["order"]: card_of(page, each) for each in tenant.api.asked(run)}
    visit()
    expect(page.get_by_role("heading", name="Inbox")).to_be_visible()
    expect(cards["A"]).to_contain_text("started by ann")
    cards["A"].get_by_text("Conversation").click()
    expect(cards["A"].locator(".transcript")).to_contain_text('{"script"')
    button(cards["A"], "Approve").click()
    expect(cards["A"]).to_contain_text("ann approved.")

    button(cards["B"], "Edit").click()
    cards["B"].get_by_label("amount").fill("1,250")
    expect(cards["B"]).to_contain_text("amount: write a number like")
    cards["B"].get_by_label("amount").fill("12.5")
    expect(cards["B"].locator(".changed")).to_have_text("was 20now 12.5")
    assert_usable(page)
    button(cards["B"], "Approve with changes").click()
    expect(cards["B"]).to_contain_text("ann changed amount from 20 to 12.5. ann approved.")

    button(cards["C"], "Reject").click()
    cards["C"].get_by_label("Reason").fill("Paid already")
    button(cards["C"], "Reject").click()
    expect(cards["C"]).to_contain_text("ann rejected it.")
    button(cards["D"], "Respond").click()
    cards["D"].get_by_label("Your response").fill("Sent a voucher")
    button(cards["D"], "Send response").click()

    results = json.loads(tenant.api.ended(run)["output"])
    assert sorted(tenant.refunds()) == [("A", 20), ("B", 12.5)]
    assert results[2].endswith("Paid already")
    assert results[3] == "Sent a voucher"

    go(page, "History")
    expect(page.locator(".entry .badge")).to_have_text(["Result given", "Rejected", "Edited and approved", "Approved"])


def test_it_updates_live_and_moves_nothing(page, tenant, visit):
    _, older = tenant.asks("refund", order="A", amount=1)
    _, newer = tenant.asks("refund", order="B", amount=2)
    visit()
    button(card_of(page, older), "Edit").click()
    card_of(page, older).get_by_label("amount").fill("0.")
    send = button(card_of(page, older), "Approve with changes")
    place = send.bounding_box()

    tenant.decide_as("bob", newer)
    _, newest = tenant.asks("refund", order="C", amount=3)
    expect(card_of(page, newer)).to_contain_text("bob approved.")
    expect(card_of(page, newest)).to_be_attached()
    assert send.bounding_box() == place
    expect(card_of(page, older).get_by_label("amount")).to_have_value("0.")
    expect(card_of(page, older).get_by_label("amount")).to_be_focused()


def test_a_card_is_true_after_a_lost_reply_and_after_a_lost_decision(page, tenant, visit):
    _, approval = tenant.asks("refund", order="A", amount=1)
    listed, alone = (tenant.api.get(f"/v1/approvals{rest}").text for rest in ("?status=pending", f"/{approval['id']}"))
    visit()
    card = card_of(page, approval)
    expect(card).to_be_visible()

    # The page hears nothing of Ann's first answer.
    unanswered = []
    page.route("**/v1/approvals?*", lambda route: unanswered.append(route))
    body_of(tenant.api.post(f"/v1/approvals/{approval['id']}/decision", json={"decision": "approve"}))
    page.tolerated.append("409")
    button(card, "Approve").click()
    expect(page.locator("#toasts")).to_contain_text("Your earlier answer is the one that counts. ann approved.")
    expect(card.locator(".badge")).to_have_text("Approved")

    # The other tests share this database, so only the routes' answers go back in time.
    page.route(f"**/v1/approvals/{approval['id']}", lambda route: route.fulfill(body=alone))
    page.route("**/v1/approvals?*", lambda route: route.fulfill(body=listed))
    for route in unanswered:
        route.fulfill(body=listed)
    tenant.asks("refund", order="B", amount=2)
    expect(card.locator(".badge")).to_have_text("Needs approval")
    expect(button(card, "Approve")).to_be_visible()


def test_letters_that_pass_for_latin_ones_are_marked(page, tenant, visit):
    memo = "\u0430\u0440\u0435\u043d\u0434\u0430 to p\u0430ypal.example"
    _, approval = tenant.asks("pay", account=LARGE, memo=memo)
    visit()
    expect(card_of(page, approval).locator("dd").nth(1)).to_have_text(memo)
    expect(card_of(page, approval).locator("mark.look-alike")).to_have_attribute("title", "Not Latin letters: U+0430")


def test_a_vote_is_for_exactly_what_is_on_the_screen(page, tenant, visit):
    run, approval = tenant.asks("pay", account=LARGE, memo="rent\u202e001\u200b")
    visit()
    card = card_of(page, approval)
    expect(card.locator("dd")).to_have_text([str(LARGE), "rentU+202E001U+200B", "1"])

    # The page hears nothing of Bob's edit until it votes.
    stale = tenant.api.get("/v1/approvals?status=pending").text
    page.route("**/v1/approvals?*", lambda route: route.fulfill(body=stale))
    tenant.decide_as("bob", approval, "edit", arguments=approval["arguments"] | {"account": LARGE + 2})
    page.tolerated.append("409")
    button(card, "Approve").click()
    expect(page.locator("#toasts")).to_contain_text("Your decision was not recorded")
    assert tenant.api.run(run)["status"] == "waiting"

    button(card, "Show the change").click()
    expect(card.locator(".changed")).to_have_text(f"was {LARGE}now {LARGE + 2}")
    button(card, "Approve").click()
    assert f"to {LARGE + 2} for" in tenant.api.ended(run)["output"]


def test_an_edit_keeps_the_other_arguments_exact(page, tenant, visit):
    _, approval = tenant.asks("pay", account=LARGE, memo="two\r\nlines ")
    visit()
    button(page, "Edit").click()
    page.get_by_label("amount").fill("7")
    button(page, "Approve with changes").click()
    expect(card_of(page, approval)).to_contain_text("Your vote is in")
    edited = tenant.api.get(f"/v1/approvals/{approval['id']}").json()
    assert edited["arguments"] == {"account": LARGE, "memo": "two\r\nlines ", "amount": 7}


def test_an_open_edit_takes_in_another_and_a_vote_can_be_withdrawn(page, tenant, visit):
    _, approval = tenant.asks("pay", account=1, memo="rent", amount=9000)
    visit()
    card = card_of(page, approval)
    button(card, "Edit").click()
    card.get_by_label("memo").fill("March rent")
    tenant.decide_as("bob", approval, "edit", arguments=approval["arguments"] | {"amount": 900})
    expect(button(card, "Approve with changes")).to_be_disabled()
    button(card, "Show the change").click()
    expect(card.locator(".arguments")).to_contain_text("Changed since you last looked")
    expect(card.get_by_label("amount")).to_have_value("900")
    expect(card.get_by_label("memo")).to_have_value("March rent")
    card.get_by_label("amount").fill("9000")
    expect(card).to_contain_text("This replaces the earlier edit of amount.")
    card.get_by_label("amount").fill("900")
    expect(card.locator("form .changed")).to_have_text(["was rentnow March rent"])
    button(card, "Approve with changes").click()
    expect(card).to_contain_text("Your vote is in")
    sent = tenant.api.get(f"/v1/approvals/{approval['id']}").json()["arguments"]
    assert sent == {"account": 1, "memo": "March rent", "amount": 900}

    button(card, "Withdraw my vote").click()
    button(card.locator("form"), "Withdraw my vote").click()
    expect(card).to_contain_text("ann rejected it.")


def test_someone_who_comes_back_sees_what_changed_since_they_looked(page, tenant, visit):
    _, approval = tenant.asks("pay", account=1, memo="rent", amount=9000)
    lower = tenant.decide_as("bob", approval, "edit", arguments=approval["arguments"] | {"amount": 900})["arguments"]
    visit()
    card = card_of(page, approval)
    expect(card.locator(".arguments")).to_contain_text("Edited since the agent asked")
    page.wait_for_function("() => Object.keys(localStorage).some((key) => key.includes('looked'))")
    page.goto("about:blank")
    tenant.decide_as("cy", approval, "edit", arguments=approval["arguments"], seen=lower)
    visit()
    expect(card.locator(".arguments")).to_contain_text("Changed since you last looked")
    expect(card.locator(".changed")).to_have_text("was 900now 9000")
    expect(card).to_contain_text("cy changed amount from 900 to 9000, undoing an edit by bob.")


def test_an_unknown_outcome_and_a_question_are_put_in_plain_words(page, tenant, visit):
    cut_off, unknown = tenant.asks("book_pickup", order="A-1", day="Monday")
    asking, question = tenant.asks("ask_human", question="Gift wrap?")
    visit()
    card = card_of(page, unknown)
    expect(card).to_contain_text("may have taken effect")
    expect(card).to_contain_text("it happens twice")
    expect(card.locator("button.primary")).to_have_count(0)
    button(card, "Run it again").click()
    button(card, "Confirm: Run it again").click()
    expect(card.get_by_label("I have checked")).to_be_focused()
    button(card, "Go back").click()
    button(card, "It happened").click()
    card.get_by_label("What you found").fill("Booking 77")
    button(card, "Confirm: It happened").click()
    assert json.loads(tenant.api.ended(cut_off)["output"]) == ["Booking 77"]
    expect(card.get_by_text("before you answer")).to_be_hidden()

    expect(card_of(page, question).get_by_role("heading")).to_have_text("Gift wrap?")
    button(card_of(page, question), "No").click()
    button(card_of(page, question).locator("form"), "No").click()
    assert "answered no" in tenant.api.ended(asking)["output"]
    expect(page.locator(".approval .badge")).to_have_text(["Answered no", "It happened"])

    go(page, "History")
    expect(page.locator(".entry .badge")).to_have_text(["Answered no", "It happened"])
    page.locator(".entry summary").last.click()
    expect(page.locator(".entry .story")).to_contain_text("ann said that it happened.")
    expect(page.locator("main")).not_to_contain_text("rejected", ignore_case=True)


def test_history_names_every_voter_tells_the_story_and_exports_what_it_shows(page, tenant, visit):
    run, approval = tenant.asks("pay", account=1, memo="Rent", amount=9000)
    lower = tenant.decide_as("Bob", approval, "edit", arguments=approval["arguments"] | {"amount": 900})["arguments"]
    tenant.decide_as("cy", approval, seen=lower, message="Matches the lease")
    tenant.api.ended(run)
    tenant.decide_as("cy", tenant.asks("refund", order="A", amount=1)[1], "reject")
    visit("#/inbox/history")
    expect(page.locator(".total")).to_have_text("2 records")
    page.get_by_text("More filters").click()
    page.get_by_label("Person").fill("bo")
    page.get_by_label("Tool").fill("PA")
    expect(page.locator(".entry .told")).to_have_text(["Bob changed amount from 9000 to 900. Bob and cy approved."])
    page.locator(".entry summary").click()
    expect(page.locator(".entry .changed")).to_have_text("was 9000now 900")
    expect(page.locator(".story li")).to_contain_text(
        ["clerk asked to call pay.", "Bob changed amount", "Matches the lease", "started.", "paid 900 to 1"]
    )
    assert_usable(page)
    with page.expect_download() as download:
        go(page, "CSV")
    [entry] = csv.DictReader(download.value.path().read_text(encoding="utf-8-sig").splitlines())
    assert (entry["type"], entry["outcome"]) == ("approval.decided", "Edited and approved")


def test_waiting_is_searched_sorted_and_counted_and_back_finds_it_as_it_was(page, tenant, visit):
    for order in ("INV-4711", "INV-4712", "B-9"):
        tenant.asks("refund", order=order, amount=1)
    visit()
    expect(page.locator(".total")).to_have_text("3 requests waiting for you")
    page.get_by_label("Search").fill("inv-47")
    page.get_by_label("Order").select_option("oldest")
    expect(page.locator(".approval .arguments")).to_contain_text(["INV-4711", "INV-4712"])
    expect(page.locator(".total")).to_have_text("2 requests waiting for you")
    assert page.url.endswith("#/inbox?q=inv-47&order=oldest")
    button(page, "Comment").first.click()
    page.get_by_label("Your comment").fill("Half a thought")
    go(page, "History")
    expect(page.get_by_text("Nothing has been decided yet")).to_be_visible()
    page.go_back()
    expect(page.get_by_label("Your comment")).to_have_value("Half a thought")


def test_stages_comments_reassigning_and_an_absence(page, tenant, visit):
    tiers = [{"name": "Manager", "users": ["mia"]}, {"name": "CFO", "users": ["cora"], "stage": 2}]
    body_of(tenant.api.put("/v1/agents/clerk/settings", json={"approvals": {"echo": tiers}}))
    body_of(tenant.api.put("/v1/approvers/sam", json={"roles": []}))
    run, approval = tenant.asks("echo", text="Hello")
    card = card_of(page, approval)

    def come_as(name):
        page.goto("about:blank")
        visit(key=tenant.key_of(name, "approver"))

    come_as("cora")
    expect(page.get_by_text("Nothing is waiting for you")).to_be_visible()
    go(page, "All waiting")
    expect(card.locator(".stages li")).to_have_text(["NowManager 0 of 1 from mia", "NextCFO 0 of 1 from cora"])
    expect(card).to_contain_text("Your turn comes after the earlier stages.")
    button(page, "I'm away").click()
    page.get_by_label("Who votes in your place").fill("Sam")
    page.get_by_label("The day you are back").fill(f"{date.today() + timedelta(days=7)}")
    page.keyboard.press("Enter")
    expect(page.locator(".absences")).to_contain_text("sam can vote in your place")

    come_as("mia")
    button(card, "Comment").click()
    card.get_by_label("Your comment").fill("<b>Tom</b> knows this")
    button(card, "Add comment").click()
    expect(card.locator("blockquote")).to_have_text("<b>Tom</b> knows this")
    button(card, "Reassign").click()
    card.get_by_label("Reassign to").fill("tom")
    expect(card).to_contain_text("tom isn't in the directory")
    assert_usable(page)
    button(card.locator("form"), "Reassign").click()
    expect(card).to_contain_text("You reassigned this to tom.")
    tenant.decide_as("tom", approval)
    expect(card.locator(".stages li")).to_contain_text(["DoneManager tom", "sam can stand in"])

    come_as("sam")
    expect(page.locator(".absences")).to_contain_text("You stand in for cora")
    button(card, "Approve").click()
    expect(card).to_contain_text("tom (in place of mia) and sam (in place of cora) approved.")
    assert tenant.api.ended(run)["status"] == "completed"


def test_a_button_that_has_just_moved_takes_no_click(page, tenant, visit):
    tenant.asks("refund", order="A", amount=1)
    visit()
    expect(button(page, "Edit")).to_be_enabled()
    move_then_click = """async (edit) => {
        const { steadily } = await import("./studio/ui/steady.js");
        steadily(() => document.querySelector("h1").append(document.createElement("br"), "moved"));
        edit.click();
        return document.querySelectorAll("form.deciding").length;
    }"""
    assert button(page, "Edit").evaluate(move_then_click) == 0
    button(page, "Edit").click()
    expect(page.get_by_label("amount")).to_be_visible()
