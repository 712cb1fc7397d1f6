"""Repairs beside plain linear programs.

python -m tests.benchmarks.repair_sweep [problems] [first seed] [fewest rows] [most rows]
"""

import sys
from collections import Counter

from tests.repairs import KINDS, case, compare


def main(count=300, first=0, fewest=15, most=400):
    for kind in KINDS:
        outcomes, worst = Counter(), 0.0
        for seed in range(first, first + count):
            outcome, error, faults = compare(case(seed, kind, (fewest, most)), kind)
            outcomes[outcome] += 1
            worst = max(worst, error)
            if faults or error > 1e-7:
                print(f"{kind}, seed {seed}: error {error:.1e}", *faults, sep="; ", flush=True)
        print(f"{kind}: {dict(outcomes)}; largest error {worst:.1e}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
