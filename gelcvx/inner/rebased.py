"""Changes of basis that keep the problem the same, even very near the boundary."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from flint import fmpq_mat

from gelcvx.arrays import Array
from gelcvx.divergences.convex import Convex
from gelcvx.inner.attempt import SMALL_VALUE, Attempt
from gelcvx.inner.bracket import upper_bound
from gelcvx.inner.linear_algebra import transposed
from gelcvx.inner.newton import CONVERGED, Ascent, Outcome, ascend
from gelcvx.inner.rational import independent_columns, to_floats, to_matrix
from gelcvx.inner.scaling import find_basis, whiten_by_qr

_ROUNDS = 12
#: Past this condition number, a product in floats loses digits that Q needs.
_ILL_CONDITIONED = 1e6


@dataclass(frozen=True)
class Whitened:
    """Y ≈ X·basis has orthogonal columns of mean square 1, which span those of X exactly.

    `T` is the basis in floats, and `rounding` bounds the error in each entry of Y.
    """

    Y: Array
    basis: fmpq_mat
    T: Array
    rounding: Array

    def restore(self, attempt: Attempt, F: Convex, counts: Array) -> Attempt:
        """An attempt on Y as one on X, less any claim that the rounding in Y could undo."""
        with np.errstate(all="ignore"):
            mass = np.abs(counts * attempt.omega)
            shift = np.linalg.norm(mass * (self.rounding @ np.abs(attempt.lam)))
            accurate = shift <= 1e-8 * max(abs(attempt.value), SMALL_VALUE * counts.mean())
            interior = attempt.interior and self._stays_inside(attempt.omega, F, counts)
            lam = self.T @ attempt.lam
        return replace(
            attempt, lam=lam, accurate=attempt.accurate and bool(accurate), interior=interior
        )

    def _stays_inside(self, omega: Array, F: Convex, counts: Array) -> bool:
        """Whether the weights have the room to make up for the rounding in Y."""
        if len(self.T) > self.Y.shape[1]:
            return False  # a constraint was left out, and it may contradict the others
        low, high = map(float, F.domain)
        room = np.minimum(np.minimum(omega - low, high - omega), 1 + np.abs(omega))
        spread = (self.Y.T * (counts * room)) @ self.Y
        miss = np.linalg.norm(np.abs(counts * omega) @ self.rounding)
        needed = 10 * miss * np.linalg.norm(self.Y, axis=1).max()
        return bool(np.isfinite(spread).all() and np.linalg.eigvalsh(spread)[0] > needed)


def whiten(X: Array) -> Whitened:
    """Whiten X, which is not all zeros: in floats if that is safe, else in exact arithmetic."""
    found, unit = find_basis(X), np.finfo(float).eps
    if not found.redundant and found.condition < _ILL_CONDITIONED:
        T = found.whitener
        return Whitened(X @ T, to_matrix(T), T, np.abs(X) @ (unit * np.abs(T)))
    rows = to_matrix(X)
    pivots = independent_columns(rows.transpose() * rows)
    basis, Y, condition = to_matrix(np.eye(X.shape[1])[:, pivots]), X[:, pivots], np.inf
    while condition >= _ILL_CONDITIONED:  # each round gains up to 16 digits
        T, condition = whiten_by_qr(Y, list(range(len(pivots))))
        basis *= to_matrix(T)
        Y = to_floats(rows * basis)
    return Whitened(Y, basis, to_floats(basis), unit * np.abs(Y))


def as_attempt(ascent: Ascent, lam: Array) -> Attempt:
    done = ascent.outcome == CONVERGED
    status = Outcome(ascent.outcome).name.lower()
    return Attempt(ascent.value, lam, ascent.omega, status, done, done)


def solve_rebased(
    X: Array, basis: fmpq_mat, G: Convex, counts: Array, target: Array
) -> Iterator[Attempt]:
    """Newton's method on X·basis, each time in a basis that whitens the previous one's Hessian.

    The basis is changed in exact arithmetic: rounding there would move the rows by more than
    their distance from the boundary.
    """
    rows, goal = to_matrix(X), to_matrix(target).transpose()
    lam = np.zeros(basis.ncols())
    for _ in range(_ROUNDS):
        Y, t = to_floats(rows * basis), to_floats(goal * basis)[0]
        ascent = ascend(transposed(Y), G, lam, counts=counts, target=t, patience=100)
        lam = ascent.lam
        with np.errstate(all="ignore"):
            _, omega, curvature = G.jet(Y @ lam)
            weighted = Y * np.sqrt(counts * curvature)[:, None]
        if not (np.isfinite(weighted).all() and weighted.any() and np.isfinite(ascent.value)):
            return
        _, singular, rotation = np.linalg.svd(np.linalg.qr(weighted, mode="r"))
        attempt = as_attempt(ascent, to_floats(basis * to_matrix(lam))[:, 0])
        if not attempt.accurate:
            # The iteration cannot converge where zero weights leave the Hessian singular, or
            # where g is too steep for floats. Feasible weights can confirm the value even so.
            upper = upper_bound(Y, G.conjugate, counts, t, omega, curvature)
            if abs(upper.value - ascent.value) <= 1e-10 * max(abs(ascent.value), SMALL_VALUE):
                attempt = replace(attempt, omega=upper.omega, accurate=True)
        yield attempt
        singular = np.maximum(singular, 1e-7 * singular[0]) / np.sqrt(len(Y))
        basis, lam = basis * to_matrix(rotation.T / singular), singular * (rotation @ lam)
