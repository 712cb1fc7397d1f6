"""The null distribution of T with few clusters, from random changes of the clusters' signs.

With few clusters, T is far from χ², in a way that depends on the divergence and on how unequal the
clusters are. Changing the sign of a cluster's moments keeps its size and makes their mean exactly
0, so the statistic of the flipped clusters is a draw under the null.

No draw needs a search over θ. To first order, minimising over a parameter removes the combination
of the moments that it can move. So T̂ is T of the combinations that no free parameter moves, and a
restricted T is T of those that no parameter left free by the null moves.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gelcvx.arrays import Array
from gelcvx.inner.methods.newton import ascend_for_each_sign
from gelcvx.numerics.rank import column_sizes
from gelcvx.outer.estimation import Estimator

#: The number of draws, which leaves an error of 0.005 in a p-value of 0.05.
DRAWS = 1999
#: Large problems get fewer draws, down to `_FEWEST`, to keep draws × clusters × moments² to this.
_WORK, _FEWEST = 2e9, 199
#: Under this mean leverage, χ² is within about 1% of the flipped statistic's quantiles.
NEGLIGIBLE_LEVERAGE = 0.01
#: A combination of the moments under this share of the largest is rounding error.
_VANISHED = 1e-12


def unmoved(U: Array, slopes: Array) -> Array:
    """An orthonormal basis of the combinations of U's columns that θ does not move.

    `slopes` is the Jacobian of the total of U, with one row for each free direction of θ.
    """
    units = column_sizes(U)
    U, slopes = U / units, slopes / units
    combinations = np.linalg.svd(slopes)[2][len(slopes) :].T
    basis, sizes, _ = np.linalg.svd(U @ combinations, full_matrices=False)
    return basis[:, sizes > _VANISHED * sizes.max(initial=0)]


def mean_leverage(basis: Array) -> float:
    """Each row's leverage, weighted by itself. For G equal clusters it is about (columns + 2)/G."""
    leverages = np.square(basis).sum(axis=1)
    return float(leverages @ leverages / leverages.sum()) if basis.size else 0.0


def random_signs(clusters: int, moments: int) -> Array:
    """One row of signs for each draw. They are the same on every call, and so are the p-values."""
    count = np.clip(_WORK // (clusters * moments**2), _FEWEST, DRAWS)
    return np.random.default_rng(0).choice([-1.0, 1.0], (int(count), clusters))


@dataclass(frozen=True, eq=False)
class SignFlips:
    """An estimator's statistics under each row of `signs`. `adjustment` is as in `System`."""

    estimator: Estimator
    signs: Array
    adjustment: float | None

    def statistics(self, basis: Array) -> dict[str, Array]:
        """LR, LM and J of the flipped rows of `basis`; NaN for LM and J where LR is infinite."""
        if not basis.size:
            return dict.fromkeys(("LR", "LM", "J"), np.zeros(len(self.signs)))
        divergence, strength = self.estimator.divergence, self.adjustment or 0.0
        values, lam = ascend_for_each_sign(basis, divergence.dual_side, self.signs, strength)
        totals = self.signs @ basis
        extra = -strength * totals / len(basis)  # the row that an adjusted model adds, or 0
        # With it the total is totals + extra, and the second moment I + extra·extra'.
        J = np.square(totals + extra).sum(axis=1)
        J -= np.vecdot(totals + extra, extra) ** 2 / (1 + np.square(extra).sum(axis=1))
        LM = np.square(lam).sum(axis=1) + np.vecdot(lam, extra) ** 2
        if self.estimator.measure is not divergence:
            v = self.signs * (lam @ basis.T)
            v = np.column_stack([v, np.vecdot(lam, extra)]) if strength else v
            values = np.where(np.isfinite(values), self._tilted(v), np.inf)
        LM, J = (np.where(np.isfinite(values), x, np.nan) for x in (LM, J))
        return {"LR": 2 * values, "LM": LM, "J": J}

    def _tilted(self, v: Array) -> Array:
        """Σ F(n·π_i) of ETEL's or ETHD's outer divergence, for each draw."""
        with np.errstate(all="ignore"):
            omega = self.estimator.divergence.g(v)
            omega /= omega.mean(axis=1, keepdims=True)
            return self.estimator.measure.F(omega).sum(axis=1)
