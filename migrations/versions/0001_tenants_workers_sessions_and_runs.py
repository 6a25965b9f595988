"""Tenants, workers, sessions and runs."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "perdure_agent_versions",
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("definition", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("tenant", "version"),
    )
    op.create_table(
        "perdure_runs",
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("root_id", sa.Text(), nullable=False),
        sa.Column("parent_id", sa.Text(), nullable=True),
        sa.Column("parent_seq", sa.Integer(), nullable=True),
        sa.Column("ancestors", sa.Text(), nullable=True),
        sa.Column("queue", sa.Text(), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("agent", sa.Text(), nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("app_id", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("session_id", sa.Text(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=True),
        sa.Column("started_by", sa.Text(), nullable=False),
        sa.Column("request_hash", sa.Text(), nullable=True),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("ready_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("worker_id", sa.Text(), nullable=True),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("crashes", sa.Integer(), nullable=False),
        sa.Column("restarts", sa.Integer(), nullable=False),
        sa.Column("allowance", sa.Text(), nullable=True),
        sa.Column("checkpoint_id", sa.Text(), nullable=True),
        sa.Column("last_event_id", sa.Integer(), nullable=False),
        sa.Column("input_tokens", sa.BigInteger(), nullable=False),
        sa.Column("output_tokens", sa.BigInteger(), nullable=False),
        sa.Column("cost_usd", sa.Double(), nullable=False),
        sa.Column("unpriced_calls", sa.Integer(), nullable=False),
        sa.Column("working_seconds", sa.Double(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("start_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("finished_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("options", sa.Text(), nullable=False),
        sa.Column("metadata", sa.Text(), nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("input", sa.Text(), nullable=False),
        sa.Column("output", sa.Text(), nullable=True),
        sa.Column("parsed", sa.Text(), nullable=True),
        sa.CheckConstraint("(status = 'running') = (worker_id IS NOT NULL)", name="perdure_runs_held"),
        sa.CheckConstraint(
            "(status IN ('completed', 'failed', 'cancelled')) = (finished_at IS NOT NULL)", name="perdure_runs_finished"
        ),
        sa.CheckConstraint("ready_at IS NULL OR status = 'queued'", name="perdure_runs_ready"),
        sa.CheckConstraint(
            "status IN ('queued', 'running', 'waiting', 'completed', 'failed', 'cancelled')", name="perdure_runs_status"
        ),
        sa.CheckConstraint("(parent_id IS NULL) = (root_id = id)", name="perdure_runs_root"),
        sa.PrimaryKeyConstraint("tenant", "id"),
    )
    op.create_index(
        "perdure_runs_by_agent",
        "perdure_runs",
        ["tenant", "agent", "created_at", "id"],
        unique=False,
        postgresql_where=sa.text("parent_id IS NULL"),
        sqlite_where=sa.text("parent_id IS NULL"),
    )
    op.create_index(
        "perdure_runs_by_session",
        "perdure_runs",
        ["tenant", "session_id", "user_id", "app_id", "position"],
        unique=True,
        postgresql_where=sa.text("position IS NOT NULL"),
        sqlite_where=sa.text("position IS NOT NULL"),
    )
    op.create_index(
        "perdure_runs_by_status",
        "perdure_runs",
        ["tenant", "status", "created_at", "id"],
        unique=False,
        postgresql_where=sa.text("parent_id IS NULL"),
        sqlite_where=sa.text("parent_id IS NULL"),
    )
    op.create_index(
        "perdure_runs_by_user",
        "perdure_runs",
        ["tenant", "user_id", "created_at", "id"],
        unique=False,
        postgresql_where=sa.text("parent_id IS NULL AND user_id <> ''"),
        sqlite_where=sa.text("parent_id IS NULL AND user_id <> ''"),
    )
    op.create_index(
        "perdure_runs_by_worker",
        "perdure_runs",
        ["worker_id"],
        unique=False,
        postgresql_where=sa.text("worker_id IS NOT NULL"),
        sqlite_where=sa.text("worker_id IS NOT NULL"),
    )
    op.create_index(
        "perdure_runs_children",
        "perdure_runs",
        ["tenant", "root_id"],
        unique=False,
        postgresql_where=sa.text("parent_id IS NOT NULL"),
        sqlite_where=sa.text("parent_id IS NOT NULL"),
    )
    op.create_index(
        "perdure_runs_claimable",
        "perdure_runs",
        ["queue", "tenant", "priority", "ready_at"],
        unique=False,
        postgresql_where=sa.text("ready_at IS NOT NULL"),
        sqlite_where=sa.text("ready_at IS NOT NULL"),
    )
    op.create_index(
        "perdure_runs_newest",
        "perdure_runs",
        ["tenant", "created_at", "id"],
        unique=False,
        postgresql_where=sa.text("parent_id IS NULL"),
        sqlite_where=sa.text("parent_id IS NULL"),
    )
    op.create_index(
        "perdure_runs_one_active",
        "perdure_runs",
        ["tenant", "session_id", "user_id", "app_id"],
        unique=True,
        postgresql_where=sa.text("position IS NOT NULL AND (ready_at IS NOT NULL OR status IN ('running', 'waiting'))"),
        sqlite_where=sa.text("position IS NOT NULL AND (ready_at IS NOT NULL OR status IN ('running', 'waiting'))"),
    )
    suspected = sa.text("ready_at IS NOT NULL AND crashes > 1")
    op.create_index(
        "perdure_runs_suspects",
        "perdure_runs",
        ["queue", "ready_at"],
        postgresql_where=suspected,
        sqlite_where=suspected,
    )
    op.create_table(
        "perdure_sessions",
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("app_id", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("last_position", sa.Integer(), nullable=False),
        sa.Column("active_run_id", sa.Text(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("tenant", "user_id", "app_id", "id"),
    )
    op.create_table(
        "perdure_tenants",
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("revision", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("tenant"),
    )
    op.create_table(
        "perdure_workers",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("queue", sa.Text(), nullable=True),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("pid", sa.Integer(), nullable=False),
        sa.Column("release", sa.Text(), nullable=False),
        sa.Column("concurrency", sa.Integer(), nullable=False),
        sa.Column("refused", sa.Text(), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("lease_expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "perdure_approvals",
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("root_id", sa.Text(), nullable=False),
        sa.Column("step", sa.Integer(), nullable=False),
        sa.Column("agent", sa.Text(), nullable=False),
        sa.Column("app_id", sa.Text(), nullable=True),
        sa.Column("user_id", sa.Text(), nullable=True),
        sa.Column("session_id", sa.Text(), nullable=False),
        sa.Column("requested_by", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("tool", sa.Text(), nullable=True),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("decision", sa.Text(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("escalated_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("settled_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("gates", sa.Text(), nullable=False),
        sa.Column("votes", sa.Text(), nullable=False),
        sa.Column("summary", sa.Text(), nullable=True),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("message", sa.Text(), nullable=True),
        sa.Column("arguments", sa.Text(), nullable=False),
        sa.Column("proposed_arguments", sa.Text(), nullable=True),
        sa.Column("parameters", sa.Text(), nullable=True),
        sa.CheckConstraint("(status = 'pending') = (settled_at IS NULL)", name="perdure_approvals_settled"),
        sa.CheckConstraint("kind <> 'unknown_outcome' OR expires_at IS NULL", name="perdure_approvals_unknown_stays"),
        sa.CheckConstraint(
            "status IN ('pending', 'approved', 'rejected', 'expired', 'cancelled')", name="perdure_approvals_status"
        ),
        sa.ForeignKeyConstraint(
            ["tenant", "run_id"],
            ["perdure_runs.tenant", "perdure_runs.id"],
            name="perdure_approvals_run",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("tenant", "id"),
    )
    op.create_index("perdure_approvals_by_root", "perdure_approvals", ["tenant", "root_id"], unique=False)
    op.create_index("perdure_approvals_by_run", "perdure_approvals", ["tenant", "run_id"], unique=False)
    op.create_index(
        "perdure_approvals_by_user",
        "perdure_approvals",
        ["tenant", "user_id", "created_at", "id"],
        unique=False,
        postgresql_where=sa.text("user_id IS NOT NULL"),
        sqlite_where=sa.text("user_id IS NOT NULL"),
    )
    op.create_index(
        "perdure_approvals_inbox", "perdure_approvals", ["tenant", "status", "created_at", "id"], unique=False
    )
    op.create_index("perdure_approvals_newest", "perdure_approvals", ["tenant", "created_at", "id"], unique=False)
    op.create_index(
        "perdure_approvals_one_open",
        "perdure_approvals",
        ["tenant", "run_id", "step"],
        unique=True,
        postgresql_where=sa.text("settled_at IS NULL"),
        sqlite_where=sa.text("settled_at IS NULL"),
    )
    op.create_table(
        "perdure_events",
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("root_id", sa.Text(), nullable=False),
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("data", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["tenant", "root_id"],
            ["perdure_runs.tenant", "perdure_runs.id"],
            name="perdure_events_run",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("tenant", "root_id", "id"),
    )
    op.create_table(
        "perdure_principals",
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["tenant"], ["perdure_tenants.tenant"], name="perdure_principals_tenant"),
        sa.PrimaryKeyConstraint("tenant", "name"),
    )
    op.create_table(
        "perdure_steps",
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("finished_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("data", sa.Text(), nullable=False),
        sa.CheckConstraint("status IN ('started', 'waiting', 'finished', 'failed')", name="perdure_steps_status"),
        sa.ForeignKeyConstraint(
            ["tenant", "run_id"],
            ["perdure_runs.tenant", "perdure_runs.id"],
            name="perdure_steps_run",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("tenant", "run_id", "seq"),
    )
    op.create_table(
        "perdure_waits",
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=True),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=True),
        sa.CheckConstraint("kind IN ('approval', 'child', 'timer', 'signal')", name="perdure_waits_kind"),
        sa.ForeignKeyConstraint(
            ["tenant", "run_id"],
            ["perdure_runs.tenant", "perdure_runs.id"],
            name="perdure_waits_run",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("tenant", "run_id", "seq"),
    )
    op.create_index(
        "perdure_waits_due",
        "perdure_waits",
        ["due_at"],
        unique=False,
        postgresql_where=sa.text("due_at IS NOT NULL"),
        sqlite_where=sa.text("due_at IS NOT NULL"),
    )
    op.create_table(
        "perdure_keys",
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("hash", sa.Text(), nullable=False),
        sa.Column("hint", sa.Text(), nullable=False),
        sa.Column("roles", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Text(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("revoked_at", sa.DateTime(timezone=True), nullable=True),
        sa.ForeignKeyConstraint(
            ["tenant", "name"], ["perdure_principals.tenant", "perdure_principals.name"], name="perdure_keys_principal"
        ),
        sa.PrimaryKeyConstraint("tenant", "id"),
    )
    op.create_index("perdure_keys_hash", "perdure_keys", ["hash"], unique=True)
