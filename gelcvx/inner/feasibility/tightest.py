"""The tightest bounds on the weights that a target allows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from gelcvx.display import Report, block
from gelcvx.divergences.convex import Ends
from gelcvx.divergences.divergence import Divergence
from gelcvx.inner.feasibility.certificate import HullCertificate, Position, certify
from gelcvx.inner.feasibility.nearest import Pose
from gelcvx.inner.feasibility.reach import Optimum, Reach
from gelcvx.inner.feasibility.spread import SpreadCertificate, prove_spread
from gelcvx.inner.feasibility.threshold import GROWTH, HAIR, MOST_TRIES, threshold
from gelcvx.inner.rows import Rows
from gelcvx.inner.statement import Statement

#: A bound is resolved relative to its own size, or to this if it is smaller.
_SMALL_BOUND = 1e-6
#: The narrowest bounds are returned only if they are proved to this share of their size, or of a
#: small weight if they are smaller.
_RESOLVED, _SMALL_WEIGHT = 1e-6, 0.1
_RESCALABLE = "the weights can be rescaled, since every total is 0. Add normalize=True"


class _Pair(NamedTuple):
    lower: Any
    upper: Any


class TightestBounds(Report, _Pair):
    """The pair (lower, upper), which a `Problem` takes as its `bounds`.

    Attributes
    ----------
    problem : The `Problem` with these bounds, which is feasible. If no bounds at all would do, it
        is None, and the bounds that were asked for are NaN.
    certificate : The proof that no weights exist within bounds that are a hair tighter, or for
        "both" within any that are a hair narrower. None if they could be no tighter anyway.
    """

    problem: Any
    certificate: HullCertificate | SpreadCertificate | None

    @classmethod
    def of(cls, lower: Any, upper: Any, problem: Any, certificate: Any) -> Self:
        bounds = cls(
            *(float(x[0]) if np.ndim(x) and np.all(x == x[0]) else x for x in (lower, upper))
        )
        bounds.problem, bounds.certificate = problem, certificate
        return bounds

    def __str__(self) -> str:
        if self.problem is None:
            return "No bounds will do: the problem is infeasible without them"
        rows = [
            (name, "as given" if np.ndim(x) else f"{x:.6g}") for name, x in self._asdict().items()
        ]
        return block("Tightest bounds on ω", rows)


def tightest_bounds(
    statement: Statement, divergence: Divergence, which: str, pose: Pose
) -> TightestBounds:
    if which not in ("upper", "lower", "both"):
        raise ValueError(f"which must be 'upper', 'lower' or 'both', not {which!r}")
    statement.target.claim()  # a target that exact arithmetic cannot read is refused by name
    domain, ends = divergence.primal_side.domain, divergence.weight_domain
    if statement.is_homogeneous and not statement.normalize and ends[0] <= 0:
        raise ValueError(f"no bounds are the tightest: {_RESCALABLE}")
    n, (low, high) = statement.matrix.shape[0], statement.rows.ends(domain)

    def within(lower: Any, upper: Any) -> Statement:
        return replace(statement, rows=Rows.of(n, statement.rows.base, (lower, upper), ends))

    low, high = low if which == "upper" else ends[0], high if which == "lower" else ends[1]
    loosest = certify(within(low, high), domain)
    if loosest.rules_out(with_ends=divergence.primal_side.has_an_end):
        lower, upper = low if which == "upper" else np.nan, high if which == "lower" else np.nan
        return TightestBounds.of(lower, upper, None, loosest)
    found = Reach(statement, domain, free_floor=which != "upper", free_cap=which != "lower").solve()
    if found is None or found.cap <= ends[0] or found.floor >= ends[1]:
        raise ValueError(
            "no bounds are the tightest, as nothing keeps the weights from shrinking or growing "
            "together. Add normalize=True, or a total that fixes their sum"
        )
    if which == "both":
        return _narrowest(within, domain, found, pose)
    # The parameter that loosens the problem is the cap, or minus the floor.
    side, best = (1, found.cap) if which == "upper" else (-1, found.floor)

    def at(value: float) -> Statement:
        return within(low, value) if side > 0 else within(-value, high)

    least = float(np.max(side * np.asarray(low if side > 0 else high)))
    if least == side * ends[side < 0]:  # a bound cannot lie at the far end of the domain
        least = np.nextafter(least, np.inf)
    limits = least, side * ends[side > 0]
    bracket = threshold(at, domain, side * best, found.lam, HAIR * _SMALL_BOUND, limits)
    low, high = (low, bracket.loose) if side > 0 else (0.0 - bracket.loose, high)
    return TightestBounds.of(low, high, pose(at(bracket.loose)), bracket.infeasible)


def _narrowest(
    within: Callable[[float, float], Statement], domain: Ends, found: Optimum, pose: Pose
) -> TightestBounds:
    hair = HAIR * max(found.cap - found.floor, _SMALL_BOUND * abs(found.cap), _SMALL_BOUND) / 2
    for step in hair * float(GROWTH) ** np.arange(MOST_TRIES):
        lower, upper = (
            max(found.floor - step, float(domain[0])),
            min(found.cap + step, float(domain[1])),
        )
        if certify(within(lower, upper), domain).position is not Position.OUTSIDE:
            break
    unbounded = within(*map(float, domain))
    proof = prove_spread(unbounded, domain, found.lam, found.cap - found.floor, hair)
    proved = 0.0 if proof is None else proof.width
    size = max(upper - lower, abs(upper), abs(lower), _SMALL_WEIGHT)
    if upper - lower - proved > _RESOLVED * size:
        raise ValueError(
            f"the least width could only be placed between {proved:.6g} and {upper - lower:.6g}: "
            "X has an outlier or an offset that is too large for a linear program in floats. "
            "Centre its columns, or ask for 'upper' or 'lower', which are found by exact verdicts"
        )
    return TightestBounds.of(lower, upper, pose(within(lower, upper)), proof)
