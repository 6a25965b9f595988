"""A gate's `when`, in CEL. The library is imported only once a config uses it."""

from functools import lru_cache
from typing import Any

from perdure.text import Json

PYTHON = "python:"
IDENTITY = ("tenant", "app_id", "user_id", "session_id", "run_id", "agent", "metadata")
_NAMES = ("args", "tool", "run", *IDENTITY)
_MACROS = {"all", "exists", "exists_one", "existsOne", "map", "filter"}
_MAX_CHARS = 2000


@lru_cache(maxsize=1000)
def _compiled(expression: str) -> Any:
    import cel

    return cel.compile(expression)


def check(expression: str) -> None:
    """Raise ValueError for what could never be evaluated."""
    if len(expression) > _MAX_CHARS:
        raise ValueError(f"a condition may have {_MAX_CHARS:,} characters")
    try:
        program = _compiled(expression)
    except ValueError as error:
        raise ValueError(f"is not valid CEL: {str(error).split('<input>:', 1)[-1].splitlines()[0][:200]}") from None
    binds_names = any(f".{macro}(" in expression for macro in _MACROS)
    if not binds_names and (unknown := sorted(set(program.variables()) - set(_NAMES))):
        raise ValueError(
            f"'{unknown[0]}' is not known in a condition; use args.NAME, or one of {', '.join(_NAMES[1:])}"
        )


def evaluate(expression: str, arguments: Json, tool: str, identity: Json) -> object:
    return _compiled(expression).execute({"args": arguments, "tool": tool, "run": identity, **identity})
