"""Programs that some tests need, beyond Python and a Postgres server."""

import os
import shutil


class MissingService(RuntimeError):
    """Something that the tests need is not installed or not running."""


class MissingProgram(MissingService):
    """Fails the test, unless pytest was given --skip-missing-programs."""


def require_program(name, package=None):
    """The path of a program that a test can't do without."""
    path = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    if path is None:
        raise MissingProgram(f"{name} is not installed (apt install {package or name})")
    return path
