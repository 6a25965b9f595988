"""Tables, transactions and notifications, on Postgres and on SQLite."""
