"""Tools from MCP servers. The SDK is slow to import, so only `connect` does."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from perdure.capabilities.base import Tool
from perdure.spec.mcp import McpSpec

__all__ = ["connect"]


@asynccontextmanager
async def connect(spec: McpSpec, base_dir: Path) -> AsyncIterator[list[Tool]]:
    """Reach the server and yield its tools, which work until the block ends. Raises `ConfigError` if it can't."""
    from perdure.capabilities.mcp.server import Server
    from perdure.capabilities.mcp.tools import as_tools

    server = Server(spec, base_dir)
    try:
        yield as_tools(server, await server.list_tools())
    finally:
        await server.close()
