"""Checks the model of the protocol with many random walks, and plays its scenarios."""

import argparse
import sys
from collections import Counter

from tests.protocol_model.quint import MAX_STEPS, OBSERVATIONS, play_scenarios, walk


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.protocol_model", description=__doc__)
    parser.add_argument("--walks", type=int, default=2000, help="how many walks have every safeguard")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.walks < 10:
        parser.error("--walks must be 10 or more")

    print(f"{play_scenarios()} scenarios went as they say", flush=True)
    reached = Counter()
    for start, share in (("intact", 1), ("weakened", 0.1), ("weakenedAfterLoss", 0.5)):
        reached.update(walk(start, count := round(options.walks * share), options.seed))
        print(f"{count:,} walks of at most {MAX_STEPS} steps from `{start}` are done", flush=True)
    for name in OBSERVATIONS:
        print(f"{reached[name]:7,}  {name}")
    if missed := [name for name in OBSERVATIONS if not reached[name]]:
        sys.exit(f"No walk reached {', '.join(missed)}. Try more --walks.")
    print("No walk with every safeguard broke a promise")


if __name__ == "__main__":
    main()
