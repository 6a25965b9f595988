"""A tenant's own provider keys and tool secrets, encrypted."""

from sqlalchemy import Column, ForeignKeyConstraint, Table, Text

from perdure.db.columns import Timestamp, metadata, tenant_key
from perdure.db.tables.tenants import tenants

secrets = Table(
    "perdure_secrets",
    metadata,
    tenant_key(),
    Column("kind", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("sealed", Text, nullable=False),
    Column("updated_at", Timestamp, nullable=False),
    Column("updated_by", Text, nullable=False),
    ForeignKeyConstraint(["tenant"], [tenants.c.tenant], name="perdure_secrets_tenant", ondelete="CASCADE"),
)
