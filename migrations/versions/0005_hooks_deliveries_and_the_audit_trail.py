"""Hooks, deliveries and the audit trail."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "perdure_audit",
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("approval_id", sa.Text(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("root_id", sa.Text(), nullable=False),
        sa.Column("agent", sa.Text(), nullable=False),
        sa.Column("tool", sa.Text(), nullable=True),
        sa.Column("decision", sa.Text(), nullable=True),
        sa.Column("via", sa.Text(), nullable=True),
        sa.Column("actor", sa.Text(), nullable=True),
        sa.Column("user_id", sa.Text(), nullable=True),
        sa.Column("content", sa.Text(), nullable=True),
        sa.Column("erased_at", sa.DateTime(timezone=True), nullable=True),
        sa.PrimaryKeyConstraint("tenant", "id"),
    )
    op.create_index(
        "perdure_audit_by_actor",
        "perdure_audit",
        ["tenant", "actor", "created_at", "id"],
        unique=False,
        postgresql_where=sa.text("actor IS NOT NULL"),
        sqlite_where=sa.text("actor IS NOT NULL"),
    )
    op.create_index("perdure_audit_by_approval", "perdure_audit", ["tenant", "approval_id", "position"], unique=True)
    op.create_index("perdure_audit_by_root", "perdure_audit", ["tenant", "root_id"], unique=False)
    op.create_index("perdure_audit_by_run", "perdure_audit", ["tenant", "run_id"], unique=False)
    op.create_index(
        "perdure_audit_by_user",
        "perdure_audit",
        ["tenant", "user_id", "created_at", "id"],
        unique=False,
        postgresql_where=sa.text("user_id IS NOT NULL"),
        sqlite_where=sa.text("user_id IS NOT NULL"),
    )
    op.create_index("perdure_audit_newest", "perdure_audit", ["tenant", "created_at", "id"], unique=False)
    op.create_table(
        "perdure_hooks",
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("queue", sa.Text(), nullable=False),
        sa.Column("target", sa.Text(), nullable=False),
        sa.Column("description", sa.Text(), nullable=True),
        sa.Column("events", sa.Text(), nullable=False),
        sa.Column("audience", sa.Text(), nullable=False),
        sa.Column("enabled", sa.Boolean(), nullable=False),
        sa.Column("sealed", sa.Text(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("seen_at", sa.DateTime(timezone=True), nullable=True),
        sa.PrimaryKeyConstraint("tenant", "id"),
    )
    op.create_table(
        "perdure_deliveries",
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("webhook_id", sa.Text(), nullable=False),
        sa.Column("queue", sa.Text(), nullable=False),
        sa.Column("lane", sa.Text(), nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Text(), nullable=True),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("claims", sa.Integer(), nullable=False),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("finished_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("attempts", sa.Text(), nullable=False),
        sa.Column("payload", sa.Text(), nullable=False),
        sa.CheckConstraint("(status = 'pending') = (due_at IS NOT NULL)", name="perdure_deliveries_pending"),
        sa.CheckConstraint("status IN ('pending', 'delivered', 'failed')", name="perdure_deliveries_status"),
        sa.ForeignKeyConstraint(
            ["tenant", "run_id"],
            ["perdure_runs.tenant", "perdure_runs.id"],
            name="perdure_deliveries_run",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("tenant", "id"),
    )
    op.create_index(
        "perdure_deliveries_by_hook", "perdure_deliveries", ["tenant", "webhook_id", "created_at", "id"], unique=False
    )
    op.create_index("perdure_deliveries_by_run", "perdure_deliveries", ["tenant", "run_id"], unique=False)
    op.create_index(
        "perdure_deliveries_due",
        "perdure_deliveries",
        ["queue", "lane", "due_at"],
        unique=False,
        postgresql_where=sa.text("due_at IS NOT NULL"),
        sqlite_where=sa.text("due_at IS NOT NULL"),
    )
    op.create_index(
        "perdure_deliveries_finished",
        "perdure_deliveries",
        ["finished_at"],
        unique=False,
        postgresql_where=sa.text("finished_at IS NOT NULL"),
        sqlite_where=sa.text("finished_at IS NOT NULL"),
    )
    op.create_index("perdure_deliveries_newest", "perdure_deliveries", ["tenant", "created_at", "id"], unique=False)
    _make_append_only()


def _make_append_only() -> None:
    """An entry may only be blanked into a tombstone, and only a tombstone may be deleted."""
    postgres = op.get_context().dialect.name == "postgresql"
    same = "IS NOT DISTINCT FROM" if postgres else "IS"
    fixed = ("tenant", "id", "created_at", "type", "approval_id", "position", "run_id", "root_id", "agent", "tool")
    is_blanking = " AND ".join(
        [
            "NEW.erased_at IS NOT NULL AND NEW.content IS NULL",
            *(f"NEW.{name} {same} OLD.{name}" for name in (*fixed, "decision", "via")),
            *(f"(NEW.{name} IS NULL OR NEW.{name} {same} OLD.{name})" for name in ("actor", "user_id")),
        ]
    )
    refusal = "'the audit trail is append-only'"
    if postgres:
        body = f"BEGIN RAISE EXCEPTION {refusal}; END"
        op.execute(f"CREATE FUNCTION perdure_audit_refuse() RETURNS trigger LANGUAGE plpgsql AS $$ {body} $$")
    refuse = "EXECUTE FUNCTION perdure_audit_refuse()" if postgres else f"BEGIN SELECT RAISE(ABORT, {refusal}); END"
    for change, forbidden in (("update", f"NOT ({is_blanking})"), ("delete", "OLD.erased_at IS NULL")):
        op.execute(
            f"CREATE TRIGGER perdure_audit_no_{change} BEFORE {change.upper()} ON perdure_audit "
            f"FOR EACH ROW WHEN ({forbidden}) {refuse}"
        )
