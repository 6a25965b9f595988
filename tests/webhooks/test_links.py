"""Messages to people through Apprise's JSON service, and the links in them."""

import re

import pytest

from perdure import OutcomeUnknown
from perdure.errors import ConfigError
from perdure.spec.config import Config
from perdure.webhooks import links
from tests.api.support import SHOP, Api, on_sqlite
from tests.support.engine import person
from tests.support.scripts import call, script
from tests.webhooks.support import SETTINGS, logged

pytestmark = on_sqlite
HOSTILE = "<script>alert(1)</script> <!channel> @here [pay](https://evil.example) \u202e"


async def start(engines, receiver, **gate):
    people = {"ann": "finance", "bob": "finance", "cfo": "cfo"}
    notifications = [{"url": receiver.url(f"/{n}", "json"), "approver": n, "roles": r} for n, r in people.items()]
    shop = SHOP | {"approvals": {"refund": {"roles": ["finance"], **gate}}}
    return Api(await engines.start(**shop, settings=SETTINGS, config={"notifications": notifications}))


async def link_of(receiver, name):
    [request] = await receiver.got(1, f"/{name}")
    return re.search(r"http://api.test/links/\w+", request.json["message"])[0]


def shown(page):
    return re.search(r'name="shown" value="(\w+)"', page.text)[1]


async def test_two_approvers_decide_by_link_and_an_edit_is_noticed(engines, receiver, ledger):
    api = await start(engines, receiver, quorum=2)
    run = await api.engine.run(call("refund", order=HOSTILE, amount=5))
    browser, ann = api.anonymous(), await link_of(receiver, "ann")
    assert len(await logged(api.database)) == 2, "the CFO has no say"
    message = receiver.at("/ann")[0].json["message"]
    assert not [markup for markup in ("<!", "@here", "](", "https://evil", "\u202e") if markup in message]

    page = await browser.get(ann)
    assert "&lt;script&gt;" in page.text and "<script" not in page.text and "\\u202e" in page.text
    assert page.headers["referrer-policy"] == "no-referrer"
    assert page.headers["content-security-policy"].startswith("default-src 'none'")
    await browser.get(ann, params={"decision": "approve", "shown": shown(page)})
    assert (await api.engine.get(run.id)).approvals[0].votes == ()

    edit = {"arguments": {"order": "B-2", "amount": 900}, "who": person("dee", "approver", "finance")}
    await api.engine.decide(run.approvals[0], "edit", **edit)
    stale = await browser.post(ann, data={"decision": "approve", "shown": shown(page)})
    assert stale.status_code == 409 and "edited" in stale.text and "900" in stale.text
    assert "Since you opened this page, an edit has changed order" in stale.text
    for _ in range(2):  # a second tap is not told that the first was lost
        voted = await browser.post(ann, data={"decision": "approve", "shown": shown(stale)})
        assert voted.status_code == 303 and voted.next_request.url == ann
    assert "<h1>Edited and approved" in (await browser.get(ann)).text
    assert (await browser.post(await link_of(receiver, "bob"), data={"decision": "reject"})).status_code == 409
    await api.engine.ended(run.id)
    assert ledger.count("refund") == 1
    [vote] = (await (await api.client()).read("/v1/audit", via="link"))["data"]
    assert (vote["actor"], vote["content"]["roles"]) == ("ann", ["finance"])


async def test_the_page_offers_exactly_the_answers_that_would_be_taken(engines, receiver, ledger):
    notifications = [{"url": receiver.url("/cy", "json"), "approver": "cy"}]
    shop = SHOP | {"approvals": {"refund": [{"roles": ["finance"]}, {"quorum": 2}]}}
    api = Api(await engines.start(**shop, settings=SETTINGS, config={"notifications": notifications}))
    await api.engine.run(call("refund", order="A", amount=5))
    browser, link = api.anonymous(), await link_of(receiver, "cy")
    page = await browser.get(link)
    assert re.findall(r'name="decision" value="(\w+)"', page.text) == ["approve"]
    assert (await browser.post(link, data={"decision": "reject"})).status_code == 403
    assert (await browser.post(link, data={"decision": "approve", "shown": shown(page)})).status_code == 303


async def test_a_vote_is_withdrawn_by_link(engines, receiver, ledger):
    api = await start(engines, receiver, quorum=2)
    await api.engine.run(call("refund", order="A", amount=5))
    browser, ann = api.anonymous(), await link_of(receiver, "ann")
    browser.follow_redirects = True
    voted = await browser.post(ann, data={"decision": "approve", "shown": shown(await browser.get(ann))})
    assert re.findall(r'name="decision" value="(\w+)"', voted.text) == ["reject"]
    assert "<h1>Rejected" in (await browser.post(ann, data={"decision": "reject", "shown": shown(voted)})).text


async def test_an_unknown_outcome_invites_no_yes_in_a_message_on_its_page_or_in_a_chat(engines, receiver):
    def wire() -> str:
        """Send money."""
        raise OutcomeUnknown("The bank hung up.")

    notifications = [{"url": receiver.url("/ann", "json"), "approver": "ann"}]
    api = Api(await engines.start(tools=[wire], settings=SETTINGS, config={"notifications": notifications}))
    chat = {"model": "main", "messages": [{"role": "user", "content": script(call("wire"))}]}
    reply = await (await api.client()).post("/v1/chat/completions", json=chat)
    page = await api.anonymous().get(await link_of(receiver, "ann"))
    assert receiver.at("/ann")[0].json["title"] == "Outcome unknown: wire may already have happened"
    assert len(re.findall(r'<button name="decision" value="\w+">', page.text)) == 3, "no button stands out"
    for text in (page.text, reply.json()["choices"][0]["message"]["content"]):
        assert text.index("It happened") < text.index("It did not happen") < text.index("happens twice")


async def test_a_repeated_write_runs_again_only_once_that_is_confirmed(engines, receiver, ledger):
    notifications = [{"url": receiver.url("/ann", "json"), "approver": "ann"}]
    shop = SHOP | {"approvals": {}}
    api = Api(await engines.start(**shop, settings=SETTINGS, config={"notifications": notifications}))
    run = await api.engine.run(*[call("refund", order="A", amount=5)] * 2)
    browser, link = api.anonymous(), await link_of(receiver, "ann")
    assert receiver.at("/ann")[0].json["title"] == "Repeated write: refund may happen twice"
    form = {"decision": "approve", "shown": shown(await browser.get(link))}
    for unconfirmed in (form, form | {"confirmed": "reject"}):
        assert "Are you sure?" in (await browser.post(link, data=unconfirmed)).text
    assert (await api.engine.get(run.id)).approvals[0].votes == ()
    await browser.post(link, data=form | {"confirmed": "approve"})
    await api.engine.ended(run.id)
    assert ledger.count("refund") == 2


async def test_the_rules_hold_for_links(engines, receiver, ledger):
    api = await start(engines, receiver, allow_self=False, escalate={"after": "1h", "roles": ["cfo"]})
    run = await api.engine.run(call("refund", order="A", amount=5), who=person("ann"))
    browser, bob = api.anonymous(), await link_of(receiver, "bob")
    approve = {"decision": "approve", "shown": shown(await browser.get(bob))}

    async def status(link):
        return (await browser.post(link, data=approve)).status_code

    def minted(name, tenant="acme", expires=2**33):
        return links.url_of(api.database.settings, links.Link(tenant, run.approvals[0].id, name, expires))

    ann = minted("ann")
    assert await status(ann) == 403 and not receiver.at("/ann"), "she started the run"
    assert await status(minted("cfo")) == 403, "not yet escalated"
    assert "<button" not in (await browser.get(minted("cfo"))).text
    assert await status(minted("gone")) == await status(minted("bob", expires=1)) == 403
    forged = minted("bob").partition("0")[0] + "0" + ann.partition("0")[2]
    assert await status(minted("bob", "rival")) == await status(forged) == await status(ann[:-1]) == 404
    api.database.clock.advance(3600)
    cfo = await link_of(receiver, "cfo")
    assert await status(cfo) == 303
    api.database.clock.advance(4 * 86400)
    assert "has expired" in (await browser.get(cfo)).text


async def test_what_could_never_be_sent_is_refused_at_the_start(engines):
    for notification, settings, expected in [
        ({"url": "nosuch://hunter2"}, SETTINGS, "Apprise can't use"),
        ({"url": "json://127.0.0.1", "approver": "ann"}, SETTINGS | {"public_url": None}, "PERDURE_PUBLIC_URL"),
        ({"url": "json://127.0.0.1", "approver": "ann"}, SETTINGS | {"secret_key": None}, "PERDURE_SECRET_KEY"),
    ]:
        with pytest.raises(ConfigError, match=rf"notifications\[0\].*{expected}") as refusal:
            await engines.start(config={"notifications": [notification]}, settings=settings, work=0)
        assert "hunter2" not in refusal.value.message
    with pytest.raises(ValueError, match="`roles` needs `approver`"):
        Config(agents={"a": {"model": "m"}}, notifications=[{"url": "json://127.0.0.1", "roles": "cfo"}])
