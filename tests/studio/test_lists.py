"""The list and the stream that all pages share, tried on Improvements."""

import pytest
from playwright.sync_api import expect

from tests.studio.support import button, go

CARDS = """async () => {
    const [{ list }, { Place }, { h }] = await Promise.all(
        ["ui/list", "lib/place", "lib/dom"].map((name) => import(`./studio/${name}.js`)));
    const row = (signal) => {
        const element = h("article.card", signal.learning, h("textarea", { "aria-label": signal.learning }));
        return { element, update() {}, gone: () => element.append("Decided") };
    };
    const options = { route: "improvements", noun: "signal", changes: ["improvements"], cards: true, row };
    const cards = list(new Place("#/x"), { ...options, query: () => ({ status: "proposed" }), none: () => "" });
    document.querySelector("main").replaceChildren(cards.element);
}"""


def numbered(word, count):
    return [f"{word} number {number}." for number in range(count)]


def api_requests(page):
    return [url for url in page.requested if "/v1/" in url]


def test_back_restores_the_pages_the_scroll_and_the_filters(page, tenant, visit):
    tenant.propose(*numbered("Tea", 110), "Coffee.")
    visit("#/manage/improvements")
    rows = page.locator("li.item")
    expect(page.locator(".total")).to_have_text("More than 75 signals")
    page.get_by_label("Search").fill("TEA")
    expect(page).to_have_url(f"{tenant.url}#/manage/improvements?q=TEA")
    expect(page.locator(".paged")).not_to_have_attribute("aria-busy", "true")
    button(page, "Show more").click()
    expect(rows).to_have_count(100)
    expect(rows.nth(50)).to_be_focused()
    expect(page.locator(".total")).to_have_text("110 signals")
    rows.nth(70).scroll_into_view_if_needed()
    scroll = page.evaluate("scrollY")

    go(page, "Runs")
    expect(page.get_by_role("heading", name="Runs", exact=True)).to_be_visible()
    tenant.propose("Tea, later.")
    page.go_back()
    expect(button(page, "Show 1 new")).to_be_visible()
    expect(rows).to_have_count(100)
    expect(page.get_by_label("Search")).to_have_value("TEA")
    assert page.evaluate("scrollY") == scroll

    page.reload()
    expect(page.get_by_label("Search")).to_have_value("TEA")
    expect(rows.first).to_contain_text("Tea, later.")


def test_a_live_update_moves_no_row_that_is_in_use(page, tenant, visit):
    tenant.propose(*numbered("Old", 60))
    visit("#/manage/improvements")
    rows = page.locator("li.item")
    expect(rows).to_have_count(50)
    tenant.propose("First.")
    expect(rows.first).to_contain_text("First.")

    rows.nth(2).hover()
    text, box = rows.nth(2).inner_text(), rows.nth(2).bounding_box()
    first = next(iter(tenant.api.pages("/v1/improvements")))
    tenant.api.post(f"/v1/improvements/{first['id']}/accept")
    tenant.propose(*numbered("New", 80))
    expect(button(page, "Show 80 new")).to_be_visible()
    expect(page.locator(".gone")).to_contain_text(["accepted by ann"])
    expect(page.locator(".gone")).to_have_count(1)  # the rows that the new ones push down have not gone
    assert (rows.nth(2).inner_text(), rows.nth(2).bounding_box()) == (text, box)
    button(page, "Show 80 new").click()
    expect(rows.first).to_contain_text("New number")


def test_cards_keep_their_places_and_their_drafts(page, tenant, visit):
    tenant.propose("One.")
    visit("#/nowhere")
    expect(page.get_by_text("There is no such page")).to_be_visible()
    page.evaluate(CARDS)
    page.get_by_label("One.").fill("Half a thought")
    (one,) = tenant.api.pages("/v1/improvements")
    tenant.propose("Two.")
    tenant.api.post(f"/v1/improvements/{one['id']}/dismiss")
    expect(page.get_by_role("article")).to_have_text(["One.Decided", "Two."])
    expect(page.get_by_label("One.")).to_have_value("Half a thought")
    expect(page.get_by_label("One.")).to_be_focused()


def test_an_idle_tab_makes_fewer_than_five_requests_a_minute(page, tenant, visit):
    def requests_in_two_minutes():
        before = len(api_requests(page))
        for _ in range(24):
            page.clock.run_for(5000)
            page.request.get(f"{tenant.url}healthz")  # this lets a request of the page's be answered meanwhile
        return len(api_requests(page)) - before

    tenant.propose("One.")
    page.clock.install()
    visit("#/manage/improvements")
    expect(page.get_by_text("just now")).to_be_visible()
    assert requests_in_two_minutes() <= 4  # the page's clock outruns the keep-alives, so it reconnects
    expect(page.get_by_text("2 min ago").or_(page.get_by_text("1 min ago"))).to_be_visible()

    page.tolerated.append("net::ERR_FAILED")
    page.route("**/v1/changes", lambda route: route.abort())
    assert 0 < requests_in_two_minutes() < 10
    expect(page.get_by_text("Not up to date")).to_be_visible()
    tenant.propose("Two.")
    page.unroute("**/v1/changes")
    page.clock.run_for(20_000)
    expect(page.get_by_text("Two.")).to_be_visible()
    expect(page.get_by_text("Not up to date")).to_be_hidden()


@pytest.mark.slow
def test_eight_tabs_share_one_stream(page, tenant, visit):
    visit("#/manage/improvements")
    expect(page.get_by_text("No proposed signals")).to_be_visible()
    tabs = [page.context.new_page() for _ in range(7)]
    for tab in tabs:
        tab.goto(page.url)
        expect(tab.get_by_text("No proposed signals")).to_be_visible()
    assert sum(url.endswith("/v1/changes") for url in page.requested) == 1
    page.close()
    tenant.propose("One.")
    for tab in tabs:
        expect(tab.get_by_text("One.")).to_be_visible()
