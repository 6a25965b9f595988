import shlex

import pytest

on_both_databases = pytest.mark.parametrize("database_url", ["sqlite", "postgres"], indirect=True)


def suggested(output):
    """The arguments of the last `perdure resume` that the output offers."""
    return shlex.split("resume" + output.rpartition("perdure resume")[2].splitlines()[0])
