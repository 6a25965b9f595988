"""Two tools, and a stand-in for a model, so that the example needs no provider's key."""

import re

from perdure import tool


@tool(effect="read", tags=["orders"])
def lookup(order: str) -> str:
    """Find an order and say where its parcel is."""
    return f"{order} was delivered"


@tool(tags=["orders", "payments"])
def refund(order: str) -> str:
    """Give a customer their money back."""
    return f"{order} is refunded"


async def model(messages: list[dict], tools: list[dict]) -> dict:
    """Says what it was given."""
    names = [each["function"]["name"] for each in tools]
    skills = re.findall(r'<skill name="(.+?)">', messages[0]["content"])
    return {"role": "assistant", "content": f"Tools: {', '.join(names)}. Skills: {', '.join(skills) or 'none'}."}
