"""Each conclusion of Theorem 1, judged on its own from the two programs' answers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gelcvx.display import Report, block
from gelcvx.divergences.hypotheses import PROVED
from gelcvx.inner.methods.candidate import Candidate
from gelcvx.inner.residuals import LINK, TOLERANCES
from gelcvx.inner.solution import Solution, Status
from gelcvx.inner.statement import Statement
from gelcvx.inner.targets import Between
from gelcvx.inner.uniqueness import spread_of_optima

#: Two values are equal within this share of Q, or of the mean base weight if that is more.
GAP_TOLERANCE = 1e-6
#: Two optima are different if some weight differs by more than this. A curved target lets one
#: optimum move with the tilt of the search, and then it takes the second number.
_DISTINCT, _DISTINCT_IF_CURVED = 1e-5, 1e-3
IN_FLOATS = "checked in floats"
_OFF_THE_INTERIOR = (Status.ON_BOUNDARY, Status.OUTSIDE_HULL)


@dataclass(frozen=True)
class Conclusion:
    """One conclusion of Theorem 1. `met` is None if the solvers' answers do not settle it."""

    name: str
    met: bool | None
    evidence: str
    reason: str


class Conclusions(Report, Mapping[str, Conclusion]):
    """The five conclusions, by name."""

    def __init__(self, *conclusions: Conclusion) -> None:
        self._by_name = {conclusion.name: conclusion for conclusion in conclusions}

    def __getitem__(self, name: str) -> Conclusion:
        return self._by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    def __str__(self) -> str:
        verdicts = {True: "met", False: "NOT MET", None: "not settled"}
        rows = ((c.name, f"{verdicts[c.met]} ({c.evidence}): {c.reason}") for c in self.values())
        return block("Conclusions of Theorem 1", rows)


class Answer(NamedTuple):
    """What one program gave, as users see it and as the methods do."""

    solution: Solution
    candidate: Candidate

    @property
    def is_confirmed(self) -> bool:
        return self.solution.status not in (Status.INACCURATE, Status.FAILED)

    def unsettled(self, name: str) -> Conclusion:
        solution = self.solution
        return Conclusion(name, None, IN_FLOATS, f"the {solution.method} is {solution.status}")


def relative_gap(statement: Statement, primal: float, dual: float) -> float:
    if primal == dual:
        return 0.0
    if np.isinf(primal) or np.isinf(dual):
        return np.inf
    return abs(primal - dual) / max(float(statement.rows.base.mean()), min(abs(primal), abs(dual)))


def conclude(
    statement: Statement, primal: Answer, dual: Answer, residuals: Mapping[str, float]
) -> Conclusions:
    weights, multipliers = _primal_attained(primal), _dual_attained(dual)
    return Conclusions(
        _equal_values(statement, primal, dual),
        weights,
        multipliers,
        _link(weights, multipliers, primal, residuals),
        _unique_weights(statement, weights, primal),
    )


def _equal_values(statement: Statement, primal: Answer, dual: Answer) -> Conclusion:
    name, (first, second) = "equal values", (primal.solution.value, dual.solution.value)
    for answer in (primal, dual):
        if not answer.is_confirmed or np.isnan(answer.solution.value):
            return answer.unsettled(name)
    if not relative_gap(statement, first, second) <= GAP_TOLERANCE:
        reason = f"the primal is {first:.10g}, and the dual {second:.10g}"
        return Conclusion(name, False, IN_FLOATS, reason)
    if np.isinf(first):
        evidence = IN_FLOATS if primal.solution.certificate is None else PROVED
        return Conclusion(name, True, evidence, f"both are {first:+}")
    reason = f"both are {first + 0.0:.6g}"
    if primal.solution.status in _OFF_THE_INTERIOR:
        reason += " on the closed domain of F; on the open one, the primal is +inf"
    return Conclusion(name, True, IN_FLOATS, reason)


def _evidence(answer: Answer) -> str:
    """Off the interior, an exact verdict and the shape of F decide."""
    solution = answer.solution
    is_exact = solution.certificate is not None and solution.status is not Status.OPTIMAL
    return PROVED if is_exact and solution.divergence.primal_side.shape.check is None else IN_FLOATS


def _primal_attained(primal: Answer) -> Conclusion:
    name, solution = "primal attained", primal.solution
    if not primal.is_confirmed:
        return primal.unsettled(name)
    met, reason = True, "the primal's weights meet the constraints and give its value"
    if solution.status is Status.UNBOUNDED:
        met, reason = False, "the objective keeps falling as some weights grow"
    elif solution.value == np.inf:
        met, reason = False, "no weights meet the constraints at a finite cost"
    elif solution.status in _OFF_THE_INTERIOR:
        reason = "with some weights at an end of the domain of F"
    return Conclusion(name, met, _evidence(primal), reason)


def _dual_attained(dual: Answer) -> Conclusion:
    name, solution, met = "dual attained", dual.solution, dual.candidate.dual_attained
    if not dual.is_confirmed or met is None:
        return dual.unsettled(name)
    reason = "the dual's λ gives its value"
    if solution.value == -np.inf:
        reason = "no λ keeps every λ'U_i in the domain of G"
    elif solution.value == np.inf:
        reason = "the dual grows without limit"
    elif not met:
        reason = "F is infinitely steep where some weights must be, so λ only tends to the value"
    return Conclusion(name, met, IN_FLOATS if met else _evidence(dual), reason)


def _link(
    weights: Conclusion, multipliers: Conclusion, primal: Answer, residuals: Mapping[str, float]
) -> Conclusion:
    name = "weight link"
    for needed, what in ((weights, "weights"), (multipliers, "λ")):
        if not needed.met:
            reason = (
                f"it needs optimal {what}" if needed.met is None else f"no {what} can be optimal"
            )
            return Conclusion(name, needed.met, needed.evidence, reason)
    divergence = primal.solution.divergence
    if failed := [key for key in LINK if not residuals[key] <= TOLERANCES[key]]:
        reason = f"{failed[0]} has a residual of {residuals[failed[0]]:.1e}"
        if divergence.dual_side.blunt_ends:
            reason += "; at a finite end of V, a weight can pass the last value of g"
        elif divergence.is_a_pair:  # the link then holds at any optimum
            return Conclusion(name, None, IN_FLOATS, f"{reason}, so the answers are too rough")
        return Conclusion(name, False, IN_FLOATS, reason)
    reason = f"ω_i = g(λ'U_i) and f(ω_i) = λ'U_i, to {TOLERANCES[LINK[0]]:g}"
    if divergence.dual_side.shape.kinks or divergence.dual_side.shape.flats:
        reason += ", where a slope at a kink or an end may be any that lies between its neighbours"
    return Conclusion(name, True, IN_FLOATS, reason)


def _unique_weights(statement: Statement, weights: Conclusion, primal: Answer) -> Conclusion:
    name, F = "unique weights", primal.solution.divergence.primal_side
    if not weights.met:
        reason = "it needs optimal weights" if weights.met is None else "no weights are optimal"
        return Conclusion(name, weights.met, weights.evidence, reason)
    if not F.shape.flats:
        return Conclusion(name, True, F.shape.check or PROVED, "F is strictly convex")
    spread = spread_of_optima(statement.form, F, primal.solution.raw_weights)
    if np.isnan(spread):
        return Conclusion(name, None, IN_FLOATS, "the search for a second optimum failed")
    is_curved = not isinstance(statement.target, Between)
    if spread > (least := _DISTINCT_IF_CURVED if is_curved else _DISTINCT):
        reason = f"F is linear in places, and two optima differ by {spread:.2g} in one weight"
        return Conclusion(name, False, IN_FLOATS, reason)
    reason = f"F is linear in places, but no weight can move there by more than {least:g}"
    return Conclusion(name, True, IN_FLOATS, reason)
