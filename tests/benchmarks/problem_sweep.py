"""Compare general problems with plain CVXPY programs: python -m tests.benchmarks.problem_sweep

The problems cross five divergences, five kinds of target, base weights from 1e-3 to 1e6, bounds on
the rows, and dense and sparse storage. The exit status is 1 if a method misses by 1e-6 of Q, if it
has another status, or if a certificate is refused.
"""

import sys
from collections import Counter

import click
from tqdm import tqdm

from tests.problems import case, compare


@click.command(help=__doc__)
@click.option("--problems", default=1000, show_default=True)
@click.option("--first", default=0, show_default=True, help="The first seed.")
def main(problems, first):
    seeds = range(first, first + problems)
    found = {seed: compare(case(seed)) for seed in tqdm(seeds, disable=None)}
    failed = {seed: result.faults for seed, result in found.items() if result.faults}
    print(f"{problems - len(failed)} of {problems} agree")
    print(dict(Counter(result.outcome for result in found.values())))
    print(f"largest error / Q: {max(result.error for result in found.values()):.1e}")
    if failed:
        sys.exit(f"failed: {failed}")


if __name__ == "__main__":
    main()
