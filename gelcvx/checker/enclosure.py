"""Check an enclosure of Q = min Σ d_i F(ω_i) + h(s), over the weights that meet the constraints.

With G = F*, Fenchel–Young gives F(ω_i) ≥ a_i ω_i − G(a_i) for any a_i. So for any λ,

    Q ≥ (the least λ's + h(s)) − Σ d_i [G(a_i) + the greatest (λ'X_i − a_i)·ω_i within the bounds].

A row with no bounds must have a_i = λ'X_i. And Q is at most the objective at any feasible ω. A file
names γ, or holds one of G and F, so it cannot pair a G with a wrong F.
"""

from collections.abc import Sequence
from functools import partial

from flint import arb, fmpq

from gelcvx.arrays import Array
from gelcvx.checker import functions
from gelcvx.checker.constraints import ClaimedProblem, describe_constraints, describe_dropped
from gelcvx.checker.hull import check_hull_claim
from gelcvx.checker.precision import precision
from gelcvx.checker.reading import Claim, interval, numbers, require

MAX_PRECISION = 2**17


def check_enclosure_claim(claim: Claim, U: Array) -> bool:
    """Raise Refusal unless the witness in `claim` proves its bounds for U.

    Returns whether it also does so with the redundant columns put back.
    """
    problem = ClaimedProblem(claim, U)
    if claim["lower"] == "inf":
        return _check_infinite(claim, problem, U)
    omega = numbers(claim["raw_weights"], U.shape[0], "weights")
    cost, complete = problem.require_met(omega)
    points, at_the_bounds = _tangent_points(claim, problem)
    require(2 <= claim["precision"] <= MAX_PRECISION, f"the precision must be 2 to {MAX_PRECISION}")
    with precision(claim["precision"]):
        G, F = (
            sum((d * x for d, x in zip(problem.base, side, strict=True)), arb(0))
            for side in _sides(claim["divergence"], points, omega)
        )
        dual = problem.reward() - G - at_the_bounds
        require(
            dual.is_finite() and dual >= arb(fmpq(claim["lower"])),
            "λ does not give the lower bound",
        )
        upper = claim["upper"] == "inf" or (F.is_finite() and arb(fmpq(claim["upper"])) >= F + cost)
        require(upper, "the weights do not give the upper bound")
    return complete


def _tangent_points(claim: Claim, problem: ClaimedProblem) -> tuple[list[fmpq], fmpq]:
    """The a_i, and the greatest Σ d_i (λ'X_i − a_i)·ω_i within the bounds."""
    if claim.get("tangent_points") is None:
        return problem.v, fmpq(0)
    points, total = numbers(claim["tangent_points"], len(problem.v), "tangent points"), fmpq(0)
    for i, (v, a) in enumerate(zip(problem.v, points, strict=True)):
        if v != a:
            bound = problem.bound(int(v > a), i)
            require(bound is not None, f"row {i} has no bound on that side")
            total += problem.base[i] * (v - a) * bound
    return points, total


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


def _check_infinite(claim: Claim, problem: ClaimedProblem, U: Array) -> bool:
    """Q is infinite if no weights are feasible, or if some must be 0 and F(0) is infinite."""
    gamma, hull = fmpq(claim["divergence"]["gamma"]), claim["hull"]
    check_hull_claim(hull, U)
    domain = interval(hull["weight_domain"])
    require(domain == (None if gamma == 1 else 0, None), "the weight domain is not that of F")
    require(claim["normalize"] or not hull["normalize"], "the hull has an extra constraint")
    require(hull["redundant"] == claim["redundant"], "the hull drops other columns")
    require(hull.get("problem") == claim.get("problem"), "the hull is of another problem")
    none_feasible = hull["position"] == "outside" and not problem.allows_zero()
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
    objective = "Σ F(ω_i)" if claim["frequency_weights"] is None else "Σ c_i F(ω_i)"
    if "problem" in claim:
        objective = "Σ d_i F(ω_i) + h(s)"
    lines = [
        "Q = inf" if claim["lower"] == "inf" else bounds,
        f"Q is the least {objective} with {describe_constraints(claim, names)}.",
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
