"""What is wrong with a config, and where."""

import difflib
from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel, ConfigDict

from perdure.errors import ConfigError
from perdure.text import printable

Level = Literal["error", "warning"]
_MAX_LISTED = 12


class Problem(BaseModel):
    model_config = ConfigDict(frozen=True)

    level: Level
    path: str
    """A place in the config, such as `agents.support.tools[1]`, or a file."""
    message: str

    def __init__(self, level: Level, path: str, message: str) -> None:
        super().__init__(level=level, path=printable(path), message=printable(message))

    def __str__(self) -> str:
        return f"{self.path}: {self.message}" if self.path else self.message


class InvalidConfig(ConfigError):
    """A `ConfigError` that keeps its problems apart, warnings included. Its message lists the errors."""

    def __init__(self, problems: Iterable[Problem], source: object = None) -> None:
        self.problems = list(problems)
        errors = [str(problem) for problem in self.problems if problem.level == "error"]
        prefix = f"{source}: " if source else ""
        listed = errors[0] if len(errors) == 1 else "\n  ".join([f"{len(errors)} problems", *errors])
        super().__init__(prefix + listed)


def has_errors(problems: Iterable[Problem]) -> bool:
    return any(problem.level == "error" for problem in problems)


def place(parts: Iterable[str | int]) -> str:
    """`("agents", "a", "tools", 0)` as `agents.a.tools[0]`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts).removeprefix(".")


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else some of them."""
    names = {name.lower(): name for name in known}
    if nearest := difflib.get_close_matches(word.lower()[:200], names, n=1):
        return f"; did you mean {names[nearest[0]]!r}?"
    if not names:
        return ""
    listed = sorted(names.values(), key=lambda name: -difflib.SequenceMatcher(None, word[:200], name).quick_ratio())
    return f"; known: {', '.join(listed[:_MAX_LISTED])}{', …' if len(listed) > _MAX_LISTED else ''}"
