"""A long tool result is cut for the model, and stays whole in the run's steps and in a file."""

from playing import call, model

from perdure import Agent, tool


@tool(effect="read")
def read_log() -> str:
    """Read the build's log."""
    return "Compiling.\n" * 50_000 + "FAILED: out of disk"


script = model(call("read_log"), lambda messages: f"I was sent:\n{messages[-1]['content']}")

with Agent(script, name="builder", tools=[read_log], context={"max_tool_chars": 200}) as agent:
    print(agent.run_sync("Why did the build fail?").output)
