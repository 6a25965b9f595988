# An agent whose skill learns from corrections, with a stand-in for the model. From this folder:
#
#   perdure improvements import improvements.jsonl
#   perdure improvements list
#   perdure improvements accept ID
#   perdure run --prompt "Revenue by month"
#
# Under `perdure serve`, a session in which the user says "No, ..." proposes another when it ends.
plugins: [analyst.py]
skills: [sql]

improvement:
  enabled: true
  idle_after: 10m

agents:
  analyst:
    model: python/analyst:model
    system_prompt: You answer questions about the shop's data.
    skills: [sql]
