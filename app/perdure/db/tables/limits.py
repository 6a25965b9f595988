"""What a tenant may use, and how much of its request rate has been given out."""

from sqlalchemy import BigInteger, Column, Integer, Table

from perdure.db.columns import JsonText, metadata, tenant_key
from perdure.db.dialects import partial_index
from perdure.db.tables.runs import runs

limits = Table(
    "perdure_limits",
    metadata,
    tenant_key(),
    Column("own", JsonText, nullable=False),
    Column("ceilings", JsonText, nullable=False),
    Column("max_running", Integer),  # the lower of those two, where a claim can see it
)

request_counts = Table(
    "perdure_request_counts",
    metadata,
    tenant_key(),
    Column("minute", BigInteger, nullable=False),  # since 1970
    Column("taken", BigInteger, nullable=False),
)

partial_index("perdure_runs_running", runs.c.tenant, runs.c.worker_id, where="worker_id IS NOT NULL")
