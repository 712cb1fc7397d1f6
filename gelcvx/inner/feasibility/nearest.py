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
from gelcvx.inner.feasibility.threshold import HAIR, Threshold, threshold
from gelcvx.inner.rows import Rows
from gelcvx.inner.statement import Statement
from gelcvx.inner.targets import Between, per_column

#: A widening is not resolved below this share of the totals' own size.
_FINEST = 1e-13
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
    """

    distance: float
    target: pd.Series
    changes: pd.Series
    scale: pd.Series
    problem: Any
    certificate: HullCertificate | None
    ruled_out: float

    @property
    def moved(self) -> pd.DataFrame:
        """The totals that have to change."""
        table = pd.DataFrame({"nearest": self.target, "change": self.changes})
        return table[self.changes.abs() > _SLIGHT * self.distance * self.scale]

    def __str__(self) -> str:
        if self.problem is None:
            return "No tolerance is enough: what may not be widened is infeasible by itself"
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


def nearest_target(statement: Statement, domain: Ends, scale: Any, pose: Pose) -> NearestTarget:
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
    if (loosest := certify(widening.unlimited(), domain)).position is Position.OUTSIDE:
        return result(np.inf, np.full(len(names), np.nan), loosest, np.inf)
    least = widening.least()
    hair = max(HAIR * least.loose, widening.resolution)
    # Totals at the edge of what can be reached might round to ones beyond it, so they move inward.
    edge, centre = widening.least_changes(least, hair), _central_totals(loosest)
    far = float(np.max(np.abs(centre - edge)[scales > 0] / scales[scales > 0]))
    if not isinstance(target, Between):
        far = float(np.linalg.norm(centre - edge))
    inward = edge + min(1.0, hair / far if far else 0.0) * (centre - edge)
    return result(least.loose + 1.01 * hair, inward, least.infeasible, least.tight)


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
