"""Live worker processes. They serve every tenant, so these rows have none."""

from sqlalchemy import Column, Integer, Table, Text

from perdure.db.columns import JsonText, Timestamp, metadata

workers = Table(
    "perdure_workers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("queue", Text),  # NULL for one that takes no work from others
    Column("host", Text, nullable=False),
    Column("pid", Integer, nullable=False),
    Column("release", Text, nullable=False),
    Column("concurrency", Integer, nullable=False),
    Column("refused", JsonText, nullable=False),  # the agent versions it can't serve
    Column("started_at", Timestamp, nullable=False),
    Column("lease_expires_at", Timestamp, nullable=False),
)
