"""The examples in the pages on configuration, tools and plugins."""

import re

from perdure.capabilities.check import check
from tests.capabilities.projects import CONTEXT, checked, write
from tests.support.environment import REPOSITORY


def examples(page, language):
    text = (REPOSITORY / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


async def test_the_first_config_loads_the_first_tools(tmp_path):
    files = {
        "perdure.yaml": examples("configuration.md", "yaml")[0],
        "plugins/shop.py": examples("tools.md", "python")[0],
    }
    write(tmp_path, files)
    report = await check(tmp_path / "perdure.yaml")
    assert report.ok, report.problems
    assert report.catalog.tools["shop.refund"].summarize({"order": "A-1", "amount": 5}, CONTEXT) == "Refund 5.00 on A-1"


async def test_the_plugins_load(tmp_path):
    files = {
        "reports/plugin.yaml": examples("plugins.md", "yaml")[-1],
        "reports/sums.py": "@tool\ndef total(): ...",
        "code.py": "\n".join(examples("plugins.md", "python")),
    }
    write(tmp_path, files)
    report = await checked(tmp_path, {"a": {"tools": ["reports", "travel", "network"]}}, plugins=["reports", "code.py"])
    assert report.ok, report.problems
    assert list(report.catalog.agents["a"].tools) == [
        "total",
        "review",
        "weather",
        "advise",
        "booker",
        "ping",
        "diagnose",
    ]
