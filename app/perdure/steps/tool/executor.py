"""The executor of a `ToolCall`. It takes a call as far as it can go, from wherever the journal says it was left."""

from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from functools import cached_property

from perdure.policy.guards.chain import Guards
from perdure.records import Approval
from perdure.runs.outcomes import Answered, NoEffect, Outcome, Raised, Reason, Refused
from perdure.steps import lost_writes, questions
from perdure.steps.binding import Binding
from perdure.steps.budgets import Budgets
from perdure.steps.call import Call, started_event
from perdure.steps.claim import Claim
from perdure.steps.contexts import Contexts
from perdure.steps.engine import Executor
from perdure.steps.requests import ToolCall
from perdure.steps.stops import Waiting
from perdure.steps.tool.admission import Admission
from perdure.steps.tool.call import GuardedCall
from perdure.steps.tool.running import RunAgain, Runner

Progress = Outcome | Waiting | None


class ToolCalls:
    def __init__(
        self,
        claim: Claim,
        binding: Binding,
        contexts: Contexts,
        guards: Guards,
        admission: Admission,
        budgets: Budgets,
        executors: Mapping[type, Executor],
    ) -> None:
        """`executors` serve the tools that do nothing themselves and return a request, such as `sleep`."""
        self._claim, self._binding, self._contexts, self._guards = claim, binding, contexts, guards
        self._admission, self._budgets, self._executors = admission, budgets, executors
        self._runner = Runner(claim, admission)

    async def __call__(self, plain: Call, request: ToolCall) -> Progress:
        plain.note(turn=request.turn)
        tools = self._binding.tools
        if not (tool := request.tool or tools.get(request.name)):
            nearest = "".join(f" Did you mean {name}?" for name in get_close_matches(plain.step.name, tools, n=1))
            listed = ", ".join(tools) or "none"
            return Refused("invalid", f"there is no tool '{plain.step.name}'.{nearest} The tools are: {listed}.")
        if plain.is_new and request.turn is None:  # the agent loop is checked before each of its turns
            await self._budgets.require_for_code(is_rollback=request.is_rollback)
        if plain.is_new and not request.is_rollback and (loss := lost_writes.loss_of(self._claim)):
            plain.note(made_after=loss.number)
        call = GuardedCall(plain, request, tool, self._contexts, self._guards, has_handoffs=self._has_handoffs)
        call.is_audited |= self._binding.policy.audits_writes and tool.schema.effect != "read" and not tool.suspends
        return await _recorded(call, await self._advance(call))

    async def settle(self, plain: Call, request: ToolCall) -> Progress:
        """Find out what came of a call that another step left open, and never make it again."""
        assert request.tool, "the caller has looked the tool up"
        call = GuardedCall(plain, request, request.tool, self._contexts, self._guards, has_handoffs=False)
        if (approval := await questions.approval_of(self._claim, call)) and approval.status != "cancelled":
            return await _recorded(call, await self._after_approval(call, approval))
        if not isinstance(progress := await self._runner.settle_unknown(call, "it was cut off"), RunAgain):
            return progress
        call.note(intent=None)
        return await _recorded(call, Raised("its reconcile function found that it did not take effect"))

    @cached_property
    def _has_handoffs(self) -> bool:
        return any(each.spec.outputs for above in self._binding.lineage for each in (above, *above.team.values()))

    async def _advance(self, call: GuardedCall) -> Progress:
        step = call.step
        if step.outcome:  # the call has been made, and its output has yet to pass a judge
            return step.outcome
        if step.waiting_for == "approval" and (approval := await questions.approval_of(self._claim, call)):
            return await (self._suspended(call) if approval.kind == "input" else self._after_approval(call, approval))
        if step.waiting_for in ("child", "timer", "signal"):
            return await self._suspended(call)
        if step.waiting_for == "retry" and step.due_at and step.due_at > call.now:
            return call.waits_until("retry", step.due_at)
        return await self._after_cut_off(call)

    async def _attempt(self, call: GuardedCall) -> Progress:
        if (verdict := await self._admission.admit(call)) is not True:
            return verdict
        if not call.tool.suspends:
            if self._doubt(call) and _may_repeat(call):
                return await self._after_cut_off(call)
            return await self._runner.run(call)
        progress = await self._suspended(call)
        if isinstance(progress, Waiting):
            started = progress.step.changed(approval_id=call.step.approval_id)
            return replace(progress, events=(started_event(started, call.now),))  # type: ignore[arg-type]
        return progress

    def _doubt(self, call: GuardedCall) -> bool:
        """Open the call's intent, and return True, if the database may have lost a record of it."""
        effect = "write" if call.step.effect == "write" else call.tool.schema.effect
        if effect == "read" or not (loss := lost_writes.unsettled_loss(self._claim, call.step)):
            return False
        step = call.step.changed(effect=effect)
        call.step = lost_writes.in_doubt(self._claim, step, loss, call.timeout, was_editable=_was_editable(call))
        return True

    async def _suspended(self, call: GuardedCall) -> Progress:
        request = await call.tool.invoke(call.arguments, call.context)
        return await self._executors[type(request)](call, request)

    async def _after_cut_off(self, call: GuardedCall) -> Progress:
        if not _may_repeat(call):
            return await self._attempt(call)
        self._doubt(call)
        cause = "the worker stopped, or the run was cancelled, while it was under way"
        progress = await self._runner.settle_unknown(call, cause)
        return await self._attempt(call) if isinstance(progress, RunAgain) else progress

    async def _after_approval(self, call: GuardedCall, approval: Approval) -> Progress:
        if approval.status == "pending":
            return questions.still_asks(call, approval)
        if approval.status == "cancelled":  # it was withdrawn when the run was stopped, so it is asked again
            if not call.step.intent:
                call.note(approval_id=None, fingerprint=None, proposed=None, repeats=None, stands_for=None)
                call.is_new = True  # so that it meets the tool and the gates as they are now
            return await self._after_cut_off(call)
        if approval.proposed_arguments is not None:
            proposed = call.arguments if call.step.proposed is None else call.step.proposed
            call.note(arguments=approval.arguments, proposed=proposed)
        if approval.status == "approved":
            call.approval = approval
            return await self._attempt(call)
        if approval.kind == "unknown_outcome":
            call.note(intent=None, took_effect=approval.decision == "respond")
        if approval.decision == "respond":
            return Answered(approval.message)
        if approval.kind == "unknown_outcome":
            return NoEffect(questions.said(approval))
        if approval.status == "expired":
            return Refused("expired")
        reason: Reason = "repeat_rejected" if approval.kind == "repeated_write" else "rejected"
        return Refused(reason, questions.said(approval))


def _may_repeat(call: GuardedCall) -> bool:
    """Whether making the call now could do its work twice.

    It counts as a write if the tool that began it was one, or if the tool is one now. An idempotent call is safe only
    while it keeps its key.
    """
    if not (intent := call.step.intent):
        return False
    # A compensation has its key from the write that it undoes. A workspace goes back in time with the database.
    has_new_key = intent.may_differ and call.step.made_after > 0 and not call.request.is_rollback
    writes_outside = call.tool.schema.capability_id != "builtins.write_file"
    return "write" in (call.step.effect, call.tool.schema.effect) or (has_new_key and writes_outside)


def _was_editable(call: GuardedCall) -> bool:
    """Whether an approver could have changed the call's arguments in the time that was lost.

    A call that has no gate may have had one then, since a tenant's new gate is lost too.
    """
    if (approval := call.approval) and approval.kind == "tool_call" and "edit" not in approval.decisions:
        return False
    return not call.step.tries and "edit" in call.request.decisions


async def _recorded(call: GuardedCall, progress: Progress) -> Waiting | None:
    if progress is None or isinstance(progress, Waiting):
        return progress
    await call.finish(progress)
    return None
