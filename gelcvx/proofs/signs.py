"""Feasibility in linear IV, which depends on θ only through the signs of the residuals."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gelcvx.arrays import Array, iv_matrices
from gelcvx.inner.feasibility.witnesses import Witness, hull_witness
from gelcvx.numerics.whitening import Basis, find_basis


@dataclass(frozen=True, eq=False)
class LinearIV:
    """Checked data for U_i(θ) = W_i (y_i − D_i'θ), with the names of the columns."""

    y: Array
    D: Array
    W: Array
    response: str
    parameters: tuple[str, ...]
    instruments: tuple[str, ...]

    @classmethod
    def of(cls, y: ArrayLike, D: ArrayLike, W: ArrayLike) -> "LinearIV":
        (y, (response,)), (D, parameters), (W, instruments) = iv_matrices(y, D, W)
        return cls(y[:, 0].copy(), D.copy(), W.copy(), response, parameters, instruments)

    @cached_property
    def basis(self) -> Basis:
        return find_basis(self.W)

    @cached_property
    def kept(self) -> Array:
        """W without the instruments that others give to rounding error."""
        return self.W[:, self.basis.kept]

    @property
    def dropped(self) -> tuple[str, ...]:
        return tuple(self.instruments[j] for j in self.basis.redundant)

    @property
    def stacked(self) -> Array:
        return np.column_stack([self.y, self.D, self.W])

    def witness(self, signs: Array) -> Witness:
        """The hull witness for residuals of these signs."""
        return hull_witness(signs[:, None] * self.kept)

    def common_separator(self, signs: Array, free: NDArray[np.bool_]) -> Witness | None:
        """A λ with λ'W_i = 0 where `free`, and sign_i·λ'W_i ≤ 0 elsewhere, for most rows strictly.

        Its face lists the rows with sign_i·λ'W_i = 0. None if that would be all of them.
        """
        loose, m = self.kept[free], self.kept.shape[1]
        if not m or (len(loose) >= m and not find_basis(loose).redundant):
            return None
        loose = np.unique(loose, axis=0)
        fixed = (signs[:, None] * self.kept)[~free]
        found = hull_witness(np.vstack([fixed, loose, -loose]))
        on_plane = free.copy()
        on_plane[np.flatnonzero(~free)[[i for i in found.face if i < len(fixed)]]] = True
        return None if on_plane.all() else Witness([], found.lam, np.flatnonzero(on_plane).tolist())
