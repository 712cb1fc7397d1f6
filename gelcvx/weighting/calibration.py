"""Calibrate a survey's weights to known totals or means."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from gelcvx.arrays import require_positive
from gelcvx.divergences.divergence import Divergence
from gelcvx.divergences.family import as_divergence
from gelcvx.weighting.bounds import read_bounds, within
from gelcvx.weighting.data import Data
from gelcvx.weighting.design import Design
from gelcvx.weighting.households import Households, Individuals
from gelcvx.weighting.margins import Variable, as_targets, margin_sums, read_variables
from gelcvx.weighting.request import Request
from gelcvx.weighting.reweighting import NO_WEIGHTS, reweight
from gelcvx.weighting.schemes import Debiased, Ratios
from gelcvx.weighting.survey import Calibration
from gelcvx.weighting.targets import Targets


def calibrate(
    frame: Any,
    totals: Any = None,
    *,
    means: Any = None,
    population: float | None = None,
    divergence: Divergence | str = "ET",
    base_weights: Any = None,
    bounds: tuple[Any, Any] | None = None,
    tolerance: Any = None,
    households: Any = None,
    debias: Any = None,
    clusters: Any = None,
    strata: Any = None,
    fpc: Any = None,
) -> Calibration:
    """The weights nearest to the base weights that reproduce what is known of a population.

    An option with an entry for each row is the name of a column, or a vector.

    Parameters
    ----------
    frame : A pandas, Polars or Arrow data frame. No row is dropped.
    totals, means : Map a numeric column to its target, and a categorical one to a target for
        each level: a count, or a share. A level whose target is None is left free. A crossed
        margin has a key such as ``("sex", "age")``.
    population : What the weights sum to. By default that is the sum of any margin of totals, or
        with means alone the sum of the base weights.
    divergence : "ET" is raking, "CUE" is the linear method, and `bounded_logit` is the logit one.
    base_weights : The design weights d, which are 1 by default. A row with 0 keeps it.
    bounds : (lower, upper) for the final weight over the base weight. Either may be None.
    tolerance : How far a target may be missed. One number is a share of each target. A mapping,
        by variable or by a name such as "region=West", is in the target's own units.
    households : The members of a household get the same weight.
    debias : For Kwon, Kim and Qiu's debiased calibration, the base weights of the whole
        population: a vector, or a dict from each weight to the number of units that have it.
    clusters, strata, fpc : The design, for standard errors. `fpc` is the number of clusters in
        the row's stratum of the population, or the fraction of them that was sampled.

    Raises
    ------
    NoWeightsError : An `InfeasibleError` with a certificate, an explanation and a repair.
    """
    data, member = Data(frame), as_divergence(divergence)
    base = data.base_weights(base_weights)
    scheme = Ratios(base, member) if debias is None else Debiased.of(base, member, debias)
    rows = Individuals()
    if households is not None:
        rows = Households(data.groups(households, "households"))
        rows.shared(base, "base weights")
    design = Design.of(data, rows, clusters, strata, fpc)
    if not (variables := read_variables(data, totals, means)):
        raise ValueError("give totals or means to calibrate to")
    sizes = _population(variables, population, scheme)
    has_estimated_size = not sizes and any(variable.is_a_mean for variable in variables)
    targets, notes = _targets(
        variables + scheme.variables, (base.sum(),) if has_estimated_size else sizes
    )
    targets = targets.with_tolerance(tolerance, np.abs(targets.values))
    lower, upper = read_bounds(data, bounds)
    request = Request(
        targets=replace(targets, matrix=rows.matrix(targets.matrix)),
        divergence=member,
        prior=rows.sums(scheme.prior),
        lower=rows.tightest(scheme.on_omega(lower), -1) if len(lower) else lower,
        upper=rows.tightest(scheme.on_omega(upper), 1) if len(upper) else upper,
        index=data.index if rows.groups is None else rows.groups.labels,
        has_ratios=scheme.has_ratios,
    )
    unweighted = len(base) - np.count_nonzero(base)
    left_out = (
        f" The {unweighted:,} rows with a base weight of 0 are left out." if unweighted else ""
    )
    found = reweight(request, NO_WEIGHTS + left_out)
    return Calibration(
        _data=data,
        _rows=rows,
        _scheme=scheme,
        _design=design,
        _targets=targets,
        _found=found,
        _weights=within(scheme.prior * rows.of_members(found.omega), base, lower, upper),
        _has_estimated_size=has_estimated_size,
        notes=(*notes, *found.notes),
    )


def _population(variables: list[Variable], given: Any, scheme: Ratios) -> tuple[float, ...]:
    """The size of the population: none, one number, or the two ends of what the margins say."""
    if given is not None:
        require_positive(given, "population")
        if scheme.size not in (None, given):
            raise ValueError(f"population is {given:.10g}, but debias has {scheme.size:.10g} units")
        return (float(given),)
    sizes = margin_sums(variables) if scheme.size is None else (scheme.size,)
    if 0 in sizes:
        raise ValueError("the totals of a margin are all 0")
    if not sizes and len({variable.is_a_mean for variable in variables}) > 1:
        raise ValueError("means beside totals need the size of the population: give population")
    return sizes


def _targets(variables: list[Variable], sizes: tuple[float, ...]) -> tuple[Targets, list[str]]:
    """Margins that disagree can be met within a tolerance, by weights whose sum is among theirs."""
    if len(sizes) < 2:
        return as_targets(variables, sizes[0] if sizes else None)
    targets, notes = as_targets(variables, middle := sum(sizes) / 2)
    disagree = "The margins sum to between {:.10g} and {:.10g}".format(*sizes)
    if targets.is_a_mean.any():  # a mean is a total over one size
        return targets, [*notes, f"{disagree}, and the weights to {middle:.10g}."]
    tolerance = np.r_[sizes[1] - middle, targets.tolerance[1:]]
    return replace(targets, tolerance=tolerance), [*notes, f"{disagree}, and so do the weights."]
