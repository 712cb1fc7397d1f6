"""What is asked of the weights, as a `Problem`."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from gelcvx.arrays import NONE, Array, Index
from gelcvx.divergences.divergence import Divergence
from gelcvx.inner.problem import Problem, pose
from gelcvx.inner.rows import Rows
from gelcvx.inner.solution import UNLABELLED, Observations
from gelcvx.inner.statement import Statement
from gelcvx.weighting.targets import Targets


@dataclass(frozen=True, eq=False)
class Request:
    """The weights prior_i·ω_i with the least Σ prior_i·F(ω_i) that meet the targets.

    Attributes
    ----------
    prior : It is 0 in a row that gets no weight. Such a row is left out of the problem.
    lower, upper : Bounds on ω for each row, or NONE.
    index : The labels of the rows, if they have any.
    has_ratios : Whether ω is the final weight over the base weight, which users give bounds for.
    """

    targets: Targets
    divergence: Divergence
    prior: Array
    lower: Array = field(default_factory=NONE.view)
    upper: Array = field(default_factory=NONE.view)
    index: Any = None
    has_ratios: bool = True

    @cached_property
    def kept(self) -> Index | slice:
        """The rows of the problem."""
        return slice(None) if self.prior.all() else np.flatnonzero(self.prior)

    @cached_property
    def problem(self) -> Problem:
        kept, matrix = self.kept, self.targets.matrix
        if not isinstance(kept, slice):
            matrix = matrix.rows(kept)
        rows = Rows(self.prior[kept])
        if len(self.lower):
            bounds = self.lower[kept], self.upper[kept]
            rows = Rows.of(len(rows.base), rows.base, bounds, self.divergence.weight_domain)
        statement = Statement(matrix, self.targets.names, rows, self.targets.box)
        labels = UNLABELLED if self.index is None else Observations(self.index[kept])
        return pose(statement, self.divergence, labels)

    def without(self, rows: Any) -> Request:
        return replace(self, prior=np.where(rows, 0.0, self.prior)) if rows.any() else self

    def emptied(self) -> tuple[list[str], Any]:
        """The columns whose targets leave some rows no weight, and those rows.

        Either a column is never negative and must total 0, or it is never above 1 and must total
        the whole population. That holds for any divergence, unless a lower bound forbids it.
        """
        targets, rows = self.targets, np.zeros(len(self.prior), dtype=bool)
        names: list[str] = []
        if self.divergence.weight_domain[0] > 0:
            return names, rows
        is_extreme = (targets.totals == 0) | (targets.totals == targets.population)
        for j in np.flatnonzero(
            is_extreme & (targets.tolerance == 0) & targets.is_adjustable
        ).tolist():
            cells = targets.matrix.columns([j]).apply(np.ones(1))
            cells = np.where(self.prior > 0, 1 - cells if targets.totals[j] else cells, 0.0)
            is_floored = len(self.lower) and np.any(self.lower[cells > 0] > 0)
            if cells.min() == 0 < cells.max() and not is_floored:
                rows |= cells > 0
                names.append(targets.names[j])
        if not self.prior[~rows].any():  # the whole problem then shows what is wrong
            return [], np.zeros(len(rows), dtype=bool)
        return names, rows
