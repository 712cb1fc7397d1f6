"""Check that no weights within a given width of each other meet a problem's constraints.

Take weights in [L, L + width], within the domain. With v_i = λ'X_i, their Σ d_i ω_i v_i is at most
L·Σ d_i v_i + width·Σ d_i max(v_i, 0). That is linear in L, so if it is below λ's for every allowed
s at the worse end of L's range, it is for every L.
"""

from collections.abc import Sequence

from flint import fmpq

from gelcvx.checker import exact
from gelcvx.checker.constraints import ClaimedProblem, describe_constraints
from gelcvx.checker.matrices import Matrix
from gelcvx.checker.reading import Claim, dot, interval, require


def check_spread_claim(claim: Claim, U: Matrix) -> bool:
    problem, (low, high) = ClaimedProblem(claim, U), interval(claim["weight_domain"])
    width, X, d = fmpq(claim["width"]), problem.matrix, problem.base_weights
    require(width >= 0, "the width is negative")
    require(low is None or high is None or width <= high - low, "the width exceeds the domain")
    is_positive = exact.signs(X, problem.lam) > 0
    slope, gain = (dot(problem.lam, exact.totals(X, factor)) for factor in (d, d * is_positive))
    start = low if slope < 0 else None if high is None else high - width
    require(slope == 0 or start is not None, "λ does not separate")
    reach = width * gain + (slope * start if slope else 0)
    require(problem.compare_support(reach) > 0, "λ does not separate")
    return True


def describe_spread_claim(claim: Claim, names: Sequence[str], complete: bool) -> list[str]:
    low, high = interval(claim["weight_domain"])
    domain = f"between {'-inf' if low is None else low} and {'inf' if high is None else high}"
    close = f"that differ by at most {fmpq(claim['width'])}"
    return [f"No weights {domain} {close} meet {describe_constraints(claim, names)}."]
