"""`Agent.builder()`, with a gate that only large payments meet, and two listeners."""

import scripted

from perdure import Agent, ConsoleListener, EventListener, tool


@tool
def pay(to: str, amount: float) -> str:
    """Pay a supplier."""
    return f"Paid {to} {amount:.2f}."


class Audit(EventListener):
    def on_event(self, event):
        print(f"audit: {event.type} {event.data['arguments']}")


model = scripted.model(
    scripted.call("pay", to="Acme", amount=20) + scripted.call("pay", to="Globex", amount=5000),
    "{results}",
)
agent = (
    Agent.builder()
    .with_name("payments")
    .with_model(model)
    .with_system_prompt("You pay suppliers.")
    .with_tool(pay)
    .with_interrupt_on("pay", when=lambda arguments: arguments["amount"] > 1000)
    .with_event_listener(ConsoleListener(show_model_calls=True, show_tokens=True), Audit(types=["approval.*"]))
    .build()
)

with agent:
    run = agent.run_sync("Pay Acme 20 and Globex 5000.")
    refusal = {"decision": "reject", "message": "Globex has not delivered."}
    if run.approvals:
        agent.resume_sync(run.id, {approval.id: refusal for approval in run.approvals})
