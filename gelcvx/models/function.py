"""Any moment conditions, from a function of θ."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gelcvx.arrays import (
    Array,
    as_matrix,
    column_names,
    require_aligned,
    require_finite,
    shared_index,
)
from gelcvx.frames import as_frame
from gelcvx.models.base import PER_ROW, Model, with_columns
from gelcvx.moments.sampling import Sampling
from gelcvx.moments.system import function_system
from gelcvx.moments.user import UserFunction, mean_function
from gelcvx.outer.parameters import as_theta


class MomentModel(Model):
    """Any moment conditions E U(θ) = 0.

    Parameters
    ----------
    function : ``function(theta, data)`` returns U, of shape (n, m). At a trial θ, overflow, NaN
        or a ValueError makes the search step back. It is called at and beside `start` here, and
        only within the bounds by a fit.
    data : The model keeps a copy, with its numbers in 64 bits, and passes that to `function`. A row
        is dropped and counted if U is NaN there at `start` because of a missing value.
    start : A starting value for θ.
    names : The parameters' names.
    jacobian : ``jacobian(theta, data)`` returns ∂U/∂θ, of shape (n, m, k). It is checked against
        the function. Without it, derivatives are numerical.
    **sampling : See `Model`.
    """

    def __init__(
        self,
        function: Callable[[Array, Any], ArrayLike],
        data: Any,
        start: ArrayLike | Mapping[str, float],
        names: Sequence[str] | None = None,
        *,
        jacobian: Callable[[Array, Any], ArrayLike] | None = None,
        **sampling: Any,
    ) -> None:
        if names is None:
            labelled = isinstance(start, Mapping | pd.Series)
            count = len(start) if labelled else np.size(start)  # type: ignore[arg-type]
            names = list(start.keys()) if labelled else [f"theta{j}" for j in range(count)]  # type: ignore[union-attr]
        names = [names] if isinstance(names, str) else list(map(str, names))
        if not names:
            raise ValueError("start is empty; solve() handles moments with no parameter")
        theta = as_theta(start, names, "start")
        user = UserFunction.of(function, jacobian, data, theta)
        rows, index = {"data": data, **sampling}, shared_index(data, n=user.shape[0])
        # A frame that the function builds from arrays is numbered from 0, which says nothing.
        if user.index is not None and not _is_default(user.index):
            index = user.index
            if sampling:
                rows["the function's value"] = pd.Series(index=index)
        require_aligned(rows, user.shape[0])
        if any(isinstance(sampling.get(key), str) for key in PER_ROW):
            sampling = with_columns(sampling, as_frame(data))
        design = Sampling.of(user.complete, index, **sampling)
        self._adopt(function_system(user, theta, names, design))

    @classmethod
    def mean(
        cls, data: ArrayLike, *, known: Mapping[str, float] | None = None, **sampling: Any
    ) -> Self:
        """The model of the means of the columns of `data`.

        Columns in `known` have those means, which sharpens the estimates of the others. For survey
        weights, use `calibrate`.
        """
        require_aligned({"data": data, **sampling})
        values = np.array(as_matrix(data, "data"))
        columns = column_names(data, values.shape[1], "mean")
        require_finite(values, "data", columns, allow_nan=True)
        user, start, names = mean_function(values, columns, known or {})
        model = cls.__new__(cls)
        design = Sampling.of(user.complete, shared_index(data, n=len(values)), **sampling)
        is_direct = not design.smoothing  # a bandwidth is chosen by a first fit
        model._adopt(function_system(user, start, names, design, may_be_singular=is_direct))
        return model


def _is_default(index: pd.Index) -> bool:
    return isinstance(index, pd.RangeIndex) and index.equals(pd.RangeIndex(len(index)))
