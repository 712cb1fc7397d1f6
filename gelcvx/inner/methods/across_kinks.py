"""Newton's steps with an exact line search, for when bounds leave the weights almost no room.

The dual is then nearly flat up to a kink at which one more weight leaves its bound. Steps that are
judged by the dual's value stop short of the kink, since the gain is below its rounding error. Its
slope along the step keeps its digits, so each step here ends where that slope is 0.
"""

import numpy as np
from scipy.optimize import brentq

from gelcvx.arrays import Array
from gelcvx.divergences.convex import Convex
from gelcvx.inner.methods.quadratic_model import QuadraticModel
from gelcvx.inner.statement import Form

_MOST_STEPS = 100
#: The line search makes a long step safe, so the Hessian is damped no more than rounding needs.
_DAMPING = 1e-13
#: With every total fixed, a step may be stretched by this factor, where the damping held it back.
_LONGEST = 1e6
#: The length of a step is found to this share.
_PRECISION = 1e-15


@np.errstate(all="ignore")
def across_kinks(form: Form, G: Convex, F: Convex, mu: Array, s: Array) -> tuple[Array, Array]:
    """Better multipliers than `mu`, and the totals that go with them."""
    knots = form.rows.knots(F)
    for _ in range(_MOST_STEPS):
        _, omega, curvature = form.rows.jet(G, knots, v := form.X.apply(mu))
        model = QuadraticModel.at(form, mu, omega, curvature)
        if not np.isfinite(model.H).all():
            break
        try:
            step = model.step(_DAMPING)
        except np.linalg.LinAlgError:
            break
        if not np.isfinite(step.s).all():  # the target's own program found no step
            break
        move, s = step.mu - mu, step.s
        line = (form, G, knots, v, form.X.apply(move), float(move @ form.totals.goal(s)))
        length = _LONGEST if form.totals.rest is None else 1.0
        if not _slope(0.0, *line) > 0:
            break
        if _slope(length, *line) < 0:
            length = brentq(_slope, 0.0, length, line, _PRECISION, _PRECISION, disp=False)
        if np.array_equal(mu + length * move, mu):
            break
        mu = mu + length * move
    return mu, s


def _slope(
    length: float, form: Form, G: Convex, knots: tuple[Array, Array], v: Array, change: Array,
    reward: float,
) -> float:  # fmt: skip
    """The dual's slope so far along a step. Outside the domain of G it counts as falling."""
    level, omega, _ = form.rows.jet(G, knots, v + length * change)
    slope = reward - float((form.rows.base * omega) @ change)
    return slope if np.isfinite(level).all() and np.isfinite(slope) else -abs(reward) - 1.0
