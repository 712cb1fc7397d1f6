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
from gelcvx.inner.solution import Status
from gelcvx.inner.solve import solve
from gelcvx.model import Model
from gelcvx.outer.constraints import as_theta
from gelcvx.parallel import Key
from gelcvx.results import Fit
from gelcvx.studies.study import OK, Row

DesignFunction = Callable[[np.random.Generator, int], Model]
#: What `Model.fit` accepts, or a function from a model to a fit or to plain estimates.
Recipe = Divergence | str | Callable[[Model], Any]

_NO_FIT = (nan,) * 5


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
            failure = self._failure(f"{type(error).__name__} in the design", error, nan)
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
                theta = as_theta(found, self.names, "the estimator's result")
                numbers = [(estimate, nan, nan, *_NO_FIT) for estimate in theta.tolist()]
        except Exception as error:
            return self._failure(type(error).__name__, error, infeasible)
        return [(*cells, infeasible, OK, "") for cells in numbers]

    def _failure(self, kind: str, error: Exception, infeasible: float) -> list[Row]:
        return [(nan, nan, nan, *_NO_FIT, infeasible, kind, str(error))] * len(self.names)

    def _numbers(self, fit: Fit) -> list[Row]:
        problem = fit.estimate.problem
        if problem.system.names != self.names:
            raise ValueError(f"the fit's parameters are {problem.system.names}, not {self.names}")
        # A Series for each of these would cost a tenth of a small fit.
        errors = standard_errors(fit.estimate, fit.covariance_root)
        has_ratio = problem.estimator.steps != 1
        at_truth = _statistic_at(fit, self.truth) if has_ratio else nan
        ratios = [
            fit.lr_test({name: true}).statistic
            if self.intervals == "lr" and has_ratio and error
            else nan
            for name, true, error in zip(self.names, self.truth, errors, strict=True)
        ]
        shared = fit.statistic, fit.df, fit.pvalue, at_truth, fit.covariance_root.shape[1]
        own = zip(fit.estimate.theta.tolist(), errors.tolist(), ratios, strict=True)
        return [(*cells, *shared) for cells in own]


def draw(design: DesignFunction, rng: np.random.Generator, n: int) -> Model:
    model = design(rng, n)
    if not isinstance(model, Model):
        raise TypeError(f"design must return an IVModel or MomentModel, not {type(model).__name__}")
    return model


def _infeasible(model: Model, truth: Array) -> float:
    """1 if the origin is not inside the hull at the truth, else 0."""
    system = model.system
    status = solve(system.U(truth), EL, frequency_weights=system.frequency_weights).status
    return float(status in (Status.OUTSIDE_HULL, Status.ON_BOUNDARY))


def _statistic_at(fit: Fit, theta: Array) -> float:
    """The fit's own criterion at θ, on the scale of T; inf where it is infeasible."""
    problem = fit.estimate.problem
    with np.errstate(all="ignore"):
        point = problem.criterion.scout.at(problem.moments.point(theta))
    return inf if point is None else float(2 * problem.moments.factor * point.value)
