scripts:
  execute: scripts/query.py
effect: read
timeout: 30
parameters:
  database:
    type: string
    description: The database file's path in the workspace, such as data/shop.db.
    required: true
  query:
    type: string
    description: One SELECT statement, in SQLite's dialect. Leave it out to get the schema.
  parameters:
    type: array
    description: The values for the query's ? placeholders, in order.
    items: {anyOf: [{type: string}, {type: number}]}
  max_rows:
    type: integer
    description: The most rows to return.
    default: 100
    minimum: 1
    maximum: 1000
