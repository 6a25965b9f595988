"""One tab, one identity."""

import pytest
from playwright.sync_api import expect

from perdure.tenants.store import set_suspended
from tests.studio.support import Tenant, assert_usable, button, go
from tests.support.client import body_of

DEAF = "window.BroadcastChannel = class { postMessage() {} close() {} }"


def other_tab(page, tenant, key):
    tab = page.context.new_page()
    tab.goto(f"{tenant.url}#key={key}")
    expect(tab.locator(".who")).to_contain_text(tenant.name)
    return tab


def test_a_stale_tab_neither_reads_nor_decides_as_another_key(page, tenant, visit, shared_deployment):
    rival = Tenant(shared_deployment, shared_deployment.server)
    rival.propose("The rival's secret.")
    tenant.propose("One.", "Two.")
    page.tolerated += ["409", "403", "net::ERR_FAILED"]
    # The tab hears nothing from the stream or from other tabs, so only the server can stop it.
    page.add_init_script(DEAF)
    page.route("**/v1/changes", lambda route: route.abort())
    visit("#/manage/usage")
    export = page.get_by_role("link", name="CSV").get_attribute("href")
    go(page, "Improvements")
    expect(button(page, "Accept")).to_have_count(2)

    other_tab(page, tenant, tenant.key).close()
    button(page, "Accept").first.click()
    expect(page.get_by_text("accepted by ann")).to_be_visible()

    other_tab(page, tenant, tenant.key_of("bob", "admin")).close()
    button(page, "Accept").click()
    expect(page.get_by_text(f"signed this browser in as bob of {tenant.name}")).to_be_visible()
    assert sorted(each["status"] for each in tenant.api.pages("/v1/improvements")) == ["accepted", "proposed"]
    assert page.request.get(tenant.url + export).status == 409
    assert_usable(page)

    button(page, "Continue as bob").click()
    go(page, "Manage")
    expect(page.locator(".who")).to_contain_text("bob")
    expect(page.get_by_text("find_order")).to_be_visible()
    other_tab(page, rival, rival.key).close()
    go(page, "Improvements")
    expect(page.get_by_text(f"signed this browser in as ann of {rival.name}")).to_be_visible()
    expect(page.get_by_text("secret")).to_have_count(0)

    button(page, "Continue as ann").click()
    expect(page.locator(".who")).to_contain_text(rival.name)
    other_tab(page, tenant, tenant.key).close()
    button(page, "Sign out").click()
    expect(button(page, "Sign in")).to_be_visible()
    assert page.context.cookies() == []
    rival.api.close()


@pytest.mark.slow
def test_other_tabs_stop_at_once_and_signing_out_always_works(page, tenant, visit):
    page.tolerated += ["401", "403", "409", "net::ERR_FAILED"]
    visit("#/manage/keys")
    expect(page.get_by_text("1 key")).to_be_visible()
    tab = other_tab(page, tenant, tenant.key_of("bob", "viewer"))
    expect(page.get_by_text("Another key has signed in")).to_be_visible()
    button(page, "Sign out").click()
    expect(tab.get_by_text("Your sign-in has ended")).to_be_visible()
    tab.close()

    page.get_by_label("Key").fill(tenant.key)
    page.keyboard.press("Enter")
    page.route("**/v1/signin", lambda route: route.abort() if route.request.method == "DELETE" else route.continue_())
    button(page, "Sign out").click()
    expect(page.get_by_text("your sign-in isn't ended yet")).to_be_visible()
    page.unroute("**/v1/signin")
    page.reload()
    expect(button(page, "Sign in")).to_be_visible()
    assert page.context.cookies() == []
    assert_usable(page)

    page.get_by_label("Key").fill(tenant.key)
    page.keyboard.press("Enter")
    expect(page.locator(".who")).to_be_visible()
    tenant.transact(set_suspended, tenant.name, True)
    page.reload()
    expect(page.get_by_text("suspended")).to_be_visible()
    button(page, "Sign out").click()
    expect(button(page, "Sign in")).to_be_visible()
    assert page.context.cookies() == []


def test_a_sign_in_link_is_of_no_use_from_the_history(page, tenant, visit):
    page.tolerated.append("401")
    visit("#/manage/keys")
    button(page, "New key").click()
    page.keyboard.type("bob")
    page.keyboard.press("Enter")
    link = page.get_by_label("Sign-in link").input_value()
    page.keyboard.press("Enter")  # a second Enter must not close the only view of the key
    key = page.get_by_label("Key", exact=True).input_value()
    assert key not in link
    assert body_of(tenant.api.get("/v1/me", headers={"Authorization": f"Bearer {key}"}))["name"] == "bob"

    page.goto(link)
    expect(page.locator(".who")).to_contain_text("bob")
    button(page, "Sign out").click()
    expect(button(page, "Sign in")).to_be_visible()
    page.goto(link)
    expect(page.get_by_role("alert")).to_contain_text("A link works once")
    assert page.context.cookies() == []
