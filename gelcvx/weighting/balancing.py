"""Balance the covariates of treated rows and controls."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np

from gelcvx.arrays import Array
from gelcvx.divergences.divergence import Divergence
from gelcvx.divergences.family import as_divergence
from gelcvx.inner.matrices import Dense
from gelcvx.moments.formula import every_level
from gelcvx.weighting.bounds import read_bounds
from gelcvx.weighting.data import Data
from gelcvx.weighting.design import Design
from gelcvx.weighting.diagnostics import standard_deviations
from gelcvx.weighting.effects import Arm, Balance, ReweightedArm
from gelcvx.weighting.households import Individuals
from gelcvx.weighting.request import Request
from gelcvx.weighting.reweighting import reweight
from gelcvx.weighting.targets import Targets

#: For each estimand, the groups that make up the population of the effect.
_POPULATIONS = {"ATT": ("treated",), "ATC": ("control",), "ATE": ("treated", "control")}
_LEVEL = re.compile(r"\[[^\]]*\]")


def balance(
    frame: Any,
    formula: str,
    *,
    estimand: str = "ATT",
    divergence: Divergence | str = "ET",
    base_weights: Any = None,
    bounds: tuple[Any, Any] | None = None,
    tolerance: Any = None,
    clusters: Any = None,
) -> Balance:
    """Weights under which the treated and the controls have the same means of the covariates.

    Parameters
    ----------
    frame : A pandas, Polars or Arrow data frame. No row is dropped.
    formula : ``"treat ~ age + C(race) + I(age**2)"``, where the treatment is 0 or 1. A formula
        runs Python, so never build one from text that you do not trust.
    estimand : "ATT" weights the controls to the treated, and "ATC" the reverse. "ATE" weights
        each group to the whole sample.
    divergence : "ET" is entropy balancing, and "CUE" gives the weights of least variance.
    base_weights : Sampling weights, as a column or a vector.
    bounds : (lower, upper) for a row's share of its group's weight, over its share at the start.
    tolerance : How far apart the two groups' means may stay. A mapping is in each column's units.
        One number is in standard deviations: of the treated for the ATT, of the controls for the
        ATC, and pooled for the ATE.
    clusters : Groups of rows that are not independent, for the standard error.

    Raises
    ------
    NoWeightsError : An `InfeasibleError` with a certificate, an explanation and a repair.
    """
    if not isinstance(estimand, str) or (estimand := estimand.upper()) not in _POPULATIONS:
        raise ValueError(f"estimand must be 'ATT', 'ATC' or 'ATE', not {estimand!r}")
    data, member = Data(frame), as_divergence(divergence)
    base, (lower, upper) = data.base_weights(base_weights), read_bounds(data, bounds)
    design = None if clusters is None else Design.of(data, Individuals(), clusters, None, None)
    treatment, X, names = _read(formula, data)
    groups = {"treated": base * treatment, "control": base * (1 - treatment)}
    for name, weights in groups.items():
        if (count := np.count_nonzero(weights)) < 2:
            raise ValueError(f"each group needs two rows with weight, but the {name} has {count}")
    parts = _POPULATIONS[estimand]
    population = np.sum([groups[name] for name in parts], axis=0)
    spread = np.sqrt(np.mean([standard_deviations(X, groups[name]) ** 2 for name in parts], axis=0))
    targets = _means_as_targets(X, names, population).with_tolerance(tolerance, spread)
    # Two groups that are each within half the tolerance of one mean are within it of each other.
    targets = replace(targets, tolerance=targets.tolerance / len(parts))
    arms = {name: Arm(weights / weights.sum()) for name, weights in groups.items()}
    requests = {
        name: Request(targets, member, arm.shares, lower, upper, data.index)
        for name, arm in arms.items()
        if parts != (name,)
    }
    whom = "the whole sample" if len(parts) > 1 else f"the {parts[0]} group"
    for name, request in requests.items():
        others = [other for other in requests.values() if other is not request]
        found = reweight(request, f"No weights give the {name} group the means of {whom}.", others)
        arms[name] = ReweightedArm(found.weights, found, population / population.sum())
    return Balance(
        estimand=estimand,
        _data=data,
        _base=base,
        _groups=groups,
        _arms=arms,
        _size=float(population.sum()),
        _targets=targets,
        _spread=np.where(spread > 0, spread, standard_deviations(X, base)),
        _design=design,
    )


def _read(formula: str, data: Data) -> tuple[Array, Dense, tuple[str, ...]]:
    """The treatment, and the covariates after a constant."""
    parts = every_level(formula, data.whole())
    if (other := ~np.isin(parts.y, (0, 1))).any():
        raise ValueError(
            f"the treatment must be 0 or 1, but row {other.argmax()} has {parts.y[other][0]:g}. "
            "A comparison will do, as in 'I(arm == 2) ~ age'"
        )
    if parts.names[0] != "Intercept":
        raise ValueError("each group's weights always have a fixed sum, so leave out 0 + and - 1")
    return parts.y, Dense(np.asfortranarray(parts.D)), parts.names


def _means_as_targets(X: Dense, names: tuple[str, ...], population: Array) -> Targets:
    """Rounding must not take a mean out of its column's range, as it could for a constant."""
    cells = X.values[population > 0]
    means = np.clip(X.adjoint(population) / population.sum(), cells.min(axis=0), cells.max(axis=0))
    variables = (None, *(_LEVEL.sub("", name) for name in names[1:]))
    m = len(names)
    return Targets(
        matrix=X,
        names=names,
        variables=variables,
        values=means,
        units=np.ones(m),
        tolerance=np.zeros(m),
        is_a_mean=np.ones(m, dtype=bool),
        has_a_constant=True,
    )
