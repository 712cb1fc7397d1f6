"""Answers that owe nothing to gelcvx: Q in mpmath, and hull positions from HiGHS."""

from fractions import Fraction

import numpy as np
from mpmath import mp, mpf
from scipy.optimize import linprog

DIGITS = 70


def to_mp(x):
    x = Fraction(x)
    return mpf(x.numerator) / x.denominator


def cressie_read_jet(gamma):
    """v -> (G, g, g'), or None beyond the domain."""

    def jet(v):
        c = to_mp(gamma)
        if c == 0:
            return mp.expm1(v), mp.exp(v), mp.exp(v)
        if c == 1:
            return v + v * v / 2, 1 + v, 1
        if (base := 1 + c * v) <= 0:
            return (-1 / (c + 1), 0, 0) if c > 0 else None
        g = base ** (1 / c)
        return -mp.log(base) if c == -1 else (g * base - 1) / (c + 1), g, g / base

    return jet


def dual_value(U, jet, counts=None, normalize=False, start=None):
    """max λ't − Σ c_i G(λ'X_i) to more than 50 digits, by damped Newton steps."""
    U = np.asarray(U, dtype=float).reshape(len(U), -1)
    counts = [1] * len(U) if counts is None else [int(c) for c in counts]
    X = np.hstack([np.ones((len(U), int(normalize))), U])
    m = X.shape[1]
    with mp.workdps(DIGITS):
        sizes = [mpf(s) for s in np.abs(X).max(axis=0).tolist()]
        rows = [[mpf(x) / s for x, s in zip(row, sizes, strict=True)] for row in X.tolist()]
        columns = list(zip(*rows, strict=True))
        target = [sum(counts) * normalize] + [0] * (m - 1)

        def at(lam):
            jets = [jet(mp.fdot(row, lam)) for row in rows]
            if None in jets:
                return -mp.inf, None
            G, g, h = ([c * j[k] for c, j in zip(counts, jets, strict=True)] for k in range(3))
            return mp.fdot(lam, target) - mp.fsum(G), (g, h)

        lam = (
            [0] * m if start is None else [to_mp(x) * s for x, s in zip(start, sizes, strict=True)]
        )
        value, (g, h) = at(lam)
        for _ in range(500):
            gradient = [t - mp.fdot(g, column) for t, column in zip(target, columns, strict=True)]
            scaled = [[w * x for w, x in zip(h, column, strict=True)] for column in columns]
            step = mp.lu_solve([[mp.fdot(a, b) for b in columns] for a in scaled], gradient)
            if mp.fdot(step, gradient) < mpf(10) ** -55:
                return value
            while (new := at(trial := [x + d for x, d in zip(lam, step, strict=True)]))[0] < value:
                step /= 2
            lam, (value, (g, h)) = trial, new
    raise AssertionError("the reference did not converge")


def hull_position(U, low=0.0, high=np.inf, counts=None, normalize=False):
    """The position and the face. Reliable for small whole numbers."""
    U = np.asarray(U, dtype=float).reshape(len(U), -1)
    n, counts = len(U), np.ones(len(U)) if counts is None else np.array(counts, dtype=float)
    A = (counts[:, None] * np.hstack([np.ones((n, int(normalize))), U])).T
    b = np.r_[[counts.sum()] * normalize, np.zeros(U.shape[1])]
    # Weights are ω = w/s with s ≥ 1, and row i clears both ends by t_i/s.
    eye, ones = np.eye(n), np.ones((n, 1))
    walls = [np.hstack([-eye, eye, low * ones])] if np.isfinite(low) else []
    walls += [np.hstack([eye, eye, -high * ones])] if np.isfinite(high) else []
    found = linprog(
        np.r_[np.zeros(n), -np.ones(n), 0],
        A_ub=np.vstack(walls) if walls else None,
        b_ub=np.zeros(n * len(walls)) if walls else None,
        A_eq=np.hstack([A, 0 * A, -b[:, None]]),
        b_eq=0 * b,
        bounds=[(None, None)] * n + [(0, 1)] * n + [(1, None)],
    )
    assert found.status in (0, 2), found.message
    if found.status == 2:
        return "outside", []
    face = np.flatnonzero(found.x[n:-1] > 0.5).tolist()
    if len(face) == n:
        return "interior", []
    return "boundary" if face or np.abs(found.x[:n]).max() > 1e-9 else "outside", face
