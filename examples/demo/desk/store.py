"""Orders, parcels and payments. Nothing here touches a real system."""

import asyncio
import struct
import zlib
from typing import Any, Literal

from perdure import ToolContext, tool

SALES = {"Mon": 42, "Tue": 55, "Wed": 48, "Thu": 71, "Fri": 96, "Sat": 84, "Sun": 37}


@tool(effect="read", tags=["orders"])
async def find_order(order: str) -> dict[str, Any]:
    """Find an order, with what was bought and paid."""
    await asyncio.sleep(0.15)
    if not order.startswith("A-"):
        raise LookupError(f"There is no order {order}")
    return {"order": order, "item": "Stoneware teapot", "paid": 84.5, "currency": "EUR"}


@tool(effect="read", tags=["shipping"])
async def track_parcel(order: str) -> str:
    """Say where an order's parcel is."""
    await asyncio.sleep(0.3)
    return "Delivered on Tuesday; the courier noted a crushed corner."


@tool(timeout=0.5, tags=["shipping"], summary=lambda order, day: f"Book a pickup of order {order} on {day}")
async def book_pickup(order: str, day: str) -> str:
    """Have the courier collect a return. The courier never answers in time, so the outcome is unknown."""
    await asyncio.sleep(60)
    return "Booked"


async def reverse_refund(order: str, amount: float) -> str:
    return f"Took back €{amount:,.2f} on order {order}."


@tool(
    tags=["payments"],
    summary=lambda order, amount: f"Refund €{amount:,.2f} on order {order}",
    compensate=reverse_refund,
)
async def refund(order: str, amount: float, reason: Literal["damaged", "late", "goodwill"], note: str = "") -> str:
    """Give a customer their money back.

    Args:
        order: The order's number.
        amount: In euros.
        reason: Why it is owed.
        note: What the customer reads on their statement.
    """
    await asyncio.sleep(0.2)
    return f"Refunded €{amount:,.2f} on order {order}."


@tool(tags=["payments"], summary=lambda payee, amount: f"Wire €{amount:,.2f} to {payee}")
async def wire(payee: str, iban: str, amount: float, invoices: list[str]) -> str:
    """Pay a supplier's invoices by bank transfer."""
    return f"Wired €{amount:,.2f} to {payee}."


@tool(effect="idempotent", tags=["reports"])
async def sales_report(ctx: ToolContext) -> dict[str, int]:
    """Write this week's orders as a table and a chart."""
    await ctx.workspace.write("sales.csv", "day,orders\n" + "".join(f"{day},{n}\n" for day, n in SALES.items()))
    await ctx.workspace.write("sales.png", _bar_chart(list(SALES.values())))
    return SALES


def _bar_chart(values: list[int], column: int = 48, height: int = 120) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    width = column * len(values)
    rows = (
        bytes([0, *(8 <= x % column < column - 8 and values[x // column] >= height - y for x in range(width))])
        for y in range(height)
    )
    parts = {
        b"IHDR": struct.pack(">IIBBBBB", width, height, 8, 3, 0, 0, 0),
        b"PLTE": bytes.fromhex("f7f7f4 17695c"),
        b"IDAT": zlib.compress(b"".join(rows)),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(kind, data) for kind, data in parts.items())
