"""Two sub-agents run side by side as child runs. The parent's gate holds for the tool of one of them."""

import scripted

from perdure import Agent, ConsoleListener, tool


@tool(effect="read")
def track(order: str) -> str:
    """Say where a parcel is."""
    return f"{order} was lost in transit."


@tool
def refund(order: str) -> str:
    """Pay an order's price back."""
    return f"{order} is refunded."


shipping = Agent(
    name="shipping",
    description="Finds parcels.",
    model=scripted.model(scripted.call("track", order="A-1"), "{results}"),
    tools=[track],
)
billing = Agent(
    name="billing",
    description="Pays refunds.",
    model=scripted.model(scripted.call("refund", order="A-1"), "{results}"),
    tools=[refund],
)
model = scripted.model(
    scripted.call("call_agent", agent="shipping", prompt="Where is A-1?")
    + scripted.call("call_agent", agent="billing", prompt="Refund A-1."),
    "{results}",
)

with Agent(
    model, name="support", agents=[shipping, billing], approvals=["refund"], listeners=[ConsoleListener()]
) as agent:
    run = agent.run_sync("Order A-1 never came. Find out where it is, and refund it.")
    while run.approvals:
        run = agent.resume_sync(run.id, {approval.id: True for approval in run.approvals})
