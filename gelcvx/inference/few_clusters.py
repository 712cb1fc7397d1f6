"""Standard errors and tests that hold their level with few clusters, or few blocks of a series."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from gelcvx.arrays import Array, Index
from gelcvx.inference.design import HANDFUL, ORDINARY_GROUP, Design
from gelcvx.inference.jackknife import Jackknife, at_least
from gelcvx.inference.references import (
    USUAL_LEVEL,
    Multiple,
    Reference,
    ScaledF,
    Simulated,
    Unavailable,
    stricter,
)
from gelcvx.inference.sign_flips import (
    NEGLIGIBLE_LEVERAGE,
    SignFlips,
    mean_leverage,
    random_signs,
    unmoved,
)
from gelcvx.inference.statistics import overidentification
from gelcvx.moments.base import Local
from gelcvx.moments.mixed import Mixed
from gelcvx.numerics.rank import null_space
from gelcvx.outer.estimation import SLACK, Estimate

#: A null this many standard errors from θ̂ is just about rejected.
_EDGE = 2.0


def design_of(estimate: Estimate) -> Design:
    sampling = estimate.problem.system.sampling
    if sampling.labels is not None:
        return Clustered(estimate)
    return Smoothed(estimate) if sampling.bandwidth else Design(estimate)


class Clustered(Design):
    """Clusters: the jackknife with t or F for Wald tests, and sign flips for the others.

    Both tend to the large-sample answers as the clusters grow many and even.
    """

    corrected = "jackknife"

    @property
    def count(self) -> float:
        """The number of independent rows."""
        return self.system.unadjusted.n

    @property
    def _units(self) -> str:
        return f"{self.count:.0f} clusters"

    @property
    def _smallest_ordinary_group(self) -> float:
        return 2  # the clusters' own shares take care of any larger group

    @cached_property
    def _jackknife(self) -> Jackknife:
        return Jackknife.of(self.estimate, self.classical)

    def _inflation(self) -> Array:
        """The corrected covariance's root, in coordinates in which the classical one is I."""
        return self._jackknife.root

    @cached_property
    def _root(self) -> Array:
        """The corrected covariance, raised to the sandwich where weak moments make that larger."""
        inflation = self._inflation()
        if self.sandwich is None or not inflation.size:
            return inflation
        return at_least(inflation, self._coordinates(self.sandwich))

    def _coordinates(self, steps: Array) -> Array:
        """Steps in θ as combinations of the columns of the classical root."""
        metric = self.estimate.problem.moments.metric(self.estimate.theta)
        units = np.abs(metric).max(axis=1, keepdims=True)
        return np.asarray(np.linalg.lstsq(self.classical / units, steps / units)[0], dtype=float)

    def _default_covariance(self) -> tuple[str, Array]:
        assert self.corrected is not None
        return self.corrected, self.classical @ self._root

    def _wald(self, contrasts: Array) -> Reference:
        df = self.count - 1 - (self.estimate.df if self.estimator.is_efficient else 0)
        if df - len(contrasts) + 1 < 1:
            return self._too_few()
        usual = ScaledF.hotelling(len(contrasts), df)
        carriers = self._carriers(contrasts)
        if carriers >= HANDFUL:
            return usual
        # With a few treated clusters, say, the jackknife has their degrees of freedom alone, and
        # is too large by the factor carriers/(carriers − 1).
        df = max(carriers - 1, 1.0)
        few = ScaledF(len(contrasts), df, len(contrasts) * df / (df + 1))
        return stricter(usual, few)

    def _carriers(self, contrasts: Array) -> float:
        """The effective number of clusters behind the worst served of the contrasts."""
        return min(1 / float(shares @ shares) for shares in self._shares(contrasts))

    def _shares(self, contrasts: Array) -> list[Array]:
        return [self._jackknife.shares_in(c, self._natural) for c in contrasts @ self.classical]

    def _too_few_treated(self, contrasts: Array) -> Reference | None:
        """GEL cannot reweight two or three treated clusters to a null beyond all of them."""
        for shares in self._shares(contrasts):
            largest = np.argsort(-shares)[: HANDFUL - 1]
            if shares @ shares > 1 / HANDFUL and self._jackknife.are_alone(largest):
                return Unavailable(
                    f"the hypothesis rests on fewer than {HANDFUL} clusters; use the Wald test"
                )
        return None

    @cached_property
    def _natural(self) -> Array:
        return self._coordinates(self.estimate.steps)

    def _too_few(self) -> Unavailable:
        moments = self.estimate.problem.moments.m
        return Unavailable(
            f"{self._units} are too few for this test with {moments} moments; fewer moments, or a "
            "Wald test, need fewer"
        )

    def _ratio(self, contrasts: Array) -> Reference:
        if not self._are_few(contrasts):
            return super()._ratio(contrasts)
        if unavailable := self._too_few_treated(contrasts):
            return unavailable
        restricted, fitted = self._draws_at_the_edge(contrasts)
        has_fit = np.isfinite(fitted)  # a flip that has no estimate has no statistic either
        return self._simulated(restricted[has_fit] - fitted[has_fit])

    def _ratio_of_gmm(self, contrasts: Array) -> Reference:
        return self._as_for_wald(contrasts)

    def _as_for_wald(self, contrasts: Array) -> Reference:
        """GMM's rise in J is the classical Wald statistic, and GEL's is near it."""
        reference = self._wald(contrasts)
        if not isinstance(reference, ScaledF):
            return reference
        tested = np.linalg.qr((contrasts @ self.classical).T)[0]
        factor = np.square(tested.T @ self._root).sum() / len(contrasts)
        return replace(reference, scale=reference.scale * factor)

    def _anderson_rubin(self, contrasts: Array) -> Reference:
        if not self._are_few(contrasts):
            return super()._anderson_rubin(contrasts)
        if unavailable := self._too_few_treated(contrasts):
            return unavailable
        return self._simulated(self._draws_at_the_edge(contrasts)[0])

    def _overidentification(self, kind: str) -> Reference:
        if mean_leverage(self._overidentifying) < NEGLIGIBLE_LEVERAGE:
            return super()._overidentification(kind)
        draws = self._overidentification_draws[kind]
        return self._simulated(draws[np.isfinite(draws)] * self._excess(kind))

    def _excess(self, kind: str) -> float:
        """The statistic over its counterpart among the draws, which is that of no flip.

        LM and J are taken at a θ that does not minimise them, and GMM's J has Ω from its first
        step, so they run a little above their draws. GEL's own T does not.
        """
        statistic = overidentification(self.estimate, kind)
        if self.estimator.reweights and abs(statistic - self.estimate.statistic) <= SLACK:
            return 1.0
        no_flip = self._flips(np.ones((1, len(self._rows))))
        counterpart = no_flip.statistics(self._overidentifying)[kind][0]
        return statistic / counterpart if counterpart > 0 else 1.0

    def _are_few(self, contrasts: Array) -> bool:
        restricted = unmoved(self._rows, self._slopes_under(contrasts))
        return mean_leverage(restricted) >= NEGLIGIBLE_LEVERAGE

    def _draws_at_the_edge(self, contrasts: Array) -> tuple[Array, Array]:
        """Draws of the restricted and of the unrestricted T, in pairs.

        At θ̂ the fit has shrunk the largest clusters' moments, so they would look too even. The
        rows are taken instead at nulls that are just about rejected, to each side of θ̂. Unlike
        the null itself, those give a test and its confidence set the same critical value.
        """
        tested = np.linalg.qr((contrasts @ self.classical).T)[0]
        axes, errors, _ = np.linalg.svd(tested.T @ self._root, full_matrices=False)
        steps = (self.classical @ tested @ axes * (_EDGE * errors)).T
        slopes, restricted, fitted = self._slopes_under(contrasts), [], []
        halves = np.array_split(self._signs[: len(self._signs) // 2 + 1], len(steps))
        for step, signs in zip(steps, halves, strict=True):
            flips, change = self._flips(signs), self._change_along(step)
            for rows in (self._rows + change, self._rows - change):
                restricted.append(flips.statistics(unmoved(rows, slopes))["LR"])
                fitted.append(flips.statistics(unmoved(rows, self._slopes))["LR"])
        return np.concatenate(restricted), np.concatenate(fitted)

    def _simulated(self, draws: Array) -> Reference:
        label = f"sign flips of {self._units}"
        floor = 2.0 ** (1 - len(self._rows))  # the chance of no flip, or of flipping them all
        reference = Simulated(draws, label, floor)
        if len(self._rows) <= self._rows.shape[1] or len(draws) * USUAL_LEVEL < 1:
            return self._too_few()
        return reference if reference.critical_value(1 - USUAL_LEVEL) < np.inf else self._too_few()

    @cached_property
    def _local(self) -> Local:
        moments = self.system.unadjusted
        return moments.at(moments.point(self.estimate.theta))

    @cached_property
    def _order(self) -> Index:
        """The independent rows, by leverage: the signs must not depend on the clusters' order."""
        leverages = np.square(np.linalg.qr(self._local.UT.T)[0]).sum(axis=1)
        return np.argsort(leverages, kind="stable")

    @cached_property
    def _rows(self) -> Array:
        return self._local.UT.T[self._order]

    def _change_along(self, step: Array) -> Array:
        """How the rows change with this step in θ, to first order."""
        moments = self.system.unadjusted
        return self._local.change(moments.axes @ step).T[self._order]

    @cached_property
    def _slopes(self) -> Array:
        """The slope of the moments' total along each column of the classical root."""
        moments = self.system.unadjusted
        return (moments.axes @ self.classical).T @ self._local.jacobian(moments.mass)

    def _slopes_under(self, contrasts: Array) -> Array:
        """The same along the steps that a hypothesis allows."""
        return null_space(contrasts @ self.classical).T @ self._slopes

    @cached_property
    def _overidentifying(self) -> Array:
        return unmoved(self._rows, self._slopes)

    @cached_property
    def _signs(self) -> Array:
        return random_signs(*self._rows.shape)

    def _flips(self, signs: Array) -> SignFlips:
        return SignFlips(self.estimator, signs, self.system.adjustment)

    @cached_property
    def _overidentification_draws(self) -> dict[str, Array]:
        return self._flips(self._signs).statistics(self._overidentifying)


class Smoothed(Clustered):
    """A smoothed series holds the information of n·Σ window² blocks, which act as clusters."""

    corrected = "blocks"

    @property
    def count(self) -> float:
        moments = self.system.unadjusted
        return moments.n * moments.factor

    @property
    def _units(self) -> str:
        return f"{self.count:.0f} blocks"

    @property
    def _smallest_ordinary_group(self) -> float:
        return ORDINARY_GROUP / self.system.unadjusted.factor

    @cached_property
    def _shortfall(self) -> float:
        """The long-run variance over what the window can see of it, if the moments are AR(1)."""
        moments = self.system.unadjusted
        assert isinstance(moments, Mixed)
        U = moments.base.at(moments.point(self.estimate.theta)).UT.T
        return self.system.sampling.shortfall(U)

    def _inflation(self) -> Array:
        """Overlapping rows cannot be left out, so this is the factor that suits normal blocks."""
        G, free = self.count, self.classical.shape[1]
        if not self.estimator.is_efficient:
            factor = G / max(G - free, 1)
        else:
            J = min(overidentification(self.estimate, "J"), G - 1)
            factor = G / max(G - 1 - self.estimate.df, 1) / (1 - J / G)
        return np.eye(free) * np.sqrt(factor * self._shortfall)

    def _allowing_for_shortfall(self, reference: Reference) -> Reference:
        if isinstance(reference, Unavailable):
            return reference
        return Multiple(self._shortfall, reference)

    def _anderson_rubin(self, contrasts: Array) -> Reference:
        return self._allowing_for_shortfall(super()._anderson_rubin(contrasts))

    def _overidentification(self, kind: str) -> Reference:
        return self._allowing_for_shortfall(super()._overidentification(kind))

    def _carriers(self, contrasts: Array) -> float:
        return np.inf

    def _too_few_treated(self, contrasts: Array) -> Reference | None:
        return None

    def _ratio(self, contrasts: Array) -> Reference:
        """With too few blocks to flip, Wald's F serves, unless a true null can be infeasible."""
        flipped = self._allowing_for_shortfall(super()._ratio(contrasts))
        if isinstance(flipped, Unavailable) and self._always_feasible:
            return self._as_for_wald(contrasts)
        return flipped

    def _excess(self, kind: str) -> float:
        return 1.0  # the rows that are flipped are only a sample of the smoothed ones

    @cached_property
    def _order(self) -> Index:
        """One smoothed row from each block."""
        blocks = max(round(self.count), 1)
        return ((np.arange(blocks) + 0.5) * self.system.unadjusted.n / blocks).astype(np.intp)
