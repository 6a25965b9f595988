"""R as LangChain's docs build it: `create_agent` with `ChatOpenAI`, checkpointing each step before the next."""

import uuid

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.types import Command

from benchmarks import meters, workload
from benchmarks.probes.on_langgraph import prepared_pool


async def lookup(n: int) -> str:
    """Look up a parcel."""
    return workload.RECORD


async def redirect(n: int) -> str:
    """Send a parcel elsewhere."""
    return workload.RECORD


async def r(url, model, kinds, **size):
    chat = ChatOpenAI(model="r", base_url=model, api_key="unused")
    agent = create_agent(chat, [lookup])
    gated = create_agent(chat, [lookup, redirect], middleware=[HumanInTheLoopMiddleware({"redirect": True})])
    question = {"messages": [("user", workload.QUESTION)]}

    def new_thread(graph):
        # A saver does one thing at a time, so sharing one would hold LangGraph back.
        saved = graph.copy({"checkpointer": AsyncPostgresSaver(pool)})
        return saved, {"configurable": {"thread_id": str(uuid.uuid4())}}

    async def plain():
        graph, thread = new_thread(agent)
        state = await graph.ainvoke(question, thread, durability="sync")
        workload.expect(state["messages"][-1].content, workload.ANSWER)

    async def streamed():
        graph, thread = new_thread(agent)
        stream = graph.astream(question, thread, stream_mode="messages", durability="sync")
        workload.expect_streamed([message.content async for message, _ in stream if message.type != "tool"])

    async def approval():
        graph, thread = new_thread(gated)
        workload.expect(len((await graph.ainvoke(question, thread, durability="sync"))["__interrupt__"]), 1)
        state = await graph.ainvoke(Command(resume={"decisions": [{"type": "approve"}]}), thread, durability="sync")
        workload.expect(state["messages"][-1].content, workload.ANSWER)

    async with prepared_pool(url) as pool:
        return await meters.drive_each([plain, streamed, approval], kinds, url, **size)
