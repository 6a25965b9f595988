from perdure import tool

STOCK = {"lamp": 12, "desk": 0}


@tool(effect="read")
def in_stock(item: str) -> int:
    """How many of an item are in stock.

    Args:
        item: Its name in the singular, such as lamp.
    """
    return STOCK.get(item.lower(), 0)
