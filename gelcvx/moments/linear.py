"""Linear IV: U_i = W_i (y_i − D_i'θ), kept as a product and never multiplied out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from copy import copy

import numpy as np

from gelcvx.arrays import Array, Index
from gelcvx.moments.base import Local, Moments, Projective, times
from gelcvx.numerics.kernels import products
from gelcvx.numerics.whitening import Basis, find_basis


class _Product(Local):
    def __init__(self, WT: Array, ZT: Array, x: Array) -> None:
        self.XT, self.ZT, self.x, self.scale = WT, ZT, x, x @ ZT

    @property
    def units(self) -> Array:
        return np.full(len(self.x), np.linalg.norm(self.x))

    def pull(self, lam: Array) -> Array:
        return self.ZT * (lam @ self.XT)

    def jacobian(self, w: Array) -> Array:
        return products(self.ZT, self.XT, w)

    def change(self, step: Array) -> Array:
        return self.XT * (step @ self.ZT)

    def second_order(self, lam: Array, g: Array, h: Array) -> tuple[Array, Array, Array]:
        # The general formula with `pull` factored out: one product fewer, and no k × n temporary.
        s = lam @ self.XT
        hs = h * s
        mixed = self.jacobian(hs * self.scale + g)
        return self.ZT @ (g * s), products(self.ZT, self.ZT, hs * s), mixed


class LinearMoments(Moments):
    """U_i = W_i Z_i'x, where Z is (D, y) turned to its canonical axes on W.

    Parameters
    ----------
    Z : The columns of D, then y.
    W, basis : The instruments and their independent columns.
    weights : Sampling weights, or NONE; they multiply the rows of W.
    """

    projective: Projective

    def __init__(
        self, Z: Array, W: Array, basis: Basis, names: Sequence[str], counts: Array, weights: Array
    ) -> None:
        self.counts, self.n, self.m, self.k = counts, len(Z), len(basis.kept), Z.shape[1] - 1
        # Newton's method ignores the scale of the columns, so sound ones are used uncopied.
        sound = not basis.redundant and basis.condition < 30 and _moderate(basis.whitener)
        WT = np.ascontiguousarray(W.T) if sound else basis.lift.T @ W.T
        mass = times(self.mass, weights)
        mass = mass / mass.sum()
        Z_basis = _full_basis(Z, names)
        to_b = Z_basis.whitener
        ZT = to_b.T @ Z.T
        second = products(WT, WT, mass)
        W_root = np.linalg.inv(np.linalg.cholesky(second))
        Z_root = np.linalg.inv(np.linalg.cholesky(products(ZT, ZT, mass)))
        _, singular, turn = np.linalg.svd(W_root @ products(WT, ZT, mass) @ Z_root.T)
        turn = turn[::-1] @ Z_root
        correlations = np.append(singular, np.zeros(self.k + 1 - len(singular)))[::-1]
        from_b, to_b = np.linalg.solve(turn.T, np.linalg.inv(to_b)), to_b @ turn.T
        # x must not carry the units of y. A power of two removes them with no rounding.
        unit = 2.0 ** math.frexp(math.hypot(*to_b[-1]))[1]
        condition = float(basis.condition + Z_basis.condition)
        self.projective = Projective(to_b / unit, from_b * unit, correlations, condition)
        self.WT, self.ZT, self.first_step = times(WT, weights), turn @ ZT, W_root.T @ W_root

    def at(self, x: Array) -> Local:
        return _Product(self.WT, self.ZT, x)

    def on_rows(self, rows: Index, counts: Array) -> LinearMoments:
        new = copy(self)
        new.WT, new.ZT = self.WT.take(rows, axis=1), self.ZT.take(rows, axis=1)
        new.n, new.counts = len(rows), counts
        return new


def _moderate(whitener: Array) -> bool:
    sizes = np.abs(whitener.diagonal())
    return bool(sizes.min() > 1e-30 and sizes.max() < 1e30)


def _full_basis(Z: Array, names: Sequence[str]) -> Basis:
    basis = find_basis(Z)
    if not basis.redundant:
        return basis
    regressors = find_basis(Z[:, :-1])
    for j, coefficients in regressors.redundant.items():
        others = [
            names[i] for i, a in zip(regressors.kept, coefficients, strict=True) if abs(a) > 1e-9
        ]
        cause = f"a combination of {', '.join(others)}" if others else "zero in every row"
        raise ValueError(f"the regressors are collinear: {names[j]} is {cause}")
    theta = regressors.whitener @ ((Z[:, :-1] @ regressors.whitener).T @ Z[:, -1]) / len(Z)
    values = ", ".join(f"{name} = {value:.8g}" for name, value in zip(names, theta, strict=True))
    raise ValueError(
        f"the fit is perfect: every residual is zero at {values}, so the moments have no variance"
    )
