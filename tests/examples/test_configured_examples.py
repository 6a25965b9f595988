"""The examples that are a config file."""

import os
import shutil
import subprocess
import sys

import pytest

from perdure import Agent
from tests.support.environment import REPOSITORY
from tests.support.provider import Call, ScriptedProvider, Turn


def test_three_agents_turn_a_database_into_a_report(tmp_path, sqlite_url):
    for folder in ("examples/data_report", "plugins/sql-query"):
        shutil.copytree(REPOSITORY / folder, tmp_path / folder, ignore=shutil.ignore_patterns("out", "*.db"))
    project = tmp_path / "examples" / "data_report"
    environment = os.environ | {"MODEL": "", "PERDURE_DATABASE_URL": sqlite_url}

    def python(*arguments):
        done = subprocess.run(
            [sys.executable, *arguments], cwd=project, env=environment, capture_output=True, text=True, timeout=90
        )
        assert done.returncode == 0, done.stderr
        return done

    python("make_database.py")
    done = python("-m", "perdure.cli", "run", "--config", "agentji.yaml", "--prompt", "Report.", "--output-dir", "out")
    assert "| West | 5,100 |\n| North | 4,600 |\n| South | 800 |" in (project / "out" / "report.md").read_text()
    assert "models are scripted" in done.stderr


@pytest.fixture
def keyless_provider():
    with ScriptedProvider(api_key=None) as provider:
        yield provider


async def test_a_local_model_needs_no_key_and_reaches_an_mcp_server(keyless_provider, sqlite_url, monkeypatch):
    monkeypatch.setenv("LOCAL_URL", keyless_provider.url)
    monkeypatch.delenv("LOCAL_MODEL", raising=False)
    prompt = keyless_provider.script(Turn(calls=[Call("get_current_time", {"timezone": "Asia/Tokyo"})]), "It is late.")
    async with Agent.from_config(REPOSITORY / "examples/local_model/perdure.yaml", database_url=sqlite_url) as agent:
        run = await agent.run(prompt)
    asked = keyless_provider.requests_for(prompt)[-1]
    assert (run.output, asked.body["model"], keyless_provider.refusals) == ("It is late.", "qwen3:4b", [])
    assert "+09:00" in asked.tool_results[0]
