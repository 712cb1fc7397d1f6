"""Time enclosures and feasible sets: python -m tests.benchmarks.certificates"""

import timeit
from functools import partial

import numpy as np

import gelcvx as gc
from gelcvx.proofs.feasible_set import feasible_set
from tests.samples import MEMBERS, noise


def seconds(function, *arguments, **options):
    return min(timeit.repeat(partial(function, *arguments, **options), number=1, repeat=3))


def main():
    large, small = noise(0, 100_000, 3), noise(0, 20_000, 3)
    for member in MEMBERS:
        conic = sum(seconds(gc.solve, small, member, method=side) for side in ("primal", "dual"))
        took, width = seconds(gc.enclose, large, member), gc.enclose(large, member).width
        print(f"{member}: enclose {took:.2f} s, width {width:.0e}; two conic solves {conic:.2f} s")
    rng, one = np.random.default_rng(0), np.ones(3000)
    z = rng.normal(size=(3000, 2))
    D = np.exp(z[:, 0] + rng.normal(size=3000))
    typical = seconds(feasible_set, D + rng.normal(size=3000), D, np.column_stack([one, z]))
    worst = seconds(feasible_set, z[:, 0], one, np.column_stack([one, z[:, 0]]))
    print(f"feasible_set, 3,000 rows: {typical:.2f} s; with a new λ in every cell: {worst:.2f} s")


if __name__ == "__main__":
    main()
