"""The criterion of GEL: the value of the inner problem at each θ."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular

from gelcvx.arrays import NONE, Array
from gelcvx.compiled import MATRIX, OUT_MATRIX, compiled
from gelcvx.divergences.catalogue import penalized
from gelcvx.divergences.divergence import Divergence
from gelcvx.divergences.family import EL
from gelcvx.inner.methods.ladder import NEWTON, Method
from gelcvx.inner.methods.newton import (
    ABOVE_CEILING,
    CONVERGED,
    SEPARATED,
    SINGULAR,
    STATIONARY,
    Ascent,
    ascend,
)
from gelcvx.inner.statement import HULL, Statement
from gelcvx.moments.base import Local, times
from gelcvx.numerics.kernels import cholesky, solve_lower, solve_upper
from gelcvx.numerics.whitening import find_basis
from gelcvx.outer.criteria.base import CONIC_NOISE, LARGEST, SOFTNESS, Criterion, Point

#: The rounding error in a value of Newton's method, which sums one term for each row.
_NOISE, _NOISE_FOR_EACH_ROW = 1e-14, 1e-16
#: The moments are rounded already, so beyond this condition number some of them are noise.
_ONLY_NOISE = 1e12


@dataclass(frozen=True)
class Profile(Criterion):
    """Q(θ), defined only where the inner problem is strictly feasible.

    Outside the hull ET's value is the constant n·F(0), which would look like convergence.
    """

    divergence: Divergence
    method: Method = NEWTON
    is_scale_free = True

    @cached_property
    def noise(self) -> float:
        if self.method.name != "newton":
            return CONIC_NOISE
        return _NOISE + _NOISE_FOR_EACH_ROW * self.moments.n

    @property
    def scout(self) -> Self:
        return self if self.method.name == "newton" else replace(self, method=NEWTON)

    def at(self, x: Array, near: Point | None = None, ceiling: float = np.inf) -> Point | None:
        local = self.moments.at(x)
        inner = self.inner(local, NONE if near is None else near.predict(x), ceiling)
        return None if inner is None else self.differentiate(x, local, inner)

    def height(self, x: Array) -> float:
        inner = self.inner(self.moments.at(x))
        return np.inf if inner is None else inner.value

    @property
    def needs_hull(self) -> bool:
        return self.divergence.weight_domain[0] >= 0

    def is_feasible(self, x: Array, ceiling: float = np.inf) -> bool:
        return self.inner(self.moments.at(x), ceiling=ceiling) is not None

    def softened(self, x: Array) -> Iterator[Criterion]:
        base = EL if self.divergence.primal_side.domain == HULL else self.divergence
        return (Profile(self.moments, penalized(base, strength)) for strength in SOFTNESS)

    def raw_weights(self, point: Point) -> Array:
        return self._weights_at(self.moments.at(point.x), point.lam)

    def _weights_at(self, local: Local, lam: Array) -> Array:
        """Equation 6."""
        return self.divergence.dual_side.slope(local.index(lam))[0]

    def inner(self, local: Local, start: Array = NONE, ceiling: float = np.inf) -> Ascent | None:
        if self.method.name != "newton":
            return self._by_method(local)
        G, counts = self.divergence.dual_side, self.moments.counts
        found = ascend(local.XT, G, start, scale=local.scale, counts=counts, ceiling=ceiling)
        if found.outcome == CONVERGED:
            return found
        if not G.is_smooth and found.outcome != ABOVE_CEILING:
            return self._by_method(local)
        if len(start) and found.outcome not in (SEPARATED, ABOVE_CEILING):
            return Profile.inner(self, local, NONE, ceiling)
        if found.outcome == SINGULAR:
            return self._rewhitened(local, ceiling)
        return self._by_method(local) if found.outcome == STATIONARY else None

    def _rewhitened(self, local: Local, ceiling: float) -> Ascent | None:
        """Newton's method where the working basis no longer suits the moments."""
        UT = local.UT
        if not 1 / LARGEST < np.abs(UT).max() < LARGEST:
            return None
        if (basis := find_basis(UT.T)).redundant or basis.condition > _ONLY_NOISE:
            return None
        G, counts = self.divergence.dual_side, self.moments.counts
        found = ascend(basis.whitener.T @ UT, G, counts=counts, ceiling=ceiling)
        if found.outcome != CONVERGED:
            return self._by_method(local) if found.outcome == STATIONARY else None
        # An upper triangular whitener carries a Cholesky factor back without squaring it.
        factor = solve_triangular(basis.whitener, np.tril(found.factor), trans="T")
        return found._replace(lam=basis.whitener @ found.lam, factor=np.ascontiguousarray(factor))

    def _by_method(self, local: Local, *, normalize: bool = False) -> Ascent | None:
        """Solve in a basis whitened at this very θ."""
        U, mass = local.UT.T, self.moments.mass
        if not np.abs(U).max() < LARGEST:
            return None
        # A moment lost to rounding at an extreme θ would lower Q for no real reason.
        statement = replace(Statement.plain(U, ("",) * U.shape[1], mass), normalize=normalize)
        if statement.dropped:
            return None
        if (found := self.method.if_optimal(statement.form, self.divergence)) is None:
            return None
        X = statement.form.X
        curvature = self.method.sides(self.divergence)[0].jet(X.apply(found.lam))[2]
        factor = X.gram(mass * curvature)
        cholesky(factor)
        return Ascent(CONVERGED, found.value, found.lam, found.omega, curvature, factor)

    def differentiate(self, x: Array, local: Local, inner: Ascent) -> Point | None:
        """The envelope gradient, and the Hessian by implicit differentiation of λ."""
        counts = self.moments.counts
        g, h = times(inner.omega, counts), times(inner.curvature, counts)
        slope, hessian, lam_jacobian = local.second_order(inner.lam, g, h)
        if not _let_lambda_follow(inner.factor, hessian, lam_jacobian):
            return None
        if self.method.name != "newton":
            # A conic solver's λ is rough. This removes its error from the gradient, to first order.
            slope += lam_jacobian @ local.total(g)
        return Point(x, inner.value, -slope, hessian, inner.lam, lam_jacobian)

    def scores(self, point: Point, basis: Array) -> Array:
        """How each row's count moves the gradient along `basis`, with one column for each row.

        The value's derivative in the count of row i is −G(λ'U_i), and λ moves with x.
        """
        local = self.moments.at(point.x)
        steps = np.ascontiguousarray(-basis.T)
        scores = local.index_slopes(point.lam, steps, steps @ point.lam_jacobian)
        scores *= self._weights_at(local, point.lam)
        return scores


@compiled(MATRIX, OUT_MATRIX, OUT_MATRIX)
def _let_lambda_follow(factor: Array, direct: Array, mixed: Array) -> bool:
    """Overwrite `mixed` with ∂λ'/∂x = −mixed·H⁻¹, and `direct` with the Hessian of Q.

    H is the inner Hessian, given by its Cholesky factor. Returns whether all is finite.
    """
    total = 0.0
    for j in range(len(mixed)):
        solve_lower(factor, mixed[j])
        for k in range(j + 1):
            entry = -(direct[j, k] + direct[k, j]) / 2
            for i in range(len(factor)):
                entry += mixed[j, i] * mixed[k, i]
            direct[j, k] = direct[k, j] = entry
            total += entry
    for j in range(len(mixed)):
        solve_upper(factor, mixed[j])
        for i in range(len(factor)):
            mixed[j, i] = -mixed[j, i]
    return bool(np.isfinite(total))
