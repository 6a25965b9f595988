"""Log cursors."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.create_table(
        "perdure_log_cursors",
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("written", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["tenant", "run_id"],
            ["perdure_runs.tenant", "perdure_runs.id"],
            name="perdure_log_cursors_run",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("tenant", "run_id"),
    )
