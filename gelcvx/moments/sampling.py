"""How the rows were sampled: clusters, frequency and sampling weights, or a time series."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from gelcvx.arrays import NONE, Array, Index, as_floats, column_labels
from gelcvx.frames import as_codes, as_column, as_frame
from gelcvx.inner.solution import Observations
from gelcvx.moments.base import Moments, times
from gelcvx.moments.mixed import Mixed, Sums, Window
from gelcvx.numerics.whitening import find_basis

KERNELS = ("truncated", "bartlett")
#: Andrews's rule grows without bound as an autocorrelation nears 1, so it is cut off here.
_MOST_RHO = 0.97


@dataclass(frozen=True, eq=False)
class Sampling:
    """The design of the rows that are used.

    Attributes
    ----------
    used : Which of the given rows are used: those with no missing value and no zero weight.
    missing : How many rows were dropped for a missing value.
    counts, weights : Frequency weights and sampling weights of mean 1, or NONE.
    labels : Each row's cluster number, if rows are clustered.
    index : The ids of the clusters; or else the labels of the rows, if they came with any.
    """

    used: NDArray[np.bool_]
    missing: int
    counts: Array
    weights: Array
    labels: Index | None
    smoothing: str | None
    bandwidth: int | None
    index: Any

    @classmethod
    def of(
        cls,
        complete: NDArray[np.bool_],
        index: Any = None,
        /,
        *,
        clusters: ArrayLike | None = None,
        frequency_weights: ArrayLike | None = None,
        sampling_weights: ArrayLike | None = None,
        smoothing: str | None = None,
        bandwidth: int | None = None,
        **unknown: object,
    ) -> Sampling:
        """Check the options. `complete` marks the rows whose data have no missing value."""
        for key in unknown:
            raise TypeError(
                f"unknown option {key!r}; a model takes clusters, frequency_weights, "
                "sampling_weights, smoothing and bandwidth"
            )
        n = len(complete)
        counts = _weights(frequency_weights, n, "frequency_weights")
        weights = _weights(sampling_weights, n, "sampling_weights")
        if (fractional := counts % 1 > 0).any():
            row = fractional.argmax()
            raise ValueError(
                f"frequency_weights count rows, so they are whole numbers, but row {row} has "
                f"{counts[row]}. Inverse probabilities of selection go in sampling_weights."
            )
        labels, ids = (None, None) if clusters is None else _cluster_numbers(clusters, n)
        used = complete if labels is None else complete & (labels >= 0)
        for vector in (v for v in (counts, weights) if len(v)):
            used = used & ~np.isnan(vector)
        missing = n - int(used.sum())
        for vector in (v for v in (counts, weights) if len(v)):
            used = used & (vector > 0)
        if not used.any():
            raise ValueError(f"no row is left: all {n} have a missing value or a zero weight")
        counts, weights = (v[used] if len(v) else NONE for v in (counts, weights))
        if len(weights):
            weights = weights / weights.max()  # their sum could overflow
            weights = weights / np.average(weights, weights=counts if len(counts) else None)
        if labels is not None and ids is not None:
            labels, present = pd.factorize(labels[used])
            index = ids[present].rename("cluster")
        elif index is not None and not used.all():
            index = index[used]
        kernel = smoothing.lower() if isinstance(smoothing, str) else smoothing
        design = cls(used, missing, counts, weights, labels, kernel, bandwidth, index)
        design._check_smoothing()
        return design

    def _check_smoothing(self) -> None:
        if self.smoothing is None:
            if self.bandwidth is not None:
                raise ValueError("bandwidth needs smoothing='truncated' or 'bartlett'")
            return
        if self.smoothing not in KERNELS:
            raise ValueError(f"smoothing must be 'truncated' or 'bartlett', not {self.smoothing!r}")
        if self.labels is not None or len(self.counts):
            raise ValueError(
                "smoothing is for one time series: omit clusters and frequency_weights"
            )
        rows = np.flatnonzero(self.used)
        if (skips := np.diff(rows) > 1).any():
            gap = rows[skips.argmax()] + 1
            raise ValueError(f"smoothing needs an unbroken series; row {gap} is missing")
        limit = (len(rows) - 2) // 2
        if self.bandwidth is not None and not (
            isinstance(self.bandwidth, Integral) and 0 <= self.bandwidth <= limit
        ):
            raise ValueError(
                f"bandwidth is the number of rows on each side, a whole number from 0 to {limit}, "
                f"not {self.bandwidth!r}"
            )

    @property
    def observations(self) -> int:
        return int(self.counts.sum() if len(self.counts) else self.used.sum())

    def given_row(self, row: int) -> int:
        """Where a row that is used stands among all the rows that were given."""
        return int(np.flatnonzero(self.used)[row])

    @property
    def window(self) -> Array:
        half = self.bandwidth or 0
        lags = np.abs(np.arange(-half, half + 1))
        window = 1 - lags / (half + 1) if self.smoothing == "bartlett" else np.ones(len(lags))
        return window / window.sum()

    def of_the_rows(self, is_adjusted: bool) -> Observations:
        """What the rows of U stand for. A cluster or a window has no one sampling weight."""
        index, weights = self.index, self.weights
        if self.labels is not None or self.bandwidth:
            weights = NONE
        if index is not None and self.bandwidth:
            index = index[self.bandwidth : -self.bandwidth]
        if is_adjusted:
            index = None if index is None else pd.Index([*index, "adjustment"], dtype=object)
            weights = np.append(weights, 1.0) if len(weights) else NONE
        return Observations(index, weights)

    def wrap(self, base: Moments, *, weighted: bool = False) -> Moments:
        """The moments whose rows GEL treats as independent. `weighted`: `base` has the weights."""
        weights = NONE if weighted else self.weights
        if self.labels is not None:
            return Mixed(base, Sums(self.labels, times(base.mass, weights)))
        if len(weights):
            base = Mixed(base, Sums(np.arange(base.n), weights), counts=base.counts)
        if self.bandwidth:
            return Mixed(base, Window(self.window, base.n), factor=float(self.window @ self.window))
        return base

    def with_bandwidth(self, U: Array) -> Sampling:
        """Choose the bandwidth by Andrews's (1991) AR(1) rule, from moments at a first estimate.

        Smoothing with a truncated window implies Bartlett's kernel for the long-run variance,
        and a Bartlett window implies Parzen's.
        """
        n, rho = len(U), _autocorrelations(U)
        spectrum = ((1 + rho) / (1 - rho)) ** 2  # squared, for columns scaled to unit variance
        if self.smoothing == "truncated":
            alpha = np.average(4 * rho**2 / (1 - rho**2) ** 2, weights=spectrum)
            half = (1.1447 * (alpha * n) ** (1 / 3) - 1) / 2
        else:
            alpha = np.average(4 * rho**2 / (1 - rho) ** 4, weights=spectrum)
            half = 2.6614 * (alpha * n) ** (1 / 5) / 2 - 1
        return replace(self, bandwidth=int(np.clip(np.ceil(half), 0, n // 8)))

    def shortfall(self, U: Array) -> float:
        """The long-run variance of AR(1) moments like U over the part that the window captures."""
        rho, window = np.maximum(_autocorrelations(U), 0.0), self.window
        kernel = np.correlate(window, window, "full") / (window @ window)
        lags = np.abs(np.arange(len(kernel)) - len(window) + 1)
        return float(np.mean((1 + rho) / (1 - rho) / (rho[:, None] ** lags @ kernel)))

    def describe(self) -> list[tuple[str, object]]:
        """The lines that a summary shows."""
        rows: list[tuple[str, object]] = [("observations", self.observations)]
        if self.missing:
            rows.append(("rows dropped for missing values", self.missing))
        if unweighted := int((~self.used).sum()) - self.missing:
            rows.append(("rows dropped for zero weight", unweighted))
        if len(self.counts):
            rows.append(("frequency weights", f"on {len(self.counts)} rows"))
        if len(self.weights):
            rows.append(
                ("sampling weights", f"{self.weights.min():.3g} to {self.weights.max():.3g}")
            )
        if self.labels is not None:
            rows.append(("clusters", int(self.labels.max()) + 1))
        if self.smoothing:
            rows.append(("smoothing", f"{self.smoothing}, bandwidth {self.bandwidth}"))
        return rows


def _autocorrelations(U: Array) -> Array:
    """Those of the combinations of the moments that are uncorrelated at lag 0 and at lag 1.

    They are the same in whatever order or basis the moments come.
    """
    centred = U - U.mean(axis=0)
    white = centred @ find_basis(centred).lift
    lagged = white[1:].T @ white[:-1] / len(U)
    return np.clip(np.linalg.eigvalsh(lagged + lagged.T) / 2, -_MOST_RHO, _MOST_RHO)


def _column(values: ArrayLike, n: int, argument: str) -> NDArray[np.generic]:
    if isinstance(values, str):
        raise TypeError(f"{argument} can name a column only when the data are a frame")
    column = np.asanyarray(values, dtype=None if hasattr(values, "dtype") else object)
    if column.shape not in ((n,), (n, 1)):
        raise ValueError(f"{argument} must have one entry for each of {n} rows, not {column.shape}")
    return column.ravel()


def _cluster_numbers(clusters: Any, n: int) -> tuple[Index, pd.Index]:
    """A number for each distinct id, or −1 where the id is missing or blank; and the ids."""
    cells = _column(clusters, n, "clusters")
    if column_labels(clusters) is not None:
        clusters = as_frame(clusters).iloc[:, 0]
    # `cells` went through NumPy, which turns integers with a gap into floats and merges long ones.
    ids = as_column(clusters) if np.ndim(clusters) == 1 else cells
    return as_codes(pd.Series(ids, name="clusters"))


def _weights(values: ArrayLike | None, n: int, argument: str) -> Array:
    if values is None:
        return NONE
    vector = as_floats(_column(values, n, argument), argument)
    if (bad := (vector < 0) | np.isinf(vector)).any():
        row = bad.argmax()
        raise ValueError(f"{argument} must be finite and not negative; row {row} has {vector[row]}")
    return vector
