"""Linear instrumental variables, from arrays or a formula."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gelcvx.arrays import (
    Array,
    iv_matrices,
    require_aligned,
    row_labels,
    shared_index,
)
from gelcvx.frames import as_frame
from gelcvx.models.base import PER_ROW, Model, with_columns
from gelcvx.moments.formula import build_matrices
from gelcvx.moments.sampling import Sampling
from gelcvx.moments.system import linear_system
from gelcvx.outer.parameters import Bounds, as_box
from gelcvx.proofs.feasible_set import FeasibleSet, feasible_set
from gelcvx.proofs.regions import Region, check_region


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
        design = Sampling.of(np.ones(len(response), dtype=bool), shared_index(y, D, W), **sampling)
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
        sampling = with_columns(sampling, frame)
        per_row = {key: sampling[key] for key in PER_ROW if key in sampling}
        given = Sampling.of(np.ones(len(frame), dtype=bool), **per_row)
        parts = build_matrices(formula, frame, given.used, given.counts)
        design = Sampling.of(parts.complete | ~given.used, row_labels(data), **sampling)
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
