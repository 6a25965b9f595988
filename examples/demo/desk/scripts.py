"""Stand-ins for the desk's models. They go by keywords, and make up their token counts and prices."""

import asyncio
import json
import re
from typing import Any

Message = dict[str, Any]

HELP = """I am a scripted model. Try one of these:

- **Refund order A-1042**, which needs your approval
- **Chart this week's sales**, which makes files
- **Book a pickup for A-1042**, whose outcome will be unknown
- **Audit the stock**, which runs out of turns"""


async def support(messages: list[Message], tools: list[Message]) -> Message:
    if '{"signals"' in messages[0]["content"]:
        return await _signals(messages)
    asked, turns, result = _situation(messages)
    order, words = _order_in(asked), asked.lower()
    look_up = [_call("find_order", order=order), _call("track_parcel", order=order)]
    if "refund" in words:
        ask_billing = _call("call_agent", agent="billing", prompt=f"Refund order {order}: it arrived damaged.")
        plan = [("Let me check the order and its parcel.", look_up), ("It was damaged on the way.", [ask_billing])]
    elif "chart" in words or "sales" in words:
        plan = [("", [_call("call_agent", agent="analyst", prompt="Report on this week's orders.")])]
        result = "Friday was the best day. The chart and the figures are below."
    elif "pickup" in words:
        plan = [("", [_call("book_pickup", order=order, day="Thursday")])]
    elif "audit" in words:
        plan = [("", [_call("find_order", order=f"A-{1000 + number}")]) for number in range(8)]
        result = "All eight orders match the stock."
    elif "order" in words:
        plan = [("", look_up)]
    else:
        plan, result = [], "Noted. Turn **Improvement** on and I will propose it." if words[:3] == "no," else HELP
    return await _reply(messages, *(plan[turns] if turns < len(plan) else (result, [])))


async def billing(messages: list[Message], tools: list[Message]) -> Message:
    asked, turns, result = _situation(messages)
    if turns:
        return await _reply(messages, result, [])
    if "invoice" in asked.lower():
        payee = {"payee": "Example Ceramics GmbH", "iban": "DE00 1234 5678 9012 3456 78"}
        return await _reply(messages, "", [_call("wire", **payee, amount=12480, invoices=["EC-2291", "EC-2304"])])
    refund = _call("refund", order=_order_in(asked), amount=84.5, reason="damaged", note="Sorry about the teapot")
    return await _reply(messages, "", [refund])


async def analyst(messages: list[Message], tools: list[Message]) -> Message:
    _, turns, result = _situation(messages)
    if not turns:
        return await _reply(messages, "", [_call("sales_report")])
    best = sorted(json.loads(result).items(), key=lambda day: -day[1])[:3]
    rows = "\n".join(f"| {day} | {orders} |" for day, orders in best)
    return await _reply(messages, f"### Best days\n\n| Day | Orders |\n|---|--:|\n{rows}", [])


async def _signals(messages: list[Message]) -> Message:
    said = [str(message.get("content")) for message in json.loads(messages[-1]["content"])]
    found = [{"type": "correction", "skill": "house-tone", "learning": s[4:]} for s in said if s.startswith("No, ")]
    return await _reply(messages, json.dumps({"signals": found}), [])


def _situation(messages: list[Message]) -> tuple[str, int, str]:
    """The latest request, how many turns have been taken on it, and the latest result."""
    start = max(place for place, message in enumerate(messages) if message["role"] == "user")
    content = messages[start]["content"]
    asked = content if isinstance(content, str) else " ".join(part.get("text", "") for part in content)
    return asked, sum(message["role"] == "assistant" for message in messages[start:]), str(messages[-1]["content"])


def _order_in(text: str) -> str:
    return found[0].upper() if (found := re.search(r"\b[A-Za-z]-\d+", text)) else "A-1042"


def _call(name: str, /, **arguments: Any) -> Message:
    return {"type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


async def _reply(messages: list[Message], text: str, calls: list[Message]) -> Message:
    await asyncio.sleep(0.25)
    read, written = 600 + len(str(messages)) // 4, len(str([text, calls])) // 4
    usage = {"input_tokens": read, "output_tokens": written, "cost_usd": (read * 3 + written * 15) / 1e6}
    return {"role": "assistant", "content": text or None, "tool_calls": calls, "usage": usage}
