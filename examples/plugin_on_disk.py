"""Plugins as folders: the one beside this file, and the repository's ready calculator."""

from pathlib import Path

import scripted

from perdure import Agent, ConsoleListener

HERE = Path(__file__).resolve().parent

model = scripted.model(
    scripted.call("in_stock", item="lamp"),
    scripted.call("calculate", expression="12 * 19.90"),
    "The lamps are worth {results}.",
)
plugins = [HERE / "inventory", HERE.parent / "plugins" / "calculator"]

with Agent(name="stock", model=model, plugins=plugins, listeners=[ConsoleListener()]) as agent:
    agent.run_sync("What are the lamps in stock worth, at 19.90 each?")
