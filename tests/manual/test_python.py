"""Every Python block runs. A page's blocks share their names, and its test then uses what they define."""

import ast
import asyncio
import contextlib
import dataclasses
import inspect
import io
import json
import os
import sys
import types
from datetime import UTC, datetime

import pytest
from pydantic import BaseModel
from standardwebhooks import Webhook

import perdure
from perdure import Agent, Ask, Deny, ToolContext, tool
from perdure.testing import ScriptedModel, call
from tests.api.support import Api, on_sqlite
from tests.manual.pages import PAGES, README, doc
from tests.protocols.support import listening
from tests.support.programs import require_program
from tests.tools.projects import CONTEXT, checked, use, write

WALKED_THROUGH = {"docs/start/tutorial.md"}
TESTED = set()


def python_blocks(page):
    return {(str(page), block.line) for block in page.blocks if block.language == "python"}


def runs(page):
    """Marks the test of a page, and hands it that page."""
    TESTED.update(python_blocks(page))
    return pytest.mark.parametrize("page", [page], ids=str)


@pytest.fixture(autouse=True)
def _offline(sqlite_url, perdure_offline, monkeypatch, tmp_path):
    monkeypatch.setenv("PERDURE_DATABASE_URL", sqlite_url)
    monkeypatch.chdir(tmp_path)


async def execute(page, /, *, swap=None, **given):
    """Run the blocks in order. `given` are the names that they assume, and `model` replaces any provider's model."""
    module = types.ModuleType(page.path.stem)
    names = vars(module)
    names |= {"Agent": Agent, "ToolContext": ToolContext, "tool": tool, **given}
    for block in page.blocks:
        if block.language == "python":
            code = "\n" * block.line + block.code  # so that a traceback has the page's line numbers
            for old, new in {'"openai/gpt-4o"': "model", **(swap or {})}.items():
                code = code.replace(old, new)
            outcome = eval(compile(code, page.path, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
            if inspect.isawaitable(outcome):
                await outcome
    return module


async def refunder(messages, tools):
    if messages[-1]["role"] == "tool":
        return {"content": messages[-1]["content"]}
    return {"tool_calls": [{"function": {"name": "refund", "arguments": {"order": "A-1", "amount": 40}}}]}


@tool
def refund(order: str, amount: float) -> str:
    """Pay money back."""
    return "Paid."


def test_every_python_block_has_a_test():
    pages = [page for page in PAGES if str(page) not in WALKED_THROUGH]
    assert {place for page in pages for place in python_blocks(page)} - TESTED == set()


@runs(README)
async def test_the_readme(page):
    shown = await execute(page, model=refunder)
    shown.agent.close_sync()
    assert shown.run.output == "Paid 40.0 on A-1"
    async with shown.returns as returns:
        run = await returns.start({"id": "A-2", "amount": 5})
        await returns.signal(run.id, "parcel_arrived")
        run = await returns.wait(run.id)
        assert (await returns.resume(run.id, decisions={run.approvals[0].id: True})).output == "Paid 5.0 on A-2"


@runs(doc("workflows"))
async def test_workflows(page):
    shown = await execute(page)
    assert shown.run.output == {"paid": True, "receipt": "Paid 40 to Acme"}
    await shown.agent.close()
    invoice, tools = {"supplier": "Acme", "amount": 5000, "due": "2001-01-01"}, [shown.reserve, shown.pay]
    async with Agent(workflow=shown.pay_and_report, tools=tools, approvals={"pay": True}) as agent:
        run = await agent.run(invoice)
        edit = perdure.Decision(decision="edit", arguments={"supplier": "Acme", "amount": 4000})
        assert (await agent.resume(run.id, decisions={run.approvals[0].id: edit})).output == "Book 4000"
    async with Agent(workflow=shown.is_overdue) as agent:
        assert (await agent.run(invoice)).output is True
    async with Agent(workflow=shown.pay_all, tools=tools, approvals={"pay": True}) as agent:
        run = await agent.run({"invoices": [{"supplier": name, "amount": 1} for name in "AB"]})
        assert len(run.approvals) == 2
    async with Agent(workflow=shown.pay_invoice_checked, tools=tools) as agent:
        assert [approval.kind for approval in (await agent.run(invoice)).approvals] == ["input"]


@runs(doc("library"))
async def test_library(page, capsys):
    await execute(page, model=refunder)
    printed = capsys.readouterr().out
    assert printed.startswith("Paid 40.0 on A-1")
    assert "needs approval: refund" in printed and "agent calls refund" in printed


@runs(doc("frameworks"))
async def test_frameworks(page):
    from langchain_core.language_models import FakeListChatModel

    swap = {'Agent("openai:gpt-4o"': 'Agent("test"', '"openai:gpt-4o"': "chat"}
    shown = await execute(page, swap=swap, chat=FakeListChatModel(responses=["Hello."]))
    assert "Paid 0." in shown.run.output
    assert list(shown.langchain_clerk.nodes["tools"].bound.tools_by_name) == ["wire"]
    assert shown.reserve(5) == "Reserved 5 with the key none."


@runs(doc("migrating"))
async def test_migrating(page):
    assert perdure.Vendor.DEEPSEEK.model("deepseek-chat") == "deepseek/deepseek-chat"
    shown = await execute(page, model=refunder, swap={'Vendor.DEEPSEEK, "deepseek-chat"': "model"})
    assert "Paid 40.0 on A-1" in shown.run.output


@runs(doc("tools", "Tools"))
async def test_tools(page):
    shown = await execute(page)
    async with Agent(refunder, tools=[shown.lookup, shown.refund]) as agent:
        assert json.loads((await agent.run("Refund A-1")).output)["paid"] == 40
    assert shown.lookup("A-1") == "A-1: delivered"


class Unreliable:
    """An outside system that acts on its first request and then loses the answer."""

    def __init__(self, error):
        self._error, self.requests, self.done = error, 0, {}

    def _act(self, key):
        self.requests += 1
        receipt = self.done.setdefault(key, f"receipt {len(self.done) + 1}")
        if self.requests == 1:
            raise self._error
        return receipt

    def refund(self, order, amount, idempotency_key):
        return self._act(idempotency_key)

    def ship(self, order, reference, timeout):
        return self._act(reference)

    def find(self, reference):
        return self.done.get(reference)


@runs(doc("tools", "Make a tool safe to retry"))
async def test_safe_tools(page):
    payments, warehouse = Unreliable(ConnectionResetError), Unreliable(TimeoutError)
    shown = await execute(page, payments=payments, warehouse=warehouse)
    model = ScriptedModel([call("refund", order="A-1", amount=40), call("ship", order="A-2")], "Done.")
    async with Agent(model, tools=[shown.refund, shown.ship]) as agent:
        assert (await agent.run("Swap A-1 for A-2")).status == "completed"
    assert model.requests[-1].results == ["receipt 1", "receipt 1"]
    assert (payments.requests, len(payments.done), warehouse.requests) == (2, 1, 1)


@runs(doc("plugins"))
async def test_plugins(page, tmp_path):
    write(tmp_path, {"code.py": "\n".join(page.code("python"))})
    report = await checked(tmp_path, {"a": {"tools": ["travel", "network"]}}, plugins=["code.py"])
    assert report.ok, report.problems
    assert list(report.catalog.agents["a"].tools) == ["weather", "advise", "booker", "ping", "diagnose"]
    assert await use(report.catalog.tools["travel.weather"], city="Oslo") == "Sunny in Oslo"


@runs(doc("graphs"))
async def test_graphs(page):
    shown = await execute(page)
    writer = {"model": ScriptedModel(lambda request: request.messages[-1]["content"])}
    async with Agent(graph=shown.onboarding, agents={"writer": writer}) as agent:
        run = await agent.run("Ada")
        run = await agent.resume(run.id, {run.approvals[0].id: {"decision": "respond", "message": "pro"}})
    assert run.output == "Welcome Ada to the pro plan."


@runs(doc("testing"))
async def test_testing(page, perdure_clock):
    shown = await execute(page, refund=refund)
    await shown.test_an_unanswered_approval_expires(perdure_clock)
    await shown.test_an_order_is_paid_once()


@runs(doc("rollback"))
async def test_rollback(page):
    assert (await execute(page)).held == {}


@runs(doc("models", "Functions"))
async def test_models(page):
    @tool(effect="read")
    def lookup(order: str) -> str:
        """Look an order up."""
        return "delivered"

    async with Agent((await execute(page)).clerk, tools=[lookup]) as agent:
        assert (await agent.run("Where is it?")).output == "The order is delivered."


@runs(doc("models", "Structured output"))
async def test_output(page):
    class Order(BaseModel):
        quantity: int

    model = ScriptedModel({"quantity": 12}, {"quantity": 10})
    shown = await execute(page, model=model, Order=Order)
    await shown.agent.close()
    assert shown.order == Order(quantity=10) and "we have only 10" in model.requests[-1].messages[-1]["content"]


@runs(doc("models", "Long conversations"))
async def test_context(page):
    model = ScriptedModel(*(call("missing", turn=turn) for turn in range(4)), "Done.")
    async with (await execute(page, model=model)).agent as agent:
        await agent.run("Go")
    results = [message["content"] for message in model.requests[-1].messages if message["role"] == "tool"]
    assert [result == "(old)" for result in results] == [True, False, False, False]


@runs(doc("guards"))
async def test_guards(page):
    careful = (await execute(page)).Careful()
    assert isinstance(careful.on_answer("Try Globex.", CONTEXT), Deny)
    assert isinstance(careful.before_call("refund", {"amount": 501}, CONTEXT), Ask)
    async with Agent(ScriptedModel(call("refund", order="A-1", amount=501)), tools=[refund], guards=[careful]) as agent:
        assert "A large amount." in (await agent.run("Refund A-1")).approvals[0].reason


@runs(doc("identity"))
async def test_identity(page):
    shown = await execute(page, crm=types.SimpleNamespace(find=lambda email, token: {email: token}))
    context = dataclasses.replace(CONTEXT, secrets={"crm_token": "t"})
    assert shown.customer("ann@example.com", context) == {"ann@example.com": "t"}


@runs(doc("notifications"))
async def test_notifications(page):
    secret, body, now = "whsec_" + "QUJD" * 11, page.code("json")[0], datetime.now(UTC)
    signature = Webhook(secret).sign("1", now, body)
    headers = {"webhook-id": "1", "webhook-timestamp": str(int(now.timestamp())), "webhook-signature": signature}
    assert (await execute(page, secret=secret, body=body, headers=headers)).event["type"] == "run.completed"


@on_sqlite
@runs(doc("openai"))
async def test_openai(page, engines, capsys, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    api = Api(await engines.start(others={"support": {}}))
    async with listening(api) as url:
        swap = {"http://127.0.0.1:8000": url, "pdk_...": (await api.client()).secret}
        shown = await asyncio.to_thread(asyncio.run, execute(page, swap=swap))  # its client blocks
        shown.client.close()
    assert capsys.readouterr().out.startswith("Where is order A-1? run_")


@runs(doc("waiting", "Schedules"))
async def test_schedules(page):
    for_ever = {"await asyncio.Event().wait()": "pass"}
    assert (await execute(page, model=ScriptedModel(), swap=for_ever)).schedule.next_at.minute == 30


@runs(doc("memory", "Your own parts"))
async def test_memory(page):
    """Its blocks are outlines, so they are held against the protocols."""
    shown = await execute(page)
    for name, method in inspect.getmembers(perdure.MemoryStore, inspect.iscoroutinefunction):
        assert list(inspect.signature(getattr(shown.Store, name)).parameters) == list(
            inspect.signature(method).parameters
        )
    assert ["self", *inspect.signature(shown.extract).parameters] == list(
        inspect.signature(perdure.FactExtractor.__call__).parameters
    )


@runs(doc("memory", "Improvement"))
async def test_improvement(page, tmp_path):
    own = {}
    exec(page.code("python")[-1], own)
    write(tmp_path, {"sql/SKILL.md": "---\nname: sql\ndescription: Writes SQL.\n---\nWrite SQL."})
    options = {"skills": [tmp_path / "sql"], "improvement": {"enabled": True, "extractor": own["extract"]}}
    async with Agent(ScriptedModel("Noted."), **options) as agent:
        await agent.run("Our year starts in April.", user_id="ann", session_id="s1")
        await execute(page, agent=agent)
        assert [each.learning for each in await agent.improvements.list("accepted")] == [
            "The fiscal year starts in April."
        ]


@runs(doc("plugins", "The marketplace"))
async def test_marketplace(page):
    store = (await execute(page)).store
    shop = perdure.PluginDescriptor.builder("shop").with_tool(refund).build()
    async with Agent(ScriptedModel("Hello."), plugins=[shop], marketplace=store) as agent:
        await agent.run("Hello")
    assert "shop" in [plugin.id for plugin in await store.current()]
    assert len(await store.versions("shop")) == 1


@runs(doc("skills"))
async def test_skills(page, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO('{"who": "Ada", "word": "Hello"}'))
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        await execute(page)
    assert printed.getvalue() == "Hello Ada\n"


@runs(doc("files"))
async def test_files(page, monkeypatch):
    require_program("bwrap", "bubblewrap")
    monkeypatch.setitem(sys.modules, "polite", await execute(page))
    model = ScriptedModel(call("bash", command="nice"), "Done.")
    async with Agent(model, builtins=["bash"], sandbox={"executor": "polite:Polite"}) as agent:
        assert (await agent.run("How nice are you?")).status == "completed"
    assert str(min(19, os.nice(0) + 10)) in model.requests[-1].results[0]


@runs(doc("failover"))
async def test_failover(page):
    shown = await execute(page, warehouse=types.SimpleNamespace(find=lambda order: {"A-1": "parcel 7"}.get(order)))
    assert shown.was_shipped("A-1") == perdure.Happened("parcel 7")
    assert shown.was_shipped("A-2").with_any_arguments
