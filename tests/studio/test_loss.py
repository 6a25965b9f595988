from playwright.sync_api import expect

from tests.studio.support import assert_usable, button


def test_a_notice_says_that_the_database_went_back_until_it_is_dismissed(page, visit):
    # The other tests share this database, so only the route's answer goes back in time.
    loss = {"number": 7, "began_at": "2026-01-02T03:04:05Z", "cause": "restore", "reason": "it was restored"}
    page.route("**/v1/database*", lambda route: route.fulfill(json={"last_loss": loss, "runs_in_doubt": 2}))
    visit("#/inbox")
    notice = page.get_by_role("alert").filter(has_text="may have gone back in time, because it was restored")
    expect(notice).to_contain_text("2 unfinished runs")
    assert_usable(page)

    button(notice, "Dismiss").click()
    expect(notice).to_be_hidden()
    loss["number"] = 8
    page.reload()
    expect(notice).to_be_visible()
