"""The manual's links, and the code on the pages that no feature's own tests run."""

import re
import types

import pytest

import perdure
from perdure.settings import Settings
from tests.support import scripts
from tests.support.environment import REPOSITORY

PAGES = [REPOSITORY / "README.md", REPOSITORY / "examples" / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def read(path):
    return (REPOSITORY / path).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", read(page), re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", read(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```|`[^`\n]*`(?!\])", "", read(page), flags=re.DOTALL | re.MULTILINE)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[2:] if f"(docs/{page.name}" not in read("README.md")] == []


def test_every_setting_is_documented():
    manual = "".join(map(read, PAGES))
    assert [name for name in Settings.model_fields if f"PERDURE_{name.upper()}" not in manual] == []


def test_the_readmes_program(sqlite_url, monkeypatch):
    async def model(messages, tools):
        script = scripts.script(scripts.call("refund", order="A-1", amount=40))
        return await scripts.model([{"role": "user", "content": script}, *messages[1:]], tools)

    monkeypatch.setenv("PERDURE_DATABASE_URL", sqlite_url)
    names = {"model": model}
    exec(blocks("README.md", "python")[0].replace('"openai/gpt-4o"', "model"), names)
    names["agent"].close_sync()
    assert "Paid 40.0 on A-1" in names["run"].output


async def test_the_graph_of_its_page(sqlite_url):
    flows = types.ModuleType("flows")
    exec(blocks("docs/graphs.md", "python")[0], vars(flows))
    writer = {"writer": {"model": scripts.model}}
    async with perdure.Agent(graph=flows.onboarding, agents=writer, database_url=sqlite_url) as agent:
        run = await agent.run("Ada")
        run = await agent.resume(run.id, {run.approvals[0].id: {"decision": "respond", "message": "pro"}})
    assert run.output == "Welcome Ada to the pro plan."
