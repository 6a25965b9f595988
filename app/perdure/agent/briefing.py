"""What an agent is told after its prompt. It is worked out once and journaled, so every turn sees the same."""

from perdure.agent.execution import Execution
from perdure.files import handoffs
from perdure.runs.journal import StepRow

SEQ = 0


async def briefing(execution: Execution) -> str:
    if step := execution.steps.get(SEQ):
        return str(step.data["text"])
    if execution.turns or execution.resumed_after:
        return ""
    text = "\n\n".join(filter(None, await execution.persist(lambda: _sections(execution))))
    if text:
        now = execution.database.now
        execution.stage(StepRow(SEQ, "briefing", "", "finished", now, now, {"text": text}))
    return text


async def _sections(execution: Execution) -> list[str]:
    spec = execution.spec
    return [await handoffs.inputs_section(execution.workspace, spec)] if spec.inputs or spec.outputs else []
