"""Check the hypotheses that Theorem 1 makes about G."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import bisect

from gelcvx.arrays import Array
from gelcvx.display import Report, block
from gelcvx.divergences import balls, limits
from gelcvx.divergences.convex import Convex, Ends
from gelcvx.divergences.symbolic import Node, X, split, walk
from gelcvx.divergences.tape import Tape

_TOLERANCE = 1e-8
_Fault = tuple[float, str] | None  # the v at which a hypothesis fails, and how


@dataclass(frozen=True)
class Hypothesis:
    """One hypothesis of Theorem 1: whether it is met, why, and on what evidence.

    `evidence` is "DCP" for a proof by CVXPY's rules, "exact" for one in rational arithmetic
    and "numerical" for a check in floats. `point` is the v at which a hypothesis on G fails.
    """

    name: str
    met: bool
    evidence: str
    reason: str
    point: float | None = None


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
    """Check G. Where G was derived from F, check the equivalent property of F."""
    if G.source is None:
        flat, kink, blunt = _flat(G, G.domain), _kink(G), _blunt_end(G)
    else:
        flat = _to_v(F, _kink(F) or _blunt_end(F), "so G is linear on an interval")
        kink = _to_v(F, _flat(F, F.curved_part), "so G has a kink")
        blunt = _to_v(F, _linear_tail(F), "so g stays finite where V ends")
    found = [
        Hypothesis("closed convex", True, "DCP", "G or its conjugate follows the DCP rules"),
        _verdict("normalisation", _abnormal(G), "G(0) = 0, g(0) = 1 and g'(0) = 1"),
        _verdict("strict convexity", flat, "g increases throughout V"),
        _verdict("differentiability", kink, "g is continuous on V"),
        _verdict("essential smoothness", blunt or kink, "|g| → ∞ at each finite end of V"),
        _verdict("inverse gradient", flat or kink or _not_inverse(G, F), "f(g(v)) = v"),
    ]
    if G.source is not F and F.source is not G:
        found.append(_verdict("conjugacy", _not_conjugate(G, F), "F(g(v)) + G(v) = v·g(v)"))
    return Hypotheses(found)


def _verdict(name: str, fault: _Fault, success: str) -> Hypothesis:
    if fault is None:
        return Hypothesis(name, True, "numerical", success)
    return Hypothesis(name, False, "numerical", fault[1], fault[0])


def _letters(function: Convex) -> tuple[str, str]:
    return ("G", "v") if function.centre == 0 else ("F", "ω")


def _to_v(F: Convex, fault: _Fault, consequence: str) -> _Fault:
    if fault is None:
        return None
    v = float(F.jet(fault[0] + 1e-12 * (float(F.centre) - fault[0]))[1])
    return v, f"{fault[1]}, {consequence} at v = {v:.6g}"


def _grid(function: Convex, far: float = 1e4, near: float = 1e-9) -> Array:
    """Points across the domain, dense near the centre and near finite ends."""
    centre, sides = float(function.centre), []
    for end in map(float, function.domain):
        if math.isinf(end):
            offsets = math.copysign(1, end) * np.geomspace(1e-3, far, 300)
        else:
            shares = np.r_[np.linspace(0.005, 0.9, 180), 1 - np.geomspace(0.09, near, 40)]
            offsets = (end - centre) * shares
        sides.append(centre + offsets)
    return np.unique(np.r_[sides[0], centre, sides[1]])


def _abnormal(G: Convex) -> _Fault:
    for name, value, wanted in zip(("G", "g", "g'"), G.jet(0.0), (0, 1, 1), strict=True):
        if not abs(value - wanted) <= _TOLERANCE:
            return 0.0, f"{name}(0) = {value:.10g}, not {wanted}"
    for side in (-1e-12, 1e-12):
        _, slope, curvature = G.jet(side)
        if not (abs(slope - 1) <= 1e-9 and abs(curvature - 1) <= 1e-4):
            return 0.0, "G is not twice differentiable at 0, so g'(0) does not exist"
    return None


def _flat(function: Convex, within: Ends) -> _Fault:
    """The point nearest the centre that has no curvature around it."""
    x = _grid(function)
    x = x[(x > float(within[0])) & (x < float(within[1]))]
    suspects = x[function.jet(x)[2] <= 1e-13]
    with balls.precision(128):  # in balls, because the curvature can underflow in floats
        for point in sorted(suspects, key=lambda p: abs(p - float(function.centre))):
            around = [balls.ball(point), balls.ball(point * (1 + 1e-12) + 1e-12)]
            values = balls.evaluate(function.formulas[2], around)
            if all(value.is_zero() for value in values) or (
                any(node.op == "root" for node in walk(function.formulas[2]))
                and not any(value > 0 for value in values)
                and abs(point) < 30
            ):
                name, letter = _letters(function)
                return float(point), f"{name} is linear around {letter} = {point:.6g}"
    return None


def _kink(function: Convex) -> _Fault:
    """A kink can only lie where a formula changes branch."""
    x = _grid(function)
    for switch in (node for node in walk(*function.formulas[:3]) if node.op == "select"):
        condition = Tape(switch.args[0])
        signs = condition(x)[0] > 0
        for j in np.flatnonzero(signs[:-1] != signs[1:]):
            point = bisect(
                lambda p, c=condition: 1 if c(p)[0] > 0 else -1, x[j], x[j + 1], xtol=1e-15
            )
            offsets = (1 + abs(point)) * np.array([-1e-13, 1e-13, -1e-9, 1e-9])
            left, right, far_left, far_right = function.jet(point + offsets)[1]
            steep = right - left > max(1e-7 * (1 + abs(left)), 0.9 * (far_right - far_left))
            if steep and not _closes_up(function, switch.args[0]):
                name, letter = _letters(function)
                point = round(point, 12) + 0.0
                jump = f"its slope jumps from {left:.6g} to {right:.6g}"
                return point, f"{name} has a kink at {letter} = {point:.6g}: {jump}"
    return None


def _closes_up(function: Convex, condition: Node) -> bool:
    """Whether the slope is continuous where `condition` is 0: x^0.001 only seems to jump."""
    inner, a, b = split(condition)
    if inner is not X or any(node.op == "root" for node in walk(function.formulas[1])):
        return False
    left, right = (limits.limit(function.formulas[1], -b / a, side, side) for side in (1, -1))
    return abs(float(right - left)) <= _TOLERANCE


def _blunt_end(function: Convex) -> _Fault:
    name, letter = _letters(function)
    for end, slope in zip(function.domain, function.slopes, strict=True):
        if math.isfinite(end) and math.isfinite(slope):
            place = f"{letter} = {float(end):.6g}, the end of its domain"
            return float(end), f"{name} has the finite slope {float(slope):.6g} at {place}"
    return None


def _linear_tail(F: Convex) -> _Fault:
    for start, end in zip(F.curved_part, F.domain, strict=True):
        if start != end:
            return float(start), f"F is linear beyond ω = {float(start):.6g}"
    return None


def _sample(G: Convex) -> tuple[Array, Array, Array]:
    """v, G(v) and g(v), nearest the centre first, where floats can still tell g from its limits."""
    v = np.array(sorted(_grid(G, far=20, near=1e-3), key=abs))
    level, omega, _ = G.jet(v)
    low, high = map(float, G.slopes)
    keep = (omega > low + 1e-6) & (omega < min(high - 1e-6, 1e6))
    return v[keep], level[keep], omega[keep]


def _not_inverse(G: Convex, F: Convex) -> _Fault:
    v, _, omega = _sample(G)
    back = F.derivative(1, omega)
    for j in np.flatnonzero(~(abs(back - v) <= 100 * _TOLERANCE * (1 + abs(v))))[:1]:
        return float(v[j]), f"f(g(v)) = {back[j]:.10g} at v = {v[j]:.10g}"
    return None


def _not_conjugate(G: Convex, F: Convex) -> _Fault:
    v, level, omega = _sample(G)
    given, wanted = F.level(omega)[0], v * omega - level
    for j in np.flatnonzero(~(abs(given - wanted) <= _TOLERANCE * (1 + abs(v * omega))))[:1]:
        values = f"F({omega[j]:.6g}) = {given[j]:.10g}, but G* there is {wanted[j]:.10g}"
        return float(v[j]), f"{values} (v = {v[j]:.6g})"
    for side, end, slope, edge in zip((-1, 1), F.domain, G.slopes, G.domain, strict=True):
        wanted_end = float(slope) if math.isinf(edge) else side * math.inf
        if not math.isclose(float(end), wanted_end, abs_tol=_TOLERANCE):
            ends = f"F's domain ends at ω = {float(end):.6g}, but that of G* at {wanted_end:.6g}"
            return float(edge), ends
    return None
