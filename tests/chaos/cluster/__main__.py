"""What `python -m tests.chaos --cluster` runs inside its namespaces, with a folder and the options as JSON."""

import json
import sys
from pathlib import Path

from tests.chaos.cluster.namespaces import settle_in

if __name__ == "__main__":
    settle_in()  # this comes before the imports, since some of them choose a temporary folder

    from tests.chaos.cluster.experiment import conduct
    from tests.chaos.options import ClusterOptions
    from tests.chaos.report import progress

    conduct(ClusterOptions(**json.loads(sys.argv[2])), Path(sys.argv[1]), progress)
