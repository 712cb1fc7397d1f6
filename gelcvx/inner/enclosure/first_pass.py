"""Both sums of an enclosure straight from floats, for Cressie–Read with every row counted once.

Rationals for every row would cost more than the logarithms, so only m weights become rational.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from flint import arb, arb_mat, fmpq

from gelcvx.arrays import Array, product_rounding
from gelcvx.expressions import balls
from gelcvx.inner.enclosure.exact_conjugates import ExactConjugates
from gelcvx.inner.enclosure.refinement import Equations
from gelcvx.numerics.rationals import exact_products, inside, to_matrix, to_rational

#: Rows turned into balls at a time.
_CHUNK = 2048
#: A weight that has underflowed is raised to this, which is inside the domain and costs nothing.
_LEAST_WEIGHT = 2.0**-96
#: The float of an end of the domain may be above it by a rounding.
_SURELY_BELOW = 1 - 1e-15


@dataclass(frozen=True)
class Patched:
    """Float weights, with rationals in the place of a few."""

    floats: Array
    patches: dict[int, fmpq]

    def __iter__(self) -> Iterator[fmpq]:
        return (self.patches.get(i, w) for i, w in enumerate(to_matrix(self.floats).entries()))


def first_pass(
    equations: Equations, pair: ExactConjugates, lam: Array, omega: Array, curvature: Array
) -> tuple[arb, arb, Patched] | None:
    """The dual's value, the primal's and its weights; None unless both are inside their domains."""
    X = equations.X
    with np.errstate(all="ignore"):
        rounding = product_rounding(X, lam)
        if not np.max(X @ lam + rounding) < float(pair.G.domain[1]) * _SURELY_BELOW:
            return None
    omega = omega if pair.gamma == 1 else np.maximum(omega, _LEAST_WEIGHT)
    changes = equations.changes(equations.target - exact_products(X, omega[:, None]), curvature)
    if changes is None:
        return None
    patches = {i: to_rational(omega[i]) + change for i, change in changes.items()}
    if not all(inside(w, *pair.weight_ends) for w in patches.values()):
        return None
    unpatched = np.delete(omega, list(patches))
    G, F = _quadratic_sums(X, lam, unpatched) if pair.gamma == 1 else _sums(pair, X, lam, unpatched)
    F += sum(balls.evaluate(pair.F.formulas[0], list(map(arb, patches.values()))))
    return (to_matrix(lam).transpose() * equations.target)[0, 0] - G, F, Patched(omega, patches)


def _sums(pair: ExactConjugates, X: Array, lam: Array, omega: Array) -> tuple[arb, arb]:
    G, F, column = arb(0), arb(0), arb_mat(len(lam), 1, lam.tolist())
    for start in range(0, len(X), _CHUNK):
        rows, weights = X[start : start + _CHUNK], omega[start : start + _CHUNK]
        v = (arb_mat(*rows.shape, rows.ravel().tolist()) * column).entries()
        G += sum(balls.evaluate(pair.G.formulas[0], v))
        F += sum(balls.evaluate(pair.F.formulas[0], list(map(arb, weights.tolist()))))
    return G, F


def _quadratic_sums(X: Array, lam: Array, omega: Array) -> tuple[arb, arb]:
    """CUE has G = ((1 + v)² − 1)/2 and F = (ω − 1)²/2, so exact cross products give both sums."""

    def squares(values: Array, coefficients: Array) -> fmpq:
        A = np.column_stack([np.ones(len(values)), values])
        c = to_matrix(coefficients)
        return (c.transpose() * exact_products(A, A) * c)[0, 0]

    G, F = squares(X, np.r_[1.0, lam]) - len(X), squares(omega, np.array([-1.0, 1.0]))
    return arb(G / 2), arb(F / 2)
