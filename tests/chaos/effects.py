"""The outside world's own record of what was done to it. Perdure never reads it, and no kill can erase it.

Besides `tool`, `pid` and `at`, an entry has a `phase`:

- `start`: a tool or the model was called
- `effect`: that call took effect
- `gave_up`: it ended with no effect
- `lost`: it took effect, and then raised as if its answer had been lost
- `no_trace`: `reconcile` looked for a call and found nothing
- `visit`: a graph's node got this far, with these `answers`

A tool's entries carry the `ref` that the script gave the call, and a `receipt` that is new for each execution.
"""

import json
import os
import time
import zlib

from tests.support.ledger import Ledger

MODEL, NODE = "model", "node"
COMPENSATED, COMPENSATION = "hold", "release"
NODE_WRITE = "post"
"""The graph's node that `effects` does not cover, so that it has an intent."""
PAYMENT = "pay"
"""The write that the config leaves ungated, and that some tenants gate in their own settings."""
WRITES = ("ship", "notify", "charge", "refund", "wire", "grant", PAYMENT, COMPENSATED, NODE_WRITE)
REPEATED = "remind"
"""The write that the model asks for again and again. All those calls in one tree of runs have the same `ref`."""
QUORUMS = {"refund": 1, "wire": 2, "grant": 1}
"""The gated tools, and how many people must approve each."""
CHARGE_SECONDS = 4
"""The timeout of `charge`. Only after it does `reconcile`'s "no trace" allow a repeat."""
GRANT_SECONDS = 2
"""How long people have to approve `grant`."""
CORRECTED = "corrected"
"""The result that a person puts in a fork. The model knows a fork by it."""
_INDEX_FILES = 4096


def now():
    """The true time, also in a process whose clock libfaketime has moved."""
    return time.time() - float(os.environ.get("FAKETIME", 0))


class Effects(Ledger):
    def __init__(self, folder):
        super().__init__(folder)
        (self.folder / "by-ref").mkdir(exist_ok=True)

    def note(self, tool, phase, **details):
        """A copy goes in a small file that is chosen by the `ref`, so that `about` never reads the whole ledger."""
        line = json.dumps({"tool": tool, "pid": os.getpid(), "phase": phase, "at": now(), **details}) + "\n"
        for path in [self._file, *([self._index(details["ref"])] if "ref" in details else [])]:
            with path.open("ab", buffering=0) as file:
                file.write(line.encode())

    def _index(self, ref):
        return self.folder / f"by-ref/{zlib.crc32(ref.encode()) % _INDEX_FILES}.jsonl"

    @property
    def size(self):
        return self._file.stat().st_size

    def since(self, offset):
        """The entries added after the ledger had this size."""
        with self._file.open("rb") as file:
            file.seek(offset)
            return [json.loads(line) for line in file if line.startswith(b'{"tool"') and line.endswith(b"\n")]

    def count_since(self, offset):
        with self._file.open("rb") as file:
            file.seek(offset)
            return file.read().count(b"\n")

    def about(self, ref):
        if not (path := self._index(ref)).exists():
            return []
        *whole_lines, _ = path.read_text().split("\n")
        return [entry for line in whole_lines if ref in line and (entry := json.loads(line))["ref"] == ref]

    def is_first_time(self, name):
        """True once for each name, whichever process asks."""
        try:
            (self.folder / f"{name.replace('/', '_')}.once").touch(exist_ok=False)
        except FileExistsError:
            return False
        return True


def place_of(ref):
    """The label of the run that makes this call, and the turn in which it does."""
    label, _, place = ref.rpartition("/")
    return label, int(place.partition(".")[0])


def session_of(label):
    """The label of the job that a run's label or a call's ref belongs to."""
    top = label.partition("/")[0]
    return top.rpartition("-")[0] or top


def fork_label(label):
    return f"{label}/fork"


def tenants_quorum(tenant):
    """How many people must approve a payment, by the tenant's own settings. Every third tenant has no such gate."""
    return (2, 0, 1)[int(tenant.rpartition("-")[2]) % 3]


def undo_ref(ref):
    return f"{ref}.undo"


def node_ref(label):
    return f"{label}/0.{NODE_WRITE}"


def ref_in(arguments):
    """The ref of a tool's call, of a compensation, or of the node that writes."""
    if "result" in arguments:  # a compensation has its write's arguments, and that write's result
        return undo_ref(arguments["ref"])
    return arguments.get("ref") or arguments.get("input")
