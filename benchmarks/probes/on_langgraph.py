"""LangGraph, checkpointing each step to Postgres before the next."""

import contextlib
import uuid

from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from benchmarks import graphs, meters, workload


@contextlib.asynccontextmanager
async def prepared_pool(url):
    settings = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    async with AsyncConnectionPool(url, min_size=20, kwargs=settings, open=False) as pool:
        await pool.wait()
        await AsyncPostgresSaver(pool).setup()
        yield pool


async def w(url, runs):
    async with prepared_pool(url) as pool:

        async def one():
            # A saver does one thing at a time, so sharing one would hold LangGraph back.
            graph = graphs.w.copy({"checkpointer": AsyncPostgresSaver(pool)})
            thread = {"configurable": {"thread_id": str(uuid.uuid4())}}
            state = await graph.ainvoke({"messages": [("user", workload.QUESTION)]}, thread, durability="sync")
            workload.expect(state["messages"][-1].content, workload.ANSWER)

        return await meters.drive(one, url, runs)
