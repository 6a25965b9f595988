"""The agent's tools. Their hints and docstrings are what the model is told about them."""

import json
import re
from typing import Any

from perdure import ToolContext, ToolError, tool

ORDERS = {"A-1": {"item": "kettle", "paid": 25.0}, "A-2": {"item": "toaster", "paid": 40.0}}


@tool(effect="read")
def lookup(order: str) -> dict[str, Any]:
    """Look up an order.

    Args:
        order: The order's id, such as A-1.
    """
    if order not in ORDERS:
        raise ToolError(f"There is no order {order}. The orders are {', '.join(ORDERS)}.")
    return {"order": order, **ORDERS[order]}


@tool  # a write: if a crash cuts it off, it runs again only when a person says so
def refund(order: str, amount: float, ctx: ToolContext) -> str:
    """Pay money back to the customer.

    Args:
        order: The order's id.
        amount: How much, in dollars.
    """
    # Call your payment service here, and give it ctx.idempotency_key.
    return f"Refunded ${amount:.2f} for order {order}."


async def stand_in(messages: list[dict[str, Any]], tools: list[dict[str, Any]]) -> dict[str, Any]:
    """Plays the model: looks up the order that you name, refunds it, and reports. A real model replaces it."""
    last = messages[-1]
    if last["role"] == "user":
        if order := re.search(r"\b[A-Z]-\d+\b", str(last["content"]).upper()):
            return _call("lookup", order=order[0])
        return {"role": "assistant", "content": "I am a stand-in for a model. Try: Refund order A-1"}
    if last["content"].startswith("{"):
        found = json.loads(last["content"])
        if "order" in found and "paid" in found:
            return _call("refund", order=found["order"], amount=found["paid"])
    return {"role": "assistant", "content": last["content"]}


def _call(name: str, **arguments: object) -> dict[str, Any]:
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"role": "assistant", "content": None, "tool_calls": [{"type": "function", "function": function}]}
