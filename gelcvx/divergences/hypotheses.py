"""The hypotheses that Theorem 1 makes about G, each proved or refuted on the whole domain."""

import math
from dataclasses import dataclass

import numpy as np

from gelcvx.display import Report, block
from gelcvx.divergences.conjugacy import Conjugacy, Fault, compare_sides
from gelcvx.divergences.convex import SAME_POINT, Convex, blunt_cause
from gelcvx.divergences.shape import place
from gelcvx.expressions.constants import as_float

PROVED = "proved"
#: G(0), g(0) and g'(0) may be off by this much, which moves T by about as small a share.
_NORMALISED = 1e-8


@dataclass(frozen=True)
class Hypothesis:
    """One hypothesis of Theorem 1: whether it is met, why, and on what evidence.

    `evidence` is "proved", or says exactly what was checked instead. `point` is the v at which a
    hypothesis on G fails.
    """

    name: str
    met: bool
    evidence: str
    reason: str
    point: float | None = None

    @property
    def proved(self) -> bool:
        """Whether it is proved to be met."""
        return self.met and self.evidence == PROVED


class Hypotheses(Report, tuple[Hypothesis, ...]):
    """A tuple of hypotheses that can also be indexed by name."""

    __slots__ = ()

    def __getitem__(self, key):  # type: ignore[no-untyped-def]
        if isinstance(key, str):
            return {hypothesis.name: hypothesis for hypothesis in self}[key]
        return super().__getitem__(key)

    @property
    def met(self) -> bool:
        return all(hypothesis.met for hypothesis in self)

    def __str__(self) -> str:
        rows = (
            (h.name, f"{'met' if h.met else 'NOT MET'} ({h.evidence}): {h.reason}") for h in self
        )
        return block("Hypotheses of Theorem 1", rows)


def check_hypotheses(G: Convex, F: Convex) -> Hypotheses:
    both_given = G.source is not F and F.source is not G
    pair = compare_sides(G, F) if both_given else Conjugacy()
    flat, kink, check = _flat(G), _kink(G), G.shape.check
    found = [
        _convexity(G, F),
        normalisation(G),
        _verdict("strict convexity", flat, check, "g increases throughout V"),
        _verdict("differentiability", kink, check, "g is continuous on V"),
        _verdict(
            "essential smoothness", _blunt(G) or kink, check, "|g| → ∞ at each finite end of V"
        ),
        _verdict(
            "inverse gradient", flat or kink or pair.slope, check or pair.check, "f(g(v)) = v"
        ),
    ]
    if both_given:
        found.append(_verdict("conjugacy", pair.value, pair.check, "F(g(v)) + G(v) = v·g(v)"))
    return Hypotheses(found)


def _verdict(name: str, fault: Fault | None, check: str | None, success: str) -> Hypothesis:
    """A fault is a counterexample, and so a proof."""
    if fault is None:
        return Hypothesis(name, True, check or PROVED, success)
    return Hypothesis(name, False, PROVED, fault.reason, fault.point)


def _convexity(G: Convex, F: Convex) -> Hypothesis:
    given = [side for side in (G, F) if side.source is None]
    reason = " and ".join(side.side for side in given)
    reason += " is convex on its domain" if len(given) == 1 else " are convex on their domains"
    if seams := [place(side.side, x) for side in given for x in side.shape.seams]:
        reason += (
            f"; the pieces meet at {', '.join(seams)} to within the rounding of their constants"
        )
    evidence = G.shape.convexity_check or F.shape.convexity_check or PROVED
    return Hypothesis("closed convex", True, evidence, reason)


def normalisation(G: Convex) -> Hypothesis:
    """Equation 13.18."""

    def unmet(reason: str) -> Hypothesis:
        return Hypothesis("normalisation", False, PROVED, reason, 0.0)

    if not G.has_zero_inside:
        cause = "F is constant on a tail" if G.has_a_slope_at_zero else "F has no minimum"
        return unmet(f"{cause}, so 0 is not inside the domain of G")
    (left, right), errors = G.beside(0.0)[0], []
    values = {"G": G.exactly_at(0, 0), "g": G.exactly_at(1, 0), "g'": left}
    for (name, value), wanted in zip(values.items(), (0, 1, 1), strict=True):
        if name == "g" and any(abs(kink.x) <= SAME_POINT for kink in G.shape.kinks):
            return unmet("G has a kink at 0, so g(0) does not exist")
        if name == "g'" and not (math.isfinite(left) and abs(right - left) <= _NORMALISED):
            return unmet("G is not twice differentiable at 0, so g'(0) does not exist")
        errors.append(abs(value - wanted))
        if not errors[-1] <= _NORMALISED:
            return unmet(f"{name}(0) = {value + 0.0:.10g}, not {wanted}")
    reason = "G(0) = 0, g(0) = 1 and g'(0) = 1"
    if (error := max(errors)) > np.finfo(float).eps:
        reason += f", to within {2 * error:.0e}"
    return Hypothesis("normalisation", True, PROVED, reason)


def _flat(G: Convex) -> Fault | None:
    """The linear stretch nearest to 0, and its point nearest to 0."""
    faults = [Fault(min(max(0.0, flat.low), flat.high), flat.cause) for flat in G.shape.flats]
    return min(faults, key=lambda fault: abs(fault.point), default=None)


def _kink(G: Convex) -> Fault | None:
    faults = [Fault(kink.x, kink.cause) for kink in G.shape.kinks]
    return min(faults, key=lambda fault: abs(fault.point), default=None)


def _blunt(G: Convex) -> Fault | None:
    if not G.blunt_ends:
        return None
    end, cause = G.blunt_ends[0], blunt_cause(G, G.blunt_ends[0])
    if G.source is not None:
        cause = f"{G.source.shape.flats[-end].cause}, so {cause}"
    return Fault(as_float(G.domain[end]), cause)
