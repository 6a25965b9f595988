"""Keywords, config files and the builder."""

import functools
import json

import pytest

import perdure
from perdure import Agent, ConfigError, Vendor, agent_subagent, agent_tool, plugin
from tests.library.support import REFUND, on_sqlite
from tests.support import scripts
from tests.support.engine import results_of
from tests.support.scripts import call, calls, script, transcript

TOOL_FILE = "from perdure import tool\n@tool\ndef stock() -> int:\n    'Count.'\n    return 3\n"


@plugin(id="travel")
class Travel:
    @agent_tool
    def weather(self) -> str:
        """The weather."""
        return "rain"

    @agent_tool
    def book(self) -> str:
        """Book a room."""
        return "booked"


@agent_subagent(description="Checks things.")
class Checker:
    pass


async def shown_to(agent):
    sent = json.loads((await agent.run(script(transcript()))).output)
    return {tool["function"]["name"] for tool in sent["tools"]}, sent["messages"][0]["content"]


async def is_large(arguments, *, ctx):
    return arguments["amount"] > ctx.metadata["limit"]


@on_sqlite
@pytest.mark.parametrize(
    "gate",
    [
        lambda arguments, limit=100: arguments["amount"] > limit,
        {"when": lambda arguments, context: arguments["amount"] > context.metadata["limit"]},
        functools.partial(is_large),
    ],
)
async def test_a_predicate_decides_which_calls_wait(agents, paid, gate):
    both = script(calls(call("refund", order="A", amount=5), call("refund", order="B", amount=500)))
    run = await agents(approvals={"refund": gate}).run(both, metadata={"limit": 100})
    assert (paid, [approval.gates[0].when for approval in run.approvals]) == ([("A", 5)], ["python:agent.refund"])


@on_sqlite
async def test_an_executor_sits_behind_the_gate(agents):
    ran = []
    schema = {"name": "refund", "parameters": {"type": "object", "properties": {"order": {"type": "string"}}}}
    agent = agents(tools=[schema], tool_executor=lambda name, arguments: ran.append((name, arguments)))
    run = await agent.run(REFUND)
    assert ran == []
    await agent.resume(run.id, {run.approvals[0].id: True})
    assert ran == [("refund", {"order": "A-1"})]


@on_sqlite
async def test_names_pick_from_plugins(agents, refund):
    assert (await shown_to(agents(plugins=[Travel])))[0] == {"refund", "weather", "book"}
    picky = agents(name="picky", plugins=[Travel], tools=[refund, "weather"], agents=[Checker])
    assert (await shown_to(picky))[0] == {"refund", "weather", "checker"}


@on_sqlite
async def test_a_sub_agent_has_its_own_tools_and_its_parents_gates(agents, refund, paid, tmp_path):
    (tmp_path / "shop.py").write_text(TOOL_FILE)
    shared = [Travel, tmp_path / "shop.py"]
    agent = agents(tools=[], plugins=shared, agents={"billing": {"tools": [refund], "plugins": shared}})
    assert (await shown_to(agent))[0] == {"call_agent", "weather", "book", "stock"}
    run = await agent.run(script(call("call_agent", agent="billing", prompt=REFUND)))
    assert ([approval.agent for approval in await agent.approvals()], paid) == (["billing"], [])
    assert results_of(await agent.resume(run.id, {run.approvals[0].id: True})) == ["Refunded."]


async def test_a_config_file_gives_the_agent(sqlite_url, tmp_path):
    (tmp_path / "shop.py").write_text(TOOL_FILE + "from tests.support.scripts import model")
    config = tmp_path / "perdure.yaml"
    config.write_text(
        "plugins: [shop.py]\nagents: {a: {model: 'python/shop:model'}, b: {model: 'python/shop:model', tools: [stock]}}"
    )
    assert Agent.from_config(config).name == "a"
    async with Agent.from_config(config, "b", database_url=sqlite_url) as agent:
        assert results_of(await agent.run(script(call("stock")))) == ["3"]
    with pytest.raises(ConfigError, match="no agent 'c'"):
        Agent.from_config(config, "c")


async def test_the_builder_brings_every_kind_of_capability(sqlite_url, tmp_path, refund):
    (tmp_path / "plugins").mkdir()
    (tmp_path / "plugins" / "shop.py").write_text(TOOL_FILE)
    (tmp_path / "skills" / "tone").mkdir(parents=True)
    (tmp_path / "skills" / "tone" / "SKILL.md").write_text("---\nname: tone\ndescription: Tone.\n---\nBe kind.")
    builder = (
        Agent.builder()
        .with_default_model(scripts.model)
        .with_database(sqlite_url)
        .with_system_prompt("You help.")
        .with_tool(refund)
        .with_plugin(Travel)
        .with_directory(tmp_path / "plugins")
        .with_skill_dir(tmp_path / "skills")
        .with_skill("advise", description="Advises.", tools=["travel.weather"])
        .with_subagent(Checker)
        .with_subagent("billing", description="Bills.")
        .with_interrupt_on("book")
        .with_interrupt_on("refund", quorum=2)
    )
    async with builder.build() as agent:
        tools, prompt = await shown_to(agent)
        run = await agent.run(script(calls(call("book"), call("refund", order="A"))))
    assert tools == {"refund", "weather", "book", "stock", "advise", "checker", "call_agent"}
    assert prompt.startswith("You help.") and "Be kind." in prompt
    assert [(approval.tool, approval.gates[0].quorum) for approval in run.approvals] == [("book", 1), ("refund", 2)]


async def test_the_builder_and_the_keywords_make_one_definition(sqlite_url, refund):
    built = Agent.builder().with_model(scripts.model).with_tool(refund).with_interrupt_on({"refund": True})
    options = {"max_iterations": 3, "database_url": sqlite_url}
    async with (
        built.with_guard("redact_pii").with_options(**options).build() as one,
        Agent(scripts.model, "", [refund], ["refund"], guards=["redact_pii"], **options) as other,
    ):
        assert (await one.run("hi")).version == (await other.run("hi")).version


async def test_plugins_are_installed_in_the_given_marketplace(sqlite_url):
    class Store(list):
        async def install(self, plugin):
            self.append(plugin)

        async def current(self):
            return self

        async def versions(self, plugin_id):
            return [plugin for plugin in self if plugin.id == plugin_id]

    builder = Agent.builder().with_model(scripts.model).with_database(sqlite_url).with_plugin(Travel)
    async with builder.with_marketplace(store := Store()).build():
        assert [plugin.id for plugin in store] == ["travel"]


def test_every_public_name_can_be_imported():
    assert [getattr(perdure, name).__name__ for name in perdure.__all__] == perdure.__all__


def test_a_vendor_and_its_key_become_a_provider():
    declared = Agent.builder().with_model(Vendor.OLLAMA, "qwen3:4b", api_key="k").build()._definition
    assert (declared.spec.model, declared.shared) == ("ollama/qwen3:4b", {"providers": {"ollama": {"api_key": "k"}}})


@on_sqlite
@pytest.mark.parametrize(
    ("keywords", "fault"),
    [
        ({"max_iteration": 3}, "did you mean 'max_iterations'"),
        ({"approvals": {"refnud": True}}, "did you mean 'refund'"),
        ({"approvals": {"refund": lambda: True}}, "a predicate takes"),
        ({"model": None}, "model: is required"),
        ({"model": 5}, "not a function"),
        ({"tools": [{"name": "refund"}]}, "tool_executor"),
        ({"tenant": "a/b"}, "The tenant"),
        ({"concurrency": 0}, "concurrency"),
        ({"plugins": ["absent.py"]}, "absent.py"),
        ({"agents": [Agent(scripts.model)]}, "a name= of its own"),
        ({"marketplace": "db"}, "marketplace"),
        ({"listeners": ["print"]}, "listeners"),
    ],
)
async def test_a_bad_definition_names_its_fault(agents, keywords, fault):
    with pytest.raises(ConfigError, match=fault):
        await agents(**keywords).run("hi")
