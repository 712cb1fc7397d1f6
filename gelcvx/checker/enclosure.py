"""Check an enclosure of Q = min Σ c_i F(ω_i), over the weights that meet the constraints.

With G = F*, Fenchel–Young gives λ't − Σ c_i G(λ'X_i) ≤ Q for any λ, and Q ≤ Σ c_i F(ω_i) for any
feasible ω. A file names γ, or holds one of G and F, so it cannot pair a G with a wrong F.
"""

from collections.abc import Sequence
from functools import partial

from flint import arb, fmpq

from gelcvx.arrays import Array
from gelcvx.checker import functions
from gelcvx.checker.constraints import (
    Claim,
    ClaimedConstraints,
    describe_constraints,
    describe_dropped,
    interval,
    numbers,
    require,
)
from gelcvx.checker.hull import check_hull_claim
from gelcvx.checker.precision import precision

MAX_PRECISION = 2**17


def check_enclosure_claim(claim: Claim, U: Array) -> bool:
    """Raise Refusal unless the witness in `claim` proves its bounds for U.

    Returns whether it also does so with the redundant columns put back.
    """
    system = ClaimedConstraints(claim, U)
    if claim["lower"] == "inf":
        return _check_infinite(claim, U)
    omega = numbers(claim["raw_weights"], len(U), "weights")
    complete = system.require_met(omega)
    require(2 <= claim["precision"] <= MAX_PRECISION, f"the precision must be 2 to {MAX_PRECISION}")
    with precision(claim["precision"]):
        G, F = (
            sum((c * x for c, x in zip(system.counts, side, strict=True)), arb(0))
            for side in _sides(claim["divergence"], system.v, omega)
        )
        lower = G.is_finite() and system.lam_target - G >= arb(fmpq(claim["lower"]))
        require(lower, "λ does not give the lower bound")
        upper = claim["upper"] == "inf" or (F.is_finite() and arb(fmpq(claim["upper"])) >= F)
        require(upper, "the weights do not give the upper bound")
    return complete


def _sides(divergence: Claim, v: list[fmpq], omega: list[fmpq]) -> tuple[list[arb], list[arb]]:
    """Upper bounds on each G(v_i) and each F(ω_i)."""
    if "gamma" in divergence:
        gamma = fmpq(divergence["gamma"])
        G = [functions.cressie_read_G(gamma, x) for x in v]
        return G, [functions.cressie_read_F(gamma, w) for w in omega]
    require(divergence["side"] in ("G", "F"), "the side must be G or F")
    own, other = (v, omega) if divergence["side"] == "G" else (omega, v)
    phi, domain = partial(functions.run_graph, divergence["graph"]), interval(divergence["domain"])
    points = numbers(divergence["maximisers"], len(v), "maximisers")
    stated = functions.values_on(phi, domain, own)
    derived = functions.conjugate_bounds(phi, domain, other, points, fmpq(divergence["step"]))
    return (stated, derived) if divergence["side"] == "G" else (derived, stated)


def _check_infinite(claim: Claim, U: Array) -> bool:
    """Q is infinite if no weights are feasible, or if some must be 0 and F(0) is infinite."""
    gamma, hull = fmpq(claim["divergence"]["gamma"]), claim["hull"]
    check_hull_claim(hull, U)
    domain = interval(hull["weight_domain"])
    require(domain == (None if gamma == 1 else 0, None), "the weight domain is not that of F")
    require(claim["normalize"] or not hull["normalize"], "the hull has an extra constraint")
    require(hull["redundant"] == claim["redundant"], "the hull drops other columns")
    none_feasible = hull["position"] == "outside" and claim["normalize"]
    require(none_feasible or (hull["position"] != "interior" and gamma <= -1), "Q may be finite")
    require(claim["upper"] == "inf", "the upper bound must be infinite too")
    return True


def _decimal(text: str, direction: int) -> str:
    """A bound to 30 places, rounded down (−1) or up (+1)."""
    if text == "inf":
        return text
    scaled = direction * (direction * fmpq(text) * 10**30).ceil()
    digits = str(abs(scaled)).zfill(31)
    return f"{'-' * (scaled < 0)}{digits[:-30]}.{digits[-30:]}"


def describe_enclosure_claim(claim: Claim, names: Sequence[str], complete: bool) -> list[str]:
    """What the claim says, in words. The divergence is described by its content, not its label."""
    bounds = f"{_decimal(claim['lower'], -1)} ≤ Q ≤ {_decimal(claim['upper'], 1)}"
    c = "" if claim["frequency_weights"] is None else "c_i "
    lines = [
        "Q = inf" if claim["lower"] == "inf" else bounds,
        f"Q is the least Σ {c}F(ω_i) with {describe_constraints(claim)}.",
    ]
    divergence = claim["divergence"]
    if "gamma" in divergence:
        lines.append(f"F is the Cressie–Read divergence with γ = {fmpq(divergence['gamma'])}.")
    else:
        side, (low, high) = divergence["side"], interval(divergence["domain"])
        ends = f"{'-inf' if low is None else low} and {'inf' if high is None else high}"
        lines.append(f"{side}(x) = {functions.spell_graph(divergence['graph'])}, and G = F*.")
        lines.append(f"Hypothesis, not checked: this formula is convex between {ends}.")
    return lines + describe_dropped(claim, names, complete)
