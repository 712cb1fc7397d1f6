"""Linear IV: U_i = W_i (y_i − D_i'θ), kept as a product and never multiplied out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from copy import copy

import numpy as np
from scipy.linalg import lapack

from gelcvx.arrays import Array, Index
from gelcvx.compiled import BLOCK, MATRIX, OUT_MATRIX, OUT_VECTOR, VECTOR, compiled
from gelcvx.moments.base import Local, Moments, Projective, times
from gelcvx.numerics.kernels import add_products, add_sum, combine_rows, mirror, products
from gelcvx.numerics.rank import singular_directions
from gelcvx.numerics.whitening import CHUNK, Basis, find_basis, inverse_root

#: Instruments with a condition number under this need no whitening.
_SOUND = 30


class _Product(Local):
    def __init__(self, WT: Array, ZT: Array, x: Array) -> None:
        self.XT, self.ZT, self.x, self.scale = WT, ZT, x, x.dot(ZT)

    @property
    def units(self) -> Array:
        return np.full(len(self.x), np.linalg.norm(self.x))

    def row_gradients(self, lam: Array) -> Array:
        return self.ZT * (lam @ self.XT)

    def jacobian(self, w: Array) -> Array:
        return products(self.ZT, self.XT, w)

    def change(self, step: Array) -> Array:
        return self.XT * (step @ self.ZT)

    def second_order(self, lam: Array, g: Array, h: Array) -> tuple[Array, Array, Array]:
        p, m = len(self.ZT), len(self.XT)
        slope, direct, mixed = np.zeros(p), np.zeros((p, p)), np.zeros((p, m))
        _add_second_order(self.XT, self.ZT, self.scale, lam, g, h, slope, direct, mixed)
        return slope, direct, mixed

    def index_slopes(self, lam: Array, steps: Array, lam_steps: Array) -> Array:
        slopes = np.empty((len(steps), len(self.scale)))
        _index_slopes(self.XT, self.ZT, self.scale, lam, steps, lam_steps, slopes)
        return slopes


# Row i has v_i = (λ'W_i)(Z_i'x), so its gradient in x is (λ'W_i)·Z_i. With that factored out, the
# general formulas take one pass over the rows, and no temporary the size of the data.
@compiled(MATRIX, MATRIX, VECTOR, VECTOR, VECTOR, VECTOR, OUT_VECTOR, OUT_MATRIX, OUT_MATRIX)
def _add_second_order(
    WT: Array, ZT: Array, residuals: Array, lam: Array, g: Array, h: Array,
    slope: Array, direct: Array, mixed: Array,
) -> None:  # fmt: skip
    work = np.empty((4, BLOCK))
    fitted, for_slope, for_direct, for_mixed = work[0], work[1], work[2], work[3]
    for start in range(0, len(g), BLOCK):
        size = min(BLOCK, len(g) - start)
        combine_rows(WT, start, size, lam, residuals[:0], fitted)
        r, first, second = residuals[start:], g[start:], h[start:]
        for i in range(size):
            for_slope[i] = first[i] * fitted[i]
            for_direct[i] = second[i] * fitted[i] * fitted[i]
            for_mixed[i] = second[i] * fitted[i] * r[i] + first[i]
        add_sum(ZT, start, size, for_slope, slope)
        add_products(ZT, ZT, start, size, for_direct, 1, direct)
        add_products(ZT, WT, start, size, for_mixed, 0, mixed)
    mirror(direct)


@compiled(MATRIX, MATRIX, VECTOR, VECTOR, MATRIX, MATRIX, OUT_MATRIX)
def _index_slopes(
    WT: Array, ZT: Array, residuals: Array, lam: Array, steps: Array, lam_steps: Array, out: Array
) -> None:
    work = np.empty((3, BLOCK))
    fitted, through_lam, through_x = work[0], work[1], work[2]
    for start in range(0, len(residuals), BLOCK):
        size = min(BLOCK, len(residuals) - start)
        combine_rows(WT, start, size, lam, residuals[:0], fitted)
        for j in range(len(out)):
            combine_rows(WT, start, size, lam_steps[j], residuals, through_lam)
            combine_rows(ZT, start, size, steps[j], residuals[:0], through_x)
            row = out[j, start:]
            for i in range(size):
                row[i] = through_lam[i] + fitted[i] * through_x[i]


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
        sound = not basis.redundant and basis.condition < _SOUND and _moderate(basis.whitener)
        WT = np.ascontiguousarray(W.T) if sound else basis.lift.T @ W.T
        mass = times(self.mass, weights)
        mass = mass / mass.sum()
        Z_basis = _full_basis(Z, names)
        to_b = Z_basis.whitener
        ZT = to_b.T @ Z.T
        W_root, Z_root = (inverse_root(products(AT, AT, mass)) for AT in (WT, ZT))
        singular, turn = singular_directions(W_root @ products(WT, ZT, mass) @ Z_root.T)
        turn = turn[::-1] @ Z_root
        correlations = np.zeros(self.k + 1)
        correlations[-len(singular) :] = singular[::-1]
        from_b, to_b = np.linalg.solve(turn.T, lapack.dtrtri(to_b)[0]), to_b @ turn.T
        # x must not carry the units of y. A power of two removes them with no rounding.
        unit = 2.0 ** math.frexp(math.hypot(*to_b[-1]))[1]
        condition = float(basis.condition + Z_basis.condition)
        self.projective = Projective(to_b / unit, from_b * unit, correlations, condition)
        for start in range(0, self.n, CHUNK):  # in place, to save a copy of the data
            ZT[:, start : start + CHUNK] = turn @ ZT[:, start : start + CHUNK]
        self.WT, self.ZT, self.first_step = times(WT, weights), ZT, W_root.T @ W_root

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
