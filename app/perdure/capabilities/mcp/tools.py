"""A server's tools and their results, in Perdure's terms."""

import base64
import mimetypes
import re
from difflib import get_close_matches
from typing import Any

import mcp_types as types

from perdure.capabilities.base import Tool, ToolContext, ToolError
from perdure.capabilities.mcp.server import Server
from perdure.capabilities.schema_tool import json_schema_validator
from perdure.errors import ConfigError, PerdureError
from perdure.spec.definition import Effect, ToolSchema
from perdure.text import Json, digest


def as_tools(server: Server, listed: list[types.Tool]) -> list[Tool]:
    label = f"The MCP server {server.spec.name!r}"
    own_names: dict[str, str] = {}
    for tool in listed:
        if (name := _callable_name(tool)) in own_names:
            raise ConfigError(f"{label} has tools {own_names[name]!r} and {tool.name!r}, which clash as {name!r}")
        own_names[name] = tool.name
    for name in server.spec.effects:
        if name not in own_names and name not in own_names.values():
            hint = "".join(f"; did you mean {near!r}?" for near in get_close_matches(name, own_names, n=1))
            raise ConfigError(f"{label} has no tool {name!r}, which `effects` names{hint}")
    return [_as_tool(server, tool) for tool in listed]


def _callable_name(tool: types.Tool) -> str:
    """MCP allows dots and longer names than model providers do."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", tool.name)[:64]


def _annotated_effect(tool: types.Tool) -> Effect:
    hints = tool.annotations or types.ToolAnnotations()
    return "read" if hints.read_only_hint else "idempotent" if hints.idempotent_hint else "write"


def _as_tool(server: Server, tool: types.Tool) -> Tool:
    name, effects = _callable_name(tool), server.spec.effects
    effect = effects.get(tool.name) or effects.get(name) or _annotated_effect(tool)
    parameters = {"type": "object", "properties": {}, **tool.input_schema}

    async def invoke(arguments: Json, ctx: ToolContext) -> Any:
        result = await server.call(tool.name, arguments, repeatable=effect != "write", timeout=ctx.timeout)
        text = "\n".join([await _as_text(part, name, ctx) for part in result.content])
        if result.is_error:
            raise ToolError(text or f"{name} failed and gave no reason")
        return text if text or result.structured_content is None else result.structured_content

    try:
        validate = json_schema_validator(parameters)
    except ConfigError as error:
        raise ConfigError(f"The MCP server {server.spec.name!r}, tool {tool.name!r}: {error}") from None
    schema = ToolSchema(
        name=name,
        description=tool.description or tool.title or "",
        parameters=parameters,
        effect=effect,
        capability_id=f"{server.spec.name}.{name}",
    )
    return Tool(schema=schema, validate=validate, invoke=invoke)


async def _as_text(part: types.ContentBlock, tool: str, ctx: ToolContext) -> str:
    if isinstance(part, types.TextContent):
        return part.text
    if isinstance(part, types.ResourceLink):
        return f"[{part.name}: {part.uri}]"
    if not isinstance(part, types.EmbeddedResource):
        return await _saved(part.data, part.mime_type, tool, ctx)
    if isinstance(part.resource, types.TextResourceContents):
        return part.resource.text
    return await _saved(part.resource.blob, part.resource.mime_type or "application/octet-stream", tool, ctx)


async def _saved(encoded: str, media_type: str, tool: str, ctx: ToolContext) -> str:
    """Binary content goes to the workspace, where it is of use; as base64 it would only fill the model's window."""
    path = f"mcp/{tool}-{digest(encoded)[:12]}{mimetypes.guess_extension(media_type) or '.bin'}"
    try:
        await ctx.workspace.write(path, base64.b64decode(encoded))
    except (PerdureError, ValueError) as error:  # the call itself succeeded, and the model must hear so
        return f"[{media_type} content, which could not be saved: {error}]"
    return f"[{media_type} content, saved as {path}]"
