"""Why moments give no estimate at some θ: they are flat or constant, or they jump."""

import numpy as np

from gelcvx.arrays import Array
from gelcvx.moments.base import Moments
from gelcvx.moments.exact_rows import tied_rows
from gelcvx.moments.linear import LinearMoments
from gelcvx.moments.system import System
from gelcvx.numerics.whitening import find_basis
from gelcvx.outer.constraints import Constraints
from gelcvx.outer.search.linear import two_stage
from gelcvx.outer.search.spaces import Sphere

SMOOTH_THEM = (
    "The search and the standard errors need moments that are differentiable in θ. Replace a "
    "step such as 1{y ≤ θ} by a smooth one such as Φ((θ − y)/h), or scan with model.profile()."
)


def idle_parameters(moments: Moments, theta: Array) -> list[int]:
    """The parameters in which every moment of every row has a zero derivative."""
    with np.errstate(all="ignore"):
        slopes = moments.at(theta).row_gradients(np.cos(np.arange(1.0, moments.m + 1)))
    return np.flatnonzero(~slopes.any(axis=1)).tolist()


def constant_moment(system: System, theta: Array) -> str | None:
    """A moment that has no variance of its own, both at the start and at θ."""
    assert system.start is not None
    suspects = set(system.moment_names) - set(system.dropped)
    for U in (system.raw(system.start), system.raw(theta)):
        if not np.isfinite(U).all():
            return None
        suspects &= {system.moment_names[j] for j in find_basis(U - U[0]).redundant}
    return min(suspects, default=None)


def require_no_new_ties(system: System, constraints: Constraints) -> None:
    """Refuse restrictions under which a moment vanishes: a search would miss Q's drop there."""
    if not isinstance(base := system.base, LinearMoments):
        return
    if not (sphere := Sphere(base, constraints)).span.size:
        return  # the restrictions contradict each other, which the search reports
    with np.errstate(all="ignore"):
        tied = tied_rows(base, two_stage(base, sphere))
    if len(tied):
        raise ValueError(
            f"under the restrictions, {len(tied)} rows (the first is row "
            f"{system.sampling.given_row(tied[0])}) are fitted exactly by their own "
            "dummies, whose moments then have no variance: drop those rows, or use a Wald test"
        )


def jumps(moments: Moments, theta: Array, step: Array) -> bool:
    """Whether bisection finds a discontinuity of the moments between θ − step and θ + step."""

    def U(t: float) -> Array:
        return moments.at(theta + t * step).UT

    with np.errstate(all="ignore"):
        centre = U(0.0)
        slope, size = (U(1e-6) - centre) / 1e-6, np.sqrt(np.mean(centre**2))
        ends, gaps = [(t, U(t) - t * slope) for t in (-1.0, 1.0)], []
        for _ in range(20):
            t = (ends[0][0] + ends[1][0]) / 2
            middle = U(t) - t * slope if t else centre
            left, right = (np.abs(middle - value).max() for _, value in ends)
            ends[int(left > right)] = t, middle
            gaps.append(max(left, right))
            if not 0.01 * size < gaps[-1] < np.inf:
                return False
    # Over ever shorter spans, a steep slope fades and a pole grows. A jump stays as it is.
    return bool(0.9 < gaps[-1] / gaps[-5] < 1.1)
