"""What each sampling design takes as its default covariance, and compares each statistic with.

A hypothesis enters through its `contrasts`, the rows of its derivative in θ at the estimate.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from gelcvx.arrays import Array
from gelcvx.inference.covariance import classical_root, require_continuous, sandwich_root
from gelcvx.inference.references import (
    USUAL_LEVEL,
    ChiSquared,
    Reference,
    Unavailable,
)
from gelcvx.inner.solve import solve
from gelcvx.outer.estimation import Estimate

KINDS = ("default", "classical", "implied", "robust")
#: A cosine, in natural units, that is within the error of a numerical derivative of 0.
_UNRELATED = 1e-7


class Design:
    """Independent rows: the sandwich for GEL, and χ² for every test that can reject.

    Other designs change the methods whose names start with an underscore.
    """

    #: The name of the covariance that corrects for few clusters or blocks.
    corrected: str | None = None

    def __init__(self, estimate: Estimate) -> None:
        self.estimate, self.system = estimate, estimate.problem.system
        self.estimator = estimate.problem.estimator

    def covariance(self, kind: str) -> tuple[str, Array]:
        """What `kind` stands for here, and a square root of that covariance."""
        if kind not in KINDS and kind != self.corrected:
            raise ValueError(f"covariance must be one of {', '.join(KINDS)}, not {kind!r}")
        if kind in ("implied", "robust") and self.estimator.steps:
            raise ValueError(f"covariance={kind!r} is for GEL, not for {self.estimator.name}")
        if self.system.iv is None:
            require_continuous(self.estimate, self.classical)
        if kind == "classical":
            return kind, self.classical
        if kind == "implied":
            return kind, classical_root(self.estimate, implied=True)
        if kind == "robust":
            if (root := sandwich_root(self.estimate)) is None:
                raise ValueError("T has no second derivative at θ̂, so it has no robust covariance")
            return kind, root
        return self._default_covariance()

    @cached_property
    def classical(self) -> Array:
        return classical_root(self.estimate)

    @cached_property
    def sandwich(self) -> Array | None:
        """None for GMM, and where the first-order conditions fail: on a bound or on a kink."""
        if self.estimator.steps or self.estimate.on_bounds:
            return None
        # With as many moments as parameters λ is 0, and the two matrices are one.
        return sandwich_root(self.estimate) if self.estimate.df else self.classical

    def _default_covariance(self) -> tuple[str, Array]:
        return ("classical", self.classical) if self.sandwich is None else ("robust", self.sandwich)

    def wald(self, contrasts: Array, covariance: str) -> Reference:
        """For a Wald statistic. A large-sample covariance goes with the large-sample χ²."""
        if untestable := self._untestable(contrasts):
            return untestable
        return self._wald(contrasts) if covariance == self.corrected else ChiSquared(len(contrasts))

    def wald_for_each(self, covariance: str) -> list[Reference]:
        """For the Wald statistic of each parameter alone."""
        fixed, axes = self.estimate.problem.constraints.fixed, np.eye(len(self.system.names))
        return [
            ChiSquared(1) if j in fixed else self.wald(axis[None], covariance)
            for j, axis in enumerate(axes)
        ]

    def ratio(self, contrasts: Array) -> Reference:
        """For the rise in T under the hypothesis."""
        if untestable := self._untestable(contrasts):
            return untestable
        if self.estimator.steps:
            return self._ratio_of_gmm(contrasts)
        return self._under_a_null(self._ratio(contrasts), self.estimate.statistic)

    def anderson_rubin(self, contrasts: Array) -> Reference:
        """For the least T under the hypothesis."""
        if untestable := self._untestable(contrasts):
            return untestable
        return self._under_a_null(self._anderson_rubin(contrasts), 0.0)

    def overidentification(self, kind: str) -> Reference:
        return self._if_it_can_reject(self._overidentification(kind), kind)

    def _wald(self, contrasts: Array) -> Reference:
        return ChiSquared(len(contrasts))

    def _ratio(self, contrasts: Array) -> Reference:
        return ChiSquared(len(contrasts))

    def _ratio_of_gmm(self, contrasts: Array) -> Reference:
        return ChiSquared(len(contrasts))

    def _anderson_rubin(self, contrasts: Array) -> Reference:
        return ChiSquared(self.estimate.df + len(contrasts))

    def _overidentification(self, kind: str) -> Reference:
        return ChiSquared(self.estimate.df)

    def _untestable(self, contrasts: Array) -> Reference | None:
        """The coefficient of a dummy for one observation holds that observation's whole error."""
        directions = self.system.exact.single_directions
        if not directions.size:
            return None
        metric = self.estimate.problem.moments.metric(self.estimate.theta)
        lengths = np.linalg.norm(np.linalg.solve(metric, directions), axis=0)
        sizes = np.outer(np.linalg.norm(contrasts @ metric, axis=1), lengths)
        if np.all(np.abs(contrasts @ directions) <= _UNRELATED * sizes):
            return None
        return Unavailable("it rests on a single observation, whose variance is unknown")

    def _under_a_null(self, reference: Reference, spent: float) -> Reference:
        """A restricted T has no ceiling if the null can be infeasible: it is then infinite."""
        always_feasible = (
            self.estimator.divergence.allows_negative_weights or self.system.adjustment
        )
        return self._if_it_can_reject(reference, "LR", spent) if always_feasible else reference

    def _if_it_can_reject(self, reference: Reference, kind: str, spent: float = 0.0) -> Reference:
        """`spent` is the part of the statistic's range that the fit's own T has used up."""
        ceiling = self._ceiling(kind) - spent
        if isinstance(reference, Unavailable) or ceiling == np.inf:
            return reference
        if (critical := reference.critical_value(1 - USUAL_LEVEL)) < ceiling:
            return reference
        return Unavailable(
            f"with {self._units} the statistic cannot exceed {ceiling:.4g}, so it could never "
            f"reach the {USUAL_LEVEL:.0%} critical value of {critical:.4g}"
        )

    def _ceiling(self, kind: str) -> float:
        """The largest value that any data could give: that of a moment which is constant."""
        moments, strength = self.system.unadjusted, self.system.adjustment
        divergence = self.estimator.outer or self.estimator.divergence
        if kind == "LM" and not divergence.allows_negative_weights:
            return np.inf
        n, member = moments.mass.sum(), divergence if kind == "LR" else "CUE"
        if strength is None:
            value = n * (divergence.F_at_zero if kind == "LR" else 0.5)
        else:
            value = solve([1.0, -strength], member, frequency_weights=[n, 1]).value
        return 2 * moments.factor * value

    @property
    def _units(self) -> str:
        return f"{self.system.sampling.observations} observations"
