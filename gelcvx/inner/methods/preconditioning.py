"""Changes of basis that keep the problem the same, even very near the boundary."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from flint import fmpq_mat

from gelcvx.arrays import ROUNDING, Array
from gelcvx.divergences.convex import Convex
from gelcvx.inner.matrices import Dense, Matrix
from gelcvx.inner.methods.candidate import Candidate, scale_of
from gelcvx.inner.statement import Form
from gelcvx.numerics.rationals import independent_columns, to_floats, to_matrix
from gelcvx.numerics.whitening import find_basis, whiten_by_qr

#: Past this condition number, a product in floats loses digits that Q needs.
_ILL_CONDITIONED = 1e6
#: The most that the rounding of the whitened rows may move an accurate Q, as a share of it.
_HARMLESS = 1e-8
#: The weights must have this many times the room that they need to make up for that rounding.
_SAFETY = 10


@dataclass(frozen=True)
class Preconditioned:
    """A problem on Y = X·T, whose `spanning` columns give the others."""

    form: Form
    spanning: list[int]

    def restore(self, candidate: Candidate, F: Convex) -> Candidate:
        """A candidate for Y as one for X."""
        with np.errstate(all="ignore"):
            return replace(candidate, lam=self.form.totals.multipliers(candidate.lam))


@dataclass(frozen=True)
class Whitened(Preconditioned):
    """Y ≈ X·basis has orthogonal columns of mean square 1, which span those of X exactly.

    `rounding` bounds the error in each entry of Y.
    """

    basis: fmpq_mat
    rounding: Array

    def restore(self, candidate: Candidate, F: Convex) -> Candidate:
        """It loses any claim that the rounding in Y could undo."""
        with np.errstate(all="ignore"):
            mass = np.abs(self.form.rows.base * candidate.omega)
            shift = np.linalg.norm(mass * (self.rounding @ np.abs(candidate.lam)))
            harmless = bool(shift <= _HARMLESS * scale_of(candidate.value, self.form))
            interior = candidate.interior and self._stays_inside(candidate.omega, F)
        checked = replace(candidate, accurate=candidate.accurate and harmless, interior=interior)
        return super().restore(checked, F)

    def _stays_inside(self, omega: Array, F: Convex) -> bool:
        """Whether the weights have the room to make up for the rounding in Y."""
        Y, base = self.form.X, self.form.rows.base
        if len(self.form.totals.T) > Y.shape[1]:
            return False  # a constraint was left out, and it may contradict the others
        low, high = self.form.rows.ends(F.domain)
        room = np.minimum(np.minimum(omega - low, high - omega), 1 + np.abs(omega))
        spread = Y.gram(base * room)
        miss = np.linalg.norm(np.abs(base * omega) @ self.rounding)
        needed = _SAFETY * miss * np.linalg.norm(Y.values, axis=1).max()
        return bool(np.isfinite(spread).all() and np.linalg.eigvalsh(spread)[0] > needed)


def precondition(form: Form) -> Preconditioned:
    """The problem in a basis whose columns are about orthonormal, or at least of one size."""
    if isinstance(form.X, Dense) and form.totals.rest is None:
        return _whiten(form)
    return rescaled(form)


def rescaled(form: Form) -> Preconditioned:
    """The same in floats alone, by an invertible T that keeps every column."""
    Y, T, spanning = form.X.preconditioned(form.rows.base)
    return Preconditioned(_on_columns(form, Y, T), spanning)


def in_basis(form: Form, T: Array) -> Preconditioned:
    """A dense problem on X·T, for a given T."""
    return Preconditioned(_on_columns(form, Dense(form.X.values @ T), T), list(range(len(T))))


def _on_columns(form: Form, Y: Matrix, T: Array) -> Form:
    return Form(Y, form.rows, replace(form.totals, T=T, units=form.X.scales(form.rows.base)))


def _whiten(form: Form) -> Whitened:
    """In floats if that is safe, else in exact arithmetic. X is not all zeros."""
    X = form.X.values
    found = find_basis(X)
    if not found.redundant and found.condition < _ILL_CONDITIONED:
        T = found.whitener
        Y, basis, rounding = (T.T @ X.T).T, to_matrix(T), np.abs(X) @ (ROUNDING * np.abs(T))
    else:
        Y, basis = _whiten_exactly(X)
        T, rounding = to_floats(basis), ROUNDING * np.abs(Y)
    whitened = Form(Dense(Y), form.rows, replace(form.totals, T=T))
    return Whitened(whitened, list(range(Y.shape[1])), basis, rounding)


def _whiten_exactly(X: Array) -> tuple[Array, fmpq_mat]:
    rows = to_matrix(X)
    independent = independent_columns(rows.transpose() * rows)
    basis, Y = to_matrix(np.eye(X.shape[1])[:, independent]), X[:, independent]
    condition = np.inf
    while condition >= _ILL_CONDITIONED:  # each round gains up to 16 digits
        T, condition = whiten_by_qr(Y, list(range(len(independent))))
        basis *= to_matrix(T)
        Y = to_floats(rows * basis)
    return Y, basis
