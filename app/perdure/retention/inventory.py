"""Every table, and what erasure and export do with it. A test fails while a declared table is missing here."""

from dataclasses import dataclass

from sqlalchemy import Table

from perdure.db.tables import (
    agent_settings,
    approvers,
    audit,
    batches,
    catalog,
    epochs,
    files,
    improvements,
    jobs,
    limits,
    log_cursors,
    memory,
    retention,
    rollouts,
    runs,
    schedules,
    secrets,
    signals,
    store,
    tenants,
    usage,
    webhooks,
    workers,
)


@dataclass(frozen=True)
class Treatment:
    table: Table
    run: str | None = None
    """The column by which a row hangs off a run. It goes when the run does, and is exported with the run."""
    user: bool = False
    """Its `user_id` makes a row that user's, whether or not it has a run."""
    swept: bool = False
    """Deleting by user or by tenant is all there is to erasing it. Other tables have a stage of their own."""
    actor: str | None = None
    """The column that names who acted, in a row that may be someone else's."""
    withheld: tuple[str, ...] = ()
    """Columns that no export has."""
    exported: bool = True
    at_once: int = 200
    """Rows to a batch."""

    @property
    def name(self) -> str:
        return self.table.name.removeprefix("perdure_")


_LARGE = 4
UPLOADS = Treatment(files.uploads, user=True, swept=True, at_once=_LARGE)

# Rows are deleted in this order: what lets anyone in or starts work comes first, and a row before one it refers to.
INVENTORY = (
    Treatment(tenants.tokens, user=True, swept=True, withheld=("hash",)),
    Treatment(tenants.keys, user=True, swept=True, withheld=("hash", "hint")),
    Treatment(approvers.approvers, user=True, swept=True, actor="updated_by"),
    Treatment(schedules.schedules, user=True, swept=True, actor="started_by"),
    Treatment(webhooks.hooks, swept=True, withheld=("sealed",)),
    Treatment(batches.batches, user=True, swept=True, actor="created_by"),
    Treatment(jobs.jobs, run="run_id"),
    Treatment(memory.memories, user=True, swept=True, withheld=("terms",)),
    Treatment(memory.run_memories, run="run_id", exported=False),
    Treatment(store.store_items, user=True, swept=True, withheld=("terms",), at_once=20),
    Treatment(improvements.improvements, user=True, swept=True, actor="decided_by"),
    Treatment(
        runs.runs,
        run="id",
        actor="started_by",
        withheld=("request_hash", "worker_id", "claimed_attempt", "epoch", "first_epoch", "terms", "indexed_as"),
        at_once=50,
    ),
    Treatment(runs.steps, run="run_id", at_once=50),
    Treatment(runs.waits, run="run_id"),
    Treatment(runs.writes, run="run_id", exported=False),
    Treatment(runs.events, run="root_id"),
    Treatment(log_cursors.log_cursors, run="run_id", exported=False),
    Treatment(runs.approvals, run="run_id", withheld=("terms", "indexed_as")),
    Treatment(approvers.approval_people, swept=True, exported=False),
    Treatment(signals.signals, run="root_id", actor="sent_by", withheld=("key_hash",)),
    Treatment(files.files, run="root_id", at_once=_LARGE),
    # A test message has no run. Attempts can hold what the operator's own receivers answered.
    Treatment(webhooks.deliveries, run="run_id", swept=True, withheld=("attempts",)),
    Treatment(runs.sessions, user=True),
    UPLOADS,
    Treatment(audit.audit, user=True),
    # A user's usage is kept for the tenant, under no name. Charges go first, as workers move them into the totals.
    Treatment(usage.charges, user=True, swept=True),
    Treatment(usage.days, user=True, swept=True),
    Treatment(usage.months, swept=True),
    Treatment(runs.agent_versions, swept=True, withheld=("definition",)),  # the prompts are the operator's
    Treatment(agent_settings.agent_settings, swept=True, actor="updated_by", at_once=50),
    Treatment(catalog.tenant_skills, swept=True, actor="updated_by"),
    Treatment(catalog.disabled_capabilities, swept=True, actor="disabled_by"),
    Treatment(secrets.secrets, swept=True, actor="updated_by", withheld=("sealed",)),
    Treatment(limits.limits, swept=True),
    Treatment(limits.request_counts, swept=True, exported=False),
    Treatment(retention.retention, swept=True),
    Treatment(retention.erasures, swept=True, withheld=("subject", "notes")),
    Treatment(tenants.principals, swept=True),
    Treatment(tenants.tenants, withheld=("revision",)),
)

OPERATORS = (workers.workers, epochs.epochs, catalog.plugin_versions, rollouts.variant_weights)
"""These hold nothing of any tenant's."""
