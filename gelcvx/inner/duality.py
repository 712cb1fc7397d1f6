"""Check Theorem 1 at one θ by solving the primal and the dual independently."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from gelcvx.arrays import Array, product_rounding
from gelcvx.display import Report, block
from gelcvx.divergences.divergence import Divergence
from gelcvx.divergences.family import as_divergence
from gelcvx.divergences.hypotheses import Hypotheses, Hypothesis
from gelcvx.inner.enclosure import Enclosure, enclose_instance
from gelcvx.inner.hull import HullCertificate, Position, certify
from gelcvx.inner.instance import Instance
from gelcvx.inner.solution import Solution, Status
from gelcvx.inner.solve import Method, solve_instance

GAP_TOLERANCE = 1e-6
#: The weights are accurate only to the square root of the gap.
TOLERANCES = {"ω = g(λ'U)": 1e-3, "f(ω) = λ'U": 1e-3, "Fenchel–Young": 1e-6, "moments": 1e-6}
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
        from the dual. NaN off the interior.
    hypotheses : Each hypothesis of the theorem, met or not, with the reason.
    enclosure : Proved bounds on Q, if they were asked for. They use neither solution.
    """

    primal: Solution
    dual: Solution
    residuals: dict[str, float]
    hypotheses: Hypotheses
    instance: Instance = field(repr=False)
    enclosure: Enclosure | None = None

    @property
    def gap(self) -> float:
        """The primal value minus the dual value; 0 when both are infinite."""
        return 0.0 if self.primal.value == self.dual.value else self.primal.value - self.dual.value

    @property
    def relative_gap(self) -> float:
        """|gap| / max(1, |Q|)."""
        return abs(self.gap) / max(1.0, min(abs(self.primal.value), abs(self.dual.value)))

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
                > GAP_TOLERANCE * max(1.0, abs(s.value))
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
        return self.primal.certificate or certify(self.instance, domain)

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


def check_duality(
    U: ArrayLike,
    divergence: Divergence | str = "EL",
    *,
    normalize: bool = False,
    frequency_weights: ArrayLike | None = None,
    solver: str = "CLARABEL",
    enclose: bool = False,
) -> DualityReport:
    """Solve the primal from F and the dual from G, and compare them as Theorem 1 does.

    With `enclose`, the report also holds rigorous bounds on Q, and both values must agree with
    them. That needs G and F to be a conjugate pair.
    """
    divergence = as_divergence(divergence)
    instance = Instance.of(U, normalize, frequency_weights)
    enclosure = enclose_instance(instance, divergence) if enclose else None
    primal = solve_instance(instance, divergence, Method("primal", solver))
    dual = solve_instance(instance, divergence, Method("dual", solver))
    hypotheses = Hypotheses([*divergence.hypotheses, *_instance_hypotheses(primal, dual)])
    residuals = _residuals(instance, primal, dual)
    return DualityReport(primal, dual, residuals, hypotheses, instance, enclosure)


def _instance_hypotheses(primal: Solution, dual: Solution) -> list[Hypothesis]:
    certificate = primal.certificate
    strict = certificate is None or certificate.position is Position.INTERIOR
    evidence = "numerical" if certificate is None else "exact"
    reason = "weights strictly inside the domain of F meet the moment constraint"
    if certificate is not None and not strict:
        reason = f"the position is {certificate.position}, so no {reason}"
    attained = primal.status is dual.status is Status.OPTIMAL
    found = f"the primal is {primal.status} and the dual is {dual.status}"
    return [
        Hypothesis("strict feasibility", strict, evidence, reason),
        Hypothesis("attainment", attained, "numerical", found),
    ]


def _products(instance: Instance, dual: Solution, wanted: Array) -> Array:
    """λ'U_i, moved toward `wanted` by no more than the rounding of λ to floats could move it.

    That is nothing in an ordinary row. In a huge one, the terms cancel and leave no digits.
    """
    v = instance.U @ dual.multipliers + (dual.mu or 0.0)
    rounding = product_rounding(instance.U, dual.multipliers)
    return np.clip(np.where(np.isnan(wanted), v, wanted), v - rounding, v + rounding)


def _residuals(instance: Instance, primal: Solution, dual: Solution) -> dict[str, float]:
    divergence, omega, counts = primal.divergence, primal.raw_weights, instance.counts
    if not np.isfinite(omega.sum() + dual.multipliers.sum()):
        return dict.fromkeys(TOLERANCES, np.nan)
    with np.errstate(all="ignore"):
        F, f, f_slope = divergence.primal_side.jet(omega)
        v = _products(instance, dual, f)
        G, g, _ = divergence.dual_side.jet(v)
        low, high = divergence.weight_domain
        # f is steep near an end of its domain, where it magnifies the solver's error in ω, and
        # at the end itself the equation is an inequality.
        inside = np.minimum(omega - low, high - omega) > 1e-3
        slope_error = np.abs(f - v) / (1 + np.abs(v)) / np.maximum(f_slope, 1)
        mass = counts * omega
        sizes = np.abs(instance.X.T) @ (counts * np.maximum(np.abs(omega), _SMALL_WEIGHT))
        found = (
            np.abs(omega - g) / (1 + np.abs(omega)),
            slope_error[inside],
            np.abs(F + G - omega * v) / max(1.0, abs(dual.value)),
            np.abs(instance.X.T @ mass - instance.target) / np.maximum(sizes, 1e-300),
        )
    return {name: float(x.max(initial=0)) for name, x in zip(TOLERANCES, found, strict=True)}
