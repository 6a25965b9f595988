"""The one way to call a model, for a turn, a summary, a judge or an extraction alike.

It checks the tenant's limits and the run's budgets, uses the tenant's own key, and accounts for what the call cost.
"""

from collections.abc import Awaitable, Callable, Coroutine, Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Protocol

from perdure import log_context
from perdure.errors import ConfigError, LimitReached
from perdure.faults import fault_point
from perdure.ids import MAX_LABEL
from perdure.models import finishes
from perdure.models.base import ModelError, ModelReply, ModelRequest, OnText
from perdure.models.registry import Models
from perdure.runs.commits import Spent
from perdure.steps.claim import Claim
from perdure.steps.contexts import RunSecrets
from perdure.steps.outages import Outage
from perdure.steps.stops import HandBack, Stopping, failing
from perdure.tenants.budget import require_budget
from perdure.tenants.limits import get_limits
from perdure.tenants.usage import Charge, to_nanodollars
from perdure.text import Json, printable, shortened


class Ledger(Protocol):
    def spend(self, spent: Spent, charge: Charge) -> None: ...

    async def flush(self) -> None:
        """Make what has been spent count toward the tenant's monthly limit."""


@dataclass(frozen=True)
class SideCall:
    """A model call that is not a step of the journal."""

    purpose: str
    model: str
    during: tuple[datetime, datetime]
    reply: ModelReply | None
    """None if the call failed."""


class ModelCaller:
    def __init__(
        self,
        claim: Claim,
        models: Models,
        secrets: RunSecrets,
        ledger: Ledger,
        require_budgets: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self._claim, self._models, self._secrets = claim, models, secrets
        self._ledger, self._require_budgets = ledger, require_budgets
        self.on_call: Callable[[SideCall], None] = lambda _: None

    async def complete(self, purpose: str, name: str, request: ModelRequest) -> ModelReply:
        """One attempt. Raises `ModelError` if it gives no whole reply, and `Stopping` if it may not be made."""
        await self.require_allowed()
        database = self._claim.database
        began, reply = database.now, None
        try:
            reply = await self.send(name, request)
            return reply
        finally:
            self.on_call(SideCall(purpose, name, (began, database.now), reply))

    async def require_allowed(self) -> None:
        claim = self._claim
        if self._require_budgets:
            await self._require_budgets()
        view = await claim.tenant()
        remembered = await claim.persist(lambda: view.get(get_limits))
        if not (remembered.suspended or remembered.has_budget):
            return
        await self._ledger.flush()
        # The limits are read afresh, since one may have been raised a moment ago for this very run to be resumed.
        limits = await claim.read(get_limits, view.tenant)
        if limits.suspended:
            raise Stopping(HandBack())
        try:
            await claim.read(require_budget, view.tenant, limits)
        except LimitReached as reached:
            raise failing(reached.code, f"{reached.message}; then resume the run.") from reached

    async def send(self, name: str, request: ModelRequest, on_text: OnText | None = None) -> ModelReply:
        """For a step, which calls `require_allowed` itself and gets its span from the journal."""
        model, request = self._models.get(name), await self._with_tenants_key(name, request)
        reply = await self.attempt(name, lambda: model.complete(request, on_text))
        finishes.require_whole(reply)
        return reply

    async def attempt(self, name: str, ask: Callable[[], Coroutine[Any, Any, ModelReply]]) -> ModelReply:
        """Make the call and account for it. Another framework's call comes in here, since it has its own client."""
        await self._claim.confirm()
        fault_point("model.before_call")
        reply = await log_context.start_apart(ask())
        fault_point("model.after_call")
        self.account(name, reply)
        return reply

    def outage(self, names: Iterable[str], since: datetime) -> Outage | None:
        """Of the provider of these models that has the longest `retry_for`, if any has one."""
        waited_for = [(seconds, name) for name in names if (seconds := self._models.retry_for(name))]
        if not waited_for:
            return None
        seconds, name = max(waited_for, key=lambda each: each[0])
        return Outage(f"provider {self._models.provider_of(name)}", seconds, since)

    def account(self, name: str, reply: ModelReply) -> None:
        run, unpriced = self._claim.run, int(reply.is_unpriced)
        charge = Charge(
            tenant=run.tenant,
            day=self._claim.database.now.astimezone(UTC).date(),
            user_id=run.user_id,
            agent=run.agent,
            model=shortened(printable(name), MAX_LABEL),
            input_tokens=reply.input_tokens,
            output_tokens=reply.output_tokens,
            nanodollars=to_nanodollars(reply.cost_usd or 0),
            unpriced_calls=unpriced,
        )
        self._ledger.spend(Spent(reply.input_tokens, reply.output_tokens, reply.cost_usd or 0.0, unpriced), charge)

    async def _with_tenants_key(self, name: str, request: ModelRequest) -> ModelRequest:
        vault = await self._secrets.refresh()
        if not vault.providers or (provider := self._models.provider_of(name)) not in vault.providers:
            return request
        try:
            return replace(request, api_key=vault.providers[provider or ""])
        except ConfigError as error:  # the operator's key must not be spent in its place
            raise ModelError(f"The tenant's key for {provider} can't be read. {error.message}") from None


def usage_of(reply: ModelReply) -> Json | None:
    if not (reply.input_tokens or reply.output_tokens or reply.cost_usd):
        return None
    cost = {"unpriced_calls": 1} if reply.is_unpriced else {"cost_usd": reply.cost_usd}
    return {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens, **cost}
