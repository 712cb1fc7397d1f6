"""Feasibility in linear IV, which depends on θ only through the signs of the residuals."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gelcvx.arrays import Array, as_matrix, column_names, require_finite
from gelcvx.inner.scaling import Basis, find_basis
from gelcvx.inner.separation import Witness, hull_witness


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
        matrices, names = [], []
        for values, argument in ((y, "y"), (D, "D"), (W, "W")):
            matrices.append(matrix := as_matrix(values, argument).copy())
            names.append(column_names(values, matrix.shape[1], argument))
            require_finite(matrix, argument, names[-1])
            if len(matrix) != len(matrices[0]):
                raise ValueError(f"{argument} has {len(matrix)} rows, but y has {len(matrices[0])}")
        if matrices[0].shape[1] != 1:
            raise ValueError(f"y must be one column, not {matrices[0].shape[1]}")
        return cls(matrices[0][:, 0], matrices[1], matrices[2], names[0][0], names[1], names[2])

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
