"""Tests of restrictions on θ."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace

import numpy as np

from gelcvx.arrays import Array
from gelcvx.display import Report, block
from gelcvx.inference.references import ChiSquared, Reference
from gelcvx.numerics.rank import TINY, column_sizes, leading_columns
from gelcvx.outer.acceptance import require_not_undercut, require_regular_restrictions
from gelcvx.outer.constraints import Constraints
from gelcvx.outer.errors import EstimationError
from gelcvx.outer.estimation import SLACK, Estimate
from gelcvx.outer.fitting import persistently
from gelcvx.outer.search.spaces import ThetaSpace

#: A restriction whose slope is this small, in natural units, is one that the fit imposes already.
_NO_SLOPE = 1e-9
#: The tolerance, in standard errors or natural units, with which restrictions must be consistent.
_CONSISTENT = 1e-6
#: A restriction that θ̂ misses by less than this many natural units is met.
_MET = 1e-8


@dataclass(frozen=True, repr=False)
class TestResult(Report):
    """A statistic with its degrees of freedom and p-value.

    `calibration` names the distribution that gave the p-value. Where no valid one is known, the
    p-value is NaN. `notes` then give the reason, and anything else that a reader must know.
    """

    __test__ = False  # not a test case, whatever pytest makes of the name

    name: str
    statistic: float
    df: int
    pvalue: float
    calibration: str = "χ²"
    notes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, name: str, statistic: float, df: int, reference: Reference, notes: tuple[str, ...] = ()
    ) -> TestResult:
        pvalue = reference.pvalue(statistic)
        if isinstance(reference, ChiSquared):
            statistic /= reference.factor
        return cls(name, float(statistic), df, pvalue, reference.label, notes + reference.notes)

    def __str__(self) -> str:
        rows: list[tuple[str, object]] = [("statistic", self.statistic), ("df", self.df)]
        rows.append(("p-value", f"{self.pvalue:.4g} ({self.calibration})"))
        return block(self.name, rows + [("note", note) for note in self.notes])


def restrict(estimate: Estimate, constraints: Constraints) -> Estimate:
    """Search under more restrictions, as thoroughly as for the fit and with the same criterion."""
    starts = [estimate.locate(found) for found in estimate.minima if estimate.is_attained(found)]
    problem = replace(estimate.problem, constraints=constraints)
    restricted = persistently(problem, lambda posed: posed.minimize(starts[:3]))
    if not restricted.minima and restricted.nearest is None:
        raise EstimationError(
            "no θ meets the restrictions: they contradict each other or the bounds, or the "
            "moments are not finite there"
        )
    require_not_undercut(restricted)
    if restricted.minima:
        require_regular_restrictions(restricted)
    return restricted


def improved(estimate: Estimate, rival: Estimate) -> Estimate:
    """The fit, searched again if a restricted search has done better than it."""
    if rival.statistic >= estimate.statistic - SLACK:
        return estimate
    return estimate.problem.minimize([rival.theta, estimate.theta])


def announce(estimate: Estimate, better: Estimate) -> tuple[str, ...]:
    """Warn that the fit was not the optimum, and return the same words as a note."""
    if better is estimate:
        return ()
    note = (
        f"a restricted search beat the fit's T = {estimate.statistic:.6g}. This result uses the "
        f"lower minimum T = {better.statistic:.6g}; refit with start={better.theta.tolist()}."
    )
    warnings.warn(note, stacklevel=4)
    return (note,)


def likelihood_ratio(estimate: Estimate, restricted: Estimate) -> tuple[float, tuple[str, ...]]:
    """The rise in T, and notes for the reader."""
    better = improved(estimate, restricted)
    notes = announce(estimate, better)
    if not restricted.minima:
        notes += ("no feasible θ meets the restrictions: the origin is not inside the hull",)
    return max(restricted.statistic - better.statistic, 0.0), notes


def contrasts(estimate: Estimate, null: Constraints, theta: Array) -> Array:
    """The derivatives at θ of as many of the null's restrictions as it adds to the fit's."""
    moments = estimate.problem.moments
    metric, steps = moments.metric(theta), estimate.problem.free_steps(theta)
    slopes = null.jacobian(theta, metric)
    if not np.isfinite(slopes).all():
        raise ValueError(f"the restrictions are not finite near θ = {theta}")
    slopes /= column_sizes(slopes.T)[:, None]
    within = slopes @ np.linalg.qr(np.linalg.solve(metric, steps))[0]
    added = leading_columns(within.T, _NO_SLOPE)
    if not len(added):
        raise ValueError("the restrictions add nothing to those of the fit, or have zero gradient")
    rows = np.vstack(
        [null.linear[:, :-1], np.linalg.solve(metric.T, slopes[len(null.linear) :].T).T]
    )
    return np.asarray(rows[np.sort(added)], dtype=float)


def _require_regular(estimate: Estimate, null: Constraints) -> None:
    """Check the null's functions at the nearest θ that meets them."""
    moments = estimate.problem.moments
    space = ThetaSpace(moments, null, estimate.theta)
    with np.errstate(all="ignore"):
        nearest = space.enter(moments.point(estimate.theta))
    if nearest is not None:
        null.require_regular(moments.theta(nearest), space.metric)


def wald(estimate: Estimate, root: Array, null: Constraints) -> float:
    """h'(HVH')⁻¹h, where V = root·root' and H is the derivative of the restrictions h."""
    H = null.jacobian(estimate.theta, 100 * root) / 100
    h = null.residuals(estimate.theta)
    if not np.isfinite(H.sum() + h.sum()):
        raise ValueError("the restrictions are not finite at the estimate")
    if null.functions:
        _require_regular(estimate, null)
    # A restriction that the fit imposes has no variance left, to rounding error.
    sizes = np.linalg.norm(H, axis=1)
    metric = estimate.problem.moments.metric(estimate.theta)
    natural = np.maximum(np.abs(null.jacobian(estimate.theta, metric)).max(axis=1), TINY)
    live = sizes > _NO_SLOPE * natural
    H, z = H[live] / sizes[live, None], h[live] / sizes[live]
    shift, _, rank, _ = np.linalg.lstsq(H, z, rcond=1e-8)
    consistent = np.allclose(H @ shift, z, atol=_CONSISTENT)
    if not (rank and consistent and np.all(np.abs(h / natural)[~live] < _MET)):
        raise ValueError("the restrictions contradict each other or the fit's, or add nothing")
    return float(shift @ shift)
