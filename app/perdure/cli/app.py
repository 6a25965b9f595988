"""Gathers the commands. Each module in `commands` adds its own, through `register(app)`."""

import importlib
import pkgutil
from collections.abc import Callable
from typing import Annotated

import typer

from perdure.cli import commands

_Command = Callable[..., None]


def _typer(summary: str) -> typer.Typer:
    # Typer's own tracebacks would show local variables, and with them secrets.
    return typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )


def add_group(app: typer.Typer, name: str, summary: str, *members: _Command | tuple[str, _Command]) -> None:
    """A command is named after its function, unless it comes with a name."""
    group = _typer(summary)
    for member in members:
        own_name, function = member if isinstance(member, tuple) else (None, member)
        group.command(own_name)(function)
    app.add_typer(group, name=name)


def build_app() -> typer.Typer:
    app = _typer("Runs LLM agents durably. New here? Try `perdure init`.\n\nPERDURE_DATABASE_URL names the database.")
    app.callback()(_options)
    for module in pkgutil.iter_modules(commands.__path__):
        importlib.import_module(f"{commands.__name__}.{module.name}").register(app)
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"perdure {version('perdure')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """The options that come before a command."""
