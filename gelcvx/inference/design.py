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
    ScaledF,
    Unavailable,
    stricter,
)
from gelcvx.inner.shorthands import solve
from gelcvx.moments.linear import LinearMoments
from gelcvx.moments.small_groups import SmallGroup, small_groups
from gelcvx.outer.estimation import Estimate

KINDS = ("default", "classical", "implied", "robust")
#: A cosine, in natural units, that is within the error of a numerical derivative of 0.
_UNRELATED = 1e-7
#: From this many independent observations on, χ² serves a group's own coefficient well enough.
ORDINARY_GROUP = 10
#: With fewer independent rows than this, a true null often lies beyond all of them.
HANDFUL = 5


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
        if kind in ("implied", "robust") and not self.estimator.reweights:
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
        if not self.estimator.reweights or self.estimate.on_bounds:
            return None
        # With as many moments as parameters λ is 0, and the two matrices are one.
        return sandwich_root(self.estimate) if self.estimate.df else self.classical

    def _default_covariance(self) -> tuple[str, Array]:
        return ("classical", self.classical) if self.sandwich is None else ("robust", self.sandwich)

    def wald(self, contrasts: Array, covariance: str) -> Reference:
        """For a Wald statistic. A large-sample covariance goes with the large-sample χ²."""
        corrected = covariance == self.corrected
        usual = self._wald(contrasts) if corrected else ChiSquared(len(contrasts))
        return self._allowing_for_small_groups(usual, contrasts, fewest=2)

    def wald_for_each(self, covariance: str) -> list[Reference]:
        """For the Wald statistic of each parameter alone."""
        fixed, axes = self.estimate.problem.constraints.fixed, np.eye(len(self.system.names))
        return [
            ChiSquared(1) if j in fixed else self.wald(axis[None], covariance)
            for j, axis in enumerate(axes)
        ]

    def ratio(self, contrasts: Array) -> Reference:
        """For the rise in T under the hypothesis."""
        if not self.estimator.reweights:
            return self._allowing_for_small_groups(self._ratio_of_gmm(contrasts), contrasts, 2)
        usual = self._allowing_for_small_groups(self._ratio(contrasts), contrasts, HANDFUL)
        return self._under_a_null(usual, self.estimate.statistic)

    def anderson_rubin(self, contrasts: Array) -> Reference:
        """For the least T under the hypothesis."""
        usual = self._anderson_rubin(contrasts)
        return self._under_a_null(self._allowing_for_small_groups(usual, contrasts, HANDFUL), 0.0)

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

    def untestable(self, contrasts: Array) -> Reference | None:
        """The coefficient of a dummy for one observation holds that observation's whole error."""
        if self._observations_behind(contrasts) > 1:
            return None
        return Unavailable("it rests on a single observation, whose variance is unknown")

    def _allowing_for_small_groups(
        self, usual: Reference, contrasts: Array, fewest: int
    ) -> Reference:
        """A mean of c observations over its uncorrected error is t(c − 1)·√(c/(c − 1)).

        With fewer than `fewest` independent observations, the test has no valid reference.
        """
        if not self._small_groups:
            return usual
        if untestable := self.untestable(contrasts):
            return untestable
        count = self._observations_behind(contrasts) * self.system.unadjusted.factor
        if count == np.inf:
            return usual
        if count < fewest:
            advice = "; use the Wald test" if count >= 2 else ""
            return Unavailable(
                f"it rests on the equivalent of {count:.2g} independent observations{advice}"
            )
        few = ScaledF(len(contrasts), count - 1, len(contrasts) * count / (count - 1))
        return stricter(usual, few)

    @property
    def _smallest_ordinary_group(self) -> float:
        return ORDINARY_GROUP

    @cached_property
    def _small_groups(self) -> list[SmallGroup]:
        system = self.system
        if system.iv is None:
            return []
        assert isinstance(system.base, LinearMoments)
        most = self._smallest_ordinary_group
        return small_groups(system.base, system.iv[1], system.sampling.weights, most)

    def _observations_behind(self, contrasts: Array) -> float:
        """The size of the smallest group on whose own direction the hypothesis bears, or inf."""
        if not self._small_groups:
            return np.inf
        metric = self.estimate.problem.moments.metric(self.estimate.theta)
        sizes, counts = np.linalg.norm(contrasts @ metric, axis=1), [np.inf]
        for direction, observations in self._small_groups:
            length = np.linalg.norm(np.linalg.solve(metric, direction))
            if np.any(np.abs(contrasts @ direction) > _UNRELATED * sizes * length):
                counts.append(observations)
        return min(counts)

    def _under_a_null(self, reference: Reference, spent: float) -> Reference:
        """A restricted T has no ceiling if the null can be infeasible: it is then infinite."""
        if self._always_feasible:
            return self._if_it_can_reject(reference, "LR", spent)
        return reference

    @property
    def _always_feasible(self) -> bool:
        return self.estimator.divergence.allows_negative_weights or bool(self.system.adjustment)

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
        divergence = self.estimator.measure
        if self.estimator.options and kind != "J":  # with Σ ω = n, no weights meet such a moment
            return np.inf
        if kind == "LM" and not divergence.allows_negative_weights:
            return np.inf
        n, member = moments.observations, divergence if kind == "LR" else "CUE"
        if strength is None:
            value = n * (divergence.F_at_zero if kind == "LR" else 0.5)
        else:
            value = solve([1.0, -strength], member, frequency_weights=[n, 1]).value
        return 2 * moments.factor * value

    @property
    def _units(self) -> str:
        return f"{self.system.sampling.observations} observations"
