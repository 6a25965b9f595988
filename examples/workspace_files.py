"""An upload goes in, the built-in tools work on it, and a file comes out."""

import asyncio

import scripted

from perdure import Agent, ConsoleListener


async def main():
    async with Agent(
        name="sorter", model=model, builtins=["read_file", "write_file"], listeners=[ConsoleListener()]
    ) as agent:
        path = await agent.upload(b"pears\napples\nfigs\n", "fruit.txt")
        run = await agent.run(f"Sort the lines of this file into sorted.txt: {path}")
        for name in await agent.files(run.id):
            print(f"{name}: {(await agent.read_file(run.id, name)).decode().split()}")


async def sorter(messages, tools):
    """Scripted, but from what it is sent: the upload's path is new each time."""
    last = messages[-1]["content"]
    match sum(message["role"] == "assistant" for message in messages):
        case 0:
            return scripted.reply(scripted.call("read_file", path=last.split()[-1]))
        case 1:
            return scripted.reply(
                scripted.call("write_file", path="sorted.txt", content="\n".join(sorted(last.split())))
            )
    return scripted.reply("The lines are in sorted.txt.")


model = scripted.unless_real(sorter)
asyncio.run(main())
