"""Seeded general problems, and a plain CVXPY program for each that shares no code with gelcvx."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

import gelcvx as gc

#: F of each divergence, written out from its textbook form.
PRIMALS = {
    "EL": lambda w: w - 1 - cp.log(w),
    "ET": lambda w: 1 - w - cp.entr(w),
    "CUE": lambda w: cp.square(w - 1) / 2,
    "Hellinger": lambda w: 2 * (w + 1) - 4 * cp.sqrt(w),
    "Neyman": lambda w: (w + cp.inv_pos(w)) / 2 - 1,
}
KINDS = ("point", "between", "ball", "ridge", "function")
CELLS = list(product(PRIMALS, KINDS))


@dataclass
class Case:
    """`h` gives the cost and the constraints of the totals, in units of the sum of the weights."""

    X: np.ndarray
    name: str
    kind: str
    d: np.ndarray
    bounds: tuple | None
    normalize: bool
    is_sparse: bool
    target: object
    h: object

    def problem(self):
        X = sparse.csr_array(self.X) if self.is_sparse else self.X
        member = gc.cressie_read(-2) if self.name == "Neyman" else self.name
        options = {"base_weights": self.d, "bounds": self.bounds, "normalize": self.normalize}
        return gc.Problem(X, member, target=self.target, **options)

    def reference(self):
        """Q by the plain program: inf if that is infeasible, and NaN if the solver gives up."""
        w, share = cp.Variable(len(self.X)), self.d / self.d.mean()
        cost, constraints = self.h(self.X.T @ cp.multiply(share, w) / len(share))
        if self.normalize:
            constraints.append(share @ w == len(share))
        if self.bounds is not None:
            constraints += [w >= self.bounds[0], w <= self.bounds[1]]
        positive = [] if self.name == "CUE" else [w >= 0]
        feasibility = cp.Problem(cp.Minimize(0), constraints + positive)
        if feasibility.solve("CLARABEL" if self.kind == "ball" else "SCIPY") == np.inf:
            return np.inf
        total = share @ PRIMALS[self.name](w) + len(share) * cost
        for tolerance, step, unit in product((1e-11, 1e-10, 1e-9), (0.99, 0.8), (1, 1e3)):
            program = cp.Problem(cp.Minimize(total / unit), constraints)
            tight = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), tolerance)
            with suppress(cp.SolverError):
                program.solve("CLARABEL", max_step_fraction=step, **tight)
            if program.status == "optimal":
                return program.solution.opt_val * unit * self.d.mean()
        return np.nan


def case(seed):
    """The seed runs through every pair of a divergence and a target; the rest is drawn."""
    rng, (name, kind) = np.random.default_rng(seed), CELLS[seed % len(CELLS)]
    n, m = int(rng.integers(15, 120)), int(rng.integers(1, 6))
    X = rng.standard_t(6, (n, m)) + rng.normal(size=m)
    if is_sparse := bool(rng.integers(2)):
        X *= rng.random((n, m)) < 0.5
    spread = rng.choice([0.0, 1.0, 3.0])
    d = 10 ** (rng.uniform(-3, 6 - spread) + rng.uniform(0, spread, n))
    bounds = [None, (0.4, 2.5), (rng.uniform(0.1, 0.9, n), rng.uniform(1.1, 3, n))][rng.integers(3)]
    mean = d @ X / d.sum() + rng.normal(size=m) * rng.choice([0.1, 0.3, 1.5])
    target, h = _target(kind, rng, mean, d.sum())
    return Case(X, name, kind, d, bounds, bool(rng.integers(2)), is_sparse, target, h)


def _target(kind, rng, mean, N):
    m, size = len(mean), rng.uniform(0.01, 0.1)
    if kind == "point":
        return N * mean, lambda a: (0, [a == mean])
    if kind == "between":
        side = rng.integers(4, size=m)  # two-sided, fixed, at least, at most
        low = np.where(side == 3, -np.inf, mean - size * (side != 1))
        high = np.where(side == 2, np.inf, mean + size * (side != 1))
        return gc.Between(N * low, N * high), lambda a: (
            0,
            [a[j] == low[j] for j in range(m) if side[j] == 1]
            + [a[j] >= low[j] for j in range(m) if side[j] in (0, 2)]
            + [a[j] <= high[j] for j in range(m) if side[j] in (0, 3)],
        )
    if kind == "ball":
        return gc.Ball(N * mean, N * size), lambda a: (0, [cp.norm(a - mean) <= size])
    if kind == "ridge":
        strength = 10 ** rng.uniform(-1, 2)
        return gc.Ridge(N * mean, strength / N), lambda a: (
            strength * cp.sum_squares(a - mean) / 2,
            [],
        )
    h = [
        lambda a: (20 * size * cp.norm1(a - mean), []),
        lambda a: (0, [cp.norm1(a - mean) <= size]),
        lambda a: (cp.sum(cp.huber(a - mean, size)), [cp.sum(a) >= mean.sum()]),
    ][rng.integers(3)]
    return (lambda s: [cp.Constant(N) * h(s / N)[0], *h(s / N)[1]]), h


class Comparison(NamedTuple):
    outcome: str
    faults: list
    error: float


def compare(found):
    """How each of the three methods does beside the plain program."""
    Q, problem = found.reference(), found.problem()
    solutions = [problem.solve(method=method) for method in ("newton", "primal", "dual")]
    status = "optimal" if np.inf > Q else "outside_hull"
    faults = [f"{s.method} is {s.status}, but Q = {Q}" for s in solutions if s.status != status]
    if faults or np.isnan(Q):
        return Comparison("in doubt", faults or ["the plain program failed"], 0.0)
    if np.inf == Q:
        if found.kind == "function":
            return Comparison("infeasible, with a function as its target", [], 0.0)
        refused = [s.method for s in solutions if not s.certificate.verify(found.X)]
        return Comparison("certified infeasible", refused, 0.0)
    # Where the target does not bind Q is 0, and the plain program has that to about 1e-9.
    error = max(abs(s.value - Q) for s in solutions) / max(Q, 1e-2 * found.d.mean())
    return Comparison("feasible", [] if error <= 1e-6 else [f"the error is {error:.1e}"], error)
