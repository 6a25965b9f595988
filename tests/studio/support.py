"""A server with Studio, and a tenant of it for each test."""

import asyncio
import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import yaml
from playwright.sync_api import expect

from perdure.db.database import Database
from perdure.memory import store as memories
from perdure.memory.records import new_memory
from perdure.settings import load_settings
from perdure.tenants.keys import create_key
from tests.support.client import Client, body_of
from tests.support.deployment import SHOP, SHOP_AGENT
from tests.support.environment import REPOSITORY
from tests.support.scripts import call, script

DESK = REPOSITORY / "examples/demo/desk"
DESKTOP, PHONE = {"width": 1360, "height": 860}, {"width": 390, "height": 844}
AXE = REPOSITORY / "node_modules/axe-core/axe.min.js"

_SERIOUS_FINDINGS = """async () => {
    const { violations } = await axe.run({ resultTypes: ["violations"], preload: false });
    return violations
        .filter(({ impact }) => impact === "serious" || impact === "critical")
        .flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html.slice(0, 200)} ${node.failureSummary}`));
}"""
OPERATOR_KEY = "0123456789abcdef" * 2

_BANK = '''
from perdure import agent_skill, tool


@agent_skill(description="Checks the books.")
class Auditor:
    pass


@tool
def pay(account: int, memo: str, amount: float = 1) -> str:
    """Pay an account."""
    return f"paid {amount:g} to {account} for {memo!a}"


@tool(effect="read")
async def echo(text: str) -> str:
    """Say it back."""
    return text
'''
_TRAVEL_AGENTS = {
    "agency": {
        "model": "python/travel:model",
        "tools": ["book_room", "send_card", "think", "draw"],
        "approvals": {"think": {"when": "args.seconds == 0.0", "expires_in": "1s"}, "send_card": True},
    },
    "trip": {"workflow": "travel:trip", "tools": ["book_room", "send_card"]},
    "triage": {"graph": "travel:triage", "effects": {"read_mail": "read"}},
}
_numbers = itertools.count()


def configure(deployment, **more):
    """The demo's desk, `clerk`, which plays scripts, and the agents of travel.py."""
    desk = yaml.safe_load((DESK / "perdure.yaml").read_text(encoding="utf-8"))
    desk["agents"]["billing"]["tools"] = ["store.refund", "wire"]
    desk["agents"]["analyst"] |= {
        "tenant_models": ["python/scripts:billing"],
        "variants": {"terse": {"system_prompt": "Be terse."}},
    }
    deployment.environment["PERDURE_OPERATOR_KEY"] = OPERATOR_KEY
    clerk = SHOP_AGENT | {
        "tools": ["shop", "pay", "echo", "auditor", "book_pickup"],
        "builtins": ["ask_human"],
        "approvals": {"refund": True, "pay": {"quorum": 2}},
    }
    plugins = [SHOP, deployment.write("bank.py", _BANK), DESK / "store.py", DESK / "scripts.py"]
    plugins.append(REPOSITORY / "tests/studio/travel.py")
    agents = desk["agents"] | {"clerk": clerk} | _TRAVEL_AGENTS
    deployment.configure(
        desk | {"plugins": list(map(str, plugins)), "skills": [str(DESK / "skills")], "agents": agents} | more
    )


class Tenant:
    """`api` is the admin `ann`, whose key is `key`."""

    def __init__(self, deployment, server):
        self.name, self.url, self.ledger = f"tenant-{next(_numbers)}", f"{server.url}/", deployment.ledger
        self._database_url = deployment.database_url
        self.key = self.transact(create_key, self.name, "ann", ["admin"])[1]
        self.api = Client(server.url, self.key)

    def transact(self, operation, *arguments):
        async def run():
            async with Database.open(load_settings(database_url=self._database_url)) as database:
                return await database.transact(operation, *arguments)

        # In a thread, because Playwright holds this one's event loop.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, run()).result()

    def propose(self, *learnings):
        lines = (json.dumps({"type": "hint", "skill": "house-tone", "learning": text}) for text in learnings)
        body_of(self.api.post("/v1/improvements/import", content="\n".join(lines)))

    def remember_summary(self, user, text):
        summary = new_memory(self.name, "summary", text, user_id=user, app_id="", at=datetime.now(UTC))
        self.transact(memories.add, self.name, [summary])

    def key_of(self, name, *roles):
        return body_of(self.api.post("/v1/keys", json={"name": name, "roles": roles}), 201)["key"]

    def decide_as(self, name, approval, decision="approve", **fields):
        headers = {"Authorization": f"Bearer {self.key_of(name, 'approver')}"}
        body = {"decision": decision, **fields}
        return body_of(self.api.post(f"/v1/approvals/{approval['id']}/decision", json=body, headers=headers))

    def play(self, *turns):
        return self.api.start(script(*turns), "clerk")

    def asks(self, tool, **arguments):
        """A run that waits on this call, and its approval."""
        run = self.play(call(tool, **arguments))
        return run, self.api.asked(run)[0]

    def refunds(self):
        return [(entry["order"], entry["amount"]) for entry in self.ledger.entries("refund", tenant=self.name)]


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def press(control):
    """Unlike a click, Playwright's key press does not wait for a control that has only just appeared to settle."""
    expect(control).to_be_enabled()
    control.press("Enter")


def go(page, name):
    page.get_by_role("link", name=name).first.click()


def assert_fits(page):
    """Nothing makes the page scroll sideways."""
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def assert_usable(page):
    """axe-core finds nothing serious in the light theme at this width, or in the dark theme on a phone, which fits."""
    if not page.evaluate("Boolean(window.axe)"):
        page.evaluate(f"() => {{ {AXE.read_text(encoding='utf-8')} }}")
    size = page.viewport_size
    for scheme, viewport in (("light", size), ("dark", PHONE)):
        page.emulate_media(color_scheme=scheme, reduced_motion="reduce")  # a colour in transition has a false contrast
        page.set_viewport_size(viewport)
        assert_fits(page)
        findings = page.evaluate(_SERIOUS_FINDINGS)
        assert findings == [], "\n".join([f"In the {scheme} theme:", *findings])
    page.emulate_media(color_scheme="light")
    page.set_viewport_size(size)
