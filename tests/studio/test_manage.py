import httpx
import pytest
from playwright.sync_api import expect

from tests.studio.support import assert_usable, button, go, press


def test_each_section(page, tenant, visit):
    api = tenant.api
    api.post("/v1/improvements/import", json={"type": "hint", "skill": "house-tone", "learning": "Say thanks."})
    usage = api.ended(api.start("Hello"))["usage"]
    visit("#/manage")

    expect(page.get_by_text("find_order")).to_be_visible()
    page.keyboard.press("Tab")
    expect(button(page, "Skip to content")).to_be_focused()
    for key in ["Enter", *["Tab"] * (page.locator(".tabs a").count() + 1)]:
        page.keyboard.press(key)
    expect(page.get_by_label("Search")).to_be_focused()
    page.keyboard.type("courier")
    expect(page.locator("li.item")).to_have_count(1)
    page.get_by_role("switch", name="store.book_pickup").press("Space")
    expect(page.get_by_role("switch", name="store.book_pickup")).not_to_be_checked()
    expect(page.get_by_role("switch", name="store.book_pickup")).to_be_focused()
    assert api.get("/v1/plugins/store.book_pickup").json()["capability"]["enabled"] is False
    assert_usable(page)

    go(page, "Improvements")
    button(page, "Accept").click()
    expect(button(page, "Withdraw")).to_be_visible()
    assert [each["status"] for each in api.pages("/v1/improvements")] == ["accepted"]

    assert_usable(page)

    go(page, "Memory")
    button(page, "Add a fact").click()
    page.get_by_role("dialog").get_by_label("User").fill("u1")
    page.get_by_label("Fact", exact=True).fill("Likes tea.")
    button(page, "Add").click()
    expect(page.locator("li.item")).to_contain_text("Likes tea.")
    assert_usable(page)
    button(page, "Forget").click()
    button(page.get_by_role("dialog"), "Forget").click()
    expect(page.get_by_text("No memories here")).to_be_visible()

    go(page, "Keys")
    button(page, "New key").click()
    page.get_by_label("Name", exact=True).fill("bob")
    page.get_by_label("Your own roles").fill("finance")
    assert_usable(page)
    button(page, "Make key").click()
    as_bob = {"Authorization": f"Bearer {page.get_by_label('Key', exact=True).input_value()}"}
    assert api.get("/v1/me", headers=as_bob).json()["roles"] == ["approver", "finance"]
    button(page, "Close").click()
    button(page, "Revoke the key of bob").click()
    button(page, "Revoke").click()
    expect(page.locator("li").get_by_text("Revoked")).to_be_visible()
    assert api.get("/v1/me", headers=as_bob).status_code == httpx.codes.UNAUTHORIZED
    assert_usable(page)

    page.get_by_label("Search").fill("FINAN")
    expect(page.locator("li.item strong")).to_have_text(["bob"])
    page.get_by_label("Show").select_option("Working")
    expect(page.get_by_text("No keys match")).to_be_visible()

    go(page, "Usage")
    expect(page.get_by_role("img", name=f"${usage['cost_usd']:.4f}")).to_be_visible()
    expect(page.locator(".figures")).to_contain_text(f"Tokens in{usage['input_tokens']:,}")
    page.get_by_text("Each day, as a table").click()
    api.ended(api.start("Hello"))
    expect(page.locator(".figures")).to_contain_text("Model calls2")
    expect(page.locator("details tbody tr")).to_be_visible()
    assert_usable(page)
    page.get_by_label("Period").select_option("7")
    expect(page).to_have_url(f"{tenant.url}#/manage/usage?period=7")


def test_a_second_click_or_enter_gives_no_second_verdict(page, tenant, visit):
    def statuses():
        return {each["learning"]: each["status"] for each in tenant.api.pages("/v1/improvements")}

    tenant.propose("One.", "Two.", "Three.")
    visit("#/manage/improvements")
    one, two = (page.locator("li").filter(has_text=text) for text in ("One.", "Two."))
    button(one, "Dismiss").click()
    expect(one).to_contain_text("dismissed by ann")
    expect(button(one, "Accept")).to_be_enabled()  # it is now under the pointer
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)

    press(button(two, "Accept"))
    expect(button(two, "Withdraw")).to_be_enabled()
    page.keyboard.press("Enter")
    expect(two).to_be_focused()
    assert statuses() == {"One.": "dismissed", "Two.": "accepted", "Three.": "proposed"}


@pytest.mark.slow
def test_memory_is_searched_by_user_and_kept_apart_by_app(page, tenant, visit):
    for app in ("shop", "bank"):
        tenant.api.post("/v1/memories", json={"user_id": "u1", "app_id": app, "text": f"Likes tea at the {app}."})
    tenant.remember_summary("u1", "Goal: Return a kettle\nOutcome: Refunded")
    visit("#/manage/memory?q=kettles")
    expect(page.get_by_text("Name a user")).to_be_visible()
    button(page, "u1").first.click()
    expect(page.locator("li.item .said")).to_have_text(["Goal: Return a kettle Outcome: Refunded"])
    expect(page.locator(".total")).to_have_text("1 memory")

    page.get_by_label("Search").fill("tea")
    button(page, "bank").click()
    expect(page.locator("li.item .said")).to_have_text(["Likes tea at the bank."])
    button(page, "Add a fact").click()
    page.keyboard.type("Takes tea with milk.")
    button(page, "Add").click()
    expect(page.locator("li.item")).to_have_count(2)
    assert len(tenant.api.get("/v1/memories?app_id=bank").json()["data"]) == 2
