"""The Cressie–Read family. Each member states G and F separately, as formulas and in CVXPY."""

import math
from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import lru_cache
from numbers import Real

import cvxpy as cp

from gelcvx.divergences.convex import Ends
from gelcvx.divergences.divergence import Divergence
from gelcvx.divergences.written import Written
from gelcvx.expressions import graph
from gelcvx.expressions.graph import Node, X

_Side = tuple[Node, Callable[[cp.Expression], cp.Expression]]
_LINE: Ends = (-math.inf, math.inf)
_POSITIVE: Ends = (Fraction(0), math.inf)


def _member(name: str, gamma: float, G: _Side, F: _Side) -> Divergence:
    end = -1 / Fraction(gamma) if gamma else math.inf
    V = (-math.inf, end) if gamma < 0 else _LINE
    W = _LINE if gamma == 1 else _POSITIVE
    f_range = (end, math.inf) if gamma > 0 and gamma != 1 else V
    even = gamma > 1 and gamma % 2 == 1  # CVXPY's cone for an even power does not imply ω ≥ 0
    member = Divergence(
        name,
        G=Written("G", [G[0]], V, lambda v: (G[1](v), []), W),
        F=Written("F", [F[0]], W, lambda w: (F[1](w), [w >= 0] if even else []), f_range),
    )
    member.gamma = gamma
    return member


EL = _member(
    "EL",
    -1.0,
    G=(-graph.log(1 - X), lambda v: -cp.log(1 - v)),
    F=(X - 1 - graph.log(X), lambda w: w - 1 - cp.log(w)),
)
HELLINGER = _member(
    "Hellinger",
    -0.5,
    G=(2 * X / (2 - X), lambda v: 4 * cp.inv_pos(2 - v) - 2),
    F=(2 * (X**0.5 - 1) ** 2, lambda w: 2 * w - 4 * cp.sqrt(w) + 2),
)
ET = _member(
    "ET",
    0.0,
    G=(graph.expm1(X), lambda v: cp.exp(v) - 1),
    F=(graph.xlogx(X) - (X - 1), lambda w: 1 - w - cp.entr(w)),
)
CUE = _member(
    "CUE",
    1.0,
    G=(X + X**2 / 2, lambda v: v + cp.square(v) / 2),
    F=((X - 1) ** 2 / 2, lambda w: cp.square(w - 1) / 2),
)
_NAMED = (EL, ET, HELLINGER, CUE)


def cressie_read(gamma: float) -> Divergence:
    """The member with F(ω) = [ω^(γ+1) − 1 − (γ+1)(ω − 1)] / [γ(γ+1)], for any real γ.

    γ = −1, −1/2, 0 and 1 are EL, Hellinger, ET and CUE. For any other γ > 0 the weights are
    non-negative and can be exactly 0, and G has max(1 + γv, 0) inside.
    """
    if not isinstance(gamma, Real):
        raise TypeError(f"gamma must be a real number, not {gamma!r}")
    if not math.isfinite(gamma):
        raise ValueError(f"gamma must be finite, not {gamma}")
    return {member.gamma: member for member in _NAMED}.get(gamma) or _power_member(float(gamma))


@lru_cache(maxsize=128)
def _power_member(gamma: float) -> Divergence:
    c = Fraction(gamma)
    G = graph.expm1(graph.log(1 + X * c) * ((c + 1) / c)) / (c + 1)
    # Each spelling of F divides by one of γ and γ + 1 only after expm1 has shrunk to match.
    if gamma > -0.5:
        F = (X * graph.expm1(graph.log(X) * c) / c - (X - 1)) / (c + 1)
    else:
        F = (graph.expm1(graph.log(X) * (c + 1)) / (c + 1) - (X - 1)) / c
    if not -1 < gamma < 0:
        G = graph.select(1 + X * c, G, -1 / (c + 1))
    if gamma > -1:
        F = graph.select(X, F, 1 / (c + 1) + X * (-1 / c if gamma > 0 else 0))

    def G_terms(v: cp.Expression) -> cp.Expression:
        base = cp.pos(1 + gamma * v) if gamma > 0 else 1 + gamma * v
        return (cp.power(base, (gamma + 1) / gamma, approx=False) - 1) / (gamma + 1)

    def F_terms(w: cp.Expression) -> cp.Expression:
        power = cp.power(w, gamma + 1, approx=False)
        return (power - 1 - (gamma + 1) * (w - 1)) / (gamma * (gamma + 1))

    return _member(f"Cressie–Read({gamma:g})", gamma, (G, G_terms), (F, F_terms))


def as_divergence(divergence: Divergence | str) -> Divergence:
    """Accept a Divergence, or the name of one of the four named members in any letter case."""
    if isinstance(divergence, Divergence):
        return divergence
    names = {member.name.lower(): member for member in _NAMED}
    if isinstance(divergence, str) and divergence.lower() in names:
        return names[divergence.lower()]
    raise (ValueError if isinstance(divergence, str) else TypeError)(
        f"unknown divergence {divergence!r}: give 'EL', 'ET', 'Hellinger', 'CUE' or a Divergence"
    )


def as_divergences(divergences: Iterable[Divergence | str] | Divergence) -> list[Divergence]:
    """Accept several divergences, or one by itself."""
    if isinstance(divergences, Divergence | str):
        return [as_divergence(divergences)]
    if not (members := [as_divergence(divergence) for divergence in divergences]):
        raise ValueError("divergences is empty")
    return members
