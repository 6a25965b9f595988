"""Named points around every commit and tool call, at which a test can crash the process or lose a reply."""

from collections.abc import Callable

hooks: list[Callable[[str], None]] = []


def fault_point(name: str) -> None:
    for hook in hooks:
        hook(name)
