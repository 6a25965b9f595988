"""A refund waits for approval in the database, and a later process finishes it.

python examples/park_and_resume.py            asks, parks and exits
python examples/park_and_resume.py approve    or reject
"""

import asyncio
import sys

import scripted

from perdure import Agent, tool


@tool
def refund(order: str, amount: float) -> str:
    """Pay money back."""
    return f"Paid {amount:.2f} on {order}."


async def main(verdict):
    model = scripted.model(scripted.call("refund", order="A-1", amount=40), "{results}")
    async with Agent(name="refunds", model=model, tools=[refund], approvals={"refund": True}) as agent:
        if verdict is None:
            run = await agent.run("Refund 40 on order A-1.")
            for approval in run.approvals:
                print(f"Parked on {approval.tool} {approval.arguments}. Run me again with `approve` or `reject`.")
        elif pending := await agent.approvals():
            run = await agent.resume(pending[0].run_id, decisions={pending[0].id: verdict == "approve"})
        else:
            sys.exit("Nothing is waiting. Run me with no argument first.")
        print(run.status, run.output or (run.error.message if run.error else ""))


if sys.argv[1:] not in ([], ["approve"], ["reject"]):
    sys.exit(__doc__)
asyncio.run(main(sys.argv[1] if sys.argv[1:] else None))
