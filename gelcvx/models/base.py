"""What every model can do: its inner problem at a θ, its profile and its fit."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gelcvx.arrays import (
    Array,
    as_floats,
    as_matrix,
    column_labels,
)
from gelcvx.display import Report, block
from gelcvx.divergences.divergence import Divergence
from gelcvx.divergences.family import as_divergence
from gelcvx.frames import as_frame, column
from gelcvx.inner.duality import DualityReport
from gelcvx.inner.feasibility.certificate import HullCertificate
from gelcvx.inner.methods.ladder import Method, as_method
from gelcvx.inner.problem import Problem
from gelcvx.inner.shorthands import solve
from gelcvx.inner.solution import Solution
from gelcvx.moments.system import System
from gelcvx.outer.acceptance import checked
from gelcvx.outer.constraints import Constraints
from gelcvx.outer.diagnosis import require_no_new_ties
from gelcvx.outer.estimation import first_guess
from gelcvx.outer.estimators import as_estimator
from gelcvx.outer.fitting import estimate, with_automatic_bandwidth
from gelcvx.outer.parameters import Bounds, as_theta, is_labelled
from gelcvx.outer.restrictions import Restrictions
from gelcvx.point_estimate import PointEstimate
from gelcvx.results import Fit
from gelcvx.theorem import TheoremReport, default_grid

PER_ROW = ("clusters", "frequency_weights", "sampling_weights")


class Model(Report):
    """What `IVModel` and `MomentModel` share.

    Both take these keywords, which enter the criterion as well as the standard errors. With a
    data frame, the first three may name a column.

    Other Parameters
    ----------------
    clusters : Each row's cluster. Moments are summed within clusters.
    frequency_weights : How many times each row occurs.
    sampling_weights : Inverse probabilities of selection; their scale does not matter.
    smoothing : "truncated" or "bartlett", to average the moments of a time series over a window.
    bandwidth : The rows on each side of that window. By default it is chosen from the data.
    """

    system: System

    def _adopt(self, system: System) -> None:
        self.system = with_automatic_bandwidth(system)

    @property
    def names(self) -> list[str]:
        return list(self.system.names)

    @property
    def moment_names(self) -> list[str]:
        return list(self.system.moment_names)

    def moments(self, theta: ArrayLike | Mapping[str, float]) -> Array:
        """U at θ, after any clustering, weighting, smoothing and adjustment."""
        return self.system.U(as_theta(theta, self.system.names))

    def problem(
        self, theta: ArrayLike, divergence: Divergence | str = "EL", **options: Any
    ) -> Problem:
        """The `Problem` of U at θ, with the model's names and frequency weights.

        `options` are its keywords. Its `bounds` may be called `weight_bounds`, as in `fit`.
        """
        return self.system.problem(as_theta(theta, self.system.names), divergence, **options)

    def solve(
        self,
        theta: ArrayLike,
        divergence: Divergence | str = "EL",
        *,
        method: str = "newton",
        solver: str | None = None,
        start: ArrayLike | None = None,
        **options: Any,
    ) -> Solution:
        """`gelcvx.solve` at θ."""
        if start is None and options:
            return self.problem(theta, divergence, **options).solve(method=method, solver=solver)
        U = self.system.frame(as_theta(theta, self.system.names))
        counts = self.system.frequency_weights
        found = solve(
            U,
            divergence,
            method=method,
            solver=solver,
            start=start,
            frequency_weights=counts,
            **options,
        )
        found.observations = self.system.observations
        return found

    def check_hull(
        self,
        theta: ArrayLike,
        divergence: Divergence | str = "EL",
        *,
        solver: str = "CLARABEL",
        **options: Any,
    ) -> HullCertificate:
        """`Problem.check_hull` at θ."""
        return self.problem(theta, divergence, **options).check_hull(solver=solver)

    def check_duality(
        self,
        theta: ArrayLike,
        divergence: Divergence | str = "EL",
        *,
        solver: str = "CLARABEL",
        enclose: bool = False,
        **options: Any,
    ) -> DualityReport:
        """`Problem.check_duality` at θ."""
        problem = self.problem(theta, divergence, **options)
        return problem.check_duality(solver=solver, enclose=enclose)

    def profile(
        self,
        thetas: ArrayLike,
        divergence: Divergence | str = "EL",
        *,
        method: str = "newton",
        solver: str | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        """Q and the status at each row of `thetas`, or at each number if there is one parameter.

        Q is NaN, and the status "failed", where the moments are not finite. `options` are as for
        `problem`.
        """
        names = self.system.names
        if (labels := column_labels(thetas)) is not None and is_labelled(labels, names):
            table = as_frame(thetas)
            grid = np.array([as_theta(row, names, "thetas") for _, row in table.iterrows()])
        else:
            grid = as_floats(thetas, "thetas")
            grid = as_matrix(grid if len(names) == 1 else np.atleast_2d(grid), "thetas")
        rows, counts = [], self.system.frequency_weights
        for theta in grid:
            U = self.system.U(as_theta(theta, names, "each row of thetas"))
            if not np.isfinite(U).all():
                rows.append((np.nan, "failed"))
                continue
            if options:
                found = self.solve(theta, divergence, method=method, solver=solver, **options)
            else:  # with no names to read, which for small samples takes longer than the solve
                found = solve(U, divergence, method=method, solver=solver, frequency_weights=counts)
            rows.append((found.value, str(found.status)))
        table = pd.DataFrame(rows, columns=["Q", "status"])
        return pd.concat([pd.DataFrame(grid, columns=list(names)), table], axis=1)

    def fit(
        self,
        divergence: Divergence | str = "EL",
        *,
        method: str = "newton",
        solver: str | None = None,
        start: ArrayLike | Mapping[str, float] | None = None,
        bounds: Bounds | None = None,
        restrictions: Restrictions | None = None,
        covariance: str = "default",
        effort: float = 1.0,
        normalize: bool = False,
        target: Any = None,
        weight_bounds: tuple[Any, Any] | None = None,
        base_weights: ArrayLike | None = None,
    ) -> Fit | Any:
        """Minimise Q over θ, from several starts.

        Parameters
        ----------
        divergence : A divergence, or for comparison "2SLS", "GMM" (two-step), "iterated GMM",
            "ETEL" or "ETHD".
        method : "newton", or "primal" or "dual" to solve that CVXPY program at every θ of every
            descent. `solver` is then the CVXPY solver.
        start : One more starting value.
        bounds : ``{"name": (low, high)}``, or a pair for each parameter.
        restrictions : As for `Fit.lr_test`.
        covariance : "robust" is the sandwich, "classical" is Theorem 13.5's matrix, and "implied"
            weights that by the probabilities. The "default" is the sandwich for GEL and the
            classical matrix for GMM, corrected for the number of clusters or blocks if any.
        effort : Scales the number of starts; 0 is a local search.
        normalize : Add Σ ω_i = n, for the constrained minimum-discrepancy estimator.
        target, weight_bounds, base_weights : The `target`, `bounds` and `base_weights` of the
            `Problem` at every θ.

        Returns
        -------
        A `Fit`. Where its inference would not be valid the result is a `PointEstimate`: with any
        of the last three options, or with `normalize` in a clustered, smoothed or adjusted model.

        Raises
        ------
        InfeasibleError : If no feasible θ is found. It carries a certificate.
        EstimationError : If the least T is not at a regular minimum, as when it is at infinity or
            θ is not identified; if m = k and there is no root; or if the moments jump.
        """
        system, inner = self.system, as_method(method, solver)
        if not (isinstance(effort, Real) and 0 <= effort <= 1000):
            raise ValueError(f"effort must be between 0 and 1000, not {effort!r}")
        system.require_enough_rows()
        constraints = Constraints.of(system.names, system.exact.pinned, bounds)
        starts = [] if start is None else [as_theta(start, system.names, "start")]
        system = system.within(constraints.lower, constraints.upper, starts[0] if starts else None)
        if restrictions is not None:
            trial = starts[0] if starts else first_guess(system, constraints)
            constraints = constraints.restricted(restrictions, trial)
            require_no_new_ties(system, constraints)
        estimator = as_estimator(
            divergence,
            normalize,
            target=target,
            weight_bounds=weight_bounds,
            base_weights=base_weights,
        )
        if (reason := estimator.why_no_inference(system)) and covariance != "default":
            raise ValueError(f"covariance does not apply, nor does any inference: {reason}")
        problem = estimator.pose(estimator.suited(system, constraints), inner, constraints, effort)
        found = estimate(problem, starts)
        if reason:
            return PointEstimate(checked(found), inner, reason)
        return Fit.of(found, inner, covariance)

    def check_theorem(
        self,
        divergence: Divergence | str = "EL",
        *,
        thetas: ArrayLike | None = None,
        bounds: Bounds | None = None,
        solver: str = "CLARABEL",
        budget: float | None = None,
    ) -> TheoremReport:
        """Fit by the primal and by the dual, and compare the estimates and the two profiles.

        `thetas` is the grid for the profiles; by default it surrounds θ̂. The theorem is about
        global minima, so linear IV also gets `certify_global`, and `budget` is its seconds.
        """
        limit: dict[str, Any] = {} if budget is None else {"budget": budget}
        if limit and self.system.iv is None:
            raise ValueError("budget is for the global certificate, which needs linear IV")
        member, methods = as_divergence(divergence), ("primal", "dual")
        primal, dual = (self._fit_alone(member, as_method(m, solver), bounds) for m in methods)
        grid = default_grid(dual) if thetas is None else thetas
        tables = {m: self.profile(grid, member, method=m, solver=solver) for m in methods}
        columns = [table.iloc[:, -2:].add_suffix(f" {m}") for m, table in tables.items()]
        profiles = pd.concat([tables["dual"].iloc[:, :-2], *columns], axis=1)
        provable = self.system.iv is not None and member.hypotheses["closed convex"].proved
        proof = dual.certify_global(**limit) if provable or limit else None
        return TheoremReport(primal, dual, profiles, dual.check_duality(solver=solver), proof)

    def _fit_alone(self, divergence: Divergence, method: Method, bounds: Bounds | None) -> Fit:
        """A fit in which the program, and not Newton's method, also ranks the starting points."""
        self.system.require_enough_rows()
        constraints = Constraints.of(self.system.names, self.system.exact.pinned, bounds)
        system = self.system.within(constraints.lower, constraints.upper, None)
        problem = as_estimator(divergence).pose(system, method, constraints, effort=1.0)
        found = estimate(replace(problem, alone=True))
        return Fit.of(replace(found, problem=problem), method, "default")

    def adjusted(self, strength: float | None = None) -> Self:
        """The model with one more row, −strength·Ū, so that every θ is feasible.

        The default strength is max(1, log(n)/2), from Chen, Variyath and Abraham (2008).
        """
        model = copy(self)
        model.system = self.system.adjusted(strength)
        return model

    def __str__(self) -> str:
        rows = [("parameters", ", ".join(self.names)), ("moments", ", ".join(self.moment_names))]
        return block(type(self).__name__, [*rows, *self.system.sampling.describe()])


def with_columns(sampling: dict[str, Any], frame: pd.DataFrame) -> dict[str, Any]:
    """Replace the names of columns by the columns."""
    return {
        key: column(frame, value) if key in PER_ROW and isinstance(value, str) else value
        for key, value in sampling.items()
    }
