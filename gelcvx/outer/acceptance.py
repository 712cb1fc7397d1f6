"""Accept the best point of a search as the estimate, or say why it is none."""

import numpy as np

from gelcvx.arrays import Array
from gelcvx.display import assignments
from gelcvx.inner.feasibility.certificate import can_certify, certify
from gelcvx.inner.shorthands import solve
from gelcvx.moments.system import System
from gelcvx.numerics.whitening import find_basis
from gelcvx.outer.diagnosis import SMOOTH_THEM, constant_moment, idle_parameters
from gelcvx.outer.errors import EstimationError, InfeasibleError
from gelcvx.outer.estimation import Estimate

#: With as many moments as parameters, T is at most this at a root, by any method.
ROOT = 1e-5
#: The search's T must be that of the user's own U to this share of max(T, 1).
_SAME_T = 1e-4
#: Past this condition number, the search's change of basis could cost T those digits.
_ILL_CONDITIONED = 1e9
#: How many regular minima an error lists.
_LISTED = 5


def checked(estimate: Estimate, *, final: bool = True) -> Estimate:
    """The estimate itself, if its least T is at a regular minimum; else raise and say why not.

    `final` is False for a step on the way to an estimate, whose criterion is not T.
    """
    require_not_undercut(estimate)
    if not estimate.minima:
        raise _infeasible(estimate, estimate.nearest)
    if reason := estimate.problem.estimator.why_not_unique(estimate):
        place = _spell(estimate.problem.system, estimate.theta)
        raise EstimationError(f"Q is least at {place}, but {reason}.")
    if not estimate.is_attained(estimate.minima[0]):
        raise _no_minimum(estimate)
    if final:
        require_regular_restrictions(estimate)
        _require_own_moments(estimate)
        _require_root(estimate)
    return estimate


def require_not_undercut(estimate: Estimate) -> None:
    if estimate.is_undercut and (estimate.minima or estimate.nearest is not None):
        raise EstimationError(estimate.problem.exact_fit.refusal(estimate.problem.estimator.name))


def require_regular_restrictions(estimate: Estimate) -> None:
    problem, theta = estimate.problem, estimate.theta
    if problem.constraints.functions:
        problem.constraints.require_regular(theta, problem.moments.metric(theta))


def _spell(system: System, theta: Array) -> str:
    return assignments(zip(system.names, theta, strict=True))


def _require_root(estimate: Estimate) -> None:
    if estimate.statistic <= ROOT or estimate.df or estimate.on_bounds:
        return
    if not estimate.problem.estimator.seeks_a_root:
        return
    system = estimate.problem.system
    raise EstimationError(
        "there are as many moments as parameters, so an estimate must solve them, but no root was "
        f"found: the least T is {estimate.statistic:.6g}, at {_spell(system, estimate.theta)}. "
        "The model may not fit these data. If you know of a root, give it as start."
    )


def _require_own_moments(estimate: Estimate) -> None:
    """The search works in a basis chosen beforehand, which need not suit the moments at θ̂."""
    problem, theta = estimate.problem, estimate.theta
    system, projective = problem.system, problem.moments.projective
    if projective is not None and projective.condition < _ILL_CONDITIONED:
        return
    if projective is None and system.dropped:
        kept = find_basis(system.raw(theta)).kept
        if len(kept) > problem.moments.m:
            raise EstimationError(
                f"{', '.join(system.dropped)} seemed redundant at the start, but not at "
                f"{_spell(system, theta)}. Build the model with a start near there."
            )
    if not problem.estimator.is_profile:
        return
    own = _own_statistic(estimate)
    if own == np.inf:
        raise _infeasible(estimate, theta)
    if not abs(own - estimate.statistic) <= _SAME_T * max(own, 1.0):
        raise EstimationError(
            f"the moments are too near collinear for the search: it has T = "
            f"{estimate.statistic:.6g} at {_spell(system, theta)}, where T is {own:.6g}. Look for "
            "a row that is far larger than the others, or for a moment that others nearly repeat."
        )


def _own_statistic(estimate: Estimate) -> float:
    """T at the best point, from the user's own U with every safeguard; inf off the interior."""
    system, estimator = estimate.problem.system, estimate.problem.estimator
    if not np.isfinite(U := system.U(estimate.theta)).all():
        return np.nan
    if estimator.options:
        found = estimator.inner_problem(system, estimate.theta).solve()
    else:  # describing the problem would add a tenth to a small fit
        found = solve(U, estimator.divergence, frequency_weights=system.frequency_weights)
    if found.status in ("on_boundary", "outside_hull"):
        return np.inf
    return 2 * system.moments.factor * found.value


def _no_minimum(estimate: Estimate) -> EstimationError:
    problem, best = estimate.problem, estimate.minima[0]
    place = _spell(problem.system, estimate.theta)
    reason = estimate.irregularity(best)
    if problem.moments.projective is not None:
        cause = (
            f"the infimum of T, {estimate.statistic:.6g}, is at infinity, or T is flat there: the "
            f"search ran to {place}, " + (f"where {reason}." if reason else "and found no minimum.")
        )
        advice = "θ is not identified on these data. Give bounds, or other moments."
        return EstimationError(f"{cause} {_regular_minima(estimate) or advice}")
    # Where a link function saturates, rounding can make the search's moments look feasible.
    if problem.estimator.reweights and _own_statistic(estimate) == np.inf:
        if not (regular := _regular_minima(estimate)):
            return _infeasible(estimate, estimate.theta)
        return EstimationError(f"the search ran to {place}, which is not feasible. {regular}")
    regular = _regular_minima(estimate)
    if fault := (_constant_moment if regular else _fault)(estimate, estimate.theta):
        return fault
    if best.settled and reason:
        cause = f"T is least, {estimate.statistic:.6g}, at {place}. That is no estimate: {reason}."
    else:
        cause = (
            f"the search ran to {place}, where T is {estimate.statistic:.6g}, and found no "
            "minimum: the infimum may be at infinity, or T is flat there."
        )
    advice = "θ may not be identified. Give another start, other units or bounds."
    return EstimationError(f"{cause} {regular or advice}")


def _regular_minima(estimate: Estimate) -> str | None:
    """A list of the regular minima, and how to choose among them; None if there are none."""
    regular = list(filter(estimate.is_attained, estimate.minima))
    if not regular:
        return None
    lines = ["The regular minima are:"]
    for rank, found in enumerate(regular):
        line = f"  T = {estimate.height(found):.6g} at "
        line += _spell(estimate.problem.system, estimate.locate(found))
        if found is estimate.from_start:
            lines.append(f"{line} (next to the start)")
        elif rank < _LISTED:
            lines.append(line)
    lines.append(
        "To choose one, give bounds that hold only plausible values of θ, or fit with that start "
        "and effort=0."
    )
    return "\n".join(lines)


def _fault(
    estimate: Estimate, theta: Array, also_at: Array | None = None
) -> EstimationError | None:
    """The error, if the user's function itself is the reason that the search failed.

    With `also_at`, a parameter is blamed only if it has no effect there either.
    """
    system, moments = estimate.problem.system, estimate.problem.moments
    idle = idle_parameters(moments, theta)
    if also_at is not None:
        idle = [j for j in idle if j in idle_parameters(moments, also_at)]
    if idle:
        return EstimationError(
            f"the moments do not change with {', '.join(system.names[j] for j in idle)} at "
            f"{_spell(system, theta)}. Try another start, or other units. {SMOOTH_THEM}"
        )
    return _constant_moment(estimate, theta)


def _constant_moment(estimate: Estimate, theta: Array) -> EstimationError | None:
    if name := constant_moment(estimate.problem.system, theta):
        return EstimationError(
            f"the moment {name} is a constant, or a constant plus a combination of the "
            "others, so it has no variance of its own: leave it out, or make it a restriction"
        )
    return None


def _infeasible(estimate: Estimate, theta: Array | None) -> EstimationError:
    """The error for a search that found no feasible θ, and came nearest to one at `theta`."""
    system = estimate.problem.system
    if theta is None:
        return EstimationError("no θ meets the bounds and restrictions with finite moments")
    U, place = system.U(theta), _spell(system, theta)
    if not np.isfinite(U).all():
        return EstimationError(f"the moments are not finite at {place}")
    if system.start is not None and (fault := _fault(estimate, theta, also_at=system.start)):
        return fault
    inner = estimate.problem.estimator.inner_problem(system, theta)
    if not can_certify(inner.statement):
        return EstimationError(f"no feasible θ was found; the nearest miss is {place}")
    certificate = certify(inner.statement, inner.divergence.primal_side.domain)
    if certificate.position == "interior":
        return EstimationError(
            f"the search cannot move from {place}: the moments are collinear or not "
            "differentiable there, or it is within rounding of the boundary"
        )
    message = (
        f"no feasible θ was found. At the nearest miss, {place}, the exact verdict is "
        f"'{certificate.position}' (this error's `certificate`). "
    )
    if inner.statement.is_homogeneous:
        message += (
            "Fit model.adjusted(), or a penalised divergence such as penalized('EL', 0.01), or CUE."
        )
    else:
        message += "Loosen the target or the bounds on the weights."
    if system.iv is None:
        message += " Another start may help too."
    return InfeasibleError(message, theta, certificate)
