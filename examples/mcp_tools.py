"""The tools of an MCP server, started over stdio. It needs `pip install mcp-server-time`."""

import sys

import scripted

from perdure import Agent, ConsoleListener

model = scripted.model(
    scripted.call("convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo"),
    "{results}",
)
server = {"name": "time", "command": sys.executable, "args": ["-m", "mcp_server_time"]}

with Agent(name="clock", model=model, mcps=[server], listeners=[ConsoleListener(width=400)]) as agent:
    agent.run_sync("What time is it in Tokyo at 12:00 UTC?")
