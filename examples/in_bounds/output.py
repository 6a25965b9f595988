"""An answer is checked by a pydantic model and a validator, and asked for again when it fails."""

from playing import model
from pydantic import BaseModel

from perdure import Agent


class Order(BaseModel):
    item: str
    quantity: int


def in_stock(order: Order) -> None:
    if order.quantity > 10:
        raise ValueError("we have only 10")


script = model('{"item": "lamp", "quantity": 12}', '```json\n{"item": "lamp", "quantity": 10}\n```')

with Agent(script, name="clerk", response_model=Order, output_validator=in_stock) as agent:
    print(repr(Order.model_validate(agent.run_sync("Twelve lamps, please.").parsed)))
