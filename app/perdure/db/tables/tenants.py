"""Tenants, their principals, and the keys that stand for those."""

from sqlalchemy import Column, ForeignKeyConstraint, Index, Table, Text

from perdure.db.columns import JsonText, Timestamp, metadata, tenant_key

tenants = Table(
    "perdure_tenants",
    metadata,
    tenant_key(),
    Column("revision", Text, nullable=False),  # changes with anything that processes cache about the tenant
    Column("created_at", Timestamp, nullable=False),
)

principals = Table(
    "perdure_principals",
    metadata,
    tenant_key(),
    Column("name", Text, primary_key=True),
    Column("created_at", Timestamp, nullable=False),
    ForeignKeyConstraint(["tenant"], [tenants.c.tenant], name="perdure_principals_tenant"),
)

keys = Table(
    "perdure_keys",
    metadata,
    tenant_key(),
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("hash", Text, nullable=False),
    Column("hint", Text, nullable=False),
    Column("roles", JsonText, nullable=False),
    Column("user_id", Text),
    Column("created_at", Timestamp, nullable=False),
    Column("expires_at", Timestamp),
    Column("revoked_at", Timestamp),
    ForeignKeyConstraint(["tenant", "name"], [principals.c.tenant, principals.c.name], name="perdure_keys_principal"),
    Index("perdure_keys_hash", "hash", unique=True),
)
