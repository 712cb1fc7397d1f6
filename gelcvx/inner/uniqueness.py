"""Whether other weights are as good as the optimal ones, where F is not strictly convex."""

import cvxpy as cp
import numpy as np

from gelcvx.arrays import Array
from gelcvx.divergences.convex import Convex
from gelcvx.inner.methods.preconditioning import rescaled
from gelcvx.inner.statement import Form
from gelcvx.numerics.solvers import run_solver

#: A solver's weight is on a linear stretch of F if it is within this share of it.
_ON_A_STRETCH = 1e-6
#: The objective is tilted by this much for each weight: far above a solver's tolerance, and far
#: below the cost of leaving a unique optimum.
_TILT = 1e-5
_PRECISE = {"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10}


def spread_of_optima(form: Form, F: Convex, omega: Array) -> float:
    """The most that a weight differs between two optima near ω; NaN if the solver fails.

    On the way from one optimum to another, F is linear in every row. So the weights are freed on
    the linear stretches that they touch, and the objective is tilted one way and then the other.
    """
    form = rescaled(form.scaled(float(form.rows.base.mean()))).form
    (fall, slope_below), (rise, slope_above) = (_room(form, F, omega, side) for side in (-1, 1))
    if not (rows := np.flatnonzero(fall + rise).tolist()):
        return 0.0
    down, up = (cp.Variable(len(rows), nonneg=True) for _ in range(2))
    base, change = form.rows.base[rows], up - down
    s, cost, allowed = form.totals.in_primal()
    now = s if form.totals.rest is None else form.X.adjoint(form.rows.base * omega)
    totals = form.X.rows(rows).weighted(base).T @ change + now == s
    cost = cost + (base * slope_above[rows]) @ up - (base * slope_below[rows]) @ down
    tilt = _TILT * (base * np.cos(np.arange(len(rows)) ** 2)) @ change
    constraints, ends = [totals, *allowed, down <= fall[rows], up <= rise[rows]], []
    for objective in (cost + tilt, cost - tilt):
        run_solver(cp.Problem(cp.Minimize(objective), constraints), cp.CLARABEL, **_PRECISE)
        if change.value is None:
            return np.nan
        ends.append(change.value)
    return float(np.abs(ends[0] - ends[1]).max())


def _room(form: Form, F: Convex, omega: Array, side: int) -> tuple[Array, Array]:
    """How far each weight can move to one side with F linear, up to 1 + |ω|, and F's slope."""
    room, slope = np.zeros(len(omega)), np.zeros(len(omega))
    near = _ON_A_STRETCH * (1 + np.abs(omega))
    for flat in F.shape.flats:
        beside = omega + side * near
        on_it = (flat.low < beside) & (beside < flat.high)
        room[on_it], slope[on_it] = (
            np.abs((flat.low, flat.high)[side > 0] - omega[on_it]),
            flat.slope,
        )
    bound = form.rows.ends(F.domain)[side > 0]
    return np.clip(np.minimum(room, side * (bound - omega)), 0, 1 + np.abs(omega)), slope
