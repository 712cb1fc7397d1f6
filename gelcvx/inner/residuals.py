"""How far the primal's weights and the dual's multipliers are from the conditions of an optimum."""

from typing import Any

import numpy as np

from gelcvx.arrays import Array, product_rounding
from gelcvx.divergences.convex import Convex
from gelcvx.divergences.divergence import Divergence
from gelcvx.inner.methods.candidate import Candidate
from gelcvx.inner.statement import Form

#: The weights are accurate only to the square root of the gap.
TOLERANCES = {
    "ω = g(λ'U)": 1e-3,
    "f(ω) = λ'U": 1e-3,
    "Fenchel–Young": 1e-6,
    "moments": 1e-6,
    "complementary slackness": 1e-6,
}
#: Nearer to an end than this, f is steep and magnifies the solver's error in ω. At the end itself,
#: f(ω) = λ'U is an inequality.
_CLEAR_OF_THE_ENDS = 1e-3
#: A solver's error in a weight does not shrink with the weight. So in the size of a moment's terms,
#: each weight counts as at least this much; otherwise weights that are truly 0 would give 0/0.
_SMALL_WEIGHT = 1e-2
#: A solver's point is on a kink if it is within this share of it.
_AT_A_KINK = 1e-4
#: The residuals that make up Theorem 1's link between the weights and the multipliers.
LINK = ("ω = g(λ'U)", "f(ω) = λ'U")


def _products(form: Form, lam: Array, wanted: Array) -> Array:
    """λ'X_i, moved toward `wanted` by no more than the rounding of λ to floats could move it.

    That is nothing in an ordinary row. In a huge one, the terms cancel and leave no digits.
    """
    v, rounding = form.X.apply(lam), product_rounding(form.X.values, lam)
    return np.clip(np.where(np.isnan(wanted), v, wanted), v - rounding, v + rounding)


def _is_near(x: Array, point: float) -> Any:
    return np.abs(x - point) <= _AT_A_KINK * (1 + abs(point))


def _snapped(v: Array, G: Convex) -> Array:
    for j in G.blunt_ends:
        v = np.where(_is_near(v, float(G.domain[j])), float(G.domain[j]), v)
    return v


def _among_the_slopes(function: Convex, x: Array, slopes: Array, wanted: Array) -> Array:
    """The slopes at x. At a kink, it is the one between its two sides that is nearest `wanted`."""
    for kink in function.shape.kinks:
        slopes = np.where(_is_near(x, kink.x), np.clip(wanted, kink.left, kink.right), slopes)
    for j in function.blunt_ends:
        slopes = np.where(x == float(function.domain[j]), function.slope_range[j], slopes)
    return slopes


@np.errstate(all="ignore")
def residuals_of(
    form: Form, divergence: Divergence, primal: Candidate, dual: Candidate
) -> dict[str, float]:
    """How far the primal's ω and s, and the dual's λ, are from each conclusion."""
    rows, omega, s = form.rows, primal.omega, primal.totals
    F, f, f_slope = divergence.primal_side.jet(omega)
    v = _products(form, dual.lam, f)
    if not rows.bounded:  # a solver can overstep a closed end by its tolerance
        v = _snapped(v, divergence.dual_side)
    G, g, _ = rows.jet(divergence.dual_side, rows.knots(divergence.dual_side.conjugate), v)
    g = _among_the_slopes(divergence.dual_side, v, g, omega)
    f = _among_the_slopes(divergence.primal_side, omega, f, v)
    low, high = rows.ends(divergence.primal_side.domain)
    g = np.clip(g, low, high)
    clear = np.minimum(omega - low, high - omega) > _CLEAR_OF_THE_ENDS
    unit = float(rows.base.mean())
    size = max(unit, abs(dual.value))
    terms = form.X.magnitudes(rows.base * np.maximum(np.abs(omega), _SMALL_WEIGHT))
    found = [
        np.abs(omega - g) / (1 + np.abs(omega)),
        (np.abs(f - v) / (1 + np.abs(v)) / np.maximum(f_slope, 1))[clear],
        np.abs(F + G - omega * v) * rows.base / size,
        np.abs(form.X.adjoint(rows.base * omega) - s) / np.where(terms > 0, terms, unit),
    ]
    if form.totals.rest is not None:
        # The primal's totals must be where λ's + h(s) is least: slack only where λ is 0.
        found.append(np.abs([dual.lam @ s + form.totals.nearest(s, s)[1] - dual.reward]) / size)
    return {name: float(x.max(initial=0)) for name, x in zip(TOLERANCES, found, strict=False)}
