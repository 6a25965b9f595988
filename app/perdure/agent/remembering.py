"""What is written about a run in the transaction that completes it."""

from perdure.agent.execution import Execution
from perdure.runs.commits import Write
from perdure.runs.transitions import Ending


def on_completion(execution: Execution, ending: Ending) -> list[Write]:
    return []
