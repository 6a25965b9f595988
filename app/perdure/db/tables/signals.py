"""Signals, kept from when they are sent until a run takes them."""

from sqlalchemy import Column, Integer, Table, Text

from perdure.db.columns import JsonText, Timestamp, metadata, tenant_key
from perdure.db.dialects import partial_index
from perdure.db.tables.runs import belongs_to_run

signals = Table(
    "perdure_signals",
    metadata,
    tenant_key(),
    Column("root_id", Text, primary_key=True),
    Column("number", Integer, primary_key=True),  # in order of arrival
    Column("run_id", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("key_hash", Text),
    Column("sent_by", Text, nullable=False),
    Column("created_at", Timestamp, nullable=False),
    Column("taken_by_run", Text),
    Column("taken_by_seq", Integer),
    Column("payload", JsonText),
    belongs_to_run("perdure_signals_run", "root_id"),
    partial_index("perdure_signals_key", "tenant", "root_id", "key_hash", where="key_hash IS NOT NULL", unique=True),
    partial_index(
        "perdure_signals_taken",
        *("tenant", "taken_by_run", "taken_by_seq"),
        where="taken_by_run IS NOT NULL",
        unique=True,
    ),
)
