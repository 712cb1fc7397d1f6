"""Points at which T is low for the wrong reason, so that they are no estimates.

GEL ignores the scale of U. Far from the truth, a model can therefore blow a few rows up until the
sample is in effect those rows alone, and T is about their number whatever the data say. A power or
an exponential does that, and so does a huge coefficient on a dummy for a few rows.
"""

import numpy as np

from gelcvx.arrays import Array
from gelcvx.moments.base import Moments
from gelcvx.moments.function import FunctionMoments
from gelcvx.moments.linear import LinearMoments
from gelcvx.moments.system import System
from gelcvx.numerics.differences import STEP
from gelcvx.outer.constraints import Constraints
from gelcvx.outer.criteria.base import Criterion, Point
from gelcvx.outer.search.spaces import free_steps

#: So many observations are a handful, in a sample of at least `_FEWEST`.
HANDFUL, _FEWEST = 5, 20
#: They are all of a moment's variance when the others have less than the first share of it, and
#: clearly not when the others have more than the second.
_REST, _ORDINARY_REST = 1e-3, 2e-2
#: In linear IV, θ is far when the residuals of least squares are under this share of its own.
_FAR = 0.1
#: Most residuals are negligible there when their share has fallen by this factor.
_NEGLIGIBLE = 0.03
#: In natural units, the curvature of Q is about n. Under this, it may be the noise of differences.
_DOUBTFUL_CURVATURE = 1e-2
#: Q is flat if a step of `_PROBE` natural units changes it by less than `_NO_CHANGE`.
_PROBE, _NO_CHANGE = 0.3, 1e-7


def irregularity(
    system: System, criterion: Criterion, constraints: Constraints, point: Point, *, local: bool
) -> str | None:
    """Why a point is no estimate, or None. A `local` search trusts the user's choice of start."""
    base = system.base
    if isinstance(base, LinearMoments) and _has_blown_up(base, point.x):
        return "a few rows have residuals so large that they make up all of Ω"
    if not isinstance(base, FunctionMoments) or base.function.linear:
        return None
    with np.errstate(all="ignore"):
        if _has_collapsed(system, base, point.x, local):
            return f"{HANDFUL} rows or fewer make up all of a moment's variance"
        if idle := _flat_parameters(criterion, constraints, point):
            return f"T does not change with {' and '.join(system.names[j] for j in idle)}"
    return None


def _has_blown_up(base: LinearMoments, x: Array) -> bool:
    """Whether a far θ of linear IV has left most residuals negligible beside a few.

    θ is not to blame if least squares does so too, or if the response has such outliers itself.
    """
    if base.projective.nearness(x) > _FAR:
        return False

    def typical_share(residuals: Array) -> float:
        sizes = np.abs(residuals)
        return float(np.median(sizes) / np.sqrt(np.mean(sizes**2)))

    y, least_squares = base.point(np.zeros(base.k)) @ base.ZT, base.projective.to_b[-1] @ base.ZT
    # A response that is mostly one value has no typical size.
    usual = min(typical_share(least_squares), typical_share(y - np.median(y)) or np.inf)
    return typical_share(x @ base.ZT) < _NEGLIGIBLE * usual


def _has_collapsed(system: System, base: FunctionMoments, theta: Array, local: bool) -> bool:
    """Whether θ has put some moment, and its slope, in the hands of a few rows.

    An outlier in the response leaves the slopes alone. Heavy-tailed data, or a small dummy, leave
    the moment in few hands at the start and at 0 too, so that θ is not to blame.
    """
    assert system.start is not None
    if base.observations < _FEWEST:
        return False
    U = system.raw(theta)
    if not (collapsed := _share_of_the_rest(U, base.mass) < _REST).any():
        return False
    references = [system.start] if local else [system.start, np.zeros(len(theta))]
    shares = [_share_of_the_rest(system.raw(point), base.mass) for point in references]
    collapsed &= np.any(np.array(shares) > _ORDINARY_REST, axis=0)
    for step in np.diag(STEP * base.at(theta).units):
        change = system.raw(theta + step) - U
        if not np.isfinite(change).all():
            change = system.raw(theta - step) - U
        if np.any(collapsed & (_share_of_the_rest(change, base.mass) < _REST)):
            return True
    return False


def _share_of_the_rest(U: Array, mass: Array) -> Array:
    """For each column, the share of its sum of squares outside the largest handful of observations.

    It is NaN for a column that is 0 or not finite.
    """
    squares = np.square(U.T / np.abs(U).max(axis=0)[:, None])
    totals = squares @ mass
    shares = 1 - HANDFUL / totals  # the largest square is 1, so this is a lower bound
    for j in np.flatnonzero(shares < _ORDINARY_REST):
        largest = np.argsort(-squares[j])[:HANDFUL]
        each = np.repeat(squares[j, largest], np.minimum(mass[largest], HANDFUL).astype(int))
        shares[j] = 1 - each[:HANDFUL].sum() / totals[j]
    return shares


def _flat_parameters(criterion: Criterion, constraints: Constraints, point: Point) -> list[int]:
    """The parameters that take part in a direction along which the criterion does not change."""
    moments: Moments = criterion.moments
    steps = free_steps(moments, constraints, point.x)
    if not steps.size:
        return []
    curvatures, directions = np.linalg.eigh(steps.T @ point.hessian @ steps)
    here = None
    for direction in directions.T[np.abs(curvatures) < _DOUBTFUL_CURVATURE]:
        here = criterion.height(point.x) if here is None else here
        step = _PROBE * steps @ direction
        ends = [np.clip(point.x + s, constraints.lower, constraints.upper) for s in (step, -step)]
        moved = [x for x in ends if np.abs((x - point.x) @ step) > step @ step / 2]
        changes = [abs(criterion.height(x) - here) for x in moved]
        if min(changes, default=np.inf) < _NO_CHANGE * min(1.0, max(here, _DOUBTFUL_CURVATURE)):
            shares = np.abs(step) / moments.at(point.x).units
            return np.flatnonzero(shares > shares.max() / 10).tolist()
    return []
