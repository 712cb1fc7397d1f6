"""Check Theorem 1 at one θ by solving the primal and the dual independently."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gelcvx.display import Report, block
from gelcvx.divergences.divergence import Divergence
from gelcvx.divergences.hypotheses import PROVED, Hypotheses, Hypothesis
from gelcvx.divergences.parabolas import in_a_program
from gelcvx.inner.conclusions import (
    GAP_TOLERANCE,
    IN_FLOATS,
    Answer,
    Conclusions,
    conclude,
    relative_gap,
)
from gelcvx.inner.enclosure.result import Enclosure
from gelcvx.inner.feasibility.certificate import HullCertificate, Position, certify
from gelcvx.inner.methods.ladder import as_method
from gelcvx.inner.residuals import TOLERANCES, residuals_of
from gelcvx.inner.solution import Solution, Status
from gelcvx.inner.solve import as_solution, judged
from gelcvx.inner.statement import Statement


@dataclass(frozen=True, repr=False, eq=False)
class DualityReport(Report):
    """Both programs' answers, and how well they satisfy Theorem 1.

    Attributes
    ----------
    primal, dual : The two solutions. Neither saw the other, nor a Newton step.
    residuals : The largest relative residual of each conclusion, with ω from the primal and λ
        from the dual. NaN unless both exist. With bounds, g is clipped to them. Complementary
        slackness is there if the target is not a point: λ must be the price of the primal's totals.
    hypotheses : Each hypothesis of the theorem, met or not, with the reason.
    conclusions : "equal values", "primal attained", "dual attained", "weight link" and "unique
        weights", each met or not, with the reason.
    enclosure : Proved bounds on Q, if they were asked for. They use neither solution.
    """

    primal: Solution
    dual: Solution
    residuals: dict[str, float]
    hypotheses: Hypotheses
    conclusions: Conclusions
    statement: Statement = field(repr=False)
    enclosure: Enclosure | None = None

    @property
    def gap(self) -> float:
        """The primal value minus the dual value; 0 when both are infinite."""
        return 0.0 if self.primal.value == self.dual.value else self.primal.value - self.dual.value

    @property
    def relative_gap(self) -> float:
        """|gap| / max(1, |Q|), with the mean base weight in the place of 1."""
        return relative_gap(self.statement, self.primal.value, self.dual.value)

    @property
    def failures(self) -> list[str]:
        """Why the check does not hold; empty if it does."""
        solutions = {"primal": self.primal, "dual": self.dual}
        found = [f"the {k} is {s.status}" for k, s in solutions.items() if s.status != "optimal"]
        if found:
            return found
        if not self.relative_gap <= GAP_TOLERANCE:
            found.append("the two values differ")
        if self.enclosure is not None:
            found += [
                f"the {k} value is outside the enclosure"
                for k, s in solutions.items()
                if max(self.enclosure.lower - s.value, s.value - self.enclosure.upper)
                > GAP_TOLERANCE * max(self.statement.rows.base.mean(), abs(s.value))
            ]
        found += [f"{k} fails" for k, x in self.residuals.items() if not x <= TOLERANCES[k]]
        return found + ([] if self.primal.divergence.is_a_pair else ["G and F are not conjugate"])

    @property
    def holds(self) -> bool:
        """The problem is strictly feasible, and Theorem 1's conclusions are observed."""
        return not self.failures

    @cached_property
    def certificate(self) -> HullCertificate:
        """The exact verdict on feasibility."""
        domain = self.primal.divergence.primal_side.domain
        return self.primal.certificate or certify(self.statement, domain)

    def __str__(self) -> str:
        rows: list[tuple[str, object]] = [
            (s.method, f"{s.value:.12g}  {s.status} (solver: {s.solver_status})")
            for s in (self.primal, self.dual)
        ]
        rows.append(("gap", f"{self.gap:.2e}"))
        if (proved := self.enclosure) is not None:
            bounds = f"[{proved.lower!r}, {proved.upper!r}], width {proved.width:.1e}"
            rows.append(("enclosure", bounds + (f" ({proved.reason})" if proved.reason else "")))
        rows += [(name, f"residual {x:.1e}") for name, x in self.residuals.items() if x == x]
        if self.primal.dropped:
            rows.append(("redundant moments", ", ".join(self.primal.dropped)))
        divergence = self.primal.divergence
        sides = (in_a_program(side) for side in (divergence.primal_side, divergence.dual_side))
        rows.append(("programs", "; ".join(map(str, sides))))
        return f"{block(self.headline, rows)}\n{self.conclusions}\n{self.hypotheses}"

    @property
    def headline(self) -> str:
        """What is true, in one line."""
        name, equal = self.primal.divergence.name, self.conclusions["equal values"]
        if not self.primal.divergence.is_a_pair:
            return f"G and F of {name} are NOT conjugate, so its programs are not a dual pair"
        if equal.met is None:
            return f"Strong duality for {name} could not be confirmed: {equal.reason}"
        if not equal.met:
            return f"Strong duality for {name} does NOT hold: {equal.reason}"
        if np.isinf(self.primal.value):
            return f"Both programs for {name} have the value {self.primal.value:+}, and no optimum"
        unmet = [c.name for c in self.conclusions.values() if c.met is False]
        if unmet:
            return f"Strong duality for {name} holds, but not these: {', '.join(unmet)}"
        if self.primal.status is not Status.OPTIMAL and self.primal.status is self.dual.status:
            return f"Strong duality for {name} holds, though the problem is not strictly feasible"
        if self.failures:
            return f"The values for {name} agree, but the check fails: {'; '.join(self.failures)}"
        return f"Strong duality for {name} holds"


def check_statement(
    statement: Statement, divergence: Divergence, solver: str, enclosure: Enclosure | None
) -> DualityReport:
    """Solve the primal from F and the dual from G, each with no knowledge of the other."""
    answers = []
    for name in ("primal", "dual"):
        method = as_method(name, solver)
        status, candidate, certificate = judged(statement, divergence, method)
        solution = as_solution(statement, divergence, method, status, candidate, certificate)
        answers.append(Answer(solution, candidate))
    (primal, weights), (dual, multipliers) = answers
    residuals = dict.fromkeys(list(TOLERANCES)[:-1], np.nan)
    if np.isfinite(primal.raw_weights.sum() + dual.multipliers.sum()):
        residuals = residuals_of(statement.form, divergence, weights, multipliers)
    conclusions = conclude(statement, answers[0], answers[1], residuals)
    hypotheses = [*divergence.hypotheses, _feasibility(primal), _attainment(conclusions)]
    return DualityReport(
        primal, dual, residuals, Hypotheses(hypotheses), conclusions, statement, enclosure
    )


def _feasibility(primal: Solution) -> Hypothesis:
    certificate = primal.certificate
    strict = primal.status is not Status.OUTSIDE_HULL
    if certificate is not None:
        strict = certificate.position is Position.INTERIOR
    reason = "weights strictly inside the domain of F meet the moment constraint"
    if not strict:
        position = "outside" if certificate is None else certificate.position
        reason = f"the position is {position}, so no {reason}"
    evidence = IN_FLOATS if certificate is None else PROVED
    return Hypothesis("strict feasibility", strict, evidence, reason)


def _attainment(conclusions: Conclusions) -> Hypothesis:
    """The source assumes it, though strict feasibility and a minimum of F imply it."""
    for side in (conclusions["primal attained"], conclusions["dual attained"]):
        if not side.met:
            return Hypothesis("attainment", False, side.evidence, side.reason)
    return Hypothesis("attainment", True, IN_FLOATS, "both programs reach their values")
