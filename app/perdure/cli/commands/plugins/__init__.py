"""`perdure plugins`."""

import typer

from perdure.cli.app import add_group
from perdure.cli.commands.plugins.catalogue import disable, enable, install, list_plugins, search, show
from perdure.cli.commands.plugins.converting import convert
from perdure.cli.commands.plugins.skills import add_skill, remove_skill


def register(app: typer.Typer) -> None:
    members = (search, show, enable, disable, install, add_skill, remove_skill, convert)
    summary = "List, search, enable and disable plugins, and add skills."
    add_group(app, "plugins", summary, ("list", list_plugins), *members)
