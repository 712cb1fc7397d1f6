"""Check a claim about a box of θ in linear IV, U_i(θ) = W_i r_i(θ) with r_i(θ) = y_i − D_i'θ.

θ is strictly feasible if positive weights have Σ ω_i U_i(θ) = 0. That cannot be where some λ has
λ'U_i(θ) ≤ 0 in every row and Σ λ'U_i(θ) < 0. Both are affine in θ, so a vertex decides for a box.
The data are the columns of y, D and W, side by side.
"""

from collections.abc import Sequence

import numpy as np
from flint import fmpq, fmpq_mat

from gelcvx.arrays import Array
from gelcvx.checker.constraints import describe_dropped, kept_columns, require_rounding_error
from gelcvx.checker.reading import Claim, End, numbers, rational_matrix, require, times

Box = Sequence[tuple[End, End]]


class LinearData:
    """y, D and W as rationals."""

    def __init__(self, y: Array, D: Array, W: Array) -> None:
        self.residual = rational_matrix(np.column_stack([y, -D]))  # r(θ) is this times (1, θ)
        self.rows = self.residual.tolist()
        self.W = rational_matrix(W)

    def clears(self, lam: Sequence[fmpq], box: Box) -> bool:
        """Whether λ shows that no θ in the box is strictly feasible."""
        a = times(self.W, lam)
        total = _greatest((fmpq_mat(1, len(a), a) * self.residual).entries(), 1, box)
        peaks = (
            _greatest(r, 1 if x > 0 else -1, box) for x, r in zip(a, self.rows, strict=True) if x
        )
        return total is not None and total < 0 and all(p is not None and p <= 0 for p in peaks)


def _greatest(affine: Sequence[fmpq], sign: int, box: Box) -> End:
    """The maximum of sign·affine'(1, θ) over the box; None if there is none."""
    total = affine[0]
    for slope, (low, high) in zip(affine[1:], box, strict=True):
        if slope:
            if (end := high if sign * slope > 0 else low) is None:
                return None
            total += slope * end
    return sign * total


def _within(x: fmpq, low: End, high: End) -> bool:
    return (low is None or low <= x) and (high is None or x <= high)


def _box(claim: Claim) -> list[tuple[End, End]]:
    return [
        (None if a is None else fmpq(a), None if b is None else fmpq(b)) for a, b in claim["box"]
    ]


def check_region_claim(claim: Claim, data: Array) -> bool:
    """Raise Refusal unless the witness in `claim` proves its status for these data.

    Returns whether it also does so with the redundant instruments put back.
    """
    box = _box(claim)
    n, k = len(data), len(box)
    require(claim["shape"] == list(data.shape), f"the data are not of shape {claim['shape']}")
    require(0 < k < data.shape[1] - 1, "the box does not fit the data")
    require(all(a is None or _within(a, a, b) for a, b in box), "the box is empty")
    instruments = data[:, k + 1 :]
    W = instruments[:, kept_columns(claim["redundant"], instruments)]
    exact = LinearData(data[:, 0], data[:, 1 : k + 1], W)
    if claim["status"] == "feasible":
        theta = numbers(claim["theta"], k, "parameters")
        require(all(_within(x, *ends) for x, ends in zip(theta, box, strict=True)), "θ is outside")
        omega = numbers(claim["raw_weights"], n, "weights")
        require(min(omega) > 0, "a weight is not positive")
        mass = [w * r for w, r in zip(omega, times(exact.residual, [fmpq(1), *theta]), strict=True)]
        require(not any((fmpq_mat(1, n, mass) * exact.W).entries()), "the moments are not met")
        if not claim["redundant"]:
            return True
        sums = (fmpq_mat(1, n, mass) * rational_matrix(instruments)).entries()
        unmet = [j for j, total in enumerate(sums) if total]
        require_rounding_error(claim["redundant"], instruments, unmet)
        return not unmet
    require(claim["status"] == "infeasible", "the region is undecided")
    pending = [box]  # the tree is in preorder, lower part first, so its leaves cover the box
    for node in claim["tree"]:
        require(pending, "the tree has too many nodes")
        part = pending.pop()
        if "axis" in node:
            j, cut = node["axis"], fmpq(node["cut"])
            require(0 <= j < k and _within(cut, *part[j]), "a cut misses its box")
            for ends in ((cut, part[j][1]), (part[j][0], cut)):
                pending.append([*part[:j], ends, *part[j + 1 :]])
        else:
            lam = numbers(node["multipliers"], W.shape[1], "multipliers")
            require(exact.clears(lam, part), "a λ does not separate on all of its box")
    require(not pending, "the tree does not cover the box")
    return True


def describe_region_claim(claim: Claim, names: Sequence[str], complete: bool) -> list[str]:
    """What the claim says, in words."""
    k = len(claim["box"])
    sides = (
        f"{'-inf' if low is None else low} ≤ {name} ≤ {'inf' if high is None else high}"
        for name, (low, high) in zip(names[1 : k + 1], _box(claim), strict=True)
    )
    found = "No θ"
    if claim["status"] == "feasible":
        found = f"θ = ({', '.join(str(fmpq(x)) for x in claim['theta'])})"
    return [
        f"{found} in the box {', '.join(sides)} is strictly feasible.",
        f"The response is {names[0]} and the instruments are {', '.join(names[k + 1 :])}.",
        *describe_dropped(claim, names[k + 1 :], complete),
    ]
