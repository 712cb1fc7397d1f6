"""The exact verdict beside HiGHS in floats, on one thread.

python -m tests.benchmarks.hull_speed [seed]

The peer is the one linear program U'ω = 0, ω ≥ 1 through `scipy.optimize.linprog`, which tells only
whether the origin is interior. A third of the columns are whole numbers, and a third are dummies.
"""

from tests.benchmarks.timing import best_time, milliseconds  # isort: skip

import sys

import numpy as np
from scipy.optimize import linprog

import gelcvx as gc
from tests.samples import hull_case


def highs(U):
    return linprog(np.zeros(len(U)), A_eq=U.T, b_eq=np.zeros(U.shape[1]), bounds=(1, None))


def row(U, position, with_peer):
    seconds, certificate = best_time(lambda: gc.check_hull(U))
    verifying, is_valid = best_time(lambda: certificate.verify(U))
    assert is_valid and certificate.position == position.split()[0]
    cells = [f"{len(U):,} × {U.shape[1]}, {position}", *map(milliseconds, (seconds, verifying))]
    if with_peer:
        peer = best_time(lambda: highs(U))[0]
        cells += [milliseconds(peer), f"{peer / seconds:.3g}×"]
    print("|", " | ".join(cells + [""] * (5 - len(cells))), "|", flush=True)


def main(seed):
    print("| U | `check_hull`, ms | `verify`, ms | HiGHS, ms | Ratio |\n|---|--:|--:|--:|--:|")
    for n, m in ((100_000, 10), (20_000, 60), (1_000_000, 10)):
        for position in ("interior", "outside", "boundary", "boundary (slanted)"):
            row(hull_case(seed, n, m, position), position, with_peer=n < 10**6)
    interior = hull_case(seed, 100_000, 10, "interior")
    for name in ("EL", "ET"):
        usual = best_time(lambda name=name: gc.solve(interior, name))[0]
        for position in ("boundary", "boundary (slanted)"):
            U = hull_case(seed, 100_000, 10, position)
            seconds, solution = best_time(lambda U=U, name=name: gc.solve(U, name))
            assert solution.status == "on_boundary"
            print(
                f"{name} solve, {position}: {milliseconds(seconds)} ms,",
                f"{seconds / usual:.1f} interior solves",
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
