"""Sessions, runs and what belongs to a run."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Double,
    ForeignKeyConstraint,
    Index,
    Integer,
    Table,
    Text,
)

from perdure.db.columns import JsonText, Timestamp, metadata, tenant_key
from perdure.db.dialects import partial_index
from perdure.db.words import word_index

_TOP_LEVEL = "parent_id IS NULL"
UNINDEXED = "indexed_as <> CASE WHEN finished_at IS NULL THEN 'open' ELSE 'ended' END"


def belongs_to_run(name: str, column: str = "run_id") -> ForeignKeyConstraint:
    return ForeignKeyConstraint(
        ["tenant", column], ["perdure_runs.tenant", "perdure_runs.id"], name=name, ondelete="CASCADE"
    )


agent_versions = Table(
    "perdure_agent_versions",
    metadata,
    tenant_key(),
    Column("version", Text, primary_key=True),
    Column("definition", JsonText, nullable=False),
    Column("created_at", Timestamp, nullable=False),
)

# Here and in runs, '' stands for no app and for no user, so that both can be part of a key.
sessions = Table(
    "perdure_sessions",
    metadata,
    tenant_key(),
    Column("user_id", Text, primary_key=True),
    Column("app_id", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("last_position", Integer, nullable=False),
    Column("active_run_id", Text),
    Column("created_at", Timestamp, nullable=False),
    Column("updated_at", Timestamp, nullable=False),
)

runs = Table(
    "perdure_runs",
    metadata,
    tenant_key(),
    Column("id", Text, primary_key=True),
    Column("root_id", Text, nullable=False),
    Column("parent_id", Text),
    Column("parent_seq", Integer),
    Column("ancestors", JsonText),  # root first: each one's id, agent and version
    Column("queue", Text, nullable=False),
    Column("priority", Integer, nullable=False),
    Column("agent", Text, nullable=False),
    Column("version", Text, nullable=False),
    Column("app_id", Text, nullable=False),
    Column("user_id", Text, nullable=False),
    Column("session_id", Text, nullable=False),
    Column("position", Integer),  # in its session; a child has none
    Column("started_by", Text, nullable=False),
    Column("request_hash", Text),
    Column("status", Text, nullable=False),
    Column("ready_at", Timestamp),  # set only while a worker may claim it
    Column("worker_id", Text),
    Column("attempt", Integer, nullable=False),  # the fence
    Column("claimed_attempt", Integer),  # once set, a trigger skips any claim that does not raise it too
    Column("revision", Integer, nullable=False),  # counts a worker's commits, so that none is applied twice
    Column("crashes", Integer, nullable=False),  # takeovers since it last finished a step or parked
    Column("restarts", Integer, nullable=False),
    Column("allowance", JsonText),  # what had been used at the last restart
    Column("checkpoint_id", Text),
    Column("last_event_id", Integer, nullable=False),
    Column("input_tokens", BigInteger, nullable=False),
    Column("output_tokens", BigInteger, nullable=False),
    Column("cost_usd", Double, nullable=False),
    Column("unpriced_calls", Integer, nullable=False),
    Column("working_seconds", Double, nullable=False),
    Column("created_at", Timestamp, nullable=False),
    Column("start_at", Timestamp),
    Column("started_at", Timestamp),
    Column("finished_at", Timestamp),
    Column("options", JsonText, nullable=False),
    Column("metadata", JsonText, nullable=False),
    Column("error", JsonText),
    Column("input", JsonText, nullable=False),
    Column("output", JsonText),
    Column("parsed", JsonText),
    Column("rollback_of", Text),
    Column("rolled_back_by", Text),
    Column("variant", Text),  # null for the agent's base definition
    Column("terms", Text, nullable=False, server_default=""),  # runs/search_index.py writes these three
    Column("error_code", Text),
    Column("indexed_as", Text, nullable=False, server_default=""),  # `open` or `ended`, when it was last indexed
    Column("forked_from", Text),
    Column("family_id", Text),  # a run that has been forked shares it with all of its forks
    Column("epoch", BigInteger, nullable=False, server_default="0"),  # part of the fence
    Column("first_epoch", BigInteger, nullable=False, server_default="0"),  # a later loss may hide some of its work
    CheckConstraint(
        "status IN ('queued', 'running', 'waiting', 'completed', 'failed', 'cancelled')", name="perdure_runs_status"
    ),
    CheckConstraint("(status = 'running') = (worker_id IS NOT NULL)", name="perdure_runs_held"),
    CheckConstraint("ready_at IS NULL OR status = 'queued'", name="perdure_runs_ready"),
    CheckConstraint(
        "(status IN ('completed', 'failed', 'cancelled')) = (finished_at IS NOT NULL)", name="perdure_runs_finished"
    ),
    CheckConstraint("(parent_id IS NULL) = (root_id = id)", name="perdure_runs_root"),
    partial_index("perdure_runs_claimable", "queue", "tenant", "priority", "ready_at", where="ready_at IS NOT NULL"),
    partial_index("perdure_runs_suspects", "queue", "ready_at", where="ready_at IS NOT NULL AND crashes > 1"),
    partial_index("perdure_runs_by_worker", "worker_id", where="worker_id IS NOT NULL"),
    partial_index("perdure_runs_children", "tenant", "root_id", where="parent_id IS NOT NULL"),
    partial_index("perdure_runs_by_family", "tenant", "family_id", where="family_id IS NOT NULL"),
    partial_index("perdure_runs_newest", "tenant", "created_at", "id", where=_TOP_LEVEL),
    partial_index("perdure_runs_by_status", "tenant", "status", "created_at", "id", where=_TOP_LEVEL),
    partial_index("perdure_runs_by_agent", "tenant", "agent", "created_at", "id", where=_TOP_LEVEL),
    partial_index("perdure_runs_by_version", "tenant", "version", "created_at", "id", where=_TOP_LEVEL),
    *(
        partial_index(
            f"perdure_runs_by_{c}", "tenant", c, "created_at", "id", where=f"{_TOP_LEVEL} AND {c} IS NOT NULL"
        )
        for c in ("error_code", "variant")
    ),
    word_index("perdure_runs", gin_pending_list_limit="256"),
    partial_index("perdure_runs_unindexed", "tenant", "id", where=UNINDEXED),
    partial_index(
        "perdure_runs_by_user", "tenant", "user_id", "created_at", "id", where=f"{_TOP_LEVEL} AND user_id <> ''"
    ),
    partial_index(
        "perdure_runs_by_session",
        *("tenant", "session_id", "user_id", "app_id", "position"),
        where="position IS NOT NULL",
        unique=True,
    ),
    partial_index(
        "perdure_runs_one_active",
        *("tenant", "session_id", "user_id", "app_id"),
        where="position IS NOT NULL AND (ready_at IS NOT NULL OR status IN ('running', 'waiting'))",
        unique=True,
    ),
)

steps = Table(
    "perdure_steps",
    metadata,
    tenant_key(),
    Column("run_id", Text, primary_key=True),
    Column("seq", Integer, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("started_at", Timestamp, nullable=False),
    Column("finished_at", Timestamp),
    Column("data", JsonText, nullable=False),
    CheckConstraint("status IN ('started', 'waiting', 'finished', 'failed')", name="perdure_steps_status"),
    belongs_to_run("perdure_steps_run"),
)

waits = Table(
    "perdure_waits",
    metadata,
    tenant_key(),
    Column("run_id", Text, primary_key=True),
    Column("seq", Integer, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("subject", Text),  # the approval's id, the child's id or the signal's name
    Column("due_at", Timestamp),
    Column("wakes", Boolean),  # the run wakes when this is over, whatever else it waits for
    CheckConstraint("kind IN ('approval', 'child', 'timer', 'signal')", name="perdure_waits_kind"),
    belongs_to_run("perdure_waits_run"),
    partial_index("perdure_waits_due", "due_at", where="due_at IS NOT NULL"),
)

# This lists the writes that the runs of a tree have asked for, so that a repeat in another run is found by its key.
writes = Table(
    "perdure_writes",
    metadata,
    tenant_key(),
    Column("run_id", Text, primary_key=True),
    Column("seq", Integer, primary_key=True),
    Column("root_id", Text, nullable=False),
    Column("key", Text, nullable=False),  # a hash of the tool's name and the arguments
    Column("place", Integer, nullable=False),  # among those of the tree with the same key
    belongs_to_run("perdure_writes_run"),
    Index("perdure_writes_by_key", "tenant", "root_id", "key", "place"),
)

events = Table(
    "perdure_events",
    metadata,
    tenant_key(),
    Column("root_id", Text, primary_key=True),
    Column("id", Integer, primary_key=True),
    Column("type", Text, nullable=False),
    Column("at", Timestamp, nullable=False),
    Column("data", JsonText, nullable=False),
    belongs_to_run("perdure_events_run", "root_id"),
)

approvals = Table(
    "perdure_approvals",
    metadata,
    tenant_key(),
    Column("id", Text, primary_key=True),
    Column("run_id", Text, nullable=False),
    Column("root_id", Text, nullable=False),
    Column("step", Integer, nullable=False),
    Column("agent", Text, nullable=False),
    Column("app_id", Text),
    Column("user_id", Text),
    Column("session_id", Text, nullable=False),
    Column("requested_by", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("tool", Text),
    Column("status", Text, nullable=False),
    Column("decision", Text),
    Column("created_at", Timestamp, nullable=False),
    Column("expires_at", Timestamp),
    Column("escalated_at", Timestamp),
    Column("settled_at", Timestamp),
    Column("gates", JsonText, nullable=False),
    Column("votes", JsonText, nullable=False),
    Column("summary", JsonText),
    Column("reason", JsonText),
    Column("message", JsonText),
    Column("arguments", JsonText, nullable=False),
    Column("proposed_arguments", JsonText),  # what the model asked for, once a person has edited it
    Column("parameters", JsonText),
    Column("reassignments", JsonText, nullable=False, server_default="[]"),
    Column("comments", JsonText, nullable=False, server_default="[]"),
    Column("terms", Text, nullable=False, server_default=""),  # the words of its arguments and summary
    Column("indexed_as", Text, nullable=False, server_default=""),  # its status when the inbox last indexed it
    CheckConstraint(
        "status IN ('pending', 'approved', 'rejected', 'expired', 'cancelled')", name="perdure_approvals_status"
    ),
    CheckConstraint("(status = 'pending') = (settled_at IS NULL)", name="perdure_approvals_settled"),
    CheckConstraint("kind <> 'unknown_outcome' OR expires_at IS NULL", name="perdure_approvals_unknown_stays"),
    belongs_to_run("perdure_approvals_run"),
    partial_index("perdure_approvals_one_open", "tenant", "run_id", "step", where="settled_at IS NULL", unique=True),
    Index("perdure_approvals_by_run", "tenant", "run_id"),
    Index("perdure_approvals_by_root", "tenant", "root_id"),
    Index("perdure_approvals_inbox", "tenant", "status", "created_at", "id"),
    *(Index(f"perdure_approvals_by_{c}", "tenant", c, "status", "created_at", "id") for c in ("agent", "tool", "kind")),
    word_index("perdure_approvals"),
    partial_index("perdure_approvals_unindexed", "tenant", "id", where="indexed_as <> status"),
    Index("perdure_approvals_newest", "tenant", "created_at", "id"),
    partial_index("perdure_approvals_by_user", "tenant", "user_id", "created_at", "id", where="user_id IS NOT NULL"),
)
