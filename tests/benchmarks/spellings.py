"""A divergence in NumPy beside the same one in CVXPY: python -m tests.benchmarks.spellings"""

from tests.benchmarks.timing import best_time, milliseconds  # isort: skip

import time

import cvxpy as cp
import numpy as np

import gelcvx as gc
from tests.samples import noise

#: The side that is given, and its two spellings.
SPELLINGS = {
    "EL": ("G", lambda v: -np.log(1 - v), lambda v: -cp.log(1 - v)),
    "ET": ("F", lambda w: w * np.log(w) - w + 1, lambda w: 1 - w - cp.entr(w)),
    "Jeffreys": (
        "F",
        lambda w: (w - 1) * np.log(w) / 2,
        lambda w: (cp.kl_div(w, 1) + cp.kl_div(1, w)) / 2,
    ),
    "Jensen–Shannon": (
        "F",
        lambda w: 2 * (w * np.log(w) - (w + 1) * np.log((w + 1) / 2)),
        lambda w: 2 * (cp.kl_div(w, (w + 1) / 2) + cp.kl_div(1, (w + 1) / 2)),
    ),
    "Logit": (
        "G",
        lambda v: np.log(1 + np.exp(2 * v)) - np.log(2),
        lambda v: cp.logistic(2 * v) - np.log(2),
    ),
}
JOBS = ((200, "newton"), (20_000, "newton"), (200, "primal"), (200, "dual"))


def main():
    gc.solve(noise(0, 50, 2), gc.jeffreys())  # loads the compiled loops
    print(
        "| Divergence | Defining it, ms |", " | ".join(f"{how}, n = {n:,}" for n, how in JOBS), "|"
    )
    for name, (side, in_numpy, in_cvxpy) in SPELLINGS.items():
        started = time.perf_counter()
        members = [gc.Divergence(name, **{side: in_numpy})]
        cells = [f"{name}, from {side}", milliseconds(time.perf_counter() - started)]
        members.append(gc.Divergence(name, **{side: in_cvxpy}))
        for n, method in JOBS:
            U = noise(n, n, 5)
            (first, a), (second, b) = (
                best_time(lambda U=U, d=d, method=method: gc.solve(U, d, method=method))
                for d in members
            )
            assert a.status == b.status == "optimal" and np.isclose(a.value, b.value, rtol=1e-6)
            cells.append(f"{first / second:.2f}")
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
