"""Checks seeded random programs against eager PyTorch."""

import argparse
import sys
from collections import Counter

from e2e.programs.compare import check

BATCH = 5

parser = argparse.ArgumentParser(prog="./dev programs", description=__doc__)
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--count", type=int, default=5000)
options = parser.parse_args()

outcomes = Counter()
end = options.first + options.count
for first in range(options.first, end, BATCH):
    outcomes += check(range(first, min(first + BATCH, end)))
    if (first - options.first + BATCH) % 100 == 0 or first + BATCH >= end:
        print(", ".join(f"{count} {what}" for what, count in sorted(outcomes.items())), flush=True)
sys.exit(1 if outcomes["FAILED"] else 0)
