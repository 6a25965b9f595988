"""The plugin that every process loads: a model that plays a script, and a tool of each kind. All write to the ledger.

Every reply and result is unique, so a step that was made twice can't pass for the same step.
"""

import asyncio
import json
import os
import random
import secrets
import threading
import time

import httpx

from perdure import DidNotHappen, Happened, ModelError, Retry, ToolContext, ToolError, tool
from tests.chaos.effects import CHARGE_SECONDS, CORRECTED, MODEL, Effects, fork_label, now, place_of, undo_ref
from tests.support.ledger import FOLDER_VARIABLE

_RELEASE = os.environ["CHAOS_RELEASE"]
_ledger = Effects(os.environ[FOLDER_VARIABLE])

if os.environ.get("CHAOS_NO_FENCE"):
    from tests.chaos.unfence import switch_off_the_fence

    switch_off_the_fence()

if "FAKETIME" in os.environ:
    # libfaketime 0.9.10 makes `time.sleep` fail when it leaves the monotonic clock alone.
    time.sleep = threading.Event().wait


async def model(messages, tools):
    asked = [index for index, message in enumerate(messages) if message["role"] == "user"]
    *earlier, script = (json.loads(messages[index]["content"]) for index in asked)
    since = messages[asked[-1] + 1 :]
    label, turn = script["label"], sum(message["role"] == "assistant" for message in since)
    seen = {"saw": [message["content"] for message in since], "history": [each["label"] for each in earlier]}
    if CORRECTED in seen["saw"]:
        label = fork_label(label)
    _ledger.note(MODEL, "start", label=label, turn=turn, **seen)
    await asyncio.sleep(random.Random(f"{label}/{turn}").uniform(0.01, 0.15))
    planned = script["turns"][turn]
    for number, trouble in enumerate(planned["troubles"]):
        if _ledger.is_first_time(f"{label}/{turn}-{number}"):
            if trouble == "empty":
                return {"role": "assistant", "content": ""}
            raise ModelError(trouble, retryable=trouble != "refused", retry_after=6 if trouble == "throttled" else None)
    reply = {"role": "assistant", "content": f"reply {secrets.token_hex(6)}"}
    calls = [{"id": "same", "type": "function", "function": function} for function in planned["calls"]]
    return reply | ({"tool_calls": calls} if calls else {})


class Execution:
    """A request takes a while to arrive and its answer a while to return, so a fault can fall on either side."""

    def __init__(self, name, ctx, **arguments):
        self.name, self.receipt = name, f"receipt {secrets.token_hex(6)}"
        self.started = time.monotonic()
        ref = arguments["ref"]
        self.pause = random.Random(ref).uniform(0.01, 0.15)
        self._which = {"ref": ref, "receipt": self.receipt}
        label, turn = place_of(ref)
        details = {"label": label, "turn": turn, "key": ctx.idempotency_key, "arguments": arguments}
        self.note("start", release=_RELEASE, **details)

    def note(self, phase, **details):
        _ledger.note(self.name, phase, **self._which, **details)

    async def run(self, *, expires_in=float("inf"), pause=None, lossy=False):
        try:
            await asyncio.sleep(pause or self.pause)
            if time.monotonic() - self.started > expires_in:
                raise ToolError(f"expired, {self.receipt}")
        except BaseException:
            self.note("gave_up")
            raise
        self.note("effect")
        await asyncio.sleep(self.pause)
        if lossy:
            self.note("lost")
            cause = random.Random(self._which["ref"]).choice([httpx.ReadTimeout, ConnectionResetError, TimeoutError])
            raise RuntimeError("the client gave up") from cause("no answer came")
        return self.receipt

    def run_blocking(self):
        time.sleep(self.pause)
        self.note("effect")
        time.sleep(self.pause)
        return self.receipt


def _release(ref: str) -> str:
    return _RELEASE


def _find_charge(ref: str):
    asked_at = now()
    for entry in _ledger.about(ref):
        if entry["phase"] == "effect":
            return Happened(entry["receipt"])
    _ledger.note("charge", "no_trace", ref=ref, asked_at=asked_at)
    return DidNotHappen()


@tool(effect="read")
async def lookup(ref: str, ctx: ToolContext) -> str:
    """A read."""
    return await Execution("lookup", ctx, ref=ref).run()


@tool(effect="read")
async def survey(ref: str, ctx: ToolContext) -> str:
    """A read that outlasts a lease."""
    return await Execution("survey", ctx, ref=ref).run(pause=float(os.environ["PERDURE_LEASE_SECONDS"]) + 0.5)


@tool(effect="idempotent", retry=Retry(attempts=20, backoff=0.1, max_backoff=0.5, on=(ConnectionError,)))
async def reserve(ref: str, flaky: bool, ctx: ToolContext) -> str:
    """An idempotent call, which may fail once."""
    receipt = await Execution("reserve", ctx, ref=ref, flaky=flaky).run()
    if flaky and _ledger.is_first_time(ref):
        raise ConnectionError("the answer was lost")
    return receipt


@tool
def ship(ref: str, ctx: ToolContext) -> str:
    """A sync write."""
    return Execution("ship", ctx, ref=ref).run_blocking()


@tool
async def notify(ref: str, ctx: ToolContext, lossy: bool = False) -> str:
    """An async write."""
    return await Execution("notify", ctx, ref=ref).run(lossy=lossy)


@tool
async def pay(ref: str, ctx: ToolContext) -> str:
    """A write that only a tenant's own settings gate."""
    return await Execution("pay", ctx, ref=ref).run()


@tool
async def remind(ref: str, ctx: ToolContext) -> str:
    """A write that the model asks for more than once."""
    return await Execution("remind", ctx, ref=ref).run()


async def release(ref: str, result: str, ctx: ToolContext) -> str:
    """A compensation. One in four loses its answer."""
    execution = Execution("release", ctx, ref=undo_ref(ref), write=ref, result=result)
    return await execution.run(lossy=random.Random(f"{ref}/undo/lossy").random() < 0.25)


@tool(**{} if os.environ.get("CHAOS_LAST_RELEASE") else {"compensate": release})
async def hold(ref: str, ctx: ToolContext, lossy: bool = False) -> str:
    """A write that can be undone."""
    return await Execution("hold", ctx, ref=ref).run(lossy=lossy)


@tool(reconcile=_find_charge, timeout=CHARGE_SECONDS)
async def charge(ref: str, ctx: ToolContext, lossy: bool = False) -> str:
    """A write that can be looked up. Like a payment API, the other side refuses a request that has expired."""
    return await Execution("charge", ctx, ref=ref).run(expires_in=ctx.timeout, lossy=lossy)


@tool(version=_RELEASE, summary=_release)
async def refund(ref: str, amount: int, ctx: ToolContext) -> str:
    """A gated async write, whose version changes with a release. Its approvers are shown which."""
    return await Execution("refund", ctx, ref=ref, amount=amount).run()


@tool
def wire(ref: str, amount: int, ctx: ToolContext) -> str:
    """A gated sync write, which needs two people."""
    return Execution("wire", ctx, ref=ref, amount=amount).run_blocking()


@tool
async def grant(ref: str, ctx: ToolContext) -> str:
    """A gated write, whose approval expires."""
    return await Execution("grant", ctx, ref=ref).run()
