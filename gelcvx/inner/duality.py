"""Check Theorem 1 at one θ by solving the primal and the dual independently."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gelcvx.arrays import Array, product_rounding
from gelcvx.display import Report, block
from gelcvx.divergences.divergence import Divergence
from gelcvx.divergences.hypotheses import Hypotheses, Hypothesis
from gelcvx.inner.enclosure.result import Enclosure
from gelcvx.inner.feasibility.certificate import HullCertificate, Position, certify
from gelcvx.inner.methods.candidate import Candidate
from gelcvx.inner.methods.ladder import as_method
from gelcvx.inner.solution import Solution, Status
from gelcvx.inner.solve import as_solution, judged
from gelcvx.inner.statement import Form, Statement

GAP_TOLERANCE = 1e-6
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


@dataclass(frozen=True, repr=False, eq=False)
class DualityReport(Report):
    """Both programs' answers, and how well they satisfy Theorem 1.

    Attributes
    ----------
    primal, dual : The two solutions. Neither saw the other, nor a Newton step.
    residuals : The largest relative residual of each conclusion, with ω from the primal and λ
        from the dual. NaN off the interior. With bounds, g is clipped to them. Complementary
        slackness is there if the target is not a point: λ must be the price of the primal's totals.
    hypotheses : Each hypothesis of the theorem, met or not, with the reason.
    enclosure : Proved bounds on Q, if they were asked for. They use neither solution.
    """

    primal: Solution
    dual: Solution
    residuals: dict[str, float]
    hypotheses: Hypotheses
    statement: Statement = field(repr=False)
    enclosure: Enclosure | None = None

    @property
    def gap(self) -> float:
        """The primal value minus the dual value; 0 when both are infinite."""
        return 0.0 if self.primal.value == self.dual.value else self.primal.value - self.dual.value

    @property
    def relative_gap(self) -> float:
        """|gap| / max(1, |Q|), with the mean base weight in the place of 1."""
        unit = float(self.statement.rows.base.mean())
        return abs(self.gap) / max(unit, min(abs(self.primal.value), abs(self.dual.value)))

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
        return found + [
            "G and F are not conjugate"
            for hypothesis in self.hypotheses
            if hypothesis.name == "conjugacy" and not hypothesis.met
        ]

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
        verdict = "holds" if self.holds else "does NOT hold: " + "; ".join(self.failures)
        title = f"Strong duality for {self.primal.divergence.name} {verdict}"
        return f"{block(title, rows)}\n{self.hypotheses}"


def check_statement(
    statement: Statement, divergence: Divergence, solver: str, enclosure: Enclosure | None
) -> DualityReport:
    """Solve the primal from F and the dual from G, each with no knowledge of the other."""
    solutions, candidates = [], []
    for name in ("primal", "dual"):
        method = as_method(name, solver)
        status, candidate, certificate = judged(statement, divergence, method)
        solutions.append(as_solution(statement, divergence, method, status, candidate, certificate))
        candidates.append(candidate)
    primal, dual = solutions
    residuals = dict.fromkeys(list(TOLERANCES)[:-1], np.nan)
    if np.isfinite(primal.raw_weights.sum() + dual.multipliers.sum()):
        residuals = _residuals(statement.form, divergence, *candidates)
    hypotheses = Hypotheses([*divergence.hypotheses, *_statement_hypotheses(primal, dual)])
    return DualityReport(primal, dual, residuals, hypotheses, statement, enclosure)


def _statement_hypotheses(primal: Solution, dual: Solution) -> list[Hypothesis]:
    certificate = primal.certificate
    strict = primal.status is not Status.OUTSIDE_HULL
    if certificate is not None:
        strict = certificate.position is Position.INTERIOR
    evidence = "numerical" if certificate is None else "exact"
    reason = "weights strictly inside the domain of F meet the moment constraint"
    if not strict:
        position = "outside" if certificate is None else certificate.position
        reason = f"the position is {position}, so no {reason}"
    attained = primal.status is dual.status is Status.OPTIMAL
    found = f"the primal is {primal.status} and the dual is {dual.status}"
    return [
        Hypothesis("strict feasibility", strict, evidence, reason),
        Hypothesis("attainment", attained, "numerical", found),
    ]


def _products(form: Form, lam: Array, wanted: Array) -> Array:
    """λ'X_i, moved toward `wanted` by no more than the rounding of λ to floats could move it.

    That is nothing in an ordinary row. In a huge one, the terms cancel and leave no digits.
    """
    v, rounding = form.X.apply(lam), product_rounding(form.X.values, lam)
    return np.clip(np.where(np.isnan(wanted), v, wanted), v - rounding, v + rounding)


@np.errstate(all="ignore")
def _residuals(
    form: Form, divergence: Divergence, primal: Candidate, dual: Candidate
) -> dict[str, float]:
    """How far the primal's ω and s, and the dual's λ, are from each conclusion."""
    rows, omega, s = form.rows, primal.omega, primal.totals
    F, f, f_slope = divergence.primal_side.jet(omega)
    v = _products(form, dual.lam, f)
    G, g, _ = rows.jet(divergence.dual_side, rows.knots(divergence.dual_side.conjugate), v)
    low, high = rows.ends(divergence.primal_side.domain)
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
