"""Find the two points of an enclosure: a λ near the optimum, and exactly feasible weights."""

from __future__ import annotations

import time
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from flint import arb, arb_mat, fmpq, fmpq_mat

from gelcvx.arrays import Array
from gelcvx.expressions import balls
from gelcvx.inner.enclosure.exact_conjugates import ExactConjugates
from gelcvx.numerics.rank import column_sizes, pivots
from gelcvx.numerics.rationals import (
    End,
    independent_columns,
    inside,
    on_grid,
    to_column,
    to_matrix,
    to_rational,
)

#: Curvatures are cut off at this and its inverse, so that their ratios stay finite.
_EXTREME = 1e100
#: A full step gains half its decrement on a quadratic. More than this, and a longer one may pay.
_WORTH_DOUBLING = 0.55


@dataclass(frozen=True, eq=False)
class Equations:
    """The constraints X'(c∘ω) = target, in rationals."""

    X: Array
    counts: Array
    target: fmpq_mat

    @cached_property
    def rows(self) -> fmpq_mat:
        return to_matrix(self.X)

    def weighted(self, values: list) -> list:
        """Each value times its row's base weight."""
        if np.all(self.counts == 1):
            return values
        return [d * x for d, x in zip(self.exact_counts, values, strict=True)]

    @cached_property
    def exact_counts(self) -> list[fmpq]:
        return to_matrix(self.counts).entries()

    def shortfall(self, omega: list[fmpq]) -> fmpq_mat:
        return self.target - (fmpq_mat(1, len(omega), self.weighted(omega)) * self.rows).transpose()

    def changes(self, shortfall: fmpq_mat, curvature: Array) -> dict[int, fmpq] | None:
        """Changes to m weights that make up the shortfall; None if X lacks the rank.

        A change d in row i widens the enclosure by c_i·d²/(2g'(v_i)), which picks the rows.
        """
        m = self.X.shape[1]
        if not any(shortfall.entries()):
            return {}
        ease = np.sqrt(np.nan_to_num(curvature).clip(1 / _EXTREME, _EXTREME) * self.counts)
        scaled = np.array(self.X.T, order="C")
        scaled /= column_sizes(self.X)[:, None]
        scaled *= ease / ease.max()
        rows = pivots(scaled)[0][:m]
        if to_matrix(self.X[rows]).rank() < m:  # floats cannot see the rank
            order = np.argsort(-ease)
            rows = order[independent_columns(to_matrix(self.X[order].T))]
        if len(rows) < m:
            return None
        masses = to_matrix(self.X[rows].T).solve(shortfall).entries()
        return {
            i: x / to_rational(self.counts[i]) for i, x in zip(rows.tolist(), masses, strict=True)
        }

    def corrected(self, omega: list[fmpq], curvature: Array) -> list[fmpq] | None:
        """ω with those changes, so that it meets the constraints."""
        if (changes := self.changes(self.shortfall(omega), curvature)) is None:
            return None
        return [w + changes[i] if i in changes else w for i, w in enumerate(omega)]


def pulled_inside(omega: list[fmpq], anchor: list[fmpq], ends: tuple[End, End]) -> list[fmpq]:
    """Move feasible weights toward strictly feasible ones, just until they are inside the ends."""
    low, high = ends
    shares = [
        ((low if w < a else high) - w) / (a - w)
        for w, a in zip(omega, anchor, strict=True)
        if not inside(w, low, high)
    ]
    if not shares:
        return omega
    least = max(shares) or fmpq(1, 1 << 128)
    share = fmpq(1, 1 << max((1 / least).floor().bit_length() - 2, 0))
    return [w + share * (a - w) for w, a in zip(omega, anchor, strict=True)]


@dataclass(frozen=True)
class _Point:
    lam: arb_mat
    value: arb
    omega: list[arb]
    curvature: list[arb]


class Newton:
    """Damped Newton steps on the dual, at three times `bits`. Nothing here needs to be rigorous."""

    def __init__(
        self, equations: Equations, pair: ExactConjugates, bits: int, deadline: float
    ) -> None:
        self.equations, self.pair, self.bits, self.deadline = equations, pair, bits, deadline
        self.X, self.target = arb_mat(equations.rows), arb_mat(equations.target)

    def run(self, start: list[fmpq]) -> tuple[list[fmpq], list[fmpq], Array]:
        """λ, weights that nearly meet the constraints, and g'(v_i)."""
        origin = arb_mat(len(start), 1)
        starts = [self._at(lam) for lam in (arb_mat(to_column(start)).mid(), origin)]
        point = max(filter(None, starts), key=lambda p: p.value.mid())
        for _ in range(self.bits):
            step, decrement = self._direction(point)
            if not decrement > arb(2) ** (-2 * self.bits):
                break
            if (better := self._search(point, step, decrement)) is None:
                break
            point = better
        # A grid as fine as λ's smallest entry needs, however the columns are scaled.
        scale = max(0, int(np.frexp(self.equations.X)[1].max(initial=0)))
        lam = [on_grid(x, 2 * self.bits + scale) for x in point.lam.entries()]
        omega = [on_grid(w, self.bits) for w in point.omega]
        return lam, omega, np.array([float(h) for h in point.curvature])

    def _at(self, lam: arb_mat) -> _Point | None:
        v = (self.X * lam).mid().entries()
        low, high = map(balls.ball, self.pair.G.domain)
        if not all(low < x < high for x in v):
            return None
        level, omega, curvature = balls.evaluate_all(self.pair.G.formulas[:3], v)
        value = (lam.transpose() * self.target)[0, 0] - sum(self.equations.weighted(level), arb(0))
        if not (value.is_finite() and all(w.is_finite() for w in omega)):
            return None
        # The floor keeps the Hessian regular where G is linear, as it is at zero weights.
        floor = arb(2) ** (-2 * self.bits)
        curvature = [h.mid() if h.is_finite() and h.mid() > floor else floor for h in curvature]
        return _Point(lam, value, omega, curvature)

    def _direction(self, point: _Point) -> tuple[arb_mat, arb]:
        n, m = self.equations.X.shape
        XT, h = self.X.transpose(), self.equations.weighted(point.curvature)
        gradient = (self.target - XT * arb_mat(n, 1, self.equations.weighted(point.omega))).mid()
        H = XT * arb_mat(n, m, [x * h[i // m] for i, x in enumerate(self.X.entries())])
        scaling = arb_mat(m, m)
        for j in range(m):
            scaling[j, j] = H[j, j].mid().rsqrt().mid()
        balanced = (scaling * H * scaling).mid()
        step = scaling * balanced.solve(scaling * gradient, nonstop=True, algorithm="approx")
        return step.mid(), (gradient.transpose() * step)[0, 0].mid()

    def _search(self, point: _Point, step: arb_mat, decrement: arb) -> _Point | None:
        def along(length: arb) -> _Point | None:
            late = time.monotonic() > self.deadline
            return None if late else self._at((point.lam + step * length).mid())

        length = arb(1)
        for tries in range(self.bits // 2):
            if (new := along(length)) and new.value >= point.value + length * decrement / 10:
                break
            length /= 2 if tries < 8 else 64
        else:
            return None
        # Near the boundary the optimum is very many Newton steps away, along nearly one line.
        while new.value > point.value + length * decrement * _WORTH_DOUBLING:
            if not ((further := along(2 * length)) and further.value > new.value):
                break
            new, length = further, 2 * length
        return new
