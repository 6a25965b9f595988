"""An approver who has only their mail and a phone."""

import email
import email.policy
import re

import pytest
from aiosmtpd.controller import Controller
from playwright.sync_api import expect

from tests.studio.support import PHONE, Tenant, assert_usable, button, configure
from tests.support.deployment import Deployment
from tests.support.processes import free_port
from tests.support.scripts import call
from tests.support.waiting import until


class Mailbox(list):
    async def handle_DATA(self, server, session, envelope):
        self.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    def take(self):
        """The next letter's subject and link."""
        until(lambda: self, "a letter")
        letter = self.pop(0)
        return letter["subject"], re.search(r"http://\S+/links/\w+", letter.get_body().get_content())[0]


@pytest.fixture
def mailbox():
    smtp = Controller(Mailbox(), hostname="127.0.0.1", port=free_port(), server_hostname="localhost")
    smtp.start()
    smtp.handler.url = f"mailto://127.0.0.1:{smtp.port}?from=bot@example.com&to=mia@example.com"
    yield smtp.handler
    smtp.stop()


@pytest.fixture
def tenant(browser, tmp_path, mailbox):
    port = free_port()
    with Deployment(tmp_path, f"sqlite:///{tmp_path / 'perdure.db'}") as deployment:
        configure(deployment, notifications=[{"url": mailbox.url, "approver": "mia"}])
        env = {"PERDURE_SECRET_KEY": "a-key-for-tests-only", "PERDURE_PUBLIC_URL": f"http://127.0.0.1:{port}"}
        tenant = Tenant(deployment, deployment.serve(port=port, env=env))
        yield tenant
        tenant.api.close()


def test_no_tap_repeats_a_write_and_a_reload_loses_no_vote(page, tenant, mailbox):
    page.set_viewport_size(PHONE)
    pickup = call("book_pickup", order="A-1", day="Monday")
    run = tenant.play(pickup, pickup)
    [approval] = tenant.api.asked(run)
    subject, link = mailbox.take()
    assert subject == "Outcome unknown: book_pickup may already have happened"
    page.goto(link)
    expect(page.get_by_role("heading", level=1)).to_have_text(subject)
    expect(page.get_by_role("button")).to_have_text(["It happened", "It did not happen", "Run it again"])
    expect(page.locator(".suggested")).to_have_count(0)
    assert_usable(page)

    button(page, "Run it again").click()
    button(page, "Confirm: Run it again").click()
    expect(page.get_by_label("I have checked")).to_be_focused()
    assert_usable(page)
    assert tenant.api.get(f"/v1/approvals/{approval['id']}").json()["votes"] == []

    page.get_by_role("link", name="Go back").click()
    page.get_by_label("Your message").fill("Booking 77")
    button(page, "It happened").click()
    page.get_by_label("I have checked").check()
    button(page, "Confirm: It happened").click()
    for _ in range(2):
        expect(page.get_by_role("heading", level=1)).to_have_text("It happened")
        expect(page.locator("main")).not_to_contain_text("Not recorded")
        page.reload()

    subject, link = mailbox.take()
    assert subject == "Repeated write: book_pickup may happen twice"
    page.goto(link)
    expect(page.get_by_role("heading", level=1)).to_have_text(subject)
    expect(page.get_by_role("button")).to_have_text(["Give a result instead", "Don't run it again", "Run it again"])
    expect(page.locator(".suggested")).to_have_count(0)
    button(page, "Run it again").click()
    expect(page.get_by_role("status")).to_contain_text("asks to repeat an earlier call")
    button(page, "Confirm: Run it again").click()
    expect(page.get_by_label("I have checked")).to_be_focused()
    [repeat] = tenant.api.asked(run)
    assert (repeat["kind"], repeat["votes"]) == ("repeated_write", [])

    page.get_by_role("link", name="Go back").click()
    button(page, "Don't run it again").click()
    page.get_by_label("I have checked").check()
    button(page, "Confirm: Don't run it again").click()
    output = tenant.api.ended(run)["output"]
    assert "Booking 77" in output and "a person rejected the repeat" in output
