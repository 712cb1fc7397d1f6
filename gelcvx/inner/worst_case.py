"""The range of a weighted mean over the weights that meet a target within a divergence budget.

Add the outcome to the problem as one more column, whose mean must be c. The value Q(c) is then
convex, and the range is where it is at most the budget. Weights with Q(c) within the budget show
that the range reaches c. The multiplier of the new column is Q's slope, and by weak duality the
range ends no later than where that tangent meets the budget. The two are brought together. If the
constraints give out before the budget does, an exact certificate shows where.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gelcvx.arrays import Array, as_floats, require_finite
from gelcvx.display import Report, block
from gelcvx.divergences.divergence import Divergence
from gelcvx.inner.conclusions import GAP_TOLERANCE
from gelcvx.inner.feasibility.certificate import HullCertificate, can_certify
from gelcvx.inner.feasibility.nearest import Widening
from gelcvx.inner.feasibility.threshold import Threshold
from gelcvx.inner.limit_cases import Face, face_of
from gelcvx.inner.matrices import Matrix
from gelcvx.inner.methods.candidate import Candidate
from gelcvx.inner.methods.ladder import NEWTON, as_method
from gelcvx.inner.solution import Status
from gelcvx.inner.solve import judged
from gelcvx.inner.statement import Form, Statement
from gelcvx.inner.targets import Between

#: In the outcome's standard deviations: an end is sought to the first, and accurate to the second.
_SOUGHT, _ACCURATE = 1e-10, 1e-6
#: The first step is at least this long, and with no slope to go by a step grows by the factor.
_FIRST_STEP, _GROWTH = 1e-3, 4.0
_MOST_STEPS = 120
#: Beyond so many standard deviations, an end is taken to be infinite.
_INFINITE = 1e12
#: A column that seems redundant must also be fitted by the others, to this share of its size.
_GIVEN = 1e-3
#: A budget within this share of the least value is that value.
_SAME_BUDGET = 1e-9


class End(NamedTuple):
    """One end of the range: the mean, the weights that give it, and their objective.

    The true end is at most `error` further out. `form` is the problem with that mean. There is a
    `certificate` if no feasible weights go further, whatever the budget.
    """

    mean: float
    raw_weights: Array
    value: float
    error: float
    form: Form
    certificate: HullCertificate | None = None


@dataclass(frozen=True, repr=False)
class WorstCaseCheck(Report):
    """The objective at each end of the range, by Newton's method and by the two programs.

    An end that the constraints set, and not the budget, has no `values` but an exact proof.
    """

    values: dict[str, tuple[float, float, float]]
    holds: bool

    def __str__(self) -> str:
        rows = dict.fromkeys(("lower", "upper"), "the budget does not limit it")
        for end, values in self.values.items():
            rows[end] = "{:.9g} (Newton), {:.9g} (primal), {:.9g} (dual)".format(*values)
        return block(f"The range is {'' if self.holds else 'NOT '}confirmed", list(rows.items()))


@dataclass(frozen=True, repr=False, eq=False)
class WorstCase(Report):
    """The least and the greatest Σ π_i y_i within a budget.

    Attributes
    ----------
    estimate : The mean under the optimal weights, whose objective is `least_value`.
    """

    estimate: float
    radius: float
    least_value: float
    status: Status
    divergence: Divergence
    _ends: tuple[End, End] = field(repr=False)
    _pinned_cost: float = field(repr=False)

    @property
    def lower(self) -> float:
        return self._ends[0].mean

    @property
    def upper(self) -> float:
        return self._ends[1].mean

    @property
    def lower_raw_weights(self) -> Array:
        """The ω that attains `lower`."""
        return self._ends[0].raw_weights

    @property
    def upper_raw_weights(self) -> Array:
        """The ω that attains `upper`."""
        return self._ends[1].raw_weights

    def check_duality(self, *, solver: str = "CLARABEL") -> WorstCaseCheck:
        """Solve the primal and the dual with the mean held at each end, and compare the values."""
        values, holds = {}, self.status is Status.OPTIMAL
        for name, end in zip(("lower", "upper"), self._ends, strict=True):
            if (proof := end.certificate) is not None:
                holds &= proof.verify(proof.statement.matrix.values)
            if proof is not None or math.isinf(end.mean):
                continue
            found = [
                as_method(m, solver).best(end.form, self.divergence) for m in ("primal", "dual")
            ]
            primal, dual = (candidate.value + self._pinned_cost for candidate in found)
            allowed = GAP_TOLERANCE * max(abs(end.value), float(end.form.rows.base.mean()))
            for candidate, value in zip(found, (primal, dual), strict=True):
                holds &= candidate.accurate and abs(value - end.value) <= allowed
            values[name] = end.value, primal, dual
        return WorstCaseCheck(values, bool(holds))

    def __str__(self) -> str:
        rows: list[tuple[str, object]] = [
            ("range", f"[{self.lower:.6g}, {self.upper:.6g}]"),
            ("estimate", f"{self.estimate:.6g}"),
            ("budget", f"{self.radius:.6g}, of which the target takes {self.least_value:.6g}"),
        ]
        if self.status is not Status.OPTIMAL:
            errors = " and ".join(f"{end.error:.2g}" for end in self._ends)
            rows.append(("status", f"{self.status}: the ends may be further out, by {errors}"))
        return block(f"Worst case of a mean for {self.divergence.name}", rows)


def worst_case(
    statement: Statement, divergence: Divergence, y: ArrayLike, radius: float
) -> WorstCase:
    outcome, base = as_floats(y, "y"), statement.rows.base
    if outcome.shape != base.shape:
        raise ValueError(f"y must have the shape ({len(base)},) of a column, not {outcome.shape}")
    require_finite(outcome[:, None], "y")
    if not math.isfinite(budget := float(as_floats(radius, "radius"))):
        raise ValueError(f"radius must be a finite number, not {radius!r}")
    if not (statement.normalize or _gives(statement.form, np.ones(len(base)))):
        statement = replace(statement, normalize=True)
    face, best = _optimum(statement, divergence)
    if budget < best.value - _SAME_BUDGET * max(abs(best.value), float(base.mean())):
        raise ValueError(f"radius is {budget:.10g}, but meeting the target takes {best.value:.10g}")
    search = _Search(statement, face, divergence, outcome, best, max(budget, best.value))
    ends = search.end(-1), search.end(1)
    is_accurate = all(end.error <= _ACCURATE * search.sd for end in ends)
    status = Status.OPTIMAL if is_accurate else Status.INACCURATE
    return WorstCase(search.estimate, budget, best.value, status, divergence, ends, face.cost)


def _gives(form: Form, column: Array) -> bool:
    """Whether the columns whose totals are fixed give this one, and so fix its total."""
    return _spans(form.X.columns(range(len(form.totals.fixed))), column)


def _spans(X: Matrix, column: Array) -> bool:
    if len(X.with_column(column).redundancy()[0]) > len(X.redundancy()[0]):
        return False
    # Beside a huge offset, it may be one of those that rounding cannot tell from the others.
    ones = np.ones(len(column))
    Y, _, spanning = X.preconditioned(ones)
    Y = Y.columns(spanning)
    fitted = Y.apply(np.linalg.lstsq(Y.gram(ones), Y.adjoint(column))[0].astype(float))
    return bool(np.abs(column - fitted).max() <= _GIVEN * np.abs(column).max())


def _optimum(statement: Statement, divergence: Divergence) -> tuple[Face, Candidate]:
    """The rows whose weights can move, and the optimum."""
    status, best, certificate = judged(statement, divergence, NEWTON)
    n, m = statement.form.X.shape
    if status is Status.OPTIMAL:
        return Face(statement.form, np.arange(n), list(range(m)), np.zeros(n), 0.0), best
    if certificate is None or status not in (Status.ON_BOUNDARY, Status.OUTSIDE_HULL):
        raise ValueError(f"there is no range, since the problem itself is {status}")
    if status is Status.OUTSIDE_HULL or not np.isfinite(best.value):
        raise ValueError(f"no weights with a fixed sum meet the target.\n{certificate.explain()}")
    return face_of(statement, certificate, divergence.primal_side), best


class _Search:
    """Works with the outcome less its estimate, in standard deviations."""

    def __init__(
        self, statement: Statement, face: Face, divergence: Divergence, y: Array, best: Candidate,
        budget: float,
    ) -> None:  # fmt: skip
        self.statement, self.face, self.divergence, self.y = statement, face, divergence, y
        self.base = base = statement.rows.base
        self.best, self.budget, self.mass = best, budget, float(base @ best.omega)
        if not self.mass > 0:
            raise ValueError(
                f"the target makes the weights sum to {self.mass:.6g}, so they give no mean"
            )
        self.estimate = self._mean(best.omega)
        deviations = y - self.estimate
        largest = float(np.abs(deviations).max()) or 1.0  # the squares could overflow
        self.sd = largest * math.sqrt(np.average((deviations / largest) ** 2, weights=base)) or 1.0
        self.z = deviations / self.sd

    def _mean(self, omega: Array) -> float:
        return float((self.base * omega) @ self.y / (self.base @ omega))

    def _form(self, c: float) -> Form:
        form, totals = self.face.form, self.face.form.totals
        fixed = np.r_[c * self.mass - (self.base * self.face.omega) @ self.z, totals.fixed]
        totals = replace(
            totals, fixed=fixed, settled=np.r_[0.0, totals.settled], units=np.r_[1.0, totals.units]
        )
        return Form(form.X.with_column(self.z[self.face.rows]), form.rows, totals)

    def _edge(self, side: int, c: float) -> Threshold | None:
        """How far short of c the constraints stop the mean. None if they do not, or are no box."""
        statement, target = self.statement, self.statement.target
        if not (isinstance(target, Between) and can_certify(statement)):
            return None
        asked = replace(
            statement,
            matrix=statement.matrix.with_column(side * self.z),
            names=("y", *statement.names),
            target=Between(np.r_[c * self.mass, target.low], np.r_[np.inf, target.high]),
        )
        scale = np.r_[self.mass, np.zeros(len(statement.names))]
        found = Widening(asked, self.divergence.primal_side.domain, scale).least()
        return None if found.infeasible is None else found

    def end(self, side: int) -> End:
        face, least = self.face, self.best.value
        found = End(self.estimate, self.best.omega, least, 0.0, face.form)
        if not len(face.rows) or _gives(face.form, self.z[face.rows]):
            return found
        # The end is beyond `inner` and short of `outer`. From `unknown` on, no solve is accurate.
        inner, outer, unknown = 0.0, np.inf, np.inf
        edge, last_feasible = None, np.nan
        # If totals that may move give y, the target limits its mean, and floats cannot tell a c
        # just past that limit.
        is_a_total = face.form.totals.rest is not None and _spans(face.form.X, self.z[face.rows])
        c = max(math.sqrt(2 * (self.budget - least) / self.mass), _FIRST_STEP)
        if not self.divergence.allows_negative_weights:
            c = min(c, 2 * float(np.max(side * self.z)))
        for _ in range(_MOST_STEPS):
            if (ceiling := min(outer, unknown)) - inner <= _SOUGHT * (1 + inner):
                break
            if not inner < c < ceiling:
                c = (inner + ceiling) / 2 if ceiling < np.inf else _GROWTH * inner
            if c > _INFINITE:
                return End(side * np.inf, np.full(len(self.y), np.nan), least, 0.0, face.form)
            form = self._form(side * c)
            if edge is None:
                candidate = next(NEWTON.candidates(form, self.divergence))
                if (is_a_total or not candidate.accurate) and (edge := self._edge(side, c)):
                    outer, last_feasible = min(outer, c - edge.tight), c - edge.loose
                    if (c := last_feasible) <= inner:
                        found = found._replace(certificate=edge.infeasible)
                        break
                    continue
            else:  # every c that is left is feasible
                candidate = NEWTON.best(form, self.divergence)
            value, slope = candidate.value + face.cost, side * candidate.lam[0] * self.mass
            if candidate.separates or value > self.budget:
                outer = c
            elif candidate.accurate:
                omega = face.omega.copy()
                omega[face.rows] = candidate.omega
                inner, found = c, End(self._mean(omega), omega, value, 0.0, form)
                if edge is not None and c == last_feasible:
                    found = found._replace(certificate=edge.infeasible)
                    break
            else:
                unknown = c
            if candidate.accurate and slope > 0:
                outer = min(outer, c + (self.budget - value) / slope)
                c += _step(value - least, self.budget - least, slope) - _SOUGHT / 4
        return found._replace(error=max(outer - inner, 0.0) * self.sd)


def _step(rise: float, wanted: float, slope: float) -> float:
    """Newton's step on the square root of the rise in Q, which is nearly linear in c."""
    root = math.sqrt(max(rise, 0.0))
    return 2 * root * (math.sqrt(wanted) - root) / slope
