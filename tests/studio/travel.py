"""A plugin for the tests of Runs and Chat: a workflow, a graph, writes that can be undone, and a model that fails."""

import asyncio
import base64
import os
from typing import TypedDict

from langgraph.graph import START, StateGraph

from perdure import ToolContext, flow, tool
from perdure.models.base import ModelError
from tests.support import scripts
from tests.support.ledger import FOLDER_VARIABLE, Ledger
from tests.support.waiting import async_until


def _ledger():
    return Ledger(os.environ[FOLDER_VARIABLE])


async def model(messages, tools):
    """It plays scripts. Holding `provider` makes it fail, and holding `model` makes it slow."""
    if _ledger().is_held("provider"):
        raise ModelError("The provider answered 503", retryable=True, retry_after=1)
    await async_until(lambda: not _ledger().is_held("model"), "the release of the model")
    return await scripts.model(messages, tools)


def free_room(city: str, ctx: ToolContext) -> str:
    _ledger().record("free_room", city=city, tenant=ctx.tenant)
    return "freed"


@tool(compensate=free_room)
def book_room(city: str) -> str:
    """Book a room."""
    return f"room in {city}"


@tool
def send_card(to: str) -> str:
    """Send a postcard, which can't be taken back."""
    return "sent"


@tool(effect="read")
async def think(seconds: float) -> str:
    """Take this long."""
    if seconds < 0:
        raise ValueError("time does not run backwards")
    await asyncio.sleep(seconds)
    return "thought"


@tool(effect="idempotent")
async def draw(width: int, ctx: ToolContext) -> str:
    """Write a picture. It has the same number of bytes at any width."""
    gif = bytearray(base64.b64decode("R0lGODlhAQABAIAAAAAAAP///ywAAAAAAQABAAACAUwAOw=="))
    gif[6] = width
    await ctx.workspace.write("map.gif", bytes(gif))
    return "drawn"


def pick_day():
    return "Monday"


async def trip(plan):
    day = await flow.step(pick_day)
    room = await flow.tool("book_room", city=plan["city"])
    await flow.tool("send_card", to="Gran")
    await flow.sleep(0.01)
    paid = await flow.signal("paid")
    return {"room": room, "day": day, "paid": paid}


class Mail(TypedDict, total=False):
    input: str
    output: str


def read_mail(state: Mail) -> Mail:
    return {}


def file_mail(state: Mail) -> Mail:
    return {"output": "Filed."}


triage = StateGraph(Mail).add_sequence([read_mail, file_mail]).add_edge(START, "read_mail")
