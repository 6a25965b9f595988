"""Uploads and workspace files."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "perdure_uploads",
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("filename", sa.Text(), nullable=False),
        sa.Column("media_type", sa.Text(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("tenant", "id"),
    )
    op.create_index("perdure_uploads_by_user", "perdure_uploads", ["tenant", "user_id", "created_at"])
    op.create_table(
        "perdure_files",
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("root_id", sa.Text(), nullable=False),
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("app_id", sa.Text(), nullable=False),
        sa.Column("session_id", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("written_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.CheckConstraint("kind IN ('file', 'executable', 'folder', 'deleted')", name="perdure_files_kind"),
        sa.ForeignKeyConstraint(
            ["tenant", "root_id"],
            ["perdure_runs.tenant", "perdure_runs.id"],
            name="perdure_files_run",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("tenant", "root_id", "path"),
    )
    op.create_index("perdure_files_by_session", "perdure_files", ["tenant", "user_id", "app_id", "session_id", "path"])
