"""A model's moments in both forms: as the user wrote them, and as the search works on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from gelcvx.arrays import Array, Index, require_positive
from gelcvx.divergences.divergence import Divergence
from gelcvx.inner.problem import Problem
from gelcvx.inner.rows import Rows
from gelcvx.inner.solution import Observations
from gelcvx.moments.base import Moments, times
from gelcvx.moments.exact_rows import ExactRows, can_be_fitted, lone_rows, tied_rows
from gelcvx.moments.function import FunctionMoments
from gelcvx.moments.linear import LinearMoments
from gelcvx.moments.mixed import Adjusted, Mixed
from gelcvx.moments.sampling import Sampling
from gelcvx.moments.user import UserFunction
from gelcvx.numerics.kernels import copy_transposed
from gelcvx.numerics.whitening import find_basis


@dataclass(frozen=True, eq=False)
class System:
    """Everything about a model that does not depend on the estimator.

    Attributes
    ----------
    raw : θ ↦ U on the rows that are used, before any clustering, smoothing or adjustment.
    base, moments : The working form, before and after those.
    dropped : The names of redundant moments.
    exact : The rows that a dummy of their own fits exactly. The working form leaves them out.
    iv : (y, D, W) for linear IV.
    inherited : What the rows stand for, if they are those of another system.
    """

    names: tuple[str, ...]
    moment_names: tuple[str, ...]
    raw: Callable[[Array], Array]
    base: Moments
    sampling: Sampling
    dropped: tuple[str, ...]
    exact: ExactRows
    start: Array | None = None
    iv: tuple[Array, Array, Array] | None = None
    adjustment: float | None = None
    inherited: Observations | None = None
    moments: Moments = field(init=False)

    def __post_init__(self) -> None:
        for kind, names in (("parameter", self.names), ("moment", self.moment_names)):
            if repeated := sorted({name for name in names if names.count(name) > 1}):
                raise ValueError(f"{kind} names must differ, but {repeated[0]!r} is repeated")
        moments = self.sampling.wrap(self.base, weighted=self.iv is not None)
        if self.adjustment is not None:
            moments = Adjusted(moments, self.adjustment)
        object.__setattr__(self, "moments", moments)

    @property
    def unadjusted(self) -> Moments:
        return self.moments.base if isinstance(self.moments, Adjusted) else self.moments

    def mix(self, AT: Array, *, adjusted: bool = True) -> Array:
        """Cluster, smooth and adjust the rows of the data, which run along the last axis."""
        mixers, moments = [], self.moments if adjusted else self.unadjusted
        while isinstance(moments, Mixed):
            mixers.append(moments.mixer)
            moments = moments.base
        for mixer in reversed(mixers):
            AT = mixer.apply(AT)
        return AT

    def U(self, theta: Array) -> Array:
        """The matrix that the inner problem sees at θ, in the user's own columns."""
        return self.mix(self.raw(theta).T).T

    def frame(self, theta: Array) -> pd.DataFrame:
        return pd.DataFrame(self.U(theta), columns=list(self.moment_names), copy=False)

    @cached_property
    def observations(self) -> Observations:
        return self.inherited or self.sampling.of_the_rows(self.adjustment is not None)

    @property
    def frequency_weights(self) -> Array | None:
        return self.moments.counts if len(self.moments.counts) else None

    def problem(
        self, theta: Array, divergence: Divergence | str, weight_bounds: Any = None, **options: Any
    ) -> Problem:
        """The inner problem at θ. Base weights are multiplied by any frequency weights."""
        if weight_bounds is not None:
            if options.get("bounds") is not None:
                raise ValueError("bounds and weight_bounds are the same option here; give one")
            options["bounds"] = weight_bounds
        if (counts := self.frequency_weights) is not None:
            base = Rows.of(len(counts), options.get("base_weights"), None, (0, np.inf)).base
            options["base_weights"] = base * counts
        U = self.frame(theta)
        if self.observations.index is not None:
            U.index = self.observations.index
        problem = Problem(U, divergence, **options)
        problem.observations = self.observations
        return problem

    def as_function(self, start: Array) -> System:
        """The same U, as any function of θ with a row for each independent unit."""
        function = UserFunction.of(partial(_frame_of, self), None, None, start)
        used = np.ones(function.shape[0], dtype=bool)
        rows = Sampling.of(used, frequency_weights=self.frequency_weights)
        system = function_system(function, start, self.names, rows)
        return replace(system, inherited=self.observations)

    def adjusted(self, strength: float | None) -> System:
        if self.adjustment is not None:
            raise ValueError("this model is adjusted already")
        if strength is None:
            strength = max(1.0, np.log(self.moments.observations) / 2)
        require_positive(strength, "strength")
        return replace(self, adjustment=float(strength))

    def require_unchanged(self) -> None:
        """A function may read data that the model could not copy, and those may have changed."""
        if isinstance(self.base, FunctionMoments):
            self.base.require_unchanged()

    def within(self, lower: Array, upper: Array, start: Array | None) -> System:
        """The model for one fit, whose function is never called beyond these bounds."""
        if not isinstance(self.base, FunctionMoments):
            return self
        assert self.start is not None
        start = np.clip(self.start if start is None else start, lower, upper)
        base = self.base.within(lower, upper, start)
        return replace(self, base=base, raw=base.function, start=start)

    def for_second_derivatives(self) -> System:
        """The model whose numerical derivatives, if it has any, are tuned for a Hessian."""
        if not isinstance(self.base, FunctionMoments) or self.base.function.linear:
            return self
        return replace(self, base=self.base.for_second_derivatives())

    def require_enough_rows(self) -> None:
        """Refuse moments that single rows settle: their variance cannot be estimated."""
        if self.iv is None:
            _require_order(self.base.m, len(self.names), self.dropped)
        moments = self.unadjusted  # the extra row adds no information
        unit = "cluster" if self.sampling.labels is not None else "row"
        if moments.observations <= moments.m:
            raise ValueError(
                f"there are {moments.m} independent moments but only {moments.n} {unit}s; "
                f"a fit needs more {unit}s than moments"
            )
        if self.sampling.labels is not None and self.iv is not None:
            self._require_no_lone_cluster()

    def _require_no_lone_cluster(self) -> None:
        rows = self.raw(self.moments.theta(np.cos(np.arange(1.0, self.moments.k + 2))))
        rows[self.exact.rows] = 0.0
        U = self.mix(rows.T, adjusted=False).T
        if len(lone := lone_rows(U, find_basis(U))):
            raise ValueError(
                f"{_alone_in(U, lone[0], self.moment_names)} is non-zero in one cluster only, so "
                "its variance cannot be estimated. If these are cluster fixed effects, subtract "
                "the cluster means from the variables instead."
            )


def _frame_of(system: System, theta: Array, data: None) -> pd.DataFrame:
    return system.frame(theta)


def _alone_in(W: Array, row: int, names: Sequence[str]) -> str:
    """The column that is non-zero in this row only."""
    alone = np.flatnonzero((W[row] != 0) & (np.count_nonzero(W, axis=0) == 1))
    return names[alone[0]] if len(alone) else "a combination of the instruments"


def _require_order(rank: int, k: int, dropped: Sequence[str]) -> None:
    if rank < k:
        note = f" (redundant: {', '.join(dropped)})" if dropped else ""
        raise ValueError(f"{k} parameters need {k} independent moments, but there are {rank}{note}")


def _residual_products(
    y: Array, D: Array, W: Array, weights: Array, exact: ExactRows, theta: Array
) -> Array:
    return (W.T * times(exact.residuals(y, D, theta), weights)).T


def linear_system(
    y: Array,
    D: Array,
    W: Array,
    names: Sequence[str],
    instruments: Sequence[str],
    sampling: Sampling,
) -> System:
    """Linear IV. The arrays are copied, so later changes to them do not reach the model."""
    rows = slice(None) if sampling.used.all() else sampling.used
    y, D, W = y[rows], D[rows], W[rows]
    ZT = np.empty((D.shape[1] + 1, len(y)))
    ZT[-1] = y
    copy_transposed(D, ZT[:-1])
    Z, W = ZT.T, copy_transposed(W, np.empty(W.shape[::-1])).T
    basis = find_basis(W)
    dropped = tuple(instruments[j] for j in basis.redundant)
    if sampling.observations <= len(basis.kept) or len(Z) <= len(names):
        raise ValueError(
            f"there are {len(Z)} rows for {W.shape[1]} instruments and {len(names)} parameters; "
            "a fit needs more rows than either"
        )
    _require_order(len(basis.kept), len(names), dropped)
    if len(lone := lone_rows(W, basis)):
        _require_own_regressors(lone, Z[:, :-1], W, instruments, sampling)
    base = LinearMoments(Z, W, basis, names, sampling.counts, sampling.weights)
    y, D, exact = Z[:, -1], Z[:, :-1], ExactRows.none(len(names))
    two_stage = base.projective.to_b[-1] / (base.projective.correlations**2 + 1e-30)
    tied = tied_rows(base, two_stage)
    # Beside one huge outlier every other residual looks like 0, so that is confirmed.
    if len(tied) and not can_be_fitted(Z[tied]):
        tied = tied[:0]
    if len(tied) or len(lone):
        exact = ExactRows.of(np.union1d(tied, lone), Z, W, base.mass)
        others = W.copy(order="F")
        others[exact.rows] = 0.0
        rest = find_basis(others)
        _require_own_dummies(exact, len(basis.kept), len(rest.kept), sampling)
        base = LinearMoments(Z, others, rest, names, sampling.counts, sampling.weights)
    raw = partial(_residual_products, y, D, W, sampling.weights, exact)
    return System(
        tuple(names), tuple(instruments), raw, base, sampling, dropped, exact, iv=(y, D, W)
    )


def _require_own_dummies(
    exact: ExactRows, rank: int, rank_without: int, sampling: Sampling
) -> None:
    """The exact rows must take as many moments and as many parameters with them as they fix."""
    if rank_without and rank - rank_without == exact.directions.shape[1] == len(exact.pinned):
        return
    raise ValueError(
        f"{len(exact.rows)} rows, from row {sampling.given_row(exact.rows[0])}, are fitted "
        "exactly, and some instruments are non-zero only there, so their moments have no "
        "variance: drop those rows and their dummies"
    )


def _require_own_regressors(
    lone: Index, D: Array, W: Array, instruments: Sequence[str], sampling: Sampling
) -> None:
    if len(rows := np.setdiff1d(lone, lone_rows(D, find_basis(D)))):
        raise ValueError(
            f"{_alone_in(W, rows[0], instruments)} is non-zero only in row "
            f"{sampling.given_row(rows[0])}, so the variance of its moment cannot be estimated: "
            "drop that instrument, or make it a regressor too"
        )


def function_system(
    function: UserFunction,
    start: Array,
    names: Sequence[str],
    sampling: Sampling,
    *,
    may_be_singular: bool = False,
) -> System:
    """A model that `may_be_singular` can be solved at any θ, and is refused only by a fit."""
    function = function.on(sampling.used)
    base = FunctionMoments(function, start, sampling.counts)
    dropped = tuple(function.columns[j] for j in base.basis.redundant)
    if not may_be_singular:
        _require_order(base.m, len(start), dropped)
    base.check_jacobian(start, names)
    exact = ExactRows.none(len(start))
    return System(tuple(names), function.columns, function, base, sampling, dropped, exact, start)
