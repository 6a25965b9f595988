"""A plugin with a tool of each effect and the script model (`python/shop:model`). See `Ledger` for what they did."""

import os

from perdure import ToolContext, tool
from tests.support.ledger import FOLDER_VARIABLE, Ledger
from tests.support.scripts import model as model
from tests.support.waiting import async_until, until

_LONGEST_HOLD = 170


@tool(effect="read")
async def lookup(order: str, ctx: ToolContext) -> str:
    """Look up an order.

    Args:
        order: The order's id.
    """
    await _execute("lookup", ctx, order=order)
    return f"order {order} was delivered"


@tool(effect="idempotent")
async def reserve(order: str, ctx: ToolContext) -> str:
    """Reserve stock for an order.

    Args:
        order: The order's id.
    """
    await _execute("reserve", ctx, order=order)
    return f"reserved stock for {order}"


@tool
async def refund(order: str, amount: float, ctx: ToolContext) -> str:
    """Refund an order.

    Args:
        order: The order's id.
        amount: How much to pay back.
    """
    await _execute("refund", ctx, order=order, amount=amount)
    return f"refunded {amount:g} for {order}"


@tool
def ship(order: str, ctx: ToolContext) -> str:
    """Ship an order.

    Args:
        order: The order's id.
    """
    # The one sync tool: when held, it blocks its thread.
    ledger = _record("ship", ctx, order=order)
    until(lambda: not ledger.is_held("ship"), "the release of ship", timeout=_LONGEST_HOLD)
    return f"shipped {order}"


async def _execute(name: str, ctx: ToolContext, **arguments: object) -> None:
    ledger = _record(name, ctx, **arguments)
    await async_until(lambda: not ledger.is_held(name), f"the release of {name}", timeout=_LONGEST_HOLD)


def _record(name: str, ctx: ToolContext, **arguments: object) -> Ledger:
    fields = ("tenant", "app_id", "user_id", "session_id", "run_id", "idempotency_key")
    ledger = Ledger(os.environ[FOLDER_VARIABLE])
    ledger.record(name, **arguments, **{field: getattr(ctx, field) for field in fields})
    return ledger
