"""Signals."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "perdure_signals",
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("root_id", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("key_hash", sa.Text(), nullable=True),
        sa.Column("sent_by", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("taken_by_run", sa.Text(), nullable=True),
        sa.Column("taken_by_seq", sa.Integer(), nullable=True),
        sa.Column("payload", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["tenant", "root_id"],
            ["perdure_runs.tenant", "perdure_runs.id"],
            name="perdure_signals_run",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("tenant", "root_id", "number"),
    )
    op.create_index(
        "perdure_signals_key",
        "perdure_signals",
        ["tenant", "root_id", "key_hash"],
        unique=True,
        postgresql_where=sa.text("key_hash IS NOT NULL"),
        sqlite_where=sa.text("key_hash IS NOT NULL"),
    )
    op.create_index(
        "perdure_signals_taken",
        "perdure_signals",
        ["tenant", "taken_by_run", "taken_by_seq"],
        unique=True,
        postgresql_where=sa.text("taken_by_run IS NOT NULL"),
        sqlite_where=sa.text("taken_by_run IS NOT NULL"),
    )
