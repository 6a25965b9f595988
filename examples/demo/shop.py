"""The demo's one tool, and a scripted model for when there is no real one."""

import json
import os
import re
import tempfile
from pathlib import Path
from typing import Any

from perdure import ToolContext, tool

# Not beside this file: Docker Compose mounts its folder read-only.
PAYMENTS = Path(os.environ.get("DEMO_PAYMENTS") or Path(tempfile.gettempdir(), "perdure-demo-payments.jsonl"))


@tool
def refund(order: str, amount: float, ctx: ToolContext) -> str:
    """Refund an order.

    Args:
        order: The order's id.
        amount: How much to pay back.
    """
    # Every call adds a line, with no check for repeats, so a second payment would show.
    payment = {"order": order, "amount": amount, "pid": os.getpid(), "idempotency_key": ctx.idempotency_key}
    with PAYMENTS.open("a", encoding="utf-8") as payments:
        payments.write(json.dumps(payment) + "\n")
    return f"Refunded ${amount:.2f} for order {order}."


async def scripted(messages: list[dict[str, Any]], tools: list[dict[str, Any]]) -> dict[str, Any]:
    """Asks for the refund that the user names, then repeats the tool's result."""
    last = messages[-1]
    if last["role"] == "tool":
        return {"role": "assistant", "content": last["content"]}
    if not (asked := re.search(r"order ([\w-]+) for \$?(\d+(?:\.\d+)?)", str(last["content"]), re.IGNORECASE)):
        return {"role": "assistant", "content": "I am a scripted model. Try: Refund order A-1 for 25 dollars."}
    function = {"name": "refund", "arguments": json.dumps({"order": asked[1], "amount": float(asked[2])})}
    return {"role": "assistant", "content": None, "tool_calls": [{"type": "function", "function": function}]}
