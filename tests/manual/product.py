"""The product's routes, commands and config keys, in the shapes that the manual gives them."""

from functools import cache
from typing import get_args

import typer.main
from pydantic import BaseModel

from perdure.api.routes import routers
from perdure.cli.app import build_app
from perdure.spec.config import Config
from tests.support.environment import REPOSITORY


@cache
def sources():
    return [path.read_text(encoding="utf-8") for path in sorted(REPOSITORY.glob("app/perdure/**/*.py"))]


@cache
def routes():
    """Pairs of a method and a path."""
    return {(method, route.path_format) for router in routers() for route in router.routes for method in route.methods}


@cache
def root_command():
    return typer.main.get_command(build_app())


def commands(command=None, words=()):
    """Each command that does something, by its words after `perdure`."""
    command = command or root_command()
    if not hasattr(command, "commands"):
        return {" ".join(words): command}
    return {key: leaf for name, sub in command.commands.items() for key, leaf in commands(sub, (*words, name)).items()}


def options_of(command):
    """Each option's spellings, the long one first."""
    return [[*each.opts, *each.secondary_opts] for each in command.params if each.param_type_name == "option"]


@cache
def config_sections():
    """The model of each part of a config, by its dotted path. Names that the user chooses are left out of paths."""
    found = {}

    def visit(kind, path):
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            found[path] = kind
            for key, field in kind.model_fields.items():
                visit(field.annotation, f"{path}.{key}".lstrip("."))
        for argument in get_args(kind):
            visit(argument, path)

    visit(Config, "")
    return found
