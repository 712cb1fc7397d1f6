"""Run `check_duality` on many seeded feasible problems: python -m tests.benchmarks.duality_sweep

The problems have heavy tails, column scales from 1e-8 to 1e8 and collinear columns. The exit
status is 1 if any check fails, or if any gap exceeds 1e-6 of Q.
"""

import sys
import time

import click
from tqdm import tqdm

import gelcvx as gc
from tests.samples import GAMMAS, awkward


def gap_over_Q(seed, n=None):
    """|primal − dual| / Q for one problem, or inf if the check does not hold."""
    # Every third sample is collinear, so the member changes every third seed.
    report = gc.check_duality(awkward(seed, n), gc.cressie_read(GAMMAS[seed // 3 % len(GAMMAS)]))
    return abs(report.gap) / report.dual.value if report.holds else float("inf")


@click.command(help=__doc__)
@click.option("--problems", default=1000, show_default=True)
@click.option("--rows", type=int, help="n for every problem; by default from 20 to 2,000.")
@click.option("--stride", default=1, show_default=True, help="The step between seeds.")
def main(problems, rows, stride):
    began = time.perf_counter()
    seeds = range(0, problems * stride, stride)
    gaps = {seed: gap_over_Q(seed, rows) for seed in tqdm(seeds, disable=None)}
    failed = {seed: gap for seed, gap in gaps.items() if not gap < 1e-6}
    print(f"{problems - len(failed)} of {problems} hold, in {time.perf_counter() - began:.0f} s")
    print(f"largest gap / Q: {max(gaps.values()):.1e}")
    if failed:
        sys.exit(f"failed (seed: gap / Q): {failed}")


if __name__ == "__main__":
    main()
