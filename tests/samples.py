"""Reference data and seeded problems that several tests share."""

import json
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd

import gelcvx as gc
from gelcvx.checker.document import SavedCertificate

DATA = Path(__file__).parent / "data"
FITS = json.loads((DATA / "fits.json").read_text())
HARD_CASES = json.loads((DATA / "hard_cases.json").read_text())
MEMBERS = ["EL", "ET", "Hellinger", "CUE"]
GAMMAS = [-2, -1, -0.5, -0.25, 0, 0.123456, 2 / 3, 1, 2]


def frame(name):
    shipped = files("gelcvx") / "data" / name
    return pd.read_csv(shipped if shipped.is_file() else DATA / name)


def noise(seed, n, m):
    """t(6) noise, shifted so that Q is of the size that fits meet."""
    return np.random.default_rng(seed).standard_t(6, (n, m)) + 1.5 / np.sqrt(n)


def awkward(seed, n=None):
    """A problem that is strictly feasible by construction, in awkward coordinates."""
    rng = np.random.default_rng(seed)
    n = n or int(np.exp(rng.uniform(np.log(20), np.log(2000))))
    m = int(rng.integers(1, min(10, n // 5) + 1))
    U = rng.standard_t(rng.choice([1.5, 3, 30]), (n, m))
    positive = np.exp(rng.normal(size=n) * rng.choice([0.5, 1.5]))
    U -= positive @ U / positive.sum()
    if seed % 3 == 0:
        U = np.column_stack([U, U @ rng.normal(size=m)])
    return U * 10.0 ** rng.uniform(-8, 8, U.shape[1])


def iv_sample(
    seed, n=200, endogenous=1, controls=0, excluded=3, strength=200.0, tails=None, bias=0.0
):
    """(y, D, W) with θ = 1. `strength` is the concentration parameter of each endogenous regressor.

    `tails` makes the errors t with so many degrees of freedom; `bias` makes an instrument invalid.
    """
    rng = np.random.default_rng(seed)
    Z, X = rng.normal(size=(n, excluded)), rng.normal(size=(n, controls))
    X[:, :1] = 1.0
    u = rng.normal(size=n) if tails is None else rng.standard_t(tails, n)
    slopes = np.linalg.qr(rng.normal(size=(excluded, endogenous)))[0] * np.sqrt(strength / n)
    D = np.column_stack([X, Z @ slopes + 0.6 * u[:, None] + 0.8 * rng.normal(size=(n, endogenous))])
    return D.sum(axis=1) + u + bias * Z[:, 0], D, np.column_stack([X, Z])


def dense_scan(y, D, W, divergence, points=400):
    """T over every direction of a one-parameter model, by the inner solver alone."""
    angles = np.linspace(0, np.pi, points, endpoint=False)
    residuals = np.outer(np.cos(angles), y) - np.outer(np.sin(angles), D[:, 0])
    return [2 * gc.solve(W * e[:, None], divergence).value for e in residuals]


def resealed(kind, claim, U):
    """The verdict on a claim with a fresh hash and digest, so that only mathematics refuses it."""
    U = np.asarray(U, dtype=float).reshape(len(U), -1)
    return SavedCertificate.of(kind, claim, U, [f"U{j}" for j in range(U.shape[1])]).verify(U)


def hull_case(seed, n, m, position):
    """Rows with real, whole-number and dummy columns, and the origin at that position.

    On the "boundary" a category has the target 0. If "slanted", no column alone shows the face.
    """
    rng, third = np.random.default_rng(seed), m // 3
    whole = rng.poisson(6, (n, third)) - 6.0
    dummies = (rng.random((n, third)) < (shares := rng.uniform(0.02, 0.5, third))) - shares
    U = np.c_[rng.standard_t(6, (n, m - 2 * third)) + 1.5 / np.sqrt(n), whole, dummies]
    if position == "outside":
        direction = rng.normal(size=m)
        U -= 1.01 * np.max(U @ direction) * direction / (direction @ direction)
    elif position == "boundary":
        U[:, -1] = rng.random(n) < 0.05
    elif position == "boundary (slanted)":
        U[:, -1] = (
            2 * whole[:, 0] - 3 * whole[:, -1] + (rng.random(n) < 0.3) * rng.integers(1, 4, n)
        )
    return U
