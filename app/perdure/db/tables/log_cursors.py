"""How far each top-level run's events have been copied to the log files. It stays empty without `logs:`."""

from sqlalchemy import Column, Integer, Table, Text

from perdure.db.columns import metadata, tenant_key
from perdure.db.tables.runs import belongs_to_run

log_cursors = Table(
    "perdure_log_cursors",
    metadata,
    tenant_key(),
    Column("run_id", Text, primary_key=True),
    Column("written", Integer, nullable=False),  # the last event's id
    belongs_to_run("perdure_log_cursors_run"),
)
