"""`make demo`."""

import re
import shutil
import subprocess
import sys

from tests.support.environment import REPOSITORY, clean_environment


def demo(folder, *arguments, **variables):
    copy = shutil.copytree(REPOSITORY / "examples/demo", folder / "demo", ignore=shutil.ignore_patterns("__pycache__"))
    command = [sys.executable, copy / "demo.py", *arguments]
    return subprocess.run(command, cwd=folder, env=clean_environment() | variables, capture_output=True, text=True)


def test_a_refund_outlives_its_server_and_is_paid_once(tmp_path):
    done = demo(tmp_path, PERDURE_DATABASE_URL="sqlite:///the-users-own.db")

    assert done.returncode == 0, done.stdout + done.stderr
    assert "The model is scripted" in done.stdout
    assert "payments so far: 0" in done.stdout
    first, second = re.findall(r"process (\d+) serves", done.stdout)
    assert re.findall(r"by process (\d+)", done.stdout) == [second] != [first]
    left = {path.name for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".pyc"}
    assert left == {path.name for path in (REPOSITORY / "examples/demo").rglob("*.*") if path.suffix != ".pyc"}


def test_a_model_with_no_key_is_refused_before_anything_starts(tmp_path):
    done = demo(tmp_path, "--model", "openai/gpt-4o")

    assert done.returncode == 1
    assert "OPENAI_API_KEY" in done.stderr
    assert "Traceback" not in done.stderr
    assert "serves" not in done.stdout
