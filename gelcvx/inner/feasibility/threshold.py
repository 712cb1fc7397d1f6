"""The value of a parameter at which a problem turns feasible, bracketed by exact verdicts.

A linear program finds it in floats. Exact verdicts then show that weights exist a hair on its loose
side, and that none exist a hair on its tight side.
"""

from collections.abc import Callable
from typing import NamedTuple

from gelcvx.arrays import Array
from gelcvx.divergences.convex import Ends
from gelcvx.inner.feasibility.certificate import HullCertificate, certify
from gelcvx.inner.statement import Statement

#: An answer is this share looser than the least. With no room at all, EL would have no weights.
HAIR = 2e-8
#: If the program's answer is too rough, the hair grows by this factor, at most so many times.
GROWTH, MOST_TRIES = 16, 40


class Threshold(NamedTuple):
    """Two values of a parameter that loosens a problem, with the verdict at each."""

    loose: float
    feasible: HullCertificate
    tight: float
    infeasible: HullCertificate | None


def threshold(
    at: Callable[[float], Statement], domain: Ends, guess: float, lam: Array | None,
    resolution: float, limits: tuple[float, float],
) -> Threshold:  # fmt: skip
    """The least value within `limits` at which weights exist. At the upper limit they do.

    It is found to a share of itself. `resolution` takes the place of that share near 0, unless 0 is
    the lower limit and is ruled out: a value that must be positive is never too small to resolve.
    """

    def verdict(value: float, hint: Array | None = None) -> HullCertificate:
        statement = at(value)
        return certify(statement, domain, None if hint is None else hint[statement.columns])

    def hair(value: float) -> float:
        return max(HAIR * abs(value), resolution)

    guess = min(max(guess, limits[0]), limits[1])
    step = hair(guess)
    for _ in range(MOST_TRIES):
        if (feasible := verdict(loose := min(guess + step, limits[1]))).position != "outside":
            break
        step *= GROWTH
    step = hair(guess)
    while (infeasible := verdict(tight := max(guess - step, limits[0]), lam)).position != "outside":
        if tight == limits[0]:  # weights exist at the very limit, so nothing is ruled out
            loose = min(loose, tight + hair(tight))
            return Threshold(loose, verdict(loose), tight, None)
        step *= GROWTH
    if limits[0] == 0:
        resolution = 0.0
    if loose - tight <= 3 * hair(loose):
        return Threshold(loose, feasible, tight, infeasible)
    while loose - tight > hair(loose):
        if (found := verdict(middle := (loose + tight) / 2)).position == "outside":
            tight, infeasible = middle, found
        else:
            loose = middle
    loose = min(loose + hair(loose), limits[1])
    return Threshold(loose, verdict(loose), tight, infeasible)
