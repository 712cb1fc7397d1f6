"""The minimum-discrepancy primal and the GEL dual, as CVXPY problems."""

import cvxpy as cp
from numpy.typing import ArrayLike

from gelcvx.arrays import Array
from gelcvx.divergences.convex import Convex
from gelcvx.divergences.divergence import Divergence
from gelcvx.divergences.family import as_divergence
from gelcvx.inner.instance import Instance


def primal(X: Array, F: Convex, counts: Array, target: Array) -> cp.Problem:
    """min Σ c_i F(ω_i) subject to Σ c_i ω_i X_i = target."""
    omega = cp.Variable(len(X), name="omega")
    discrepancy, domain = F.total(omega, counts)
    return cp.Problem(cp.Minimize(discrepancy), [(X.T * counts) @ omega == target, *domain])


def dual(X: Array, G: Convex, counts: Array, target: Array) -> cp.Problem:
    """max λ'target − Σ c_i G(λ'X_i)."""
    lam = cp.Variable(X.shape[1], name="lam")
    total, domain = G.total(X @ lam, counts)
    return cp.Problem(cp.Maximize(target @ lam - total), domain)


def primal_problem(
    U: ArrayLike,
    divergence: Divergence | str = "EL",
    *,
    normalize: bool = False,
    frequency_weights: ArrayLike | None = None,
) -> cp.Problem:
    """The unsolved program min Σ F(ω_i) subject to Σ ω_i U_i = 0.

    ω is ``problem.var_dict["omega"]``. The first constraint is the moment constraint, and λ is
    minus its dual value. With `normalize`, its first row is Σ ω_i = n.

    U enters as given. A solver's status on this problem does not show feasibility: `solve` and
    `check_duality` rescale U first and check the answer.
    """
    X, counts, target = Instance.of(U, normalize, frequency_weights).unreduced()
    return primal(X, as_divergence(divergence).primal_side, counts, target)


def dual_problem(
    U: ArrayLike,
    divergence: Divergence | str = "EL",
    *,
    normalize: bool = False,
    frequency_weights: ArrayLike | None = None,
) -> cp.Problem:
    """The unsolved program max −Σ G(λ'U_i); λ is ``problem.var_dict["lam"]``.

    With `normalize` it is max nμ − Σ G(μ + λ'U_i), and μ is the first entry of that variable.
    The caution under `primal_problem` applies here too.
    """
    X, counts, target = Instance.of(U, normalize, frequency_weights).unreduced()
    return dual(X, as_divergence(divergence).dual_side, counts, target)
