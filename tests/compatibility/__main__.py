"""Records additions to the public surface in the snapshots. It refuses to record a break."""

import sys

from tests.compatibility.recording import record
from tests.compatibility.surfaces import SNAPSHOTS, SURFACES

if sys.argv[1:]:
    sys.exit(f"{__doc__} It takes no arguments.")
print(record({SNAPSHOTS / f"{name}.json": surface() for name, surface in SURFACES.items()}))
