"""Runs Quint on the model. Its TypeScript backend is used, because the others are downloaded when they first run."""

import re
import subprocess
from pathlib import Path

from tests.support.environment import REPOSITORY
from tests.support.programs import MissingProgram, require_program

FOLDER = Path(__file__).parent
QUINT = REPOSITORY / "node_modules" / ".bin" / "quint"
MAX_STEPS = 60
OBSERVATIONS = re.findall(r"^ *observation (\w+)", (FOLDER / "checks.qnt").read_text(), re.MULTILINE)
RARE = {"breaksWithoutDistrustOfNewCalls", "breaksWithoutDistrustOfEdits"}
"""Only walks from `weakenedAfterLoss` look for these."""


def _quint(*arguments):
    if not QUINT.exists():
        raise MissingProgram("Quint is not installed (npm install --no-package-lock --ignore-scripts)")
    command = [require_program("node", "nodejs"), QUINT, *arguments, "--backend=typescript"]
    done = subprocess.run(command, cwd=FOLDER, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def walk(start, walks, seed):
    """Fail with a trace if a promise breaks. Otherwise return how many walks reached each observation."""
    options = [f"--init={start}", f"--max-samples={walks}", f"--max-steps={MAX_STEPS}", f"--seed={seed}"]
    counts = re.findall(r"^(\w+) was observed in (\d+) ", _quint("run", "checks.qnt", *options), re.MULTILINE)
    return {name: int(count) for name, count in counts}


def play_scenarios():
    """Return how many scenarios were played, all as they expected."""
    return int(re.search(r"(\d+) passing", _quint("test", "scenarios.qnt", "--max-samples=1", "--seed=1"))[1])
