"""Who is sent a link, and when."""

import re

import pytest
from pydantic import ValidationError

from perdure.spec.webhooks import NotificationSpec
from perdure.webhooks.messages import service_of
from tests.approvers.support import TIERS, Office, act, vote
from tests.webhooks.support import SETTINGS, logged


async def test_links_go_to_those_who_can_vote_now(engines, receiver):
    notifications = [
        {"url": receiver.url("/mail?:to={email}", "json"), "directory": True},
        {"url": receiver.url("/tom", "json"), "approver": "tom"},
    ]
    office = await Office.open_with(engines, TIERS, settings=SETTINGS, config={"notifications": notifications})
    await office.enter("mia", roles=["manager"], email="mia+pay@example.com")
    await office.enter("cora", email="cora@example.com", **office.away("sam"))
    await office.enter("sam", email="sam@example.com")
    browser, approval = office.anonymous(), await office.ask()

    async def last_link(count, path="/mail"):
        message = (await receiver.got(count, path))[-1].json
        return message.get("to"), re.search(r"http://api.test/links/\w+", message["message"])[0]

    async def approve(link):
        shown = re.search(r'name="shown" value="(\w+)"', (await browser.get(link)).text)[1]
        return await browser.post(link, data={"decision": "approve", "shown": shown}, follow_redirects=True)

    to, mias = await last_link(1)
    assert to == "mia+pay@example.com"
    assert "cfo: 0 of 1 from cora" in (await approve(mias)).text
    to, sams = await last_link(2)
    assert to == "sam@example.com"
    await act(await office.approver("sam"), approval, "reassign", to="tom", reason="<b>His</b>")
    _, toms = await last_link(1, "/tom")
    assert len(await logged(office.database)) == 3
    assert "has reassigned this approval" in (await browser.get(sams)).text
    assert (await browser.post(sams, data={"decision": "reject"})).status_code == 403
    await office.enter("mia", email="mia@example.com")
    assert (await browser.get(mias)).status_code == 403
    page = (await approve(toms)).text
    assert "tom (in place of cora) approved" in page and "<b>" not in page
    assert await vote(office.ops, approval) == 409


async def test_a_new_substitute_is_told_once_of_what_already_waits(engines, receiver):
    notifications = [{"url": receiver.url("/mail?:to={email}", "json"), "directory": True}]
    office = await Office.open_with(engines, TIERS, settings=SETTINGS, config={"notifications": notifications})
    await office.enter("mia", roles=["manager"], email="mia@example.com")
    for name in ("sam", "tom"):
        await office.enter(name, email=f"{name}@example.com")
    await office.ask()
    await receiver.got(1, "/mail")
    await office.enter("cora", **office.away("tom"))  # her stage is not open yet
    await office.enter("mia", **office.away("sam"))
    await office.enter("mia", **office.away("sam", days=9))
    assert len(await logged(office.database)) == 2
    message = (await receiver.got(2, "/mail"))[-1].json
    assert message["to"] == "sam@example.com" and "/links/" in message["message"]
    await office.enter("mia", away=None)
    assert (await receiver.got(3, "/mail"))[-1].json["to"] == "mia@example.com"


def test_an_address_becomes_the_only_recipient_of_a_mail():
    spec = NotificationSpec(url="mailtos://bot:pw@example.com?to={email}", directory=True)
    assert [address for _, address in service_of(spec, "ann+pay@example.org").targets] == ["ann+pay@example.org"]
    for wrong in ({"url": "mailtos://example.com", "directory": True}, {"url": "mailtos://example.com?to={email}"}):
        with pytest.raises(ValidationError, match="go together"):
            NotificationSpec(**wrong)
