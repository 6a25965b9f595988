"""Decides approvals inline, by asking the program's `confirm_fn`."""

import asyncio
import logging

from perdure import threads
from perdure.errors import Conflict, Forbidden, InvalidRequest, PerdureError
from perdure.library.engine import Engine
from perdure.library.options import ConfirmFn
from perdure.policy.votes import has_voted
from perdure.records import Approval, Run
from perdure.requests import Decision, checked
from perdure.runs import deciding
from perdure.runs.wording.questions import MAY_REPEAT_A_WRITE
from perdure.tenants.principal import Principal

log = logging.getLogger(__name__)


def as_decision(given: object) -> Decision:
    if isinstance(given, bool):
        return Decision(decision="approve" if given else "reject")
    if isinstance(given, dict):
        return checked(Decision, **{str(key): value for key, value in given.items()})
    if not isinstance(given, Decision):
        raise InvalidRequest(f"A decision is True, False, a Decision or its dict, not a {type(given).__name__}")
    return given


class Confirmer:
    """For one wait on one run. It puts each question once, and again if someone edits the call."""

    def __init__(self, engine: Engine, confirm_fn: ConfirmFn | None, who: Principal) -> None:
        self._engine, self._confirm_fn, self._who = engine, confirm_fn, who
        self._asked: set[tuple[str, int]] = set()

    async def settle(self, run: Run) -> Run:
        """From a settled run to one that has ended, or needs someone else."""
        while await self.ask_next(run):
            self._engine.relay(run.root_id)
            run = await self._engine.settled(run.id)
        return run

    async def ask_next(self, run: Run) -> bool:
        """Returns whether there was anything to ask, in which case the run may have moved on."""
        approval = next(filter(self._is_new, run.approvals), None)
        if self._confirm_fn is None or approval is None:
            return False
        self._asked.add(_version(approval))
        asking = asyncio.create_task(self._answer(self._confirm_fn, approval))
        # A person may take hours, and meanwhile the run may be cancelled, or the approval expire or be decided.
        moot = asyncio.create_task(self._engine.until(run.id, lambda r: approval.id not in (a.id for a in r.approvals)))
        try:
            await asyncio.wait([asking, moot], return_when=asyncio.FIRST_COMPLETED)
        finally:
            asking.cancel()
            moot.cancel()
        if moot.done():
            moot.result()
        elif decision := asking.result():
            await self._cast(approval, decision)
        return True

    def _is_new(self, approval: Approval) -> bool:
        return _version(approval) not in self._asked and not has_voted(approval, self._who.name)

    async def _answer(self, confirm_fn: ConfirmFn, approval: Approval) -> Decision | None:
        shown = approval.model_copy(deep=True)
        try:
            answer = await threads.call(confirm_fn, shown)
        except Exception:
            log.exception("confirm_fn failed, so approval %s stays pending", approval.id)
            return None
        if answer is None:
            return None
        try:
            if isinstance(answer, bool) and (wording := MAY_REPEAT_A_WRITE.get(approval.kind)):
                answers = " ".join(f"`{name}`: {does}." for name, does in wording.answers.items())
                raise InvalidRequest(f"{wording.question} It takes a Decision, not a bool. {answers}")
            decision = as_decision(answer)
        except InvalidRequest as error:
            _stays_pending(approval, error)
            return None
        # The vote is for what was shown, and is refused if that is no longer what would run.
        view = {"seen": approval.arguments} if decision.seen is None else {}
        if decision.decision == "approve" and decision.arguments is None:
            view["arguments"] = shown.arguments  # a callback that changed them in place must not approve the originals
        return decision.model_copy(update=view)

    async def _cast(self, approval: Approval, decision: Decision) -> None:
        transact = self._engine.database.transact
        try:
            await self._engine.despite_outage(lambda: transact(deciding.decide, self._who, approval.id, decision))
        except (Conflict, Forbidden, InvalidRequest) as error:
            if error.code != "already_settled":
                _stays_pending(approval, error)


def _version(approval: Approval) -> tuple[str, int]:
    return approval.id, sum(vote.decision == "edit" for vote in approval.votes)


def _stays_pending(approval: Approval, error: PerdureError) -> None:
    log.warning("confirm_fn's answer was refused, so approval %s stays pending: %s", approval.id, error.message)
