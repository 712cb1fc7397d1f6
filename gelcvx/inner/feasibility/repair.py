"""The way out of an infeasible problem: the nearest target, or the tightest bounds that work.

A linear program finds each answer in floats. Exact verdicts then show that weights exist a hair on
its loose side, which is the answer given, and that none exist a hair on its tight side.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from gelcvx.arrays import Array
from gelcvx.display import Report, block
from gelcvx.divergences.convex import Ends
from gelcvx.divergences.divergence import Divergence
from gelcvx.inner.feasibility.certificate import HullCertificate, Position, certify
from gelcvx.inner.feasibility.reach import Optimum, Reach
from gelcvx.inner.feasibility.spread import SpreadCertificate, prove_spread
from gelcvx.inner.rows import Rows
from gelcvx.inner.statement import Statement
from gelcvx.inner.targets import Between, per_column

#: An answer is this share looser than the least. With no room at all, EL would have no weights.
HAIR = 2e-8
#: A widening is not resolved below this share of the totals' own size.
_FINEST = 1e-13
#: A bound is resolved relative to its own size, or to this if it is smaller.
_SMALL_BOUND = 1e-6
#: If the program's answer is too rough, the hair grows by this factor, at most so many times.
_GROWTH, _MOST_TRIES = 16, 40
#: Weights well inside their ranges keep this share of the range, or of 1, from its ends.
_MARGINS = (0.1, 1e-4)

#: Makes a `Problem` of a statement.
Pose = Callable[[Statement], Any]
_RESCALABLE = "the weights can be rescaled, since every total is 0. Add normalize=True"


@dataclass(frozen=True, repr=False, eq=False)
class NearestTarget(Report):
    """The least widening of a target that weights can meet.

    Attributes
    ----------
    distance : The t at which they meet each total to within t·scale_j. It is inf if none will do.
    target : Totals that they can reach, and that are within that of the target.
    problem : The `Problem` with the widened target, which is feasible. None if the distance is inf.
    certificate : The proof that no weights exist at `ruled_out`, which is just under the distance.
        None if the target needs no widening.
    """

    distance: float
    target: pd.Series
    problem: Any
    certificate: HullCertificate | None
    ruled_out: float
    changes: pd.Series

    def __str__(self) -> str:
        if self.problem is None:
            return "No tolerance is enough: what may not be widened is infeasible by itself"
        if not self.distance:
            return "The target can be met as it is"
        table = pd.DataFrame({"nearest": self.target, "change": self.changes})
        moved = table[table["change"] != 0].to_string(float_format="{:.6g}".format, max_rows=20)
        return f"Nearest target, at a distance of {self.distance:.6g}\n{moved}"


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


class _Threshold(NamedTuple):
    """Two values of a parameter that loosens a problem, with the verdict at each."""

    loose: float
    feasible: HullCertificate
    tight: float
    infeasible: HullCertificate | None


def _threshold(
    at: Callable[[float], Statement], domain: Ends, guess: float, lam: Array | None,
    resolution: float, limits: tuple[float, float],
) -> _Threshold:  # fmt: skip
    """The least value within `limits` at which weights exist. At the upper limit they do."""

    def verdict(value: float, hint: Array | None = None) -> HullCertificate:
        statement = at(value)
        return certify(statement, domain, None if hint is None else hint[statement.columns])

    def hair(value: float) -> float:
        return max(HAIR * abs(value), resolution)

    step = hair(guess)
    for _ in range(_MOST_TRIES):
        if (feasible := verdict(loose := min(guess + step, limits[1]))).position != "outside":
            break
        step *= _GROWTH
    step = hair(guess)
    while (infeasible := verdict(tight := max(guess - step, limits[0]), lam)).position != "outside":
        if tight == limits[0]:  # weights exist at the very limit, so nothing is ruled out
            loose = min(loose, tight + hair(tight))
            return _Threshold(loose, verdict(loose), tight, None)
        step *= _GROWTH
    if loose - tight <= 3 * hair(loose):
        return _Threshold(loose, feasible, tight, infeasible)
    while loose - tight > hair(loose):
        if (found := verdict(middle := (loose + tight) / 2)).position == "outside":
            tight, infeasible = middle, found
        else:
            loose = middle
    loose = min(loose + hair(loose), limits[1])
    return _Threshold(loose, verdict(loose), tight, infeasible)


def nearest_target(
    statement: Statement, divergence: Divergence, scale: Any, pose: Pose
) -> NearestTarget:
    domain, target, names = divergence.primal_side.domain, statement.target, statement.names
    target.claim()  # a target that exact arithmetic cannot read is refused by name
    if scale is not None and not isinstance(target, Between):
        raise ValueError(f"scale applies to a point or to Between, not to {target.describe()}")
    scales = per_column(1.0 if scale is None else scale, names, "scale")
    if np.any(scales < 0) or not scales.any():
        raise ValueError("scale must not be negative, nor 0 for every total")

    def at(t: float) -> Statement:
        with np.errstate(invalid="ignore"):
            return replace(statement, target=target.widened(np.where(scales > 0, t * scales, 0.0)))

    def result(
        t: float, s: Array, certificate: HullCertificate | None, tight: float
    ) -> NearestTarget:
        s = np.where(statement.is_fixed & (t * scales == 0), target.nearest(s, s)[0], s)
        totals, changes = (pd.Series(x, list(names)) for x in (s, s - target.nearest(s, s)[0]))
        return NearestTarget(t, totals, pose(at(t)), certificate, tight, changes)

    given = certify(statement, domain)
    if given.position is Position.INTERIOR:
        return result(0.0, _totals(given), None, np.nan)
    if given.position is Position.OUTSIDE and statement.admits_zero(domain):
        raise ValueError("weights near 0 meet any tolerance. Add normalize=True to fix their sum")
    loosest = certify(replace(statement, target=_unlimited(target, scales)), domain)
    if loosest.position is Position.OUTSIDE:
        nothing = pd.Series(np.nan, list(names))
        return NearestTarget(np.inf, nothing, None, loosest, np.inf, nothing)
    sizes = statement.matrix.magnitudes(statement.rows.base)
    if isinstance(target, Between):
        sizes = np.maximum(sizes, np.abs(np.clip(0.0, target.low, target.high)))
    resolution = _FINEST * (float(np.max(sizes[scales > 0] / scales[scales > 0])) or 1.0)
    found = Reach(statement, domain, scale=scales).solve() if given.position == "outside" else None
    guess, lam = (0.0, None) if found is None else (found.widening, found.lam)
    bracket = _threshold(at, domain, guess, lam, resolution, (0.0, np.inf))
    # Totals at the edge of what can be reached might round to ones beyond it, so they move inward.
    edge, centre = _totals(bracket.feasible), _central_totals(loosest)
    far = float(np.max(np.abs(centre - edge)[scales > 0] / scales[scales > 0]))
    if not isinstance(target, Between):
        far = float(np.linalg.norm(centre - edge))
    step = max(HAIR * bracket.loose, resolution)
    inward = edge + min(1.0, step / far if far else 0.0) * (centre - edge)
    return result(bracket.loose + 1.01 * step, inward, bracket.infeasible, bracket.tight)


def _unlimited(target: Any, scales: Array) -> Between:
    """The target with no limit on any total that may be widened."""
    if not isinstance(target, Between):
        target = Between(np.zeros(len(scales)), np.zeros(len(scales)))
    return target.widened(np.where(scales > 0, np.inf, 0.0))


def _totals(certificate: HullCertificate) -> Array:
    return np.array(list(map(float, certificate.witness.totals())))[
        certificate.statement.normalize :
    ]


def _central_totals(certificate: HullCertificate) -> Array:
    """The totals of some feasible weights, if possible well inside their ranges."""
    statement, (low, high) = certificate.statement, certificate.witness.rows.ends
    for share in _MARGINS:
        margin = share * np.minimum(high - low, 1.0)
        narrowed = replace(statement, rows=Rows(statement.rows.base, low + margin, high - margin))
        if (found := certify(narrowed, (-np.inf, np.inf))).position is Position.INTERIOR:
            return _totals(found)
    return _totals(certificate)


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
    if (loosest := certify(within(low, high), domain)).position is Position.OUTSIDE:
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
    bracket = _threshold(at, domain, side * best, found.lam, HAIR * _SMALL_BOUND, limits)
    low, high = (low, bracket.loose) if side > 0 else (0.0 - bracket.loose, high)
    return TightestBounds.of(low, high, pose(at(bracket.loose)), bracket.infeasible)


def _narrowest(
    within: Callable[[float, float], Statement], domain: Ends, found: Optimum, pose: Pose
) -> TightestBounds:
    hair = HAIR * max(found.cap - found.floor, _SMALL_BOUND * abs(found.cap), _SMALL_BOUND) / 2
    for step in hair * float(_GROWTH) ** np.arange(_MOST_TRIES):
        lower, upper = (
            max(found.floor - step, float(domain[0])),
            min(found.cap + step, float(domain[1])),
        )
        if certify(within(lower, upper), domain).position is not Position.OUTSIDE:
            break
    unbounded = within(*map(float, domain))
    proof = prove_spread(unbounded, domain, found.lam, found.cap - found.floor, hair)
    return TightestBounds.of(lower, upper, pose(within(lower, upper)), proof)
