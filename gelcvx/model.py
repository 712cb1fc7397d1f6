"""The models that users hold."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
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
    column_names,
    iv_matrices,
    require_aligned,
    require_finite,
)
from gelcvx.display import Report, block
from gelcvx.divergences.divergence import Divergence
from gelcvx.divergences.family import as_divergence
from gelcvx.frames import as_frame, column
from gelcvx.inner.duality import DualityReport
from gelcvx.inner.feasibility.certificate import HullCertificate
from gelcvx.inner.methods.ladder import as_method
from gelcvx.inner.problem import Problem
from gelcvx.inner.shorthands import solve
from gelcvx.inner.solution import Solution
from gelcvx.moments.formula import build_matrices
from gelcvx.moments.sampling import Sampling
from gelcvx.moments.system import System, function_system, linear_system
from gelcvx.moments.user import UserFunction, mean_function
from gelcvx.outer.acceptance import checked
from gelcvx.outer.constraints import Constraints
from gelcvx.outer.diagnosis import require_no_new_ties
from gelcvx.outer.estimation import first_guess
from gelcvx.outer.estimators import as_estimator
from gelcvx.outer.fitting import estimate, with_automatic_bandwidth
from gelcvx.outer.parameters import Bounds, as_box, as_theta, is_labelled
from gelcvx.outer.restrictions import Restrictions
from gelcvx.point_estimate import PointEstimate
from gelcvx.proofs.feasible_set import FeasibleSet, feasible_set
from gelcvx.proofs.regions import Region, check_region
from gelcvx.results import Fit
from gelcvx.theorem import TheoremReport, default_grid

_PER_ROW = ("clusters", "frequency_weights", "sampling_weights")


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
        options["frequency_weights"] = self.system.frequency_weights
        return solve(U, divergence, method=method, solver=solver, start=start, **options)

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
        primal, dual = (self.fit(member, method=m, solver=solver, bounds=bounds) for m in methods)
        grid = default_grid(dual) if thetas is None else thetas
        tables = {m: self.profile(grid, member, method=m, solver=solver) for m in methods}
        columns = [table.iloc[:, -2:].add_suffix(f" {m}") for m, table in tables.items()]
        profiles = pd.concat([tables["dual"].iloc[:, :-2], *columns], axis=1)
        proof = None if self.system.iv is None else dual.certify_global(**limit)
        return TheoremReport(primal, dual, profiles, dual.check_duality(solver=solver), proof)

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


class IVModel(Model):
    """Linear instrumental variables: U_i = W_i (y_i − D_i'θ).

    Parameters
    ----------
    y : The response, of shape (n,).
    D : All the regressors, of shape (n, k). No intercept is added.
    W : All the instruments, the exogenous regressors among them, of shape (n, m).
    **sampling : See `Model`.
    """

    def __init__(self, y: ArrayLike, D: ArrayLike, W: ArrayLike, **sampling: Any) -> None:
        (response, _), (regressors, names), (instruments, instrument_names) = iv_matrices(y, D, W)
        require_aligned({"y": y, "D": D, "W": W, **sampling})
        design = Sampling.of(np.ones(len(response), dtype=bool), **sampling)
        self._adopt(
            linear_system(response[:, 0], regressors, instruments, names, instrument_names, design)
        )

    @classmethod
    def from_formula(cls, formula: str, data: Any, **sampling: Any) -> Self:
        """Build the model from ``"y ~ exog + [endog ~ instruments]"`` and a data frame.

        An intercept is added unless the formula has ``0 +``. Without brackets it is a regression.
        Rows with a missing value in any variable are dropped, and the summary counts them.
        A formula runs Python, so never build one from text that you do not trust.
        """
        frame = as_frame(data)
        require_aligned({"data": data, **sampling})
        if frame.empty:
            raise ValueError(f"data is empty: its shape is {frame.shape}")
        sampling = _resolve(sampling, frame)
        per_row = {key: sampling[key] for key in _PER_ROW if key in sampling}
        given = Sampling.of(np.ones(len(frame), dtype=bool), **per_row)
        parts = build_matrices(formula, frame, given.used, given.counts)
        design = Sampling.of(parts.complete | ~given.used, **sampling)
        system = linear_system(parts.y, parts.D, parts.W, parts.names, parts.instruments, design)
        parts.require_endogeneity(system)
        model = cls.__new__(cls)
        model._adopt(system)
        return model

    def check_region(self, bounds: Bounds | None = None, *, budget: float = 30.0) -> Region:
        """Is any θ within `bounds` strictly feasible? The answer carries an exact certificate.

        Parameters that `bounds` leaves out are unbounded. `budget` is in seconds.
        """
        lower, upper = as_box(bounds, self.system.names)
        return check_region(*self._plain_arrays(), lower, upper, names=self.names, budget=budget)

    def feasible_set(self) -> FeasibleSet:
        """Every strictly feasible θ, exactly, for a model with one parameter."""
        return feasible_set(*self._plain_arrays())

    def _plain_arrays(self) -> tuple[Array, pd.DataFrame, pd.DataFrame]:
        system = self.system
        assert system.iv is not None
        if system.moments is not system.base or len(system.exact.rows):
            raise ValueError(
                "exact regions are for rows of the form W_i (y_i − D_i'θ): not for clustered, "
                "smoothed or adjusted models, nor for rows that have a dummy of their own"
            )
        y, D, W = system.iv
        return y, pd.DataFrame(D, columns=self.names), pd.DataFrame(W, columns=self.moment_names)


class MomentModel(Model):
    """Any moment conditions E U(θ) = 0.

    Parameters
    ----------
    function : ``function(theta, data)`` returns U, of shape (n, m). At a trial θ, overflow, NaN
        or a ValueError makes the search step back. It is called at and beside `start` here, and
        only within the bounds by a fit.
    data : The model keeps a copy, with its numbers in 64 bits, and passes that to `function`. A row
        is dropped and counted if U is NaN there at `start` because of a missing value.
    start : A starting value for θ.
    names : The parameters' names.
    jacobian : ``jacobian(theta, data)`` returns ∂U/∂θ, of shape (n, m, k). It is checked against
        the function. Without it, derivatives are numerical.
    **sampling : See `Model`.
    """

    def __init__(
        self,
        function: Callable[[Array, Any], ArrayLike],
        data: Any,
        start: ArrayLike | Mapping[str, float],
        names: Sequence[str] | None = None,
        *,
        jacobian: Callable[[Array, Any], ArrayLike] | None = None,
        **sampling: Any,
    ) -> None:
        if names is None:
            labelled = isinstance(start, Mapping | pd.Series)
            count = len(start) if labelled else np.size(start)  # type: ignore[arg-type]
            names = list(start.keys()) if labelled else [f"theta{j}" for j in range(count)]  # type: ignore[union-attr]
        names = [names] if isinstance(names, str) else list(map(str, names))
        if not names:
            raise ValueError("start is empty; solve() handles moments with no parameter")
        theta = as_theta(start, names, "start")
        user = UserFunction.of(function, jacobian, data, theta)
        rows = {"data": data, **sampling}
        # A frame that the function builds from arrays is numbered from 0, which says nothing.
        if sampling and user.index is not None and not _is_default(user.index):
            rows["the function's value"] = pd.Series(index=user.index)
        require_aligned(rows, user.shape[0])
        if any(isinstance(sampling.get(key), str) for key in _PER_ROW):
            sampling = _resolve(sampling, as_frame(data))
        self._adopt(function_system(user, theta, names, Sampling.of(user.complete, **sampling)))

    @classmethod
    def mean(
        cls, data: ArrayLike, *, known: Mapping[str, float] | None = None, **sampling: Any
    ) -> Self:
        """The model of the means of the columns of `data`.

        Columns in `known` have those means, which sharpens the estimates of the others; the fit's
        probabilities are then calibration weights. To calibrate on every column, call
        ``MomentModel.mean(data).solve(targets, divergence, normalize=True)``.
        """
        require_aligned({"data": data, **sampling})
        values = np.array(as_matrix(data, "data"))
        columns = column_names(data, values.shape[1], "mean")
        require_finite(values, "data", columns, allow_nan=True)
        user, start, names = mean_function(values, columns, known or {})
        model = cls.__new__(cls)
        model._adopt(function_system(user, start, names, Sampling.of(user.complete, **sampling)))
        return model


def _is_default(index: pd.Index) -> bool:
    return isinstance(index, pd.RangeIndex) and index.equals(pd.RangeIndex(len(index)))


def _resolve(sampling: dict[str, Any], frame: pd.DataFrame) -> dict[str, Any]:
    """Replace the names of columns by the columns."""
    return {
        key: column(frame, value) if key in _PER_ROW and isinstance(value, str) else value
        for key, value in sampling.items()
    }
