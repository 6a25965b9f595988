"""Signing in, roles, and text that tries to be more than text."""

from playwright.sync_api import expect

from tests.studio.support import PHONE, assert_fits, button, go
from tests.support.scripts import call, say, script

MARKUP = "<img src=x onerror=\"window.broken=1\"><script>window.broken=1</script><b class='made'>bold</b>"
MARKDOWN = f"""{MARKUP}

[run](javascript:window.broken=1) ![remote](https://example.invalid/a.png) ![near](//example.invalid/b.png)
![climb](runs/x/../../keys) [fine](https://example.invalid/) **strong** {"w" * 300}"""


def test_signing_in_and_out(page, tenant):
    page.set_viewport_size(PHONE)
    page.goto(tenant.url)
    page.get_by_label("Key").fill("pdk_wrong")
    page.tolerated.append("401")
    button(page, "Sign in").click()
    expect(page.get_by_role("alert")).to_contain_text("key")
    page.get_by_label("Key").fill(f" {tenant.key} ")
    page.keyboard.press("Enter")
    button(page, "Sign out").click()
    expect(button(page, "Sign in")).to_be_visible()
    assert page.context.cookies() == []

    page.goto(f"{tenant.url}#key={tenant.key}")
    expect(page).to_have_url(f"{tenant.url}#/chat")
    (cookie,) = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Strict")
    assert tenant.key not in page.evaluate("JSON.stringify([localStorage, sessionStorage])") + "".join(page.requested)

    tenant.key_of("spare", "admin")
    tenant.api.delete(f"/v1/keys/{tenant.api.get('/v1/me').json()['key_id']}")
    expect(page.get_by_text("Your sign-in has ended")).to_be_visible()


def test_a_viewer_is_offered_nothing_to_change(page, tenant, visit):
    tenant.asks("refund", order="A", amount=1)
    visit(key=tenant.key_of("vic", "viewer"))
    expect(page.get_by_text("can read this, but not decide it")).to_be_visible()
    expect(page.get_by_label("Pages").get_by_role("link")).to_have_text(["Inbox1 waiting", "Runs", "Policy", "Manage"])
    go(page, "View run")
    expect(page.get_by_role("tree")).to_be_visible()
    expect(page.locator("main").get_by_role("button")).to_have_count(0)
    go(page, "Manage")
    expect(page.get_by_text("find_order")).to_be_visible()
    expect(page.get_by_role("switch")).to_have_count(0)
    expect(page.get_by_role("link", name="Keys")).to_have_count(0)


def test_hostile_text_stays_text(page, tenant, visit):
    def assert_inert():
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("main :is(img, script, .made, a[href^=javascript])").count() == 0
        assert page.evaluate("window.broken") is None
        assert_fits(page)

    page.set_viewport_size(PHONE)
    visit("#/chat")
    page.get_by_label("Agent", exact=True).select_option("clerk")
    page.get_by_label("Message").fill(
        script(call("echo", text=MARKUP), call("refund", order=MARKUP, amount=1), say(MARKDOWN))
    )
    button(page, "Send").click()
    expect(button(page, "Approve")).to_be_visible()
    go(page, "Inbox")
    page.get_by_text("Conversation", exact=True).click()
    expect(page.locator(".transcript")).to_contain_text("echo(")
    assert_inert()
    button(page, "Approve").click()
    go(page, "Chat")
    expect(page.locator(".markdown strong")).to_have_text("strong")
    expect(page.locator(".markdown a")).to_have_text(["Image not loaded: remote", "fine"])
    assert_inert()
    go(page, "View run")
    expect(page.get_by_role("tree")).to_be_visible()
    assert_inert()

    page.tolerated += ["TrustedHTML"]
    assert (
        page.evaluate("() => { try { document.body.innerHTML = '<i>' } catch (error) { return error.name } }")
        == "TypeError"
    )


def test_streamed_markdown_keeps_its_finished_blocks(page, visit):
    visit("#/runs")
    streamed = """async () => {
        const view = new (await import("./studio/ui/markdown.js")).Markdown();
        const text = "# Title\\n\\n- one\\n- **two** &amp; `a<b`\\n\\n```\\ncode\\n```";
        const title = view.show(text.slice(0, 12)).firstChild;
        for (let end = 13; end <= text.length; end++) view.show(text.slice(0, end));
        return [view.element.firstChild === title, [...view.element.children].map((block) => block.innerHTML)];
    }"""
    listed = "<ul><li>one</li><li><strong>two</strong> &amp; <code>a&lt;b</code></li></ul>"
    assert page.evaluate(streamed) == [True, ["<h3>Title</h3>", listed, '<pre tabindex="0"><code>code</code></pre>']]
