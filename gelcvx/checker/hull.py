"""Check a hull certificate in rational arithmetic.

The claim is about weights ω in an interval W with Σ c_i ω_i U_i = 0, and Σ c_i ω_i = Σ c_i if
`normalize`; c counts each row. Write X_i for U_i, with a leading 1 if `normalize`, t for the
right side, and v_i = λ'X_i. Every feasible ω has Σ c_i ω_i v_i = λ't, so:

- outside: no ω in W reaches λ't. For the hull itself, W = [0, ∞): every v_i < 0, so ω = 0.
- boundary: a feasible ω sits at the end of W that maximises ω_i v_i wherever v_i ≠ 0, so every
  feasible ω does, and some v_i ≠ 0. It is strictly inside W on the other rows, the face.
- interior: a feasible ω is strictly inside W.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from flint import fmpq, fmpq_mat

from gelcvx.arrays import Array

#: A moment is redundant if other moments give it, in every row, to this share of the row's size.
REDUNDANCY = 2.0**-40


class Refusal(ValueError):
    """The certificate does not prove its claim about these data."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Refusal(reason)


def rational_matrix(U: Array) -> fmpq_mat:
    return fmpq_mat(*U.shape, [fmpq(*x.as_integer_ratio()) for x in U.ravel().tolist()])


def kept_columns(redundant: Mapping[str, Sequence[float]], U: Array) -> list[int]:
    """Check that each redundant column is the stated combination of the others."""
    dropped = [int(j) for j in redundant]
    require(all(0 <= j < U.shape[1] for j in dropped), "a redundant column does not exist")
    kept = [j for j in range(U.shape[1]) if j not in dropped]
    if dropped:
        sizes = np.abs(U).max(axis=0)
        scaled = U / np.where(sizes > 0, sizes, 1.0)  # the coefficients refer to these columns
        allowed = REDUNDANCY * np.abs(scaled).max(axis=1)
        for j, coefficients in zip(dropped, redundant.values(), strict=True):
            a = np.array(coefficients, dtype=float)
            require(a.shape == (len(kept),), f"column {j} has the wrong number of coefficients")
            rounding = 2.0**-52 * (len(kept) + 2) * (np.abs(scaled[:, kept]) @ np.abs(a))
            error = np.abs(scaled[:, j] - scaled[:, kept] @ a) + rounding
            require(np.all(error <= allowed), f"column {j} is not redundant")
    return kept


def check_hull_claim(claim: Mapping[str, Any], U: Array) -> None:
    """Raise Refusal unless the witness in `claim` proves its position for U."""
    n, m = U.shape
    require(list(claim["shape"]) == [n, m], f"the data are {n} × {m}, not {claim['shape']}")
    low, high = (None if end is None else fmpq(end) for end in claim["weight_domain"])
    require(low is None or high is None or low < high, "the weight domain is empty")
    counts = [fmpq(c) for c in claim["frequency_weights"] or [1] * n]
    require(len(counts) == n and min(counts) > 0, "the frequency weights do not fit the data")
    lead = int(claim["normalize"] is True)
    columns = [*range(lead), *(lead + j for j in kept_columns(claim["redundant"], U))]
    X = np.hstack([np.ones((n, lead)), U])
    lam = [fmpq(x) for x in claim["multipliers"]]
    require(len(lam) == lead + m, "λ has the wrong length")
    require(not any(lam[j] for j in range(lead + m) if j not in columns), "λ uses a dropped column")
    rows = rational_matrix(X[:, columns])
    v = (rows * fmpq_mat(len(columns), 1, [lam[j] for j in columns])).entries()
    target = [sum(counts)] * lead + [0] * (len(columns) - lead)
    ends = [high if x > 0 else low for x in v]
    require(all(e is not None for e, x in zip(ends, v, strict=True) if x), "some v has a bad sign")
    face = [i for i in range(n) if not v[i]]
    only_zero = low == 0 and not lead and all(x < 0 for x in v)

    if claim["position"] == "outside":
        reach = sum(c * e * x for c, e, x in zip(counts, ends, v, strict=True) if x)
        require(only_zero or reach < (lam[0] * target[0] if lead else 0), "λ does not separate")
        require(not claim["face"], "there is no face outside")
        return
    omega = [fmpq(x) for x in claim["raw_weights"]]
    require(len(omega) == n, "there must be one weight for each row")
    mass = fmpq_mat(1, n, [c * w for c, w in zip(counts, omega, strict=True)])
    require((mass * rows).entries() == target, "the weights do not meet the moment constraint")
    for i, w in enumerate(omega):
        inside = (low is None or low < w) and (high is None or w < high)
        require(w == ends[i] if v[i] else inside, f"the weight of row {i} is misplaced")
    position = "outside" if only_zero else "interior" if len(face) == n else "boundary"
    require(claim["position"] == position, f"the witness shows {position}")
    require(list(claim["face"]) == (face if position == "boundary" else []), "the face is wrong")
