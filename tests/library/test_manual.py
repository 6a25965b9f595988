"""The code in docs/library.md."""

import ast
import inspect
import re

from tests.support import scripts
from tests.support.environment import REPOSITORY


async def model(messages, tools):
    prompt = scripts.script(scripts.call("refund", order="A-1", amount=40), scripts.say("Refunded."))
    return await scripts.model([m | {"content": prompt} if m["role"] == "user" else m for m in messages], tools)


async def test_every_block_runs(sqlite_url, monkeypatch, capsys):
    monkeypatch.setenv("PERDURE_DATABASE_URL", sqlite_url)
    page = (REPOSITORY / "docs" / "library.md").read_text(encoding="utf-8")
    names = {"model": model}
    for block in re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        outcome = eval(compile(block, "library.md", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
        if inspect.isawaitable(outcome):
            await outcome
    shown = capsys.readouterr().out
    assert shown.startswith("Refunded.") and "needs approval: refund" in shown and "agent calls refund" in shown
