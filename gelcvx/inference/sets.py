"""Confidence sets by inverting a test: {t: the least T with θ_j = t is at most a cut-off}."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.optimize import brentq, minimize_scalar

from gelcvx.arrays import Array
from gelcvx.display import Report, block
from gelcvx.inference.references import Reference
from gelcvx.inference.tests import announce, improved
from gelcvx.outer.errors import EstimationError
from gelcvx.outer.estimation import SLACK, Estimate
from gelcvx.outer.parameters import as_theta

#: Where the profile is sampled, in standard errors from the estimate. The last stands for ∞.
_OFFSETS = np.array([*np.geomspace(1.3, 400, 14), 2e3, 3e4, 1e7])
_ROUNDS, _HALVINGS, _JUMP = 5, 3, 1e-3


@dataclass(frozen=True, repr=False)
class ConfidenceSet(Report):
    """A union of closed intervals, in ascending order. Ends may be infinite; it may be empty.

    `calibration` names the distribution that gave the critical value.
    """

    name: str
    level: float
    kind: str
    intervals: list[tuple[float, float]]
    critical_value: float
    notes: tuple[str, ...] = ()
    calibration: str = "χ²"

    def __contains__(self, value: float) -> bool:
        return any(low <= value <= high for low, high in self.intervals)

    @property
    def notation(self) -> str:
        return " ∪ ".join(f"[{low:.6g}, {high:.6g}]" for low, high in self.intervals) or "empty"

    def __str__(self) -> str:
        rows = [(self.name, self.notation), *(("note", note) for note in self.notes)]
        if self.calibration != "χ²":
            rows.insert(1, ("critical value", f"{self.critical_value:.4g} ({self.calibration})"))
        return block(f"{100 * self.level:g}% {self.kind} confidence set", rows)


@dataclass(frozen=True, repr=False, eq=False)
class ConfidenceRegion(Report):
    """The pairs of values whose LR statistic is at most `critical_value`; `in` tests any pair.

    `statistics` is that statistic on a grid, with the first parameter as its index.
    `extent` holds the region's exact projection on each parameter.
    """

    level: float
    statistics: pd.DataFrame
    critical_value: float
    extent: tuple[ConfidenceSet, ConfidenceSet]
    estimate: Estimate

    def __contains__(self, values: Sequence[float] | Mapping[str, float]) -> bool:
        names, pair = self.estimate.problem.system.names, [s.name for s in self.extent]
        point = as_theta(values, pair, "the point").tolist()
        fixed = {names.index(name): t for name, t in zip(pair, point, strict=True)}
        height = pinned(self.estimate, fixed, [self.estimate.theta], thorough=True).statistic
        return bool(height - self.estimate.statistic <= self.critical_value)

    def __str__(self) -> str:
        rows = [(f"extent in {s.name}", s.notation) for s in self.extent]
        rows.append(("grid", "{} × {}".format(*self.statistics.shape)))
        return block(f"{100 * self.level:g}% joint LR confidence region", rows)


def pinned(
    estimate: Estimate, values: Mapping[int, float], starts: Sequence[Array], *, thorough: bool
) -> Estimate:
    """The search with some parameters fixed."""
    problem = estimate.problem
    fixed = replace(problem, constraints=problem.constraints.fixing(values))
    try:
        return fixed.minimize(starts, thorough=thorough)
    except EstimationError:  # so large a value is infinity to rounding error
        return Estimate(fixed, ())


class Curve:
    """The least T as a function of one parameter, sampled on demand from its neighbours."""

    def __init__(self, estimate: Estimate, j: int, unit: float) -> None:
        self.estimate, self.j, self.unit = estimate, j, unit
        self.samples: dict[float, Estimate] = {}
        self.floor_of_a_miss = np.inf  # the least over the samples; see `Estimate`
        self._checked: set[float] = set()
        self._remember(estimate)

    def _remember(self, estimate: Estimate) -> None:
        for found in filter(estimate.is_attained, estimate.minima):
            self.samples[float(estimate.locate(found)[self.j])] = replace(estimate, minima=(found,))

    def __call__(self, t: float, *, thorough: bool = False) -> float:
        if t not in self.samples:
            self._follow(t, _HALVINGS)
        if thorough and t not in self._checked:
            self._checked.add(t)
            self._try(t, [self.samples[s].theta for s in self._neighbours(t)], thorough=True)
        return self.samples[t].statistic

    def _neighbours(self, t: float) -> list[float]:
        """The nearest feasible sample on each side of t, the lower one first."""
        feasible = [s for s, found in self.samples.items() if found.minima]
        below, above = [s for s in feasible if s <= t], [s for s in feasible if s > t]
        return sorted([*sorted(below)[-1:], *sorted(above)[:1]], key=self)

    def _try(self, t: float, starts: Sequence[Array], *, thorough: bool = False) -> bool:
        """Search at t, and keep the result if it is the lowest there. Returns whether it was."""
        found = pinned(self.estimate, {self.j: t}, starts, thorough=thorough)
        self.floor_of_a_miss = min(self.floor_of_a_miss, found.floor_of_a_miss)
        lower = t not in self.samples or found.statistic < self(t) - SLACK
        if lower:
            self.samples[t] = found
        return lower

    def _follow(self, t: float, halvings: int) -> None:
        """Continue from the neighbours. A curved valley may need a shorter step."""
        neighbours = self._neighbours(t)
        self._try(t, [self.samples[s].theta for s in neighbours])
        near, moments = neighbours[0], self.estimate.problem.moments
        reach = self.estimate.statistic + 20
        if moments.projective is None and self(near) < reach < self(t) and halvings:
            held = self.samples[near].theta.copy()
            held[self.j] = t
            if not self._try(t, [held]) or self(t) == np.inf:
                self._follow(middle := (near + t) / 2, halvings - 1)
                if self(middle) < reach:
                    self._follow(t, halvings - 1)

    @property
    def lowest(self) -> Estimate:
        return min(self.samples.values(), key=lambda found: found.statistic)

    def below(self, cutoff: float) -> tuple[list[tuple[float, float]], tuple[str, ...]]:
        """The intervals on which the curve is at most `cutoff`, and notes for the reader."""
        centre, c = float(self.estimate.theta[self.j]), self.estimate.problem.constraints
        lower, upper = float(c.lower[self.j]), float(c.upper[self.j])
        for offset in (self.unit * _OFFSETS).tolist():
            self(max(centre - offset, lower)), self(min(centre + offset, upper))
        self._inspect_turns(cutoff)
        for _ in range(_ROUNDS):
            ends = [
                self._crossing(a, b, cutoff)
                for a, b in pairwise(sorted(self.samples))
                if (self(a) <= cutoff) != (self(b) <= cutoff)
            ]
            first, last = self(min(self.samples)) <= cutoff, self(max(self.samples)) <= cutoff
            doubts = [t for t in ends if self._mend(t, cutoff)]
            if not doubts:
                break
        # In linear IV, T can jump at the edge of the hull. Elsewhere a jump means that it is lost.
        if self.estimate.problem.moments.projective is None:
            doubts += [t for t in ends if abs(self(t) - cutoff) > _JUMP]
        if self.floor_of_a_miss <= cutoff:
            raise EstimationError(
                self.estimate.problem.exact_fit.refusal(self.estimate.problem.estimator.name)
            )
        edges = [lower] * first + ends + [upper] * last
        intervals: list[tuple[float, float]] = []
        for low, high in zip(edges[::2], edges[1::2], strict=True):
            if intervals and (low in doubts or intervals[-1][1] in doubts):
                low = intervals.pop()[0]
            intervals.append((lower if low in doubts else low, high))
        if intervals and intervals[-1][1] in doubts:
            intervals[-1] = intervals[-1][0], upper
        places = ", ".join(dict.fromkeys(f"{t:.6g}" for t in sorted(doubts)))
        note = f"T could not be followed past {places}, so the set is extended there"
        return intervals, (note,) * bool(doubts)

    def _inspect_turns(self, cutoff: float) -> None:
        """Between samples, a dip may reach below the cut-off, and a hump may rise above it."""
        ts = sorted(self.samples)
        for t in ts:
            if cutoff < self(t) < 2 * cutoff + 4 and self(t) > self(t, thorough=True):
                self._spread(t)
        for a, t, b in zip(ts, ts[1:], ts[2:], strict=False):
            if cutoff < self(t) < min(self(a), self(b)) - SLACK:
                self._remember(
                    self.estimate.problem.minimize([self.samples[t].theta], thorough=False)
                )
            elif max(self(a), self(b)) + SLACK < self(t) <= cutoff:
                options = {"xatol": 1e-3 * (b - a)}
                minimize_scalar(lambda s: -min(self(s), 2 * cutoff), bounds=(a, b), options=options)

    def _mend(self, end: float, cutoff: float) -> bool:
        """Following one branch of minima can overstate T. Returns whether it did at this end."""
        if self(end) > self(end, thorough=True):
            self._spread(end)
            return True
        inside = min((t for t in self.samples if self(t) <= cutoff), key=lambda t: abs(t - end))
        return abs(self(end) - cutoff) > _JUMP and self._spread(inside)

    def _spread(self, t: float) -> bool:
        """Follow the branch at t both ways while it is the lower one. Returns whether it was."""
        ts, lowered = sorted(self.samples), False
        for path in (ts[ts.index(t) :], ts[ts.index(t) :: -1]):
            for a, b in pairwise(path):
                if not self._try(b, [self.samples[a].theta]):
                    break
                lowered = True
        return lowered

    def _crossing(self, a: float, b: float, cutoff: float) -> float:
        # The root of T is nearly linear in t, and the cap keeps infeasible points usable.
        floor = min(self.estimate.statistic, cutoff)

        def excess(t: float) -> float:
            return np.sqrt(np.clip(self(t) - floor, 0, 9 * cutoff + 9)) - np.sqrt(cutoff - floor)

        steps = 16 if self.estimate.problem.moments.projective is None else 100
        return float(brentq(excess, a, b, xtol=1e-7 * self.unit, maxiter=steps, disp=False))


def invert(
    curve: Curve, level: float, reference: Reference, kind: str, *, relative: bool = True
) -> ConfidenceSet:
    """Where T, less its minimum if `relative`, is at most the reference's critical value."""
    fit, critical, notes = curve.estimate, reference.critical_value(level), reference.notes
    name, bounds = fit.problem.system.names[curve.j], fit.problem.constraints
    if critical == np.inf:
        notes += ("the test can reject no value, so the set is everything",)
        intervals = [(float(bounds.lower[curve.j]), float(bounds.upper[curve.j]))]
    else:
        intervals, doubts = curve.below(critical + relative * fit.statistic)
        if (best := improved(fit, curve.lowest)) is not fit:
            again = Curve(best, curve.j, curve.unit)
            intervals, doubts = again.below(critical + relative * best.statistic)
        notes += doubts + announce(fit, best)
    return ConfidenceSet(name, level, kind, intervals, critical, notes, reference.label)


def region(
    curves: Sequence[Curve], level: float, reference: Reference, points: int
) -> ConfidenceRegion:
    """The joint region of two curves' parameters, on a grid around its projections."""
    fit, extent, grids = curves[0].estimate, [], []
    names, c = fit.problem.system.names, fit.problem.constraints
    if (critical := reference.critical_value(level)) == np.inf:
        raise ValueError(f"the region is the whole plane; {'; '.join(reference.notes)}")
    for curve in curves:
        extent.append(invert(curve, level, reference, "projected"))
        ends = np.array([*np.ravel(extent[-1].intervals), centre := fit.theta[curve.j]])
        ends = np.where(np.isfinite(ends), ends, centre + 10 * curve.unit * np.sign(ends))
        margin = 0.1 * np.ptp(ends)
        span = np.clip(
            [ends.min() - margin, ends.max() + margin], c.lower[curve.j], c.upper[curve.j]
        )
        grids.append(pd.Index(np.linspace(span[0], span[1], points), name=names[curve.j]))
    for curve in curves:
        fit = improved(fit, curve.lowest)
    heights = _surface(fit, [curve.j for curve in curves], grids, fit.statistic + critical)
    table = pd.DataFrame(np.maximum(heights - fit.statistic, 0), *grids)
    return ConfidenceRegion(level, table, critical, (extent[0], extent[1]), fit)


def _surface(estimate: Estimate, js: list[int], grids: Sequence[Array], cutoff: float) -> Array:
    """The least T at each pair of grid values, each searched from its neighbour's answer."""
    heights = np.empty((len(grids[0]), len(grids[1])))
    for a, first in enumerate(grids[0]):
        near = estimate.theta
        for b, second in enumerate(grids[1]):
            fixed = dict(zip(js, (first, second), strict=True))
            found = pinned(estimate, fixed, [near], thorough=False)
            if cutoff < found.statistic < cutoff + 2 or not found.minima:
                found = pinned(estimate, fixed, [estimate.theta, near], thorough=bool(found.minima))
            heights[a, b], near = found.statistic, found.theta if found.minima else estimate.theta
    return heights
