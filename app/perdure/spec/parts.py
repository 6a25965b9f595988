"""The user's own stores, extractors and models that `memory` and `improvement` name in plugin files."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from perdure.errors import ConfigError
from perdure.spec.memory import IN_DATABASE, ImprovementSpec, MemorySpec
from perdure.spec.problems import Problem

PYTHON = "python/"
_STORE_METHODS = ("add", "latest", "search", "delete")
_Check = Callable[[str], Iterable[tuple[Literal["error", "warning"], str]]]


def _is_store(part: object) -> bool:
    return all(callable(getattr(part, name, None)) for name in _STORE_METHODS)


def _is_model(part: object) -> bool:
    return callable(part) or hasattr(part, "complete") or hasattr(part, "ainvoke")


_WANTED: dict[str, tuple[Callable[[object], bool], str]] = {
    "backend": (_is_store, f"an instance with the async methods {', '.join(_STORE_METHODS)}"),
    "extractor": (callable, "an async function"),
    "model": (_is_model, "a model; write `async def model(messages, tools)`"),
}


@dataclass
class Parts:
    _found: dict[str, object] = field(default_factory=dict)

    def find(
        self, memory: MemorySpec, improvement: ImprovementSpec, lookup: Callable[[str], object], check_model: _Check
    ) -> list[Problem]:
        """Call it once the plugin files are loaded."""
        problems = []
        for title, section in (("memory", memory), ("improvement", improvement)):
            for key, (fits, wanted) in _WANTED.items():
                part, where = getattr(section, key, None), f"{title}.{key}"
                if part is None or (key == "backend" and part in IN_DATABASE):
                    continue
                if key == "model" and isinstance(part, str) and not part.startswith(PYTHON):
                    problems += [Problem(level, where, message) for level, message in check_model(part)]
                    continue
                try:
                    if isinstance(reference := part, str):
                        part = self._found[reference] = lookup(reference.removeprefix(PYTHON))
                    if isinstance(part, type) or not fits(part):
                        raise ConfigError(f"should be {wanted}")
                except ConfigError as error:
                    problems.append(Problem("error", where, error.message))
        return problems

    def get(self, part: object) -> Any:
        """The object that a key's value stands for."""
        if isinstance(part, str) and part not in self._found:
            raise ConfigError(f"{part!r} has not been loaded from a plugin file")
        return self._found[part] if isinstance(part, str) else part
