"""The nearest target that weights can meet."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gelcvx.arrays import Array
from gelcvx.display import Report
from gelcvx.divergences.convex import Ends
from gelcvx.inner.feasibility.certificate import HullCertificate, Position, certify
from gelcvx.inner.feasibility.reach import Reach
from gelcvx.inner.feasibility.threshold import GROWTH, HAIR, Threshold, threshold
from gelcvx.inner.rows import Rows
from gelcvx.inner.statement import Statement
from gelcvx.inner.targets import Between, per_column

#: A total is not resolved below this share of its own size, and a change of ten times as much may
#: be rounding error.
_FINEST, _ROUNDING = 1e-13, 1e-12
#: The distance clears the totals that are returned by one part in this many of a hair.
_SPARE = 100
#: Weights well inside their ranges keep this share of the range, or of 1, from its ends.
_MARGINS = (0.1, 1e-4)
#: A total that moves by less than this share of the distance moves only to keep off the boundary.
_SLIGHT = 1e-6

#: Makes a `Problem` of a statement.
Pose = Callable[[Statement], Any]


@dataclass(frozen=True, repr=False, eq=False)
class NearestTarget(Report):
    """The least widening of a target that weights can meet.

    Attributes
    ----------
    distance : The t at which they meet each total to within t·scale_j. It is inf if none will do.
    target : Totals that they can reach. Among those within the distance, these have the least sum
        of |change_j| / scale_j.
    changes : How far each of those totals is from the target as it was given.
    problem : The `Problem` with the widened target, which is feasible. None if the distance is inf.
    certificate : The proof that no weights exist at `ruled_out`, which is just under the distance.
        None if weights exist with no widening.
    stays_on_the_boundary : Whether the target is on the boundary, and no widening takes it off.
    """

    distance: float
    target: pd.Series
    changes: pd.Series
    scale: pd.Series
    problem: Any
    certificate: HullCertificate | None
    ruled_out: float
    stays_on_the_boundary: bool = False

    @property
    def moved(self) -> pd.DataFrame:
        """The totals that have to change."""
        table = pd.DataFrame({"nearest": self.target, "change": self.changes})
        slight = np.maximum(_SLIGHT * self.distance * self.scale, _ROUNDING * self.target.abs())
        return table[self.changes.abs() > np.minimum(slight, self.distance * self.scale / 2)]

    def __str__(self) -> str:
        if self.problem is None:
            return "No tolerance is enough: what may not be widened is infeasible by itself"
        if self.stays_on_the_boundary:
            return "The target is on the boundary, and what may not be widened keeps it there"
        if not self.distance:
            return "The target can be met as it is"
        if self.certificate is None:
            return f"The target is on the boundary: any tolerance will do, even {self.distance:.2g}"
        moved = self.moved.to_string(float_format="{:.6g}".format, max_rows=20)
        return f"Nearest target, at a distance of {self.distance:.6g}\n{moved}"


@dataclass(frozen=True, eq=False)
class Widening:
    """The problems whose totals may each miss the target by t·scale_j."""

    statement: Statement
    domain: Ends
    scale: Array

    def at(self, t: float | Array) -> Statement:
        by = np.where(self.scale > 0, t, 0.0) * self.scale
        return replace(self.statement, target=self.statement.target.widened(by))

    def unlimited(self) -> Statement:
        if isinstance(self.statement.target, Between):
            return self.at(np.inf)
        everywhere = np.full(len(self.scale), np.inf)
        return replace(self.statement, target=Between(-everywhere, everywhere))

    @property
    def resolution(self) -> float:
        """A widening that gives every total a little room, however large it is."""
        statement, free = self.statement, self.scale > 0
        sizes = statement.matrix.magnitudes(statement.rows.base)
        if isinstance(target := statement.target, Between):
            sizes = np.maximum(sizes, np.abs(np.clip(0.0, target.low, target.high)))
        return _FINEST * (float(np.max(sizes[free] / self.scale[free])) or 1.0)

    def least(self) -> Threshold:
        """The least t that has weights. Some t must have them."""
        found = Reach(self.statement, self.domain, self.scale).solve()
        guess, lam = (0.0, None) if found is None else (found.widening, found.lam)
        return threshold(self.at, self.domain, guess, lam, self.resolution, (0.0, np.inf))

    def least_changes(self, least: Threshold, hair: float) -> Array:
        """Reachable totals, within the least t, of which only those move that have to."""
        found = None
        if isinstance(self.statement.target, Between) and least.infeasible is not None:
            found = Reach(self.statement, self.domain, self.scale, each_within=least.loose).solve()
        if found is not None:
            each = np.minimum(found.widening + hair, least.loose)
            if (verdict := certify(self.at(each), self.domain)).position is not Position.OUTSIDE:
                return _totals(verdict)
        return _totals(least.feasible)

    def inside_the_edge(self, least: Threshold, loosest: HullCertificate) -> tuple[float, Array]:
        """A distance a hair beyond the least, and totals within it that weights reach with room.

        Totals at the edge of what can be reached might round to ones beyond it, so they move toward
        central ones. Each may move by a hair, or by its own rounding error, beyond the least t.
        """
        hair, free = HAIR * least.loose, self.scale > 0
        edge = self.least_changes(least, hair)
        way = _central_totals(loosest) - edge
        room = np.maximum(hair * self.scale, _FINEST * np.abs(edge))
        allowed = self.at(least.loose).target

        def excess(share: float) -> Array:
            return np.abs((s := edge + share * way) - allowed.nearest(s, s)[0]) * free

        far = self._length(way * free)
        share = min(1.0, max(hair / far, _FINEST)) if far else 0.0
        while np.any(excess(share) > room) and share * far > hair:
            share /= 2
        while 0 < share < _FINEST and self._is_out_of_reach(edge + share * way):
            share *= GROWTH
        inward = edge + share * way
        miss = self._length((inward - self.statement.target.nearest(inward, inward)[0]) * free)
        return max(least.loose, miss) + hair / _SPARE, inward

    def _length(self, change: Array) -> float:
        if not isinstance(self.statement.target, Between):
            return float(np.linalg.norm(change))
        return float(np.max(np.abs(change) / np.where(self.scale > 0, self.scale, 1.0)))

    def _is_out_of_reach(self, totals: Array) -> bool:
        if isinstance(target := self.statement.target, Between):
            totals = np.where(self.scale > 0, totals, np.clip(totals, target.low, target.high))
        point = replace(self.statement, target=Between(totals, totals))
        return certify(point, self.domain).position is not Position.INTERIOR


def nearest_target(
    statement: Statement, domain: Ends, scale: Any, pose: Pose, *, with_ends: bool = True
) -> NearestTarget:
    """`with_ends` says whether a weight may lie at an end of the domain, where F is finite."""
    target, names = statement.target, list(statement.names)
    target.claim()  # a target that exact arithmetic cannot read is refused by name
    if scale is not None and not isinstance(target, Between):
        raise ValueError(f"scale applies to a point or to Between, not to {target.describe()}")
    scales = per_column(1.0 if scale is None else scale, names, "scale")
    if np.any(scales < 0) or not scales.any():
        raise ValueError("scale must not be negative, nor 0 for every total")
    widening = Widening(statement, domain, scales)

    def result(t: float, s: Array, proof: HullCertificate | None, tight: float) -> NearestTarget:
        allowed = target.nearest(s, s)[0]
        s = np.where((scales == 0) | (t == 0), allowed, s)
        totals, changes, units = (pd.Series(x, names) for x in (s, s - allowed, scales))
        problem = pose(widening.at(t)) if t < np.inf else None
        return NearestTarget(t, totals, changes, units, problem, proof, tight)

    given = certify(statement, domain)
    if given.position is Position.INTERIOR:
        return result(0.0, _totals(given), None, np.nan)
    if given.position is Position.OUTSIDE and statement.admits_zero(domain):
        raise ValueError("weights near 0 meet any tolerance. Add normalize=True to fix their sum")
    if (loosest := certify(widening.unlimited(), domain)).rules_out(with_ends=with_ends):
        return result(np.inf, np.full(len(names), np.nan), loosest, np.inf)
    if given.position is loosest.position is Position.BOUNDARY:
        return replace(result(0.0, _totals(given), None, np.nan), stays_on_the_boundary=True)
    least = widening.least()
    return result(*widening.inside_the_edge(least, loosest), least.infeasible, least.tight)


def _totals(certificate: HullCertificate) -> Array:
    totals = np.array(list(map(float, certificate.witness.totals())))
    return totals[certificate.statement.normalize :]


def _central_totals(certificate: HullCertificate) -> Array:
    """The totals of some feasible weights, if possible well inside their ranges."""
    statement, (low, high) = certificate.statement, certificate.witness.rows.ends
    for share in _MARGINS:
        margin = share * np.minimum(high - low, 1.0)
        narrowed = replace(statement, rows=Rows(statement.rows.base, low + margin, high - margin))
        if (found := certify(narrowed, (-np.inf, np.inf))).position is Position.INTERIOR:
            return _totals(found)
    return _totals(certificate)
