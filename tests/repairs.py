"""Seeded problems, and plain linear programs for their repairs that share no code with gelcvx."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

import gelcvx as gc

TIGHT = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
KINDS = ("nearest", "upper", "lower", "both")


@dataclass
class Case:
    X: np.ndarray
    name: str
    d: np.ndarray
    low: np.ndarray
    high: np.ndarray
    bounds: tuple
    normalize: bool
    is_sparse: bool
    scale: np.ndarray

    def problem(self, **changes):
        options = {"target": gc.Between(self.low, self.high), "bounds": self.bounds} | changes
        X = sparse.csr_array(self.X) if self.is_sparse else self.X
        return gc.Problem(X, self.name, base_weights=self.d, normalize=self.normalize, **options)

    def reference(self, kind):
        """The least t, cap or width, or the greatest floor. Unknowns: ω, t, floor and cap."""
        n, size = len(self.d), self.d.mean()
        A, scale = self.X.T * self.d / size, self.scale / size * (kind == "nearest")
        extra = np.c_[-scale, 0 * scale, 0 * scale]
        rows = [sparse.csr_array(np.c_[A, extra]), sparse.csr_array(np.c_[-A, extra])]
        limits = [self.high / size, -self.low / size]
        least = -np.inf if self.name == "CUE" else 0.0
        lower, upper = (np.broadcast_to(x, n) for x in self.bounds)
        for side, is_free in ((-1, kind in ("lower", "both")), (1, kind in ("upper", "both"))):
            if is_free:
                common = np.outer(np.ones(n), [0, side < 0, side > 0])
                rows.append(side * sparse.hstack([sparse.eye_array(n), -common]))
                limits.append(np.zeros(n))
                lower, upper = (
                    (np.full(n, least), upper) if side < 0 else (lower, np.full(n, np.inf))
                )
        ranges = [
            *zip(np.maximum(lower, least), upper, strict=True),
            (0, None),
            (least, None),
            (None, None),
        ]
        cost = {"nearest": [1, 0, 0], "upper": [0, 0, 1], "lower": [0, -1, 0], "both": [0, -1, 1]}
        matrix, limit = sparse.vstack(rows, format="csr"), np.concatenate(limits)
        total = {"A_eq": [np.r_[self.d / size, 0, 0, 0]], "b_eq": [n]} if self.normalize else {}
        kept = np.isfinite(limit)
        found = linprog(
            np.r_[np.zeros(n), cost[kind]],
            matrix[kept],
            limit[kept],
            bounds=ranges,
            options=TIGHT,
            **total,
        )
        assert found.status in (0, 2), found.message
        return np.inf if found.status else -found.fun if kind == "lower" else found.fun


def case(seed, kind, rows=(15, 400)):
    """Real, whole-number and dummy columns. The sum of the weights is always fixed."""
    rng = np.random.default_rng(seed)
    n, m = int(rng.integers(*rows)), int(rng.integers(1, 7))
    columns = [rng.standard_t(6, n) + rng.normal(), rng.poisson(3, n), rng.random(n) < 0.3]
    X = np.column_stack(
        [rng.permutation(columns[rng.integers(3)]) for _ in range(m)]
    ) * 10.0 ** rng.integers(-2, 3, m)
    if not (normalize := bool(rng.integers(2))):
        X = np.c_[np.ones(n), X]
    d = 10 ** (rng.uniform(-2, 3) + rng.uniform(0, rng.choice([0, 1.5]), n))
    bounds = [(-np.inf, np.inf), (0.5, 2), (rng.uniform(0.1, 0.9, n), rng.uniform(1.1, 3, n))][
        rng.integers(3)
    ]
    sd = d.sum() * X.std(axis=0)
    shift = rng.choice([1, 4]) if kind == "nearest" else rng.choice([0.1, 0.3])
    centre = d @ X + shift * sd * rng.normal(size=len(sd))
    room = sd * rng.choice([0, 0, 0.05], len(sd))
    high = np.where((rng.random(len(sd)) < 0.15) & (sd > 0), np.inf, centre + room)
    scale = np.where(sd > 0, sd * rng.uniform(0.5, 2, len(sd)), 0.0)
    name = str(rng.choice(["EL", "ET", "ET", "CUE"]))
    return Case(X, name, d, centre - room, high, bounds, normalize, bool(rng.integers(2)), scale)


def is_feasible(problem):
    return problem.check_hull().position != "outside"


def compare(found, kind):
    """The outcome, the relative error beside the plain program, and any faults."""
    wanted, problem, faults = found.reference(kind), found.problem(), []
    repair = (
        problem.nearest_target(found.scale) if kind == "nearest" else problem.tightest_bounds(kind)
    )
    if repair.certificate is not None and not repair.certificate.verify(found.X):
        faults.append("the certificate is refused")
    if wanted == np.inf or repair.problem is None:
        agree = wanted == np.inf and repair.problem is None
        return "beyond repair", 0.0, faults if agree else ["one side alone finds no repair"]
    if kind == "nearest":
        value, t = repair.distance, repair.distance * (1 - 1e-6)
        fed_back = [found.problem(target=repair.target)]
        tighter = found.problem(
            target=gc.Between(found.low - t * found.scale, found.high + t * found.scale)
        )
        misses = np.maximum(found.low - repair.target, repair.target - found.high)
        if np.any(misses > value * found.scale):
            faults.append("the totals are further than the distance")
    else:
        (lower, upper), fed_back = repair, [found.problem(bounds=repair)]
        value = {"upper": upper, "lower": lower, "both": None}[kind]
        value = upper - lower if value is None else value
        step = 1e-6 * max(abs(value), 1e-3)
        tighter = (lower + step * (kind != "upper"), upper - step * (kind != "lower"))
        tighter = found.problem(bounds=tighter) if np.all(tighter[0] <= tighter[1]) else None
    if not value or (kind == "both" and abs(wanted) < 1e-12):
        return "needs no repair", abs(value - wanted), faults
    if tighter is not None and is_feasible(tighter):
        faults.append("a tighter problem is feasible")
    if tighter is not None and repair.certificate is None:
        faults.append("there is no certificate")
    for posed in (repair.problem, *fed_back):
        if not is_feasible(posed):
            faults.append("a repaired problem is infeasible")
        elif (status := posed.solve().status) != "optimal":
            faults.append(f"a repaired problem is {status}")
    return "repaired", abs(value - wanted) / max(abs(wanted), 1e-3), faults
