"""Memories, improvements and jobs."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_SEARCH = {
    "postgresql": [
        "CREATE INDEX perdure_memories_search ON perdure_memories USING gin (to_tsvector('simple'::regconfig, terms))"
    ],
    # Not named perdure_…, or Alembic would offer to drop it. Rows are found by id, since VACUUM may change rowids.
    "sqlite": [
        """CREATE VIRTUAL TABLE fts_perdure_memories USING fts5(id, terms, tokenize = "ascii tokenchars '_'")""",
        """CREATE TRIGGER perdure_memories_indexed AFTER INSERT ON perdure_memories BEGIN
               INSERT INTO fts_perdure_memories (id, terms) VALUES (new.id, new.terms);
           END""",
        """CREATE TRIGGER perdure_memories_unindexed AFTER DELETE ON perdure_memories BEGIN
               DELETE FROM fts_perdure_memories WHERE fts_perdure_memories MATCH 'id:"' || old.id || '"';
           END""",
    ],
}


def upgrade() -> None:
    op.create_table(
        "perdure_improvements",
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("skill", sa.Text(), nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("occurrences", sa.Integer(), nullable=False),
        sa.Column("user_id", sa.Text(), nullable=True),
        sa.Column("session_id", sa.Text(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("decided_by", sa.Text(), nullable=True),
        sa.Column("decided_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("learning", sa.Text(), nullable=False),
        sa.Column("context", sa.Text(), nullable=False),
        sa.CheckConstraint("status IN ('proposed', 'accepted', 'dismissed')", name="perdure_improvements_status"),
        sa.PrimaryKeyConstraint("tenant", "id"),
    )
    op.create_index(
        "perdure_improvements_by_status", "perdure_improvements", ["tenant", "status", "created_at", "id"], unique=False
    )
    op.create_index(
        "perdure_improvements_by_user",
        "perdure_improvements",
        ["tenant", "user_id"],
        unique=False,
        postgresql_where=sa.text("user_id IS NOT NULL"),
        sqlite_where=sa.text("user_id IS NOT NULL"),
    )
    op.create_index("perdure_improvements_newest", "perdure_improvements", ["tenant", "created_at", "id"], unique=False)
    op.create_table(
        "perdure_jobs",
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("app_id", sa.Text(), nullable=False),
        sa.Column("session_id", sa.Text(), nullable=False),
        sa.Column("queue", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("lease_expires_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("finished_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("found", sa.Integer(), nullable=True),
        sa.Column("problem", sa.Text(), nullable=True),
        sa.Column("payload", sa.Text(), nullable=False),
        sa.CheckConstraint("(status IN ('waiting', 'pending')) = (due_at IS NOT NULL)", name="perdure_jobs_open"),
        sa.CheckConstraint("status IN ('waiting', 'pending', 'completed', 'failed')", name="perdure_jobs_status"),
        sa.ForeignKeyConstraint(
            ["tenant", "run_id"],
            ["perdure_runs.tenant", "perdure_runs.id"],
            name="perdure_jobs_run",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("tenant", "id"),
    )
    op.create_index("perdure_jobs_by_run", "perdure_jobs", ["tenant", "run_id"], unique=False)
    op.create_index(
        "perdure_jobs_due",
        "perdure_jobs",
        ["queue", "due_at"],
        unique=False,
        postgresql_where=sa.text("due_at IS NOT NULL"),
        sqlite_where=sa.text("due_at IS NOT NULL"),
    )
    op.create_index(
        "perdure_jobs_open_by_user",
        "perdure_jobs",
        ["tenant", "user_id", "session_id"],
        unique=False,
        postgresql_where=sa.text("due_at IS NOT NULL"),
        sqlite_where=sa.text("due_at IS NOT NULL"),
    )
    op.create_table(
        "perdure_memories",
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("app_id", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("session_id", sa.Text(), nullable=True),
        sa.Column("run_id", sa.Text(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("terms", sa.Text(), nullable=False),
        sa.CheckConstraint("kind IN ('summary', 'fact', 'exchange')", name="perdure_memories_kind"),
        sa.ForeignKeyConstraint(
            ["tenant", "run_id"],
            ["perdure_runs.tenant", "perdure_runs.id"],
            name="perdure_memories_run",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("tenant", "id"),
    )
    op.create_index(
        "perdure_memories_by_run",
        "perdure_memories",
        ["tenant", "run_id"],
        unique=False,
        postgresql_where=sa.text("run_id IS NOT NULL"),
        sqlite_where=sa.text("run_id IS NOT NULL"),
    )
    op.create_index(
        "perdure_memories_by_user",
        "perdure_memories",
        ["tenant", "user_id", "app_id", "kind", "created_at", "id"],
        unique=False,
    )
    op.create_index("perdure_memories_newest", "perdure_memories", ["tenant", "created_at", "id"], unique=False)
    for statement in _SEARCH[op.get_bind().dialect.name]:
        op.get_bind().exec_driver_sql(statement)
