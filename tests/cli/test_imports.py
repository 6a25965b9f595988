"""A command imports only the packages that it needs, since start-up is mostly imports."""

import subprocess
import sys

from tests.support.provider import ScriptedProvider

NEVER = {"litellm", "openai", "mcp", "jwt", "apprise", "alembic"}


def packages(log):
    lines = (line for line in log.splitlines() if line.startswith("import time:"))
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


def imported_by(deployment, *arguments):
    command = [sys.executable, "-X", "importtime", "-m", "perdure.cli", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, cwd=deployment.folder, env=deployment.environment)
    assert done.returncode == 0, done.stderr[-2000:]
    return packages(done.stderr)


def test_a_run_with_a_remote_model_and_a_small_command(deployment):
    with ScriptedProvider() as provider:
        deployment.configure({"providers": {"local": provider.settings}, "agents": {"clerk": {"model": "local/m"}}})
        running = imported_by(deployment, "run", "--no-input", "--prompt", "Hello")
    assert len(provider.requests) == 1 and "aiohttp" in running
    assert not running & {*NEVER, "fastapi", "uvicorn"}

    listing = imported_by(deployment, "runs", "list")
    assert "sqlalchemy" in listing
    assert not listing & {*NEVER, "fastapi", "langgraph", "langchain_core", "aiohttp", "httpx"}


def test_an_api_with_no_worker(deployment):
    deployment.configure({"agents": {"clerk": {"model": "anthropic/claude-sonnet-4-6"}}})
    serving = packages(deployment.serve(worker=False, env={"PYTHONPROFILEIMPORTTIME": "1"}).log)
    assert "fastapi" in serving
    assert not serving & {*NEVER, "langgraph", "langchain_core", "aiohttp"}
