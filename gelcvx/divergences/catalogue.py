"""Divergences beyond Cressie–Read, and ways to make one divergence from others."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cache, lru_cache, partial

import cvxpy as cp

from gelcvx.arrays import Array, require_positive
from gelcvx.divergences.combination import Combination, Term
from gelcvx.divergences.convex import Conjugate, Total
from gelcvx.divergences.divergence import Divergence
from gelcvx.divergences.family import CUE, as_divergence, as_divergences
from gelcvx.expressions.from_cvxpy import Stated


@cache
def nonnegative_quadratic() -> Divergence:
    """F(ω) = (ω − 1)²/2 on ω ≥ 0: CUE without negative weights."""
    return Divergence("non-negative quadratic", G=lambda v: (cp.square(cp.pos(1 + v)) - 1) / 2)


@cache
def jeffreys() -> Divergence:
    """F(ω) = (ω − 1)·log(ω)/2, the mean of the two Kullback–Leibler divergences."""
    return Divergence("Jeffreys", F=lambda w: (cp.kl_div(w, 1) + cp.kl_div(1, w)) / 2)


def bounded_logit(lower: float, upper: float) -> Divergence:
    """The logit distance of survey calibration, whose raw weights lie in (lower, upper)."""
    if not -math.inf < lower < 1 < upper < math.inf:
        raise ValueError(f"the bounds must be finite with lower < 1 < upper, not {lower}, {upper}")
    below, above = 1 - lower, upper - 1
    rate, offset = (upper - lower) / (below * above), math.log(below / above)
    level = math.log1p(below / above)
    return Divergence(
        f"logit({lower:g}, {upper:g})",
        G=lambda v: lower * v + below * above * (cp.logistic(rate * v + offset) - level),
        F=lambda w: (cp.rel_entr(w - lower, below) + cp.rel_entr(upper - w, above)) / rate,
    )


def mixture(
    divergences: Sequence[Divergence | str], shares: Sequence[float] | None = None
) -> Divergence:
    """F = Σ share_j·F_j. The shares are positive and sum to 1; by default they are equal."""
    members = as_divergences(divergences)
    shares = [1 / len(members)] * len(members) if shares is None else list(shares)
    if len(shares) != len(members) or min(shares) <= 0 or not math.isclose(sum(shares), 1):
        raise ValueError(f"shares must be {len(members)} positive numbers that sum to 1: {shares}")
    for member in members:
        member.require_conjugacy()
    total = sum(map(Fraction, shares))
    terms = [Term(d.primal_side, Fraction(s) / total) for d, s in zip(members, shares, strict=True)]
    name = " + ".join(f"{s:.3g} {d.name}" for d, s in zip(members, shares, strict=True))
    return Divergence(name, F=Combination("F", terms))


@lru_cache(maxsize=64)
def penalized(divergence: Divergence | str, strength: float) -> Divergence:
    """Replace the moment constraint by a penalty, so that every θ is feasible.

    With κ = `strength`, Q becomes (1 + κ) times

        min Σ F(a_i) + (Σ a_i U_i)'(U'U)⁻¹(Σ a_i U_i)/(2κ) = max −Σ G(λ'U_i) − κ·λ'U'Uλ/2.

    The right side is a GEL dual itself, for G(v) + κv²/2, and the factor 1 + κ normalises
    that, so T stays χ². Its raw weights are a_i plus a slack, and can be negative.
    """
    base = as_divergence(divergence)
    require_positive(strength, "strength")
    base.require_conjugacy()
    kappa = Fraction(strength)
    # CUE's F(v + 1) is v²/2.
    ridge = Term(CUE.primal_side, kappa / (1 + kappa), shift=Fraction(1))
    G = Combination("G", [Term(base.dual_side, 1 + kappa, 1 / (1 + kappa)), ridge])
    total = base.primal_side.total
    F = Conjugate(G, None if total is None else partial(_slack_total, total, strength))
    return Divergence(f"{base.name} (penalty {strength:g})", G=G, F=F)


def _slack_total(F: Total, kappa: float, omega: cp.Expression, counts: Array) -> Stated:
    slack = cp.Variable(omega.size, name="slack")
    total, constraints = F(omega - math.sqrt(kappa) * slack, counts)
    return (1 + kappa) * (total + counts @ cp.square(slack) / 2), constraints
