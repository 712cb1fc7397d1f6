"""Newton's method where one floating-point basis is not enough: very near the boundary."""

from collections.abc import Iterator

import numpy as np

from gelcvx.arrays import Array
from gelcvx.divergences.convex import Convex
from gelcvx.inner.attempt import Attempt
from gelcvx.inner.linear_algebra import transposed
from gelcvx.inner.newton import CONVERGED, STATIONARY, Ascent, Outcome, ascend
from gelcvx.inner.rational import to_floats, to_matrix

_ROUNDS = 12


def as_attempt(ascent: Ascent, lam: Array, accurate: bool = False) -> Attempt:
    done = ascent.outcome == CONVERGED
    status = Outcome(ascent.outcome).name.lower()
    return Attempt(ascent.value, lam, ascent.omega, status, done or accurate, done)


def solve_rebased(X: Array, T: Array, G: Convex, counts: Array, target: Array) -> Iterator[Attempt]:
    """Attempts on the columns XT, each in a basis that whitens the previous one's Hessian.

    The basis is changed in exact arithmetic: rounding there would move the rows by more than
    their distance from the boundary.
    """
    rows, goal, basis = to_matrix(X), to_matrix(target).transpose(), to_matrix(T)
    lam = np.zeros(T.shape[1])
    for _ in range(_ROUNDS):
        Y, t = to_floats(rows * basis), to_floats(goal * basis)[0]
        ascent = ascend(transposed(Y), G, lam, counts=counts, target=t, patience=100)
        lam = ascent.lam
        with np.errstate(all="ignore"):
            _, omega, curvature = G.jet(Y @ lam)
            weighted = Y * np.sqrt(counts * curvature)[:, None]
        if not (np.isfinite(weighted).all() and weighted.any()):
            return
        _, singular, rotation = np.linalg.svd(np.linalg.qr(weighted, mode="r"))
        # Rows where G is linear leave λ free in some directions, and the Hessian singular.
        miss = np.abs(Y.T @ (counts * omega) - t) <= 1e-10 * (np.abs(Y.T) @ np.abs(counts * omega))
        settled = ascent.outcome == STATIONARY and not curvature.all() and miss.all()
        yield as_attempt(ascent, to_floats(basis * to_matrix(lam))[:, 0], bool(settled))
        singular = np.maximum(singular, 1e-7 * singular[0]) / np.sqrt(len(Y))
        basis, lam = basis * to_matrix(rotation.T / singular), singular * (rotation @ lam)
