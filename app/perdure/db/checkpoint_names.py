"""Where a run's LangGraph checkpoints are."""

from perdure.db.location import SqliteFile


def thread_id(tenant: str, run_id: str) -> str:
    return f"{tenant}/{run_id}"


def checkpoint_file(file: SqliteFile) -> SqliteFile:
    """A file of its own, so that its connection never waits on one of ours."""
    return SqliteFile(file.path.with_name(f"{file.path.name}.checkpoints"))
