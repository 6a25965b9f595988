import httpx
from playwright.sync_api import expect

from tests.studio.support import assert_fits, button, go


def test_each_section(page, tenant, visit, both_widths):
    api = tenant.api
    api.post("/v1/improvements/import", json={"type": "hint", "skill": "house-tone", "learning": "Say thanks."})
    usage = api.ended(api.start("Hello"))["usage"]
    visit("#/manage")

    page.get_by_label("Search").fill("courier")
    expect(page.locator("li.item")).to_have_count(1)
    page.get_by_role("switch", name="store.book_pickup").click()
    expect(page.get_by_role("switch", name="store.book_pickup")).not_to_be_checked()
    assert api.get("/v1/plugins/store.book_pickup").json()["capability"]["enabled"] is False
    assert_fits(page)

    go(page, "Improvements")
    button(page, "Accept").click()
    expect(button(page, "Withdraw")).to_be_visible()
    assert [each["status"] for each in api.pages("/v1/improvements")] == ["accepted"]

    go(page, "Memory")
    button(page, "Add a fact").click()
    page.get_by_role("dialog").get_by_label("User").fill("u1")
    page.get_by_label("Fact", exact=True).fill("Likes tea.")
    button(page, "Add").click()
    expect(page.locator("li.item")).to_contain_text("Likes tea.")
    button(page, "Forget").click()
    button(page.get_by_role("dialog"), "Forget").click()
    expect(page.get_by_text("No memories here")).to_be_visible()

    go(page, "Keys")
    button(page, "New key").click()
    page.get_by_label("Name").fill("bob")
    page.get_by_label("Your own roles").fill("finance")
    button(page, "Make key").click()
    as_bob = {"Authorization": f"Bearer {page.get_by_label('Key', exact=True).input_value()}"}
    assert api.get("/v1/me", headers=as_bob).json()["roles"] == ["approver", "finance"]
    button(page, "Close").click()
    button(page, "Revoke the key of bob").click()
    button(page, "Revoke").click()
    expect(page.get_by_text("Revoked")).to_be_visible()
    assert api.get("/v1/me", headers=as_bob).status_code == httpx.codes.UNAUTHORIZED
    assert_fits(page)

    go(page, "Usage")
    expect(page.get_by_role("img", name=f"${usage['cost_usd']:.4f}")).to_be_visible()
    expect(page.locator(".figures")).to_contain_text(f"Tokens in{usage['input_tokens']:,}")
