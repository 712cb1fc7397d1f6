"""Tests of the overidentifying restrictions and of restrictions on θ."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc

from gelcvx.arrays import Array
from gelcvx.display import Report, block
from gelcvx.inference.covariance import free_steps
from gelcvx.outer.constraints import Constraints
from gelcvx.outer.estimation import Estimate, EstimationError
from gelcvx.outer.fitting import variance

#: Two values of T closer than this are the same, allowing for a conic solver's error.
SLACK = 1e-6


@dataclass(frozen=True, repr=False)
class TestResult(Report):
    """A statistic with its degrees of freedom and p-value. `notes` say what a reader must know."""

    __test__ = False  # not a test case, whatever pytest makes of the name

    name: str
    statistic: float
    df: int
    pvalue: float
    calibration: str = "χ²"
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        rows: list[tuple[str, object]] = [("statistic", self.statistic), ("df", self.df)]
        rows.append(("p-value", f"{self.pvalue:.4g} ({self.calibration})"))
        return block(self.name, rows + [("note", note) for note in self.notes])


def chi_squared(name: str, statistic: float, df: int, notes: tuple[str, ...] = ()) -> TestResult:
    pvalue = float(chdtrc(df, statistic)) if df else np.nan
    return TestResult(name, float(statistic), df, pvalue, notes=notes)


def overidentification(estimate: Estimate, kind: str | None = None) -> float:
    """LR = T, LM = n·λ'Ωλ or J = n·Ū'Ω⁻¹Ū with uniform means. GMM has only Hansen's J."""
    estimator = estimate.problem.estimator
    kinds = ("J",) if estimator.steps else ("LR", "LM", "J")
    if kind not in (None, *kinds):
        raise ValueError(f"kind must be one of {kinds} for {estimator.name}, not {kind!r}")
    if estimator.steps == 1:
        return _second_step(estimate)
    if kind in (None, kinds[0]):
        return estimate.statistic
    moments, point = estimate.problem.moments, estimate.minima[0].point
    local, mass = moments.at(point.x), moments.mass
    if kind == "LM":
        return float(moments.factor * point.lam @ local.second_moment(mass) @ point.lam)
    total = local.total(mass)
    return float(moments.factor * total @ np.linalg.solve(local.second_moment(mass), total))


def _second_step(estimate: Estimate) -> float:
    """The J of two-step GMM whose first step is this linear estimate."""
    problem, theta = estimate.problem, estimate.theta
    moments, local = problem.moments, problem.moments.at(problem.moments.point(theta))
    root = np.linalg.cholesky(variance(moments, theta))
    A = np.linalg.solve(root, local.jacobian(moments.mass).T @ moments.axes)
    A, total = A @ free_steps(problem, theta), np.linalg.solve(root, local.total(moments.mass))
    rest = total - A @ np.linalg.lstsq(A, total)[0]
    return float(moments.factor * rest @ rest / moments.mass.sum())


def restrict(estimate: Estimate, constraints: Constraints) -> Estimate:
    """Search under more restrictions, as thoroughly as for the fit and with the same criterion."""
    starts = [estimate.locate(found) for found in estimate.minima if estimate.is_attained(found)]
    restricted = replace(estimate.problem, constraints=constraints).minimize(starts[:3])
    if not restricted.minima and restricted.nearest is None:
        raise EstimationError(
            "no θ meets the restrictions: they contradict each other or the bounds, or the "
            "moments are not finite there"
        )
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


def added_restrictions(estimate: Estimate, restricted: Estimate) -> int:
    """How many independent restrictions the hypothesis adds."""
    theta = restricted.theta if restricted.minima else restricted.nearest
    assert theta is not None
    before, after = (free_steps(e.problem, theta).shape[1] for e in (estimate, restricted))
    if before == after:
        raise ValueError("the restrictions add nothing to those of the fit, or have zero gradient")
    return before - after


def likelihood_ratio(estimate: Estimate, restricted: Estimate) -> TestResult:
    better = improved(estimate, restricted)
    notes = announce(estimate, better)
    if not restricted.minima:
        notes += ("no feasible θ meets the restrictions: the origin is not inside the hull",)
    statistic = max(restricted.statistic - better.statistic, 0.0)
    return chi_squared("LR test", statistic, added_restrictions(estimate, restricted), notes)


def wald(estimate: Estimate, root: Array, constraints: Constraints) -> TestResult:
    """h'(HVH')⁻¹h, where V = root·root' and H is the derivative of the restrictions h."""
    H = constraints.jacobian(estimate.theta, 100 * root) / 100
    h = constraints.residuals(estimate.theta)
    if not np.isfinite(H.sum() + h.sum()):
        raise ValueError("the restrictions are not finite at the estimate")
    # A restriction that the fit imposes has no variance left, to rounding error.
    sizes = np.linalg.norm(H, axis=1)
    metric = estimate.problem.moments.metric(estimate.theta)
    natural = np.maximum(np.abs(constraints.jacobian(estimate.theta, metric)).max(axis=1), 1e-300)
    live = sizes > 1e-9 * natural
    H, z = H[live] / sizes[live, None], h[live] / sizes[live]
    shift, _, rank, _ = np.linalg.lstsq(H, z, rcond=1e-8)
    consistent = np.allclose(H @ shift, z, atol=1e-6) and np.all(np.abs(h / natural)[~live] < 1e-8)
    if not (rank and consistent):
        raise ValueError("the restrictions contradict each other or the fit's, or add nothing")
    return chi_squared("Wald test", shift @ shift, int(rank))
