"""A method's candidate solution, before feasibility is checked."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from gelcvx.arrays import NONE, Array
from gelcvx.inner.statement import Form

#: Errors in Q are measured against Q, or against this many mean base weights when Q is smaller.
SMALL_VALUE = 1e-2


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """What a method found, with what its own evidence shows.

    Attributes
    ----------
    totals, reward : The s that the weights are meant to give, and the target's part of the dual.
    accurate : The value is right, provided that the problem is strictly feasible.
    interior : The weights show that it is.
    separates : In floats, `lam` shows that it is not.
    dual_attained : Whether `lam` gives the value, which off the interior it may only tend to. None
        if that could not be told.
    """

    value: float
    lam: Array
    omega: Array
    solver_status: str
    accurate: bool = False
    interior: bool = False
    separates: bool = False
    dual_attained: bool | None = True
    totals: Array = field(default_factory=NONE.view)
    reward: float = np.nan

    @classmethod
    def nothing(cls, form: Form, solver_status: str) -> Candidate:
        n, m = form.X.shape
        lam, omega = np.full(m, np.nan), np.full(n, np.nan)
        return cls(value=np.nan, lam=lam, omega=omega, solver_status=solver_status)

    @property
    def is_optimal(self) -> bool:
        return self.accurate and self.interior

    def scaled(self, factor: float) -> Candidate:
        """The same answer for base weights that are `factor` times as large."""
        value, totals, reward = factor * self.value, factor * self.totals, factor * self.reward
        return replace(self, value=value, totals=totals, reward=reward)


def scale_of(value: float, form: Form) -> float:
    """What an error in this value of Q is measured against."""
    return max(abs(value), SMALL_VALUE * float(form.rows.base.mean()))
