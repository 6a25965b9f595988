# Three agents turn a SQLite database into a report. From this folder:
#
#   python make_database.py
#   perdure run --config agentji.yaml --prompt "Report on revenue by region." --output-dir out
#
# The models are scripted unless MODEL names a real one.
version: "1"

plugins:
  - path: ../../plugins/sql-query
  - path: scripted_team.py

mounts: [data]

agents:
  orchestrator:
    model: ${MODEL:-python/scripted_team:orchestrator}
    system_prompt: Ask the analyst for the figures. When it has answered, ask the reporter to write them up.
    agents: [analyst, reporter]
    parallel_agents: false

  analyst:
    model: ${MODEL:-python/scripted_team:analyst}
    description: Answers questions from the sales database.
    system_prompt: The database is data/sales.db. Read its schema, query it, and answer with the figures.
    skills: [sql-query]
    outputs:
      - {key: findings, description: The figures that answer the question}

  reporter:
    model: ${MODEL:-python/scripted_team:reporter}
    description: Writes the analyst's findings up as a file.
    system_prompt: Write the findings to report.md, as a short Markdown report with a table.
    builtins: [write_file]
    inputs:
      - {key: findings, description: The analyst's figures}
