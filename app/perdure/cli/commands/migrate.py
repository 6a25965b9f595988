"""`perdure migrate`."""

import typer

from perdure.cli import terminal
from perdure.cli.command import command


def register(app: typer.Typer) -> None:
    app.command()(migrate)


@command
async def migrate() -> None:
    """Bring the database to the current schema.

    It is safe to run from several processes at once.
    """
    from perdure import runtime
    from perdure.db.location import locate
    from perdure.settings import load_settings

    settings = load_settings()
    await runtime.migrate(settings)
    terminal.say(f"The database at {locate(settings.database_url)} is up to date.")
