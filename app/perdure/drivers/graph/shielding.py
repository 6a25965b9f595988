"""Keeps a commit going when LangGraph cancels the task that asked for it."""

import asyncio
from collections.abc import Awaitable


async def shielded(commit: Awaitable[None]) -> None:
    """If the caller has gone, asyncio would log the commit's error as unread. The recorder raises it again anyway."""
    task = asyncio.ensure_future(commit)
    task.add_done_callback(lambda _: task.cancelled() or task.exception())
    await asyncio.shield(task)
