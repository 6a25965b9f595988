"""Suspension, tokens and secrets."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "perdure_secrets",
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("sealed", sa.Text(), nullable=False),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("updated_by", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["tenant"], ["perdure_tenants.tenant"], name="perdure_secrets_tenant", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("tenant", "kind", "name"),
    )
    op.create_table(
        "perdure_tokens",
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("hash", sa.Text(), nullable=False),
        sa.Column("key_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("roles", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Text(), nullable=True),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["tenant", "key_id"],
            ["perdure_keys.tenant", "perdure_keys.id"],
            name="perdure_tokens_key",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("tenant", "id"),
    )
    op.create_index("perdure_tokens_by_expiry", "perdure_tokens", ["tenant", "expires_at"], unique=False)
    op.create_index("perdure_tokens_by_user", "perdure_tokens", ["tenant", "user_id"], unique=False)
    op.create_index("perdure_tokens_hash", "perdure_tokens", ["hash"], unique=True)
    op.add_column("perdure_tenants", sa.Column("suspended_at", sa.DateTime(timezone=True), nullable=True))
