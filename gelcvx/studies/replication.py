"""One replication: draw a sample, run every estimator on it, and record what happened."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import inf, nan
from typing import Any

import numpy as np

from gelcvx.arrays import Array
from gelcvx.divergences.divergence import Divergence
from gelcvx.divergences.family import EL
from gelcvx.inference.covariance import standard_errors
from gelcvx.inner.shorthands import solve
from gelcvx.inner.solution import Status
from gelcvx.models.base import Model
from gelcvx.outer.errors import InfeasibleError
from gelcvx.outer.estimators import as_estimator
from gelcvx.outer.parameters import as_theta
from gelcvx.parallel import Key
from gelcvx.point_estimate import PointEstimate
from gelcvx.results import Fit
from gelcvx.studies.study import NUMBERS, OK, Row

DesignFunction = Callable[[np.random.Generator, int], Model]
#: What `Model.fit` accepts, or a function from a model to a fit or to plain estimates.
Recipe = Divergence | str | Callable[[Model], Any]


@dataclass(frozen=True, eq=False)
class Replication:
    """The task that workers run. Its rows follow `study.COLUMNS`."""

    design: DesignFunction
    estimators: Mapping[str, Recipe]
    fit_options: Mapping[str, Any]
    names: tuple[str, ...]
    truth: Array
    intervals: str

    def __call__(self, rng: np.random.Generator, key: Key) -> list[Row]:
        try:
            model = draw(self.design, rng, key[0])
            if model.system.names != self.names:
                raise ValueError(f"the parameters are {model.system.names}, not {self.names}")
            infeasible = _infeasible(model, self.truth)
        except Exception as error:
            failure = self._failure(f"{type(error).__name__} in the design", error, {})
            outcomes = [failure] * len(self.estimators)
        else:
            outcomes = [self._outcome(model, r, infeasible) for r in self.estimators.values()]
        return [
            (*key, label, name, *cells)
            for label, outcome in zip(self.estimators, outcomes, strict=True)
            for name, cells in zip(self.names, outcome, strict=True)
        ]

    def _outcome(self, model: Model, recipe: Recipe, infeasible: float) -> list[Row]:
        try:
            found = recipe(model) if callable(recipe) else model.fit(recipe, **self.fit_options)
            if isinstance(found, Fit):
                numbers = self._numbers(found)
            else:
                found = found.params if isinstance(found, PointEstimate) else found
                theta = as_theta(found, self.names, "the estimator's result")
                numbers = [{"estimate": estimate} for estimate in theta.tolist()]
        except Exception as error:
            # The LR test rejects an infeasible truth, whether or not some other θ is feasible.
            rejected = self._truth_is_infeasible(model, recipe, error, infeasible)
            known = {"infeasible": infeasible, "truth_pvalue": 0.0 if rejected else nan}
            return self._failure(type(error).__name__, error, known)
        return [_row(cells | {"infeasible": infeasible}, OK, "") for cells in numbers]

    def _truth_is_infeasible(
        self, model: Model, recipe: Recipe, error: Exception, for_el: float
    ) -> bool:
        """For this estimator. Of a function, only its error can tell what it tried to fit."""
        if callable(recipe):
            return isinstance(error, InfeasibleError) and bool(for_el)
        return bool(_infeasible(model, self.truth, as_estimator(recipe).divergence))

    def _failure(self, kind: str, error: Exception, known: Mapping[str, float]) -> list[Row]:
        return [_row(known, kind, str(error))] * len(self.names)

    def _numbers(self, fit: Fit) -> list[dict[str, float]]:
        problem = fit.estimate.problem
        if problem.system.names != self.names:
            raise ValueError(f"the fit's parameters are {problem.system.names}, not {self.names}")
        steps, has_ratio = fit.estimate.steps, problem.estimator.is_efficient
        shared = {"statistic": fit.statistic, "df": fit.df, "pvalue": fit.pvalue}
        shared["free"] = steps.shape[1]
        if has_ratio:
            shared["truth_statistic"] = at_truth = _statistic_at(fit, self.truth)
            if steps.size:
                # The true θ fixes every direction that the fit leaves free.
                reference = fit.design.ratio(steps.T)
                rise = max(at_truth - fit.statistic, 0.0)
                shared["truth_pvalue"] = 0.0 if rise == inf else reference.pvalue(rise)
        # A Series for each of these would cost a tenth of a small fit.
        errors = standard_errors(fit.estimate, fit.covariance_root).tolist()
        references, rows = fit.design.wald_for_each(fit.covariance_kind), []
        for j, estimate in enumerate(fit.estimate.theta.tolist()):
            miss, error = estimate - float(self.truth[j]), errors[j]
            own = {"estimate": estimate, "std_error": error}
            own["wald_pvalue"] = references[j].pvalue((miss / error) ** 2) if error else miss == 0
            if self.intervals == "lr" and has_ratio and error:
                test = fit.lr_test({self.names[j]: self.truth[j]})
                own |= {"lr_statistic": test.statistic, "lr_pvalue": test.pvalue}
            rows.append(shared | own)
        return rows


def _row(numbers: Mapping[str, float], status: str, message: str) -> Row:
    return (*(float(numbers.get(name, nan)) for name in NUMBERS), status, message)


def draw(design: DesignFunction, rng: np.random.Generator, n: int) -> Model:
    model = design(rng, n)
    if not isinstance(model, Model):
        raise TypeError(f"design must return an IVModel or MomentModel, not {type(model).__name__}")
    return model


def _infeasible(model: Model, truth: Array, divergence: Divergence = EL) -> float:
    """1 if no weights inside the divergence's domain meet the moments at the truth, else 0."""
    system = model.system
    status = solve(system.U(truth), divergence, frequency_weights=system.frequency_weights).status
    return float(status in (Status.OUTSIDE_HULL, Status.ON_BOUNDARY))


def _statistic_at(fit: Fit, theta: Array) -> float:
    """The fit's own criterion at θ, on the scale of T; inf where it is infeasible."""
    problem = fit.estimate.problem
    if len(problem.system.exact.rows) and problem.estimator.is_profile:
        # The criterion leaves out rows with a dummy of their own, which the truth does not fit.
        found = problem.estimator.inner_problem(problem.system, theta).solve()
        return 2 * problem.moments.factor * found.value if found.status == "optimal" else inf
    with np.errstate(all="ignore"):
        point = problem.criterion.scout.at(problem.moments.point(theta))
    return inf if point is None else float(2 * problem.moments.factor * point.value)
