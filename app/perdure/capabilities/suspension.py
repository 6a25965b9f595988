"""What a built-in tool returns to make its run wait. The engine parks the run and supplies the result later."""

from dataclasses import dataclass

from perdure.text import Json


@dataclass(frozen=True)
class Delegate:
    """Run this agent of the catalog as a child run; its answer is the call's result."""

    agent: str
    input: str | list[Json]
