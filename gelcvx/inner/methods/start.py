"""A first λ for a divergence whose F has no minimum, so that G is not finite around λ = 0."""

from typing import NamedTuple

import numpy as np

from gelcvx.arrays import Array
from gelcvx.divergences.convex import Convex
from gelcvx.inner.methods.quadratic_model import QuadraticModel
from gelcvx.inner.statement import Form

#: Each round goes this share of the way to the nearest end of G's domain.
_TOWARD_AN_END = 0.5
_MOST_ROUNDS = 200
#: λ'X_i is surely inside the domain if it is this share of the largest such product from its end.
_CLEAR = 1e-12


class Start(NamedTuple):
    """Multipliers, the totals that go with them, and the target's part of the dual."""

    mu: Array
    s: Array
    reward: float


@np.errstate(all="ignore")
def inside_the_domain(form: Form, G: Convex, F: Convex) -> Start | None:
    """Newton's steps on v, which start inside the domain and close in on the v that are Xλ."""
    knots = form.rows.knots(F)
    low, high = (np.full(form.X.shape[0], float(end)) for end in G.domain)
    if form.rows.bounded:  # beyond a bound, a row goes on along G's tangent
        low = np.where(np.isfinite(form.rows.lower), -np.inf, low)
        high = np.where(np.isfinite(form.rows.upper), np.inf, high)
    v, origin = F.slope(_within_the_bounds(form, F))[0], np.zeros(form.X.shape[1])
    for _ in range(_MOST_ROUNDS):
        _, omega, curvature = form.rows.jet(G, knots, v)
        model = QuadraticModel.at(form, origin, omega - curvature * v, curvature)
        if not np.isfinite(model.H).all():
            return None
        step = model.step()
        wanted = form.X.apply(step.mu)
        room = _CLEAR * np.abs(wanted).max()
        if np.all((low + room < wanted) & (wanted < high - room)):
            return Start(step.mu, step.s, step.reward)
        furthest = np.max(np.maximum((wanted - v) / (high - v), (wanted - v) / (low - v)))
        v += _TOWARD_AN_END / max(furthest, 1.0) * (wanted - v)
    return None


def _within_the_bounds(form: Form, F: Convex) -> Array:
    """F's centre, or in a row whose bounds exclude that, a weight well inside them."""
    centre = np.full(form.X.shape[0], float(F.centre))
    low, high = form.rows.ends(F.domain)
    margin = np.minimum((high - low) / 2, 1 + np.abs(np.clip(centre, low, high)))
    return np.where(centre <= low, low + margin, np.where(centre >= high, high - margin, centre))
