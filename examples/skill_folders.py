"""SKILL.md folders: one holds instructions and a reference file, and one is a script that runs as a tool."""

from pathlib import Path

import scripted

from perdure import Agent, ConsoleListener

model = scripted.model(
    scripted.call("read_skill_file", name="refund-rules", path="references/deadlines.md")
    + scripted.call("word-count", text="The lamp flickers"),
    "{results}",
)

with Agent(name="desk", model=model, skills=[Path(__file__).parent / "skills"], listeners=[ConsoleListener()]) as agent:
    agent.run_sync("How long do I have to return a lamp? And how many words are in 'The lamp flickers'?")
