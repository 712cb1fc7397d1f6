"""How a survey was drawn, and the variance that this gives to a sum over its rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gelcvx.arrays import Array, Index
from gelcvx.display import abridged
from gelcvx.weighting.data import Data, Groups
from gelcvx.weighting.households import Individuals

_LISTED = 8


@dataclass(frozen=True, eq=False)
class Design:
    """Clusters that were drawn at random within strata. Without clusters, each row is one.

    Attributes
    ----------
    cluster : The cluster of each row of the problem.
    stratum : The stratum of each cluster.
    unsampled : For each stratum, the finite-population correction 1 − n_h/N_h.
    strata, clusters : The user's labels, if there are any. `clusters` has one for each cluster.
    """

    cluster: Index
    stratum: Index
    unsampled: Array
    strata: pd.Index | None = None
    clusters: pd.Index | None = None

    @classmethod
    def of(cls, data: Data, rows: Individuals, clusters: Any, strata: Any, fpc: Any) -> Design:
        """One label in two strata is two clusters, since surveys often number them in each."""
        layers = Groups(np.zeros(len(data), np.intp), pd.RangeIndex(1))
        if strata is not None:
            layers = data.groups(strata, "strata")
        groups = rows.groups if clusters is None else data.groups(clusters, "clusters")
        stratum = rows.shared(layers.codes, "strata").astype(np.intp)
        cluster, labels = np.arange(len(stratum)), None
        if groups is not None:
            codes = rows.shared(groups.codes, "clusters").astype(np.intp)
            cluster, pairs = pd.factorize(stratum * len(groups.labels) + codes)
            stratum, labels = pairs // len(groups.labels), groups.labels[pairs % len(groups.labels)]
        unsampled = np.ones(len(layers.labels))
        if fpc is not None:
            unsampled -= _sampled(data.per_row(fpc, "fpc"), layers, np.bincount(stratum))
        return cls(cluster, stratum, unsampled, None if strata is None else layers.labels, labels)

    @cached_property
    def counts(self) -> Index:
        """n_h, the number of clusters in each stratum."""
        return np.bincount(self.stratum)

    @property
    def df(self) -> int:
        return max(len(self.stratum) - len(self.counts), 1)

    def require_two_clusters(self) -> None:
        """A stratum that was taken whole has no variance, and needs no second cluster."""
        if not len(lone := np.flatnonzero((self.counts == 1) & (self.unsampled > 0))):
            return
        unit = "row" if self.clusters is None else "cluster"
        if self.strata is None:
            raise ValueError(f"there is only one {unit}, so no variance can be estimated")
        names = abridged(self.strata[lone].tolist(), _LISTED)
        subject = f"stratum {names} has" if len(lone) == 1 else f"strata {names} each have"
        raise ValueError(
            f"{subject} only one {unit}, so the variance cannot be estimated there. Merge such a "
            "stratum with a similar one; or if it was taken whole, say so with fpc"
        )

    def variance(self, scores: Array) -> float:
        """Σ_h (1 − n_h/N_h)·n_h/(n_h − 1)·Σ_c (z_c − z̄_h)², where z_c sums a cluster's scores."""
        z, n = np.bincount(self.cluster, scores, len(self.stratum)), self.counts
        deviations = z - (np.bincount(self.stratum, z) / n)[self.stratum]
        squares = np.bincount(self.stratum, deviations**2)
        return float((self.unsampled * n / np.maximum(n - 1, 1)) @ squares)

    def describe(self, cluster: int) -> str:
        name = f"row {cluster}" if self.clusters is None else f"cluster {self.clusters[cluster]}"
        if self.strata is None:
            return name
        return f"{name} of stratum {self.strata[self.stratum[cluster]]}"


def _sampled(fpc: Array, strata: Groups, counts: Index) -> Array:
    """n_h/N_h, from the number of clusters N_h in the population, or from that fraction itself."""
    where = " within stratum {}" if len(strata.labels) > 1 else ", but there are no strata"
    sizes = strata.shared(fpc, "fpc varies" + where)
    if sizes.min() <= 0:
        raise ValueError(f"fpc must be positive, not {sizes.min():g}")
    if sizes.max() <= 1:
        return sizes
    if (too_few := sizes < counts).any():
        h = int(too_few.argmax())
        place = f" in stratum {strata.label(h)}" if len(sizes) > 1 else ""
        raise ValueError(
            f"fpc is {sizes[h]:g}{place}, where {counts[h]} were sampled. Give the number of "
            "clusters in the population, or else sampling fractions throughout"
        )
    return counts / sizes
