"""The covariance of θ̂ with few clusters, from leaving out one cluster at a time.

A fit pulls each cluster's moments toward 0, and most of all those of a large cluster, so the usual
covariances are too small. Leaving cluster g out moves θ̂ by about

    (I − B_g)⁻¹ H U_g / (1 − h_g),

where H U_g is its influence, B_g = H A_g is its share of the Jacobian A, and h_g is its leverage on
the overidentifying combinations of the moments, from which Ω gets its weights. Nothing is refitted.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gelcvx.arrays import Array, Index
from gelcvx.inference.covariance import triangle
from gelcvx.inference.sign_flips import unmoved
from gelcvx.outer.criteria.quadratic import Quadratic
from gelcvx.outer.errors import EstimationError
from gelcvx.outer.estimation import Estimate

#: The most numbers held for the matrices B_g. Beyond that, the smallest clusters' are taken as 0.
_MOST_ENTRIES = 2e7
#: A cluster with all but this share of the information on some direction determines it alone.
_ALONE = 1e-9


@dataclass(frozen=True, eq=False)
class Jackknife:
    """Both are in coordinates of θ in which the classical covariance is the identity.

    Attributes
    ----------
    root : A square root of the jackknife covariance.
    shares : The matrices B_g.
    """

    root: Array
    shares: Array

    @classmethod
    def of(cls, estimate: Estimate, classical: Array) -> Jackknife:
        """`classical` is a square root of the classical covariance."""
        problem, moments = estimate.problem, estimate.problem.system.unadjusted
        local, axes = moments.at(moments.point(estimate.theta)), moments.axes @ classical
        U, A = local.UT.T, axes.T @ local.jacobian(moments.mass)
        G, free = len(U), len(A)
        if not problem.estimator.is_efficient:  # 2SLS does not weight by Ω
            assert isinstance(problem.criterion, Quadratic)
            weighted, leverages = A @ problem.criterion.weighting, np.zeros(G)
        else:
            weighted = np.linalg.solve(U.T @ U, A.T).T.astype(float)
            leverages = np.square(unmoved(U, A)).sum(axis=1)
        H = np.linalg.solve(weighted @ A.T, weighted)
        changes = U @ H.T
        held = np.argsort(-np.square(changes).sum(axis=1))[: int(_MOST_ENTRIES / max(free, 1) ** 2)]
        shares = np.empty((len(held), free, free))
        for j, row in enumerate(H):
            shares[:, j] = local.row_gradients(row)[:, held].T @ axes
        remainders = np.eye(free) - shares
        if leverages.max() > 1 - _ALONE or np.abs(np.linalg.det(remainders)).min() < _ALONE:
            raise EstimationError(
                "one cluster alone determines a parameter or a moment, so its variance cannot be "
                "estimated. Leave out whatever is non-zero in that cluster only."
            )
        changes[held] = np.linalg.solve(remainders, changes[held, :, None])[..., 0]
        changes /= (1 - leverages)[:, None]
        return cls(triangle(changes).T * np.sqrt((G - 1) / G), shares)

    def shares_in(self, contrast: Array, natural: Array) -> Array:
        """Each cluster's share of the information on a contrast.

        `natural` holds steps of θ that each change the moments alike. The shares rest on those,
        and not on the residuals, which in a few clusters can all be small by chance.
        """
        step = natural @ (contrast @ natural)
        if not contrast @ step > 0:  # the fit's restrictions fix it
            return np.full(len(self.shares), 1 / len(self.shares))
        return np.asarray(self.shares @ step @ contrast / (contrast @ step))

    def are_alone(self, clusters: Index) -> bool:
        """Whether no other cluster has any information on some direction of θ."""
        eigenvalues = np.linalg.eigvals(self.shares[clusters].sum(axis=0))
        return bool(np.abs(eigenvalues - 1).min() < _ALONE)


def at_least(root: Array, other: Array) -> Array:
    """A square root of the covariance that is the larger of the two in every direction."""
    axes, ratios, _ = np.linalg.svd(np.linalg.lstsq(root, other)[0])
    return root @ axes * np.maximum(ratios, 1.0)
