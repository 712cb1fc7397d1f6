"""Solve the inner problem by any method, and give it the status that the evidence supports."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gelcvx.arrays import NONE, Array, as_counts, as_floats, as_matrix, column_names, row_labels
from gelcvx.divergences.convex import Convex
from gelcvx.divergences.divergence import Divergence
from gelcvx.divergences.family import as_divergence
from gelcvx.inner.attempt import Attempt
from gelcvx.inner.conic import solve_program
from gelcvx.inner.hull import HullCertificate, Position, certify
from gelcvx.inner.instance import HULL, Instance
from gelcvx.inner.linear_algebra import transposed
from gelcvx.inner.newton import CONVERGED, SEPARATED, ascend
from gelcvx.inner.rebased import as_attempt, solve_rebased, whiten
from gelcvx.inner.solution import Solution, Status
from gelcvx.inner.solvers import solver_name

METHODS = ("newton", "primal", "dual")


@dataclass(frozen=True)
class Method:
    """One way to solve the inner problem."""

    name: str = "newton"
    solver: str | None = None

    def __post_init__(self) -> None:
        if self.name not in METHODS:
            raise ValueError(f"method must be 'newton', 'primal' or 'dual', not {self.name!r}")
        if self.name == "newton" and self.solver is not None:
            raise ValueError("solver applies to method='primal' and 'dual', not to 'newton'")
        if self.solver is not None:
            solver_name(self.solver)

    def sides(self, divergence: Divergence) -> tuple[Convex, Convex]:
        """(G, F) as this method sees them: the side that it uses, and that side's conjugate."""
        if self.name == "primal":
            return divergence.primal_side.conjugate, divergence.primal_side
        return divergence.dual_side, divergence.dual_side.conjugate

    def attempts(
        self, X: Array, divergence: Divergence, counts: Array, target: Array
    ) -> Iterator[Attempt]:
        """Ever more careful attempts; the caller stops when it has seen enough."""
        G, F = self.sides(divergence)
        if not X.any():
            level, omega, _ = G.jet(np.zeros(len(X)))
            lam = np.zeros(X.shape[1])
            yield Attempt(0.0 - counts @ level, lam, omega, "not needed", True, True)
            return
        white = whiten(X)
        Y, goal = white.Y, white.T.T @ target
        if self.name == "newton":
            ascent = ascend(transposed(Y), G, counts=counts, target=goal)
            yield white.restore(as_attempt(ascent, ascent.lam), F, counts)
            yield from solve_rebased(X, white.basis, G, counts, target)
        else:
            side, solver = F if self.name == "primal" else G, self.solver or "CLARABEL"
            for attempt in solve_program(self.name, Y, side, counts, goal, solver):
                yield white.restore(attempt, F, counts)


def solve(
    U: ArrayLike,
    divergence: Divergence | str = "EL",
    *,
    method: str = "newton",
    normalize: bool = False,
    frequency_weights: ArrayLike | None = None,
    start: ArrayLike | None = None,
    solver: str | None = None,
) -> Solution:
    """Solve min Σ F(ω_i) subject to Σ ω_i U_i = 0, or its dual max −Σ G(λ'U_i).

    Parameters
    ----------
    U : The moments, of shape (n, m), or (n,) when m = 1.
    method : "newton" for the fast path, or "primal" or "dual" for a CVXPY program.
    normalize : Solve the constrained pair, whose primal adds Σ ω_i = n.
    frequency_weights : How many times each row occurs.
    start : A warm start for λ, for Newton's method on the unconstrained pair.
    solver : The CVXPY solver for the two programs; Clarabel by default.

    Infeasibility is a status of the result, not an exception.
    """
    divergence = as_divergence(divergence)
    hint = None
    if method == "newton" and solver is None and not normalize:
        # Convergence shows U to be finite and of full rank, so nothing else need read it.
        matrix = as_matrix(U, "U")
        counts = as_counts(frequency_weights, len(matrix), U)
        lam = NONE if start is None else _as_start(start, U, matrix.shape[1])
        outcome, value, lam, omega, _, _ = ascend(
            transposed(matrix), divergence.dual_side, lam, counts=counts
        )
        if outcome == CONVERGED:
            return Solution(
                Status.OPTIMAL, value, lam, omega, "converged", divergence, method, counts
            )
        hint = lam if outcome == SEPARATED else None
    elif start is not None:
        raise ValueError("start applies only to method='newton' with normalize=False")
    instance = Instance.of(U, normalize, frequency_weights)
    return solve_instance(instance, divergence, Method(method, solver), hint)


def _as_start(start: Any, U: ArrayLike, m: int) -> Array:
    if (index := row_labels(start)) is not None and index.dtype.kind != "i":
        names, by_name = column_names(U, m, "U"), {str(key): x for key, x in start.items()}
        if sorted(map(str, index)) != sorted(names):
            raise ValueError(f"start has labels, so they must be the moments: {', '.join(names)}")
        start = [by_name[name] for name in names]
    lam = np.atleast_1d(as_floats(start, "start"))
    if lam.shape != (m,) or not np.isfinite(lam).all():
        raise ValueError(f"start must be {m} finite numbers, one for each moment")
    return lam


def solve_instance(
    instance: Instance, divergence: Divergence, method: Method, hint: Array | None = None
) -> Solution:
    """Solve with every safeguard. `hint` is a λ from Newton's method that seems to separate."""
    X, counts, target = instance.X, instance.counts, instance.target
    attempts = method.attempts(X, divergence, counts, target)
    if hint is None or len(hint) != X.shape[1]:
        attempt = next(attempts)
    else:
        attempt = Attempt(np.nan, hint, counts * np.nan, "separated", False, False)
    domain = method.sides(divergence)[1].domain
    certificate = None if attempt.interior else certify(instance, domain, attempt.lam)
    if certificate is None or certificate.position is Position.INTERIOR:
        attempt, status = _first_accurate(attempt, attempts), Status.OPTIMAL
    else:
        limit = _limit(instance, certificate, divergence, method)
        attempt = replace(limit, solver_status=attempt.solver_status)
        on_boundary = certificate.position is Position.BOUNDARY
        status = Status.ON_BOUNDARY if on_boundary else Status.OUTSIDE_HULL
    if not attempt.accurate:
        status = Status.FAILED if np.isnan(attempt.omega).any() else Status.INACCURATE
    unused = np.nan if np.isnan(attempt.lam).any() else 0.0
    lam = np.full(instance.normalize + len(instance.names), unused)
    lam[instance.columns] = attempt.lam
    return Solution(
        status, float(attempt.value), lam[instance.normalize :], attempt.omega,
        attempt.solver_status, divergence, method.name, counts,
        float(lam[0]) if instance.normalize else None, instance.dropped, certificate,
    )  # fmt: skip


def _first_accurate(attempt: Attempt, others: Iterator[Attempt]) -> Attempt:
    while not attempt.accurate and (other := next(others, None)) is not None:
        if np.isfinite(other.value) or not np.isfinite(attempt.value):
            attempt = other
    return attempt


def _limit(
    instance: Instance, certificate: HullCertificate, divergence: Divergence, method: Method
) -> Attempt:
    """The true value off the interior: F at the pinned weights, plus the face's own problem."""
    X, counts, target = instance.X, instance.counts, instance.target
    F, face = method.sides(divergence)[1], list(certificate.face)
    infinite = Attempt(np.inf, target * np.nan, counts * np.nan, "", True, False)
    if certificate.position is Position.BOUNDARY:
        high = np.array([F.domain != HULL and w == F.domain[1] for w in certificate.raw_weights])
    elif F.domain[0] == 0 and not instance.normalize:
        high = np.zeros(len(X), dtype=bool)  # ω = 0 always meets the moment constraint
    else:
        return infinite
    omega = np.where(high, float(F.domain[1]), float(F.domain[0]))
    costs = np.where(high, F.end_values[1], F.end_values[0])
    omega[face] = costs[face] = 0.0
    if not np.isfinite(value := float(counts @ costs)):
        return infinite
    attempts = method.attempts(X[face], divergence, counts[face], target - X.T @ (counts * omega))
    on_face = _first_accurate(next(attempts), attempts)
    omega[face] = on_face.omega
    return replace(on_face, value=value + on_face.value, lam=infinite.lam, omega=omega)
