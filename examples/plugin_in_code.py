"""A plugin as a class: a tool, a skill that borrows it, and a sub-agent with a private tool."""

import scripted

from perdure import Agent, ConsoleListener, agent_skill, agent_subagent, agent_tool, plugin

model = scripted.model(
    scripted.call("advise", prompt="What do I pack for Oslo?"),
    scripted.call("booker", prompt="Book the Grand in Oslo."),
    "{results}",
)


@plugin(id="travel")
class Travel:
    """Plans trips."""

    @agent_tool(effect="read", tags=["weather"])
    async def weather(self, city: str) -> str:
        """Today's weather in a city."""
        return f"Rain in {city}."

    @agent_skill(description="Says what to pack.", tools=["travel.weather"])
    class Advise:
        system_prompt = "Check the weather, then say what to pack."

    @agent_subagent(
        description="Books hotels.", model=scripted.model(scripted.call("book", hotel="Grand"), "{results}")
    )
    class Booker:
        system_prompt = "Book the hotel that you are asked for."

        @agent_tool
        def book(self, hotel: str) -> str:
            """Book a room."""
            return f"Booked a room at the {hotel}."


if callable(model):  # a skill shares its parent's model, so the scripted one has two parts to play
    planner, adviser = model, scripted.model(scripted.call("weather", city="Oslo"), "{results} Pack a coat.")

    async def model(messages, tools):
        return await (adviser if len(tools) == 1 else planner)(messages, tools)


with Agent(name="planner", model=model, plugins=[Travel], listeners=[ConsoleListener()]) as agent:
    agent.run_sync("I am off to Oslo. What do I pack? Book me into the Grand.")
