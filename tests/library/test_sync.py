"""The sync methods, and a process's way out."""

import asyncio
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from perdure import Agent, tool
from perdure.db.tables.workers import workers
from tests.library.support import REFUND, on_sqlite
from tests.support.engine import results_of
from tests.support.environment import REPOSITORY
from tests.support.scripts import call, script

NEVER_CLOSES = """
import asyncio, sys, perdure
assert not {"pydantic", "sqlalchemy"} & sys.modules.keys()
from tests.support.scripts import model

agent = perdure.Agent(model)
print(asyncio.run(agent.run("one")).output, asyncio.run(agent.run("two")).output, agent.run_sync("three").output)
assert not {"langchain_core", "langgraph", "langsmith", "litellm", "psycopg"} & sys.modules.keys()

import threading
from tests.support.scripts import call, script

@perdure.tool
def refund() -> str:
    "Refund it."
    return "Refunded."

importers = set()

def note_importer(event, args):
    if event == "import" and args[0] in ("langgraph.pregel", "langsmith", "psycopg", "psycopg_pool"):
        importers.add(threading.current_thread().name)

sys.addaudithook(note_importer)
gated = perdure.Agent(model, name="gated", tools=[refund], approvals={"refund": True})
assert gated.run_sync(script(call("refund"))).status == "waiting"
assert importers and not importers & {"MainThread", "perdure-loop"}, importers
"""


def test_another_thread_cancels(database_url):
    reached = threading.Event()

    async def never_answers(messages, tools):
        reached.set()
        await asyncio.Future()

    with Agent(never_answers, database_url=database_url) as agent, ThreadPoolExecutor() as pool:
        running = pool.submit(agent.run_sync, "hi", session_id="s")
        assert reached.wait(30)
        assert agent.cancel_sync(session_id="s").status == running.result(30).status == "cancelled"


@on_sqlite
async def test_they_work_inside_a_running_loop(agents, paid):
    agent = agents()
    run = agent.run_sync(REFUND)
    assert agent.resume_sync(run.id, {run.approvals[0].id: True}).output == "Refunded."
    assert (len(paid), [thread.name for thread in threading.enumerate()].count("perdure-loop")) == (1, 1)


@on_sqlite
async def test_they_work_while_they_block_the_loop_that_has_the_agent_open(agents):
    async with agents() as agent:
        run = await agent.run(REFUND)
        assert agent.resume_sync(run.id, {run.approvals[0].id: True}, timeout=30).output == "Refunded."


@on_sqlite
async def test_one_that_would_block_its_own_loop_says_so(agents):
    @tool
    async def ask() -> str:
        """Ask again."""
        return agent.run_sync("inner").output

    agent = agents(tools=[ask], approvals=None)
    assert "await the async method" in results_of(agent.run_sync(script(call("ask"))))[0]


async def test_a_process_that_never_closes_its_agent_exits_cleanly(database):
    """It also loads LangGraph only when a run first pauses, and not on the event loop."""
    environment = os.environ | {"PERDURE_DATABASE_URL": database.settings.database_url}
    command = [sys.executable, "-W", "error::ResourceWarning", "-c", NEVER_CLOSES]
    done = await asyncio.to_thread(
        subprocess.run, command, cwd=REPOSITORY, env=environment, capture_output=True, text=True, timeout=90
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "one two three\n", "")
    assert await database.all(workers.select()) == []
