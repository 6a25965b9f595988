"""What is public in Perdure as it stands, by the name of its snapshot."""

import ast
import enum
import functools
import importlib
import re
import typing
from pathlib import Path

import typer.main

from perdure.cli.app import build_app
from perdure.monitoring.settings import MonitoringSettings
from perdure.retention.periods import _Environment
from perdure.settings import Settings
from perdure.spec import webhooks
from perdure.spec.config import Config
from tests.compatibility import openapi, schemas
from tests.compatibility.promises import BELOW
from tests.compatibility.python_api import PythonApi
from tests.compatibility.recording import Snapshots
from tests.support.environment import REPOSITORY

PUBLIC_MODULES = (
    "perdure",
    "perdure.flow",
    "perdure.integrations",
    "perdure.sandbox",
    "perdure.testing",
    "perdure.types",
)
MADE_BY_PERDURE = (
    *("AgentImprovements", "AgentMemory", "AgentSchedules", "Approval", "Call", "Escalation", "Event", "Firing"),
    *("Gate", "Imported", "Improvement", "MovableClock", "PluginBuilder", "PluginDescriptor", "RecordedRequest"),
    *("Run", "RunError", "RunStream", "Schedule", "SessionEnd", "Signal", "Step", "Usage", "Vote", "Workspace"),
    *("AgentApprovers", "AgentBatches", "AgentReplay", "AgentRollout", "AgentSessions", "DrivenRun", "TenantSettings"),
    *("Latency", "Rate", "ReplayedCall", "ReplayedTurn", "SkippedRun", "ToolSchema"),
)
"""Users get these and never construct them, so they may gain required fields."""
FOR_THE_ENGINE = (
    *("PluginDescriptor.capabilities", "PluginDescriptor.of_tools", "ScriptedModel.complete", "ToolContext.files"),
    *(
        f"Workspace.{name}"
        for name in ("get", "get_public", "laid_out", "mounts", "public_path", "written_by_this_run")
    ),
)
"""Members that have no underscore only because another of Perdure's modules uses them."""


def python_api():
    modules = [*map(importlib.import_module, PUBLIC_MODULES)]
    return PythonApi(modules, [*FOR_THE_ENGINE, *(f"{name}.__init__" for name in MADE_BY_PERDURE)])


def of_command(command, path):
    surface = {path: set()}
    for name, each in getattr(command, "commands", {}).items():
        surface |= of_command(each, f"{path} {name}")
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    for parameter in command.params:
        name, *others = [f"argument {arguments.index(parameter)}"] if parameter in arguments else parameter.opts
        surface[f"{path}{BELOW}{name}"] = {*(f"also {other}" for other in others), *_facts_of(parameter)}
    return surface


def _facts_of(parameter):
    kind, default = parameter.type_descriptor.annotation, parameter.default
    if typing.get_origin(kind) is typing.Literal:
        yield from (f"takes {choice!r}" for choice in typing.get_args(kind))
    elif isinstance(kind, enum.EnumType):
        yield from (f"takes {choice.value!r}" for choice in kind)
    else:
        yield {bool: "flag", int: "takes integer", float: "takes number"}.get(kind, "takes any")
    for bound, value in (("minimum", parameter.min), ("maximum", parameter.max)):
        if value is not None:
            yield f"{bound} {value}"
    if parameter.required:
        yield "required"
    elif default is not None and default is not False:
        yield f"default {default}"
    if parameter.multiple or parameter.nargs == -1:
        yield "repeatable"
    if parameter.envvar:
        yield f"from {parameter.envvar}"


def settings():
    """Some are read without a model, and have only their names here."""
    texts = (node.value for node in _source() if isinstance(node, ast.Constant) and isinstance(node.value, str))
    surface = {text: set() for text in texts if re.fullmatch("PERDURE_[A-Z_]+", text)}
    for model in (Settings, MonitoringSettings, _Environment):
        for path, facts in schemas.of_model("", model).items():
            if path:
                name, below, rest = path.removeprefix(BELOW).partition(BELOW)
                surface[f"PERDURE_{name.upper()}{below}{rest}"] = facts
    return surface


def event_types():
    """Those that a webhook can ask for, whose names are put together, and those that are written out."""
    found = [*webhooks.EVENTS]
    for node in _source():
        match node:
            case ast.Call(ast.Name("NewEvent") | ast.Attribute(attr="emit"), [ast.Constant(str(name)), *_]):
                found += [name] if re.fullmatch(r"[a-z]+\.[a-z_]+", name) else []
    return {name: set() for name in found}


def error_codes():
    found = []
    for node in _source():
        match node:
            case ast.keyword("code", ast.Constant(str(code))) | ast.Assign([ast.Name("code")], ast.Constant(str(code))):
                found.append(code)
            case ast.Call(
                ast.Name("failure" | "failing") | ast.Attribute(attr="failure" | "_refuse"), [*arguments, _message]
            ):
                texts = (each.value for each in arguments[:2] if isinstance(each, ast.Constant))
                found += [text for text in texts if isinstance(text, str)]
    return {code: set() for code in found}


@functools.cache
def _source():
    kinds = (ast.Constant, ast.Call, ast.keyword, ast.Assign)
    trees = (ast.parse(path.read_bytes()) for path in (REPOSITORY / "app").rglob("*.py"))
    return [node for tree in trees for node in ast.walk(tree) if isinstance(node, kinds)]


SNAPSHOTS = Snapshots(
    Path(__file__).with_name("snapshots"), Path(__file__).with_name("released"), REPOSITORY / "CHANGELOG.md"
)
SURFACES = {
    "python": lambda: python_api().surface,
    "openapi": lambda: schemas.of_openapi(openapi.document()),
    "commands": lambda: of_command(typer.main.get_command(build_app()), "perdure"),
    "config": lambda: schemas.of_model("config", Config),
    "settings": settings,
    "events": event_types,
    "errors": error_codes,
}
