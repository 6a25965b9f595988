"""The operator's page for variants."""

from playwright.sync_api import expect

from tests.studio.support import OPERATOR_KEY, assert_usable, button


def test_the_operator_compares_variants_and_a_small_sample_claims_nothing(page, tenant):
    page.tolerated.append("401")
    page.goto(f"{tenant.url}variants#/?tenant={tenant.name}")
    for key in (tenant.key, OPERATOR_KEY):
        page.get_by_label("The operator's key").fill(key)
        page.keyboard.press("Enter")
        if key == tenant.key:
            expect(page.get_by_role("alert")).to_contain_text("not the operator's key")

    def weigh(percent):
        button(page, "Change weights").click()
        page.get_by_label("terse, in percent").fill(str(percent))
        button(page, "Save").click()
        expect(cell("Weight")).to_have_text(f"{percent}%")

    def cell(row):
        return page.get_by_role("row", name=row).get_by_role("cell").last

    expect(cell("Failed")).to_have_text("Nothing to count yet")
    weigh(100)
    try:
        tenant.api.ended(tenant.api.start("Report", "analyst"))
    finally:
        weigh(0)
    expect(cell("Failed")).to_have_text("0 of 1Likely 0% to 79%Too few to compare")
    expect(cell("Working time")).to_contain_text("From only 1 run")
    assert_usable(page)

    def enlarge(route):
        rollout = route.fetch().json()
        base, terse = rollout["variants"]
        base["failed"] = base["edited"] = {"count": 10, "of": 1000, "rate": 0.01, "low": 0.005, "high": 0.018}
        terse["failed"] = {"count": 10, "of": 100, "rate": 0.1, "low": 0.055, "high": 0.174}
        terse["edited"] = {"count": 2, "of": 100, "rate": 0.02, "low": 0.006, "high": 0.07}
        route.fulfill(json=rollout)

    page.route("**/rollouts/analyst?*", enlarge)
    button(page, "Refresh").click()
    expect(cell("Failed")).to_have_text("10%10 of 100Likely 5.5% to 17%Clearly more than the base")
    expect(cell("Edited")).to_contain_text("No clear difference")
    assert OPERATOR_KEY not in page.evaluate(
        "JSON.stringify([localStorage, sessionStorage, location, document.cookie])"
    )
