"""The compiled loop for a dense matrix with a box as its target, and the same bounds in every row.

Bounds that all rows share only change G. A box is met by fixing the totals that bind at their
limits: the answer is optimal if their multipliers point into the box, and the other totals are
inside it. Whatever this route cannot confirm goes to the ladder of recovery.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gelcvx.arrays import NONE, Array
from gelcvx.divergences.convex import Convex
from gelcvx.expressions import graph
from gelcvx.expressions.compiler import Tape
from gelcvx.expressions.graph import X
from gelcvx.inner.matrices import Dense
from gelcvx.inner.methods.newton import MOST_PASSES, SINGULAR, STATIONARY, Ascent, ascend
from gelcvx.inner.methods.quadratic_model import QuadraticModel
from gelcvx.inner.rows import Rows
from gelcvx.inner.statement import Form, Statement
from gelcvx.inner.targets import Between
from gelcvx.inner.totals import Totals
from gelcvx.numerics.kernels import transposed

#: On the boundary Newton's method never converges. With more cells than the first number, the exact
#: verdict costs less than the second number of passes, so it is asked for after those.
LARGE, _FEW_PASSES = 100_000, 14
#: Rows that reach their bounds shorten the steps, so that more passes are needed.
_PASSES_WITH_BOUNDS = 40
#: So many guesses are made at the totals that bind.
_GUESSES = 4
#: A total is surely inside its limits if it clears them by this share of the size of its terms.
_CLEAR = 1e-11


def passes_for(XT: Array) -> int:
    return _FEW_PASSES if XT.size > LARGE else MOST_PASSES


def as_hint(failed: Ascent) -> Array:
    """A λ that may show the problem to be infeasible, or NONE."""
    return NONE if failed.outcome in (SINGULAR, STATIONARY) else failed.lam


@dataclass(frozen=True)
class _Bounded:
    """What the compiled loop reads of a G that goes on along its tangents, as in `Rows.jet`."""

    jet: Tape
    slope_range: tuple[float, float]
    rounding_ends: tuple[float, ...]


@lru_cache(maxsize=32)
def _bounded(G: Convex, lower: float, upper: float) -> Any:
    level, slope, curvature = G.value, *G.formulas[1:3]
    for side, bound in ((-1, lower), (1, upper)):
        if np.isfinite(bound):
            cost, knot, _ = G.conjugate.jet(bound).tolist()
            within = (knot - X) * side
            level = graph.select(within, level, X * bound - cost)
            slope, curvature = (
                graph.select(within, slope, bound),
                graph.select(within, curvature, 0),
            )
    ends = max(lower, G.slope_range[0]), min(upper, G.slope_range[1])
    finite = {bound for bound in (lower, upper) if np.isfinite(bound)}
    return _Bounded(Tape(level, slope, curvature), ends, (*finite, *G.rounding_ends))


class Found(NamedTuple):
    """Q, λ on the columns of (1, U) if the weights are normalised, ω and the totals."""

    value: float
    lam: Array
    omega: Array
    totals: Array


def solve_dense(statement: Statement, G: Convex) -> Found | Array:
    """The optimum; or else a hint for the ladder, which may be NONE."""
    rows, target = statement.rows, statement.target
    if not (isinstance(statement.matrix, Dense) and isinstance(target, Between)):
        return NONE
    if not (statement.has_only_equalities or (G.suits_newton and G.has_zero_inside)):
        return NONE
    if rows.bounded:
        if np.any(rows.lower != rows.lower[0]) or np.any(rows.upper != rows.upper[0]):
            return NONE
        G = _bounded(G, float(rows.lower[0]), float(rows.upper[0]))
    unit = rows.unit
    base, XT = rows.base / unit, transposed(statement.with_lead.values)
    lead = [statement.total_weight] if statement.normalize else []
    low, high = (np.concatenate([lead, end]) / unit for end in (target.low, target.high))
    if np.array_equal(low, high):
        passes = _PASSES_WITH_BOUNDS if rows.bounded else passes_for(XT)
        ascent = ascend(XT, G, counts=base, target=low, passes=passes)
        if not ascent.converged:
            return as_hint(ascent) if statement.has_only_equalities else NONE
        return Found(unit * ascent.value, ascent.lam, ascent.omega, unit * low)
    if (found := _in_a_box(XT, G, base, low, high)) is None:
        return NONE
    return found._replace(value=unit * found.value, totals=unit * found.totals)


@np.errstate(all="ignore")
def _in_a_box(XT: Array, G: Convex, base: Array, low: Array, high: Array) -> Found | None:
    """One proximal step from λ = 0 guesses which totals bind, and each round mends that guess."""
    (m, n), is_fixed = XT.shape, low == high
    totals = replace(Totals.of(NONE, Between(low, high), m), T=np.eye(m))
    _, omega, curvature = (np.broadcast_to(x, n) for x in G.jet(0.0))
    model = QuadraticModel.at(Form(Dense(XT.T), Rows(base), totals), np.zeros(m), omega, curvature)
    if not (np.isfinite(model.H).all() and model.H.diagonal().min() > 0):
        return None
    step, margin = model.step(), _CLEAR * np.sqrt(model.H.diagonal() * base.sum())
    lam, at_low, at_high = step.mu, step.s <= low + margin, step.s >= high - margin
    for _ in range(_GUESSES):
        if not len(held := np.flatnonzero(at_low | at_high)):
            return None
        limits, part = np.where(at_low, low, high), XT if len(held) == m else XT[held]
        options: dict[str, Any] = {
            "counts": base,
            "target": limits[held],
            "passes": passes_for(part),
        }
        ascent = ascend(part, G, lam[held], **options)
        if ascent.outcome == SINGULAR:  # that start may be outside the domain of G
            ascent = ascend(part, G, **options)
        if not ascent.converged:
            return None
        lam, reached = np.zeros(m), XT @ (base * ascent.omega)
        lam[held], reached[held] = ascent.lam, limits[held]
        is_free = ~(at_low | at_high)
        new_low = is_fixed | np.where(is_free, reached <= low + margin, at_low & (lam >= 0))
        new_high = ~new_low & np.where(is_free, reached >= high - margin, ~at_low & (lam <= 0))
        if np.array_equal(new_low, at_low) and np.array_equal(new_high, at_high & ~at_low):
            return Found(ascent.value, lam, ascent.omega, reached)
        at_low, at_high = new_low, new_high
    return None
