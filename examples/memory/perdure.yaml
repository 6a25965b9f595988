# An agent that remembers its users, with a stand-in for the model. From this folder:
#
#   perdure memory add --user ann "Prefers a window seat."
#   perdure run --user ann --prompt "Book Oslo"
#   perdure run --user ann --prompt "Pick my seat"
#   perdure memory list --user ann
#
# Facts are extracted after a run, by `perdure serve` or `perdure worker`.
plugins: [concierge.py]

memory:
  task_summaries: true
  auto_remember: true

agents:
  concierge:
    model: python/concierge:model
    system_prompt: You book trips.
