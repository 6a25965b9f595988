"""Epochs, which record each promotion or restore of the database, and the epochs that a run has lived in."""

import sqlalchemy as sa
from alembic import op

revision = "0024"
down_revision = "0023"


def upgrade() -> None:
    op.create_table(
        "perdure_epochs",
        sa.Column("number", sa.BigInteger(), nullable=False, autoincrement=False),
        sa.Column("previous", sa.BigInteger(), nullable=False),
        sa.Column("cause", sa.Text(), nullable=False),
        sa.Column("began_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("last_loss", sa.BigInteger(), nullable=False),
        sa.Column("identity", sa.Text(), nullable=False),
        sa.Column("timeline", sa.BigInteger(), nullable=False),
        sa.Column("server_start", sa.Text(), nullable=False),
        sa.Column("server_seen_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("is_synchronous", sa.Boolean(), nullable=False),
        sa.Column("intents", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("number"),
        sa.UniqueConstraint("previous", name="perdure_epochs_chain"),
    )
    for name in ("epoch", "first_epoch"):
        op.add_column("perdure_runs", sa.Column(name, sa.BigInteger(), nullable=False, server_default="0"))
