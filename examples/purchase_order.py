"""A purchase order through two approvers, an escalation and a shipping signal. Each command is a process of its own.

python examples/purchase_order.py order
python examples/purchase_order.py approve ann finance
python examples/purchase_order.py approve cleo cfo      refused until it escalates, after ESCALATE_AFTER (20s)
python examples/purchase_order.py shipped P-77
"""

import asyncio
import os
import sys

import scripted

from perdure import Agent, PerdureError, tool

RUN = "po-1001"


@tool(summary=lambda item, total: f"Buy {item} for {total:,.0f}")
def place_order(item: str, total: float) -> str:
    """Send a purchase order to the supplier."""
    print(f"Ordered {item} for {total:,.0f}.")
    return "The order is placed."


buyer = Agent(
    name="buyer",
    model=scripted.model(
        scripted.call("place_order", item="20 laptops", total=24_000),
        scripted.call("wait_for_signal", name="shipped", timeout_seconds=14 * 86400),
        "The laptops are on their way: {results}",
    ),
    system_prompt="Place the order, then wait for the signal `shipped`, and report.",
    tools=[place_order],
    builtins=["wait_for_signal"],
    approvals={
        "place_order": {
            "when": "args.total > 1000",
            "roles": ["finance"],
            "quorum": 2,
            "allow_self": False,
            "escalate": {"after": os.environ.get("ESCALATE_AFTER", "20s"), "roles": ["cfo"]},
            "expires_in": "3d",
        }
    },
)


async def order():
    run = await buyer.run("Buy 20 laptops for 24,000.", run_id=RUN, by="bob")
    print(*(f"Waiting for two approvers: {approval.summary}" for approval in run.approvals))


async def approve(name, role):
    for approval in (await buyer.get(RUN)).approvals:
        approval = await buyer.decide(approval.id, True, by=name, roles=["approver", role])
        print(f"{approval.status}, with the votes of {' and '.join(vote.principal for vote in approval.votes)}")
        if approval.status == "approved":
            async for event in buyer.follow(RUN):
                if event.type == "run.waiting" and event.data["for"] == ["signal"]:
                    print("Waiting for the shipment.")
                    return


async def shipped(parcel):
    await buyer.signal(RUN, "shipped", {"parcel": parcel}, idempotency_key=parcel)
    run = await buyer.wait(RUN)
    print(run.status, run.output or "")


async def main(arguments):
    async with buyer:
        match arguments:
            case ["order"]:
                await order()
            case ["approve", name, role]:
                await approve(name, role)
            case ["shipped", parcel]:
                await shipped(parcel)
            case _:
                sys.exit(__doc__)


try:
    asyncio.run(main(sys.argv[1:]))
except PerdureError as error:
    sys.exit(error.message)
