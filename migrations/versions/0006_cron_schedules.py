"""Cron schedules."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "perdure_schedules",
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("queue", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=True),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("agent", sa.Text(), nullable=False),
        sa.Column("started_by", sa.Text(), nullable=False),
        sa.Column("paused", sa.Boolean(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("next_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("declared_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("last_run_id", sa.Text(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("firings", sa.Text(), nullable=False),
        sa.Column("plan", sa.Text(), nullable=False),
        sa.CheckConstraint("(source = 'config') = (declared_at IS NOT NULL)", name="perdure_schedules_declared"),
        sa.CheckConstraint("source IN ('api', 'config')", name="perdure_schedules_source"),
        sa.CheckConstraint("NOT paused OR next_at IS NULL", name="perdure_schedules_paused"),
        sa.PrimaryKeyConstraint("tenant", "id"),
    )
    op.create_index(
        "perdure_schedules_by_user", "perdure_schedules", ["tenant", "user_id", "created_at", "id"], unique=False
    )
    op.create_index(
        "perdure_schedules_due",
        "perdure_schedules",
        ["queue", "next_at"],
        unique=False,
        postgresql_where=sa.text("next_at IS NOT NULL"),
        sqlite_where=sa.text("next_at IS NOT NULL"),
    )
    op.create_index(
        "perdure_schedules_lapsing",
        "perdure_schedules",
        ["queue", "declared_at"],
        unique=False,
        postgresql_where=sa.text("declared_at IS NOT NULL"),
        sqlite_where=sa.text("declared_at IS NOT NULL"),
    )
    op.create_index("perdure_schedules_newest", "perdure_schedules", ["tenant", "created_at", "id"], unique=False)
