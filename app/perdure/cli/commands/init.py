"""`perdure init`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from perdure.cli import terminal
from perdure.cli.command import command
from perdure.errors import Conflict, InvalidRequest

_STARTER = Path(__file__).parent.parent / "starter"
_PROJECT = ("perdure.yaml", "plugins/shop.py")
_IGNORES = ".gitignore"


def register(app: typer.Typer) -> None:
    app.command()(init)


@command
async def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="It is made if it is new.")] = Path(),
) -> None:
    """Write a starter project that runs with no key.

    It never overwrites a file.
    """
    if taken := [str(folder / name) for name in _PROJECT if os.path.lexists(folder / name)]:  # noqa: ASYNC240
        raise Conflict(f"Nothing was written, so as not to overwrite {' and '.join(taken)}. Choose another folder")
    try:
        (folder / "plugins").mkdir(parents=True, exist_ok=True)
        for name in _PROJECT:
            _copy(name, folder / name)
        if os.path.lexists(folder / _IGNORES):  # noqa: ASYNC240
            terminal.say(f"Kept {folder / _IGNORES}; it should list .perdure/, the database's folder")
        else:
            _copy("gitignore", folder / _IGNORES)
    except OSError as error:
        raise InvalidRequest(f"{error.filename or folder} can't be written: {error.strerror}") from None
    terminal.say("\nNext:", "bold")
    if folder != Path():
        terminal.say(f"  cd {shlex.quote(str(folder))}")
    terminal.say('  perdure run --prompt "Refund order A-1"    # one run, here')
    terminal.say("  perdure serve                              # the HTTP API")


def _copy(name: str, target: Path) -> None:
    with target.open("xb") as file:
        file.write((_STARTER / name).read_bytes())
    terminal.say(f"Wrote {target}")
