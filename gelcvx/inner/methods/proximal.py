"""Newton's method on the dual of any problem: with bounds, a sparse matrix or any target."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gelcvx.arrays import NONE, Array
from gelcvx.divergences.convex import Convex
from gelcvx.inner.methods.across_kinks import across_kinks
from gelcvx.inner.methods.candidate import Candidate, scale_of
from gelcvx.inner.methods.lower_bound import lower_bound
from gelcvx.inner.methods.preconditioning import Preconditioned
from gelcvx.inner.methods.quadratic_model import LEAST_DAMPING, QuadraticModel
from gelcvx.inner.methods.start import inside_the_domain
from gelcvx.inner.methods.upper_bound import upper_bound
from gelcvx.inner.statement import Form

#: The damping of the Hessian at first, and at most. Each full step divides it by ten.
_FIRST_DAMPING, _MOST_DAMPING = 1e-4, 1.0
#: A step must gain this share of what its quadratic model promises.
_SUFFICIENT_GAIN = 0.05
#: A step that fails is shortened by this factor, down to the shortest.
_SHORTEN, _SHORTEST = 4.0, 1e-14
#: The iteration has converged when a step would move a typical λ'X_i by less than this.
_SETTLED = 1e-12
#: While each step gains this many times less than the last, the dual is not running away,
_FAST = 20.0
#: and after a step that moves a typical λ'X_i by less than this, the Hessian is as it was.
_SHORT = 1e-3
#: A λ'X_i of this size has no digits left, and means that the dual is unbounded.
_RUNAWAY = 1e13
_MOST_STEPS = 200
#: An accurate value is within this share of the primal's at feasible weights, or within so many
#: times the precision of the target's own step.
_ACCURACY, _TIMES_THE_PRECISION = 1e-9, 30
#: A separating λ must clear the target by this share of the two sides, if no proof is to follow.
_CLEAR = 1e-6
#: As λ runs away, a λ'X_i under this share of its typical terms stays put, and stands for 0.
_NEGLIGIBLE = 5e-8
#: The rounding error that one row of weight 1 adds to the dual's value.
_ROW_ROUNDING = 1e-15


class _Point(NamedTuple):
    mu: Array
    s: Array
    value: float
    omega: Array
    curvature: Array


@np.errstate(all="ignore")
def solve_by_proximal_newton(
    problem: Preconditioned, G: Convex, F: Convex, softness: float = 0.0
) -> Candidate:
    return _with_evidence(problem, G, F, *_ascend(problem.form, G, F, softness), softness)


@np.errstate(all="ignore")
def resumed(problem: Preconditioned, G: Convex, F: Convex, stalled: Candidate) -> Candidate:
    """Go on from where the iteration stalled, with an exact line search."""
    form = problem.form
    mu, s = across_kinks(form, G, F, stalled.lam, stalled.totals)
    _, omega, curvature = form.rows.jet(G, form.rows.knots(F), form.X.apply(mu))
    return _with_evidence(problem, G, F, _Point(mu, s, np.nan, omega, curvature), "resumed")


def _with_evidence(
    problem: Preconditioned, G: Convex, F: Convex, point: _Point, outcome: str, softness: float = 0
) -> Candidate:
    form = problem.form
    if not len(point.s):
        return Candidate.nothing(form, outcome)
    value, mu, omega, accurate, interior = point.value, point.mu, point.omega, False, False
    s, reward = point.s, np.nan
    if softness:
        accurate = interior = outcome == "converged"
    elif outcome != "separated":
        value, reward, mu, _, _, s = lower_bound(form, G, F, mu, s)
        upper = upper_bound(form, problem.spanning, F, s, mu, omega, point.curvature)
        tolerance = max(_ACCURACY, _TIMES_THE_PRECISION * form.totals.precision)
        allowed = tolerance * scale_of(value, form) + _noise(form, 0.0)
        accurate = bool(abs(upper.value - value) <= allowed < np.inf)
        omega, interior = (upper.omega, upper.interior) if accurate else (omega, False)
    return Candidate(
        value=value,
        lam=mu,
        omega=omega,
        solver_status=outcome,
        accurate=accurate,
        interior=interior,
        separates=outcome == "separated",
        totals=s,
        reward=reward,
    )


def _ascend(form: Form, G: Convex, F: Convex, softness: float) -> tuple[_Point, str]:
    base, knots, totals = form.rows.base, form.rows.knots(F), form.totals

    def evaluate(mu: Array, s: Array, reward: float) -> _Point:
        level, omega, curvature = form.rows.jet(G, knots, form.X.apply(mu))
        return _Point(mu, s, reward - float(base @ level), omega, curvature)

    least_cost = 0.0 if totals.rest is None else totals.rest.least_cost
    point = evaluate(np.zeros(form.X.shape[1]), NONE, least_cost)
    if not G.has_zero_inside:
        if (start := inside_the_domain(form, G, F)) is None:
            return point, "no start"
        point = evaluate(*start)
    damping, previous, is_converging, model = _FIRST_DAMPING, np.inf, False, None
    for _ in range(_MOST_STEPS):
        is_near = is_converging and previous < _SHORT**2 * base.sum()
        if model is not None and is_near and form.has_only_equalities:
            model = replace(model, mu=point.mu, gradient=form.X.adjoint(base * point.omega))
        else:
            model = QuadraticModel.at(form, point.mu, point.omega, point.curvature, softness)
        if not np.isfinite(model.H).all():
            return point, "stalled"
        noise, length = _noise(form, point.value), 1.0
        while True:
            step = model.step(damping, length)
            new = evaluate(step.mu, step.s, step.reward)
            if -np.inf < new.value >= point.value + _SUFFICIENT_GAIN * step.decrement - noise:
                break
            length /= _SHORTEN
            if length < _SHORTEST or (step.decrement < noise and len(point.s)):
                return point, "stalled"
        point = new
        at_floor = previous / 4 < step.decrement < noise and damping == LEAST_DAMPING
        if length == 1 and (step.decrement < _SETTLED**2 * base.sum() or at_floor):
            return point, "converged"
        is_converging = step.decrement < previous / _FAST
        if not (softness or is_converging) and separates(form, F, point.mu, point.s):
            return point, "separated"
        if np.abs(point.mu).max() > _RUNAWAY:
            break
        previous = step.decrement
        damping = damping / 10 if length == 1 else min(damping * 10, _MOST_DAMPING)
        damping = max(damping if step.decrement > noise else 0.0, LEAST_DAMPING)
    return point, "stalled"


def _noise(form: Form, value: float) -> float:
    """The error in a value of the dual, from its sum over the rows and from the target's step."""
    size = scale_of(value, form) if np.isfinite(value) else 0.0
    return _ROW_ROUNDING * float(form.rows.base.sum()) + form.totals.precision * size


def separates(form: Form, F: Convex, mu: Array, allowed: Array) -> bool:
    """Whether no admissible weights can make Σ d_i ω_i λ'X_i as large as the target needs.

    `allowed` are some totals that meet the target.
    """
    base, totals, v = form.rows.base, form.totals, form.X.apply(mu)
    low, high = form.rows.ends(F.domain)
    lam = totals.multipliers(mu)
    size = np.abs(lam) @ totals.units
    v = np.where(np.abs(v) < _NEGLIGIBLE * size, 0.0, v)
    terms = base * np.where(v == 0, 0.0, v * np.where(v > 0, high, low))
    reach, most_needed = terms.sum(), mu @ totals.goal(allowed)
    if not reach <= most_needed:
        return False
    if totals.rest is None and np.all(v < 0) and np.all(low == 0) and most_needed >= 0:
        return True  # the origin is outside the hull, so no weights but zero can do
    needed = totals.support(lam, float(base.sum()))
    return bool(reach + _CLEAR * (np.abs(terms).sum() + base.sum() * size) < needed)
