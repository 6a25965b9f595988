plugin_id: sql
name: SQL
description: Answers questions from SQLite databases, and can't change them.
version: "1.0.0"
tags: [sql, sqlite, database, analytics]
