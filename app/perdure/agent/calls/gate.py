"""Which gates and prohibitions apply to a call."""

import asyncio
import logging

from perdure import threads
from perdure.agent import outside
from perdure.agent.binding import Binding, Rules
from perdure.agent.calls.call import Call
from perdure.spec import conditions
from perdure.spec.gate import Gate
from perdure.text import as_stored

log = logging.getLogger(__name__)

_PREDICATE_SECONDS = 30


def is_prohibited(binding: Binding, tool: str) -> bool:
    return any(tool in rules.spec.policy.prohibited for rules in binding.rules)


def binds_a_node(binding: Binding, tool: str) -> bool:
    """Whether a gate or prohibition stands before a graph's node. A graph's own `default_deny` is for its agents."""
    return is_prohibited(binding, tool) or any(
        tool in rules.spec.approvals if rules.spec.graph else _declared(rules, tool) for rules in binding.rules
    )


def _declared(rules: Rules, tool: str) -> Gate | None:
    policy = rules.spec.policy
    return rules.spec.approvals.get(tool) or (Gate() if policy.default_deny and tool not in policy.allowed else None)


async def gates_on(call: Call) -> list[Gate]:
    found: list[Gate] = []
    for rules in call.execution.binding.rules:
        gate = _declared(rules, call.name)
        if gate and gate not in found and (gate.when is None or await _applies(gate.when, rules, call)):
            found.append(gate)
    return found


async def _applies(when: str, rules: Rules, call: Call) -> bool:
    """Only a plain False lets a call through."""
    ctx = call.context
    try:
        if when.startswith(conditions.PYTHON):
            predicate = threads.call(rules.code.predicates[when], as_stored(call.arguments), ctx)
            return await asyncio.wait_for(outside.start(predicate), _PREDICATE_SECONDS) is not False
        identity = {name: getattr(ctx, name) for name in conditions.IDENTITY}
        return conditions.evaluate(when, call.arguments, call.name, identity) is not False
    except Exception as error:
        log.warning("The gate on %s applies, since its `when` failed with %s", call.name, type(error).__name__)
        return True
