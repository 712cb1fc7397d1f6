"""Bounds on Q from a λ and exactly feasible weights, first from floats and then ever finer."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from flint import arb, fmpq

from gelcvx.arrays import Array
from gelcvx.expressions import balls
from gelcvx.expressions.graph import Number
from gelcvx.inner.enclosure.exact_conjugates import ExactConjugates, clip, margin
from gelcvx.inner.enclosure.first_pass import first_pass
from gelcvx.inner.enclosure.refinement import Equations, Newton, pulled_inside
from gelcvx.inner.feasibility.certificate import HullCertificate
from gelcvx.inner.solution import Solution, Status
from gelcvx.numerics.rationals import (
    independent_columns,
    inside,
    on_grid,
    to_column,
    to_fractions,
    to_matrix,
    to_rational,
)

BITS = (128, 256, 512, 1024, 2048, 4096)


@dataclass(frozen=True)
class ProvedBounds:
    """A dual point on the columns of X and a primal point, with the bounds that they give."""

    lower: Number
    upper: Number
    lam: list[fmpq]
    omega: Iterable[fmpq]
    maximisers: list[fmpq]
    bits: int
    #: Where G is evaluated in each row, if a bound on the weight makes that differ from λ'X_i.
    tangent_points: list[fmpq] | None = None

    @property
    def width(self) -> float:
        if self.lower == self.upper:
            return 0.0
        finite = isinstance(self.lower, Fraction) and isinstance(self.upper, Fraction)
        return rounded(self.upper - self.lower, 1) if finite else math.inf


def from_floats(
    equations: Equations, pair: ExactConjugates, solution: Solution, lam: Array
) -> ProvedBounds | None:
    """The gap is of second order in the errors of λ and ω, so floats usually suffice."""
    if solution.status is not Status.OPTIMAL or not np.isfinite(
        lam.sum() + solution.raw_weights.sum()
    ):
        return None
    with np.errstate(all="ignore"):
        curvature = pair.G.jet(equations.X @ lam)[2]
    bits, exact_lam = BITS[0], to_matrix(lam).entries()
    if pair.gamma is not None and np.all(equations.counts == 1):
        with balls.precision(bits):
            if (sums := first_pass(equations, pair, lam, solution.raw_weights, curvature)) is None:
                return None
            lower, upper = outer_end(sums[0], -1, bits), outer_end(sums[1], 1, bits)
        return (
            ProvedBounds(lower, upper, exact_lam, sums[2], [], bits) if lower > -math.inf else None
        )
    omega = clip(to_matrix(solution.raw_weights).entries(), pair.weight_ends, margin(bits))
    exact = equations.corrected(omega, curvature)
    if exact is None or not all(inside(w, *pair.weight_ends) for w in (min(exact), max(exact))):
        return None
    with balls.precision(bits * (1 if pair.defining is None else 3)):
        found = _evaluate(equations, pair, exact_lam, exact, bits)
    return found if found.lower > -math.inf else None


def refined(
    equations: Equations,
    pair: ExactConjugates,
    certificate: HullCertificate,
    start: Array,
    deadline: float,
) -> Iterator[ProvedBounds]:
    """ProvedBounds at ever higher precision. Off the interior, Newton's steps work on the face."""
    (n, m), ends = equations.X.shape, pair.weight_ends
    anchor, ray = anchor_and_ray(equations, certificate)
    face = [i for i in range(n) if inside(anchor[i], *ends)]
    pinned = [fmpq(0) if inside(w, *ends) else w for w in anchor]
    rows = to_matrix(equations.X[face])
    columns = independent_columns(rows.transpose() * rows)
    rest = equations.shortfall(pinned)
    on_face = Equations(
        equations.X[np.ix_(face, columns)],
        equations.counts[face],
        to_column([rest[j, 0] for j in columns]),
    )
    lam = to_matrix(np.nan_to_num(start[columns], posinf=0, neginf=0)).entries()
    for bits in BITS:
        omega, whole = list(anchor), [x * (1 << bits) for x in ray]
        with balls.precision(3 * bits):
            if face:
                lam, near, curvature = Newton(on_face, pair, bits, deadline).run(lam)
                safe = [anchor[i] for i in face]
                exact = on_face.corrected(clip(near, ends, margin(bits)), curvature) or safe
                for i, w in zip(face, pulled_inside(exact, safe, ends), strict=True):
                    omega[i] = w
                for j, x in zip(columns, lam, strict=True):
                    whole[j] += x
            found = _evaluate(equations, pair, whole, omega, bits)
            if found.lower == -math.inf:  # λ = 0 always gives a bound
                found = _evaluate(equations, pair, [fmpq(0)] * m, omega, bits)
        yield found


def anchor_and_ray(
    equations: Equations, certificate: HullCertificate
) -> tuple[list[fmpq], list[fmpq]]:
    """Feasible weights, and a λ along which the dual tends to the cost of the pinned rows."""
    anchor = [to_rational(w) for w in certificate.raw_weights] or [fmpq(0)] * len(equations.X)
    ray = [to_rational(certificate.multipliers[j]) for j in certificate.statement.columns]
    if len(ray) < equations.X.shape[1]:  # the certificate left out Σ ω = n, which rescaling meets
        ray = [fmpq(0), *ray]
    if any(ray):
        least = min(abs(v) for v in (equations.rows * to_column(ray)).entries() if v)
        ray = [x * fmpq(2) ** (least.q.bit_length() - least.p.bit_length()) for x in ray]
    return anchor, ray


def _evaluate(
    equations: Equations, pair: ExactConjugates, lam: list[fmpq], omega: list[fmpq], bits: int
) -> ProvedBounds:
    column = to_column(lam)
    G, F, maximisers = pair.bounds((equations.rows * column).entries(), omega, bits)
    dual = (column.transpose() * equations.target)[0, 0] - sum(equations.weighted(G), arb(0))
    primal = sum(equations.weighted(F), arb(0))
    return ProvedBounds(
        outer_end(dual, -1, bits), outer_end(primal, 1, bits), lam, omega, maximisers, bits
    )


def outer_end(x: arb, direction: int, bits: int) -> Number:
    """An end of a ball, moved outward so that the checker's own rounding stays inside it."""
    if not (x.is_finite() and abs(x) < arb(2) ** BITS[-1]):
        return direction * math.inf
    end = on_grid(x.upper() if direction > 0 else x.lower(), bits)
    return to_fractions([end + fmpq(2 * direction, 1 << bits)])[0]


def rounded(x: Number, direction: int) -> float:
    """The nearest float under (−1) or over (+1) x."""
    if isinstance(x, float):
        return x
    largest = Fraction(np.finfo(float).max)
    near = float(max(-largest, min(x, largest)))
    wrong_side = near < x if direction > 0 else near > x
    return math.nextafter(near, direction * math.inf) if wrong_side else near
