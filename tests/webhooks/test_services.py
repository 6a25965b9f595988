"""Messages as a mail server, Slack and Teams get them."""

import asyncio
import email
import email.policy
import json
import re

import pytest
import requests
from aiosmtpd.smtp import SMTP
from markdown_it import MarkdownIt

from tests.api.support import SHOP, Api, on_sqlite
from tests.support.engine import person
from tests.support.scripts import call
from tests.support.waiting import async_until
from tests.webhooks.support import SETTINGS

pytestmark = on_sqlite
HOSTILE = (
    "<!channel> <@U1> @here <at>Ann</at> [pay](https://evil.example) {{DATE(2030-01-01T00:00:00Z)}} *a* _b_ `c` "
    "\r\nBcc: eve@example.com\r\n.\r\n\u202e"
)
LINK = r"http://api\.test/links/\w+"


@pytest.fixture
async def mailbox():
    """A real SMTP server on loopback."""

    class Mailbox(list):
        async def handle_DATA(self, server, session, envelope):
            self.append((envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default)))
            return "250 OK"

        async def letter(self, to, number=1):
            def theirs():
                return [message for recipients, message in self if recipients == [f"{to}@example.com"]]

            await async_until(lambda: len(theirs()) >= number, f"letter {number} to {to}")
            message = theirs()[number - 1]
            return message["subject"], message.get_body().get_content()

    box = Mailbox()
    server = await asyncio.get_running_loop().create_server(lambda: SMTP(box, hostname="localhost"), "127.0.0.1", 0)
    box.url = f"mailto://127.0.0.1:{server.sockets[0].getsockname()[1]}?from=bot@example.com&to={{email}}"
    yield box
    server.close()


async def test_links_in_real_mail_are_followed_and_an_edit_asks_an_earlier_voter_again(engines, mailbox, ledger):
    events = ["approval.requested", "approval.decided"]
    config = {"notifications": [{"url": mailbox.url, "directory": True, "events": events}]}
    api = Api(await engines.start(**SHOP | {"approvals": {"refund": {"quorum": 2}}}, settings=SETTINGS, config=config))
    await (await api.client()).put("/v1/approvers/ann", json={"email": "ann@example.com"})
    order = HOSTILE + "é" * 2000
    [approval] = (await api.engine.run(call("refund", order=order, amount=9000))).approvals
    browser = api.anonymous()

    async def approve(body):
        link = re.search(LINK, body)[0]
        page = (await browser.get(link)).text
        form = {"decision": "approve", "shown": re.search(r'name="shown" value="(\w+)"', page)[1]}
        return page, (await browser.post(link, data=form, follow_redirects=True)).text

    subject, body = await mailbox.letter("ann")
    assert subject == "Approval needed: refund" and '"amount":9000' in body
    assert "Your vote is in" in (await approve(body))[1]

    await api.engine.decide(approval, "edit", person("bob", "approver"), arguments={"order": order, "amount": 900})
    subject, body = await mailbox.letter("ann", 2)
    assert subject == "Edited, so it needs new votes: refund" and "bob changed amount from 9000 to 900" in body
    before, after = await approve(body)
    assert "Since you voted, an edit has changed amount from 9000 to 900." in before
    assert "<h1>Edited and approved" in after

    subject, body = await mailbox.letter("ann", 3)
    assert subject == "Edited and approved: refund"
    assert "bob changed amount from 9000 to 900. bob and ann approved." in body
    assert len(mailbox) == 3 and not any(message["bcc"] for _, message in mailbox)


@pytest.fixture
def posted(monkeypatch):
    """What Apprise would send to Slack or Teams. Nothing leaves the process."""
    bodies = []

    def send(adapter, request, **options):
        bodies.append(request.body)
        response = requests.Response()
        response.status_code, response._content = 200, b"ok"
        return response

    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", send)
    return bodies


async def worst_message(engines, posted, url, filler):
    """A comment on a call, where every text that a user or a model supplies is long and hostile."""
    notification = {"url": url, "approver": "ann", "events": "approval.commented"}
    api = Api(await engines.start(**SHOP, settings=SETTINGS, config={"notifications": [notification]}))
    long, name = HOSTILE + filler * 3000, filler * 120
    run = await api.engine.run(call("refund", order=long, amount=9000), user_id=name, who=person(name))
    await (await api.client()).post(f"/v1/approvals/{run.approvals[0].id}/comments", json={"text": long})
    await async_until(lambda: posted, "the message")
    [body] = posted
    return body


def assert_inert(text):
    assert '"amount":9000' in text
    assert not [markup for markup in ("<!", "<@", "<at>", "@here", "://evil", "{{", "\u202e") if markup in text]


@pytest.mark.parametrize(("blocks", "filler"), [("yes", "&"), ("no", "💸")])
async def test_slack_gets_its_documented_shape_within_its_limits(engines, posted, blocks, filler):
    url = f"slack://T1AAAAAAA/B1AAAAAAA/{'c' * 24}/?blocks={blocks}"
    [attachment] = json.loads(await worst_message(engines, posted, url, filler))["attachments"]
    title, text = attachment.get("title"), attachment.get("text")
    if blocks == "yes":
        header, section = attachment["blocks"][:2]
        assert [(block["type"], block["text"]["type"]) for block in (header, section)] == [
            ("header", "plain_text"),
            ("section", "plain_text"),
        ]
        title, text = header["text"]["text"], section["text"]["text"]
    assert title == "Comment on an approval: refund" and len(text) <= 3000
    assert re.match(f"Review and decide: {LINK}\n", text) and "Run: run_" in text
    assert_inert(text)


async def test_teams_gets_an_adaptive_card_under_28_kb_whose_only_link_is_ours(engines, posted):
    body = await worst_message(engines, posted, "workflows://teams.invalid/workflow/signature", "💸")
    message = json.loads(body)
    [attachment] = message["attachments"]
    card = attachment["content"]
    assert len(body) < 28_000 and "entities" not in card["msteams"]
    assert (message["type"], attachment["contentType"], card["type"]) == (
        "message",
        "application/vnd.microsoft.card.adaptive",
        "AdaptiveCard",
    )
    title, text = (block["text"] for block in card["body"] if block["type"] == "TextBlock")
    html = MarkdownIt().render(text)
    assert title == "Comment on an approval: refund"
    assert set(re.findall(r"<(\w+)", html)) == {"p", "a"} and html.count("<p>") > 5
    assert re.fullmatch(LINK, "".join(re.findall(r'href="(.*?)"', html)))
    assert_inert(text)
