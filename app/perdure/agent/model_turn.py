"""The model's turn: what it is sent, and what its reply means for the run."""

import mimetypes
from dataclasses import replace
from functools import partial

from perdure.agent.briefing import briefing
from perdure.agent.execution import Execution, Outcome
from perdure.agent.model_call import call_model
from perdure.errors import InvalidRequest, TooLarge
from perdure.files import handoffs
from perdure.files.content import inline_files
from perdure.models.base import ModelReply, ModelRequest
from perdure.runs.journal import StepRow
from perdure.runs.transitions import Ending

MAX_CALLS_IN_A_TURN = 256


async def take_turn(execution: Execution, seq: int) -> int | Outcome:
    """Replay or make the first reply at or after `seq`. Return its place if it has calls to make."""
    while (step := execution.steps.get(seq)) and step.finished and step.kind != "model":
        seq += 1
    try:
        if not (step and step.finished):
            reply = await _new_reply(execution, seq)
            if not isinstance(reply, StepRow):
                return reply
            step = reply
        return step.seq if step.calls else await _conclude(execution, step)
    except (InvalidRequest, TooLarge) as error:  # the workspace refused a file
        return Ending.failure(error.code, error.message)


async def _new_reply(execution: Execution, seq: int) -> StepRow | Outcome:
    limit = execution.spec.max_iterations
    if execution.turns >= limit:
        return Ending.failure("max_iterations", f"The agent took {limit} turns without finishing; resume it to go on")
    answer = await call_model(execution, seq, execution.binding.model_spec.model or "", await _request(execution, seq))
    if not isinstance(answer, tuple):
        return answer
    step, reply = answer
    if len(step.calls) > MAX_CALLS_IN_A_TURN:
        return Ending.failure("model_error", f"The model asked for over {MAX_CALLS_IN_A_TURN} calls in one turn")
    if reply.media:
        step = await _with_media_saved(execution, step, reply)
    execution.turns += 1
    details = {
        "text": step.data["message"].get("content"),
        "tools": [call["function"]["name"] for call in step.calls],
        "usage": step.data.get("usage"),
    }
    execution.stage(step)
    execution.recorder.emit("model.finished", step=seq, **{key: value for key, value in details.items() if value})
    if step.calls or execution.spec.outputs:  # an answer is otherwise committed with the run's end
        await execution.recorder.flush()
    return step


async def _request(execution: Execution, seq: int) -> ModelRequest:
    spec, definition = execution.spec, execution.binding.definition
    transcript = await execution.transcript(seq)
    prompt, messages = definition.prompt, transcript.messages
    if section := await briefing(execution):
        prompt = f"{prompt}\n\n{section}".strip()
    if transcript.has_content_parts:
        messages = await execution.persist(lambda: inline_files(transcript.messages, execution.workspace))
    return ModelRequest(
        messages=[{"role": "system", "content": prompt}, *messages] if prompt else list(messages),
        tools=definition.offered,
        params=execution.binding.model_spec.model_params | spec.model_params,
        output_format=spec.output_format,
    )


async def _with_media_saved(execution: Execution, step: StepRow, reply: ModelReply) -> StepRow:
    """What the model drew goes into the workspace, and the reply names it."""
    workspace, lines = execution.workspace, [reply.message.get("content") or ""]
    for number, (media_type, content) in enumerate(reply.media, 1):
        path = f"media/{execution.run.id[-8:]}-{step.seq}-{number}{mimetypes.guess_extension(media_type) or '.bin'}"
        await execution.persist(partial(workspace.write, path, content))
        lines.append(workspace.public_path(path))
    return replace(step, data=step.data | {"message": reply.message | {"content": "\n".join(lines).strip()}})


async def _conclude(execution: Execution, step: StepRow) -> Ending:
    answer = step.data["message"]["content"]
    if execution.spec.outputs:
        await execution.persist(lambda: handoffs.save_outputs(execution.workspace, execution.spec, answer))
    return Ending("completed", output=answer)
