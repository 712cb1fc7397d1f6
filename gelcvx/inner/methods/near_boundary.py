"""Newton's method for equalities within rounding of the boundary, where one basis is not enough."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from flint import fmpq_mat

from gelcvx.arrays import Array
from gelcvx.divergences.convex import Convex
from gelcvx.inner.matrices import Dense
from gelcvx.inner.methods.candidate import Candidate, scale_of
from gelcvx.inner.methods.newton import SEPARATED, Ascent, Outcome, ascend
from gelcvx.inner.methods.upper_bound import upper_bound
from gelcvx.inner.statement import Form
from gelcvx.inner.totals import Totals
from gelcvx.numerics.kernels import transposed
from gelcvx.numerics.rationals import to_floats, to_matrix

#: Each new basis makes up for a condition number of up to `_GAIN`, and there are at most so many.
_GAIN, _ROUNDS = 1e7, 12
#: Steps for the weights to settle after the value has. Near the boundary they take many.
_PATIENCE = 100
#: Feasible weights confirm a value if theirs is within this share of it.
_CONFIRMED = 1e-10


def as_candidate(ascent: Ascent, lam: Array, totals: Array, reward: float) -> Candidate:
    return Candidate(
        value=ascent.value,
        lam=lam,
        omega=ascent.omega,
        solver_status=Outcome(ascent.outcome).name.lower(),
        accurate=ascent.converged,
        interior=ascent.converged,
        separates=ascent.outcome == SEPARATED,
        totals=totals,
        reward=reward,
    )


def in_ever_better_bases(form: Form, basis: fmpq_mat, G: Convex, mu: Array) -> Iterator[Candidate]:
    """Newton's method on X·basis from μ, each time in a basis that whitens the last Hessian.

    The basis is changed in exact arithmetic: rounding there would move the rows by more than
    their distance from the boundary.
    """
    base, fixed = form.rows.base, form.totals.fixed
    rows, goal = to_matrix(form.X.values), to_matrix(form.totals.goal(fixed)).transpose()
    for _ in range(_ROUNDS):
        Y, t = to_floats(rows * basis), to_floats(goal * basis)[0]
        ascent = ascend(transposed(Y), G, mu, counts=base, target=t, patience=_PATIENCE)
        mu = ascent.lam
        with np.errstate(all="ignore"):
            _, omega, curvature = G.jet(Y @ mu)
            weighted = Y * np.sqrt(base * curvature)[:, None]
        if not (np.isfinite(weighted).all() and weighted.any() and np.isfinite(ascent.value)):
            return
        candidate = as_candidate(ascent, to_floats(basis * to_matrix(mu))[:, 0], fixed, t @ mu)
        if not candidate.accurate:
            # The iteration cannot converge where zero weights leave the Hessian singular, or
            # where g is too steep for floats. Feasible weights can confirm the value even so.
            here, spanning = Form(Dense(Y), form.rows, Totals.of(t, None, len(t))), [*range(len(t))]
            upper = upper_bound(here, spanning, G.conjugate, t, mu, omega, curvature)
            if abs(upper.value - ascent.value) <= _CONFIRMED * scale_of(ascent.value, form):
                candidate = replace(candidate, omega=upper.omega, accurate=True)
        yield candidate
        _, singular, rotation = np.linalg.svd(np.linalg.qr(weighted, mode="r"))
        singular = np.maximum(singular, singular[0] / _GAIN) / np.sqrt(len(Y))
        basis, mu = basis * to_matrix(rotation.T / singular), singular * (rotation @ mu)
