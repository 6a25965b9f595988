"""A run reaches its token budget, and goes on from there when it is resumed."""

from playing import call, model

from perdure import Agent, tool


@tool
def remind(customer: str) -> str:
    """Send a payment reminder."""
    print(f"Reminded {customer}")
    return "Sent."


script = model(*(call("remind", customer=name) for name in ("Ann", "Bob", "Cy")), "All three are reminded.")

with Agent(script, name="collector", tools=[remind], policy={"max_tokens": 200}) as agent:
    run = agent.run_sync("Remind everyone who is late.")
    print(run.error.code, run.error.message)
    print(agent.resume_sync(run.id).output)
