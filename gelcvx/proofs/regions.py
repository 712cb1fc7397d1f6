"""Decide whether a box of θ holds a strictly feasible point, in linear IV."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from numbers import Real
from typing import Any

import numpy as np
from flint import fmpq
from numpy.typing import ArrayLike

from gelcvx.arrays import ROUNDING, Array, as_floats
from gelcvx.checker.document import accepts, save_claim
from gelcvx.display import Report, block
from gelcvx.files import PathLike
from gelcvx.inner.feasibility.certificate import HullCertificate, Position, certify
from gelcvx.inner.statement import HULL, Statement
from gelcvx.numerics.rationals import to_matrix, to_text
from gelcvx.proofs.signs import LinearIV


class RegionStatus(StrEnum):
    INFEASIBLE = "infeasible"
    FEASIBLE = "feasible"
    UNDECIDED = "undecided"


@dataclass(frozen=True, repr=False, eq=False)
class Region(Report):
    """What was proved about the box lower ≤ θ ≤ upper.

    Attributes
    ----------
    status : "infeasible" if no θ in the box is strictly feasible, "feasible" or "undecided".
    cleared : How many parts of the box were each shown infeasible by one λ.
    theta, certificate : If feasible, such a θ and the hull certificate of its moments.
    remaining : If undecided, the (lower, upper) of each part that is left.
    """

    status: RegionStatus
    lower: Array
    upper: Array
    cleared: int
    data: LinearIV = field(repr=False)
    witness: dict[str, Any] = field(repr=False)
    theta: Array | None = None
    certificate: HullCertificate | None = None
    remaining: tuple[tuple[Array, Array], ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return self.data.parameters

    @property
    def dropped(self) -> tuple[str, ...]:
        """The instruments left out because others give them to rounding error."""
        return self.data.dropped

    def claim(self) -> dict[str, Any]:
        """The verdict and its witness as plain data, in the form that the checker reads."""
        return {
            "shape": list(self.data.stacked.shape),
            "status": str(self.status),
            "box": [[to_text(a), to_text(b)] for a, b in zip(self.lower, self.upper, strict=True)],
            "redundant": {str(j): a for j, a in self.data.basis.redundant.items()},
        } | self.witness

    def verify(self, y: ArrayLike, D: ArrayLike, W: ArrayLike) -> bool:
        """Whether the witness proves the status; False if undecided. Exact, and calls no solver."""
        data = LinearIV.of(y, D, W)
        return data.D.shape == self.data.D.shape and accepts("region", self.claim(), data.stacked)

    def save(self, path: PathLike) -> None:
        """Write a JSON file that `gelcvx verify` rechecks against y, D and W side by side."""
        if self.status is RegionStatus.UNDECIDED:
            raise ValueError("an undecided region has no certificate to save; raise the budget")
        names = (self.data.response, *self.names, *self.data.instruments)
        save_claim(path, "region", self.claim(), self.data.stacked, names, {})

    def __str__(self) -> str:
        rows: list[tuple[str, object]] = []
        for j, name in enumerate(self.names):
            found = "" if self.theta is None else f", feasible at {self.theta[j]:.10g}"
            rows.append((name, f"[{self.lower[j]:.10g}, {self.upper[j]:.10g}]{found}"))
        if self.status is not RegionStatus.FEASIBLE:
            rows.append(("boxes cleared", self.cleared))
        if self.remaining:
            rows.append(("boxes left", len(self.remaining)))
        if self.dropped:
            rows.append(("redundant instruments", ", ".join(self.dropped)))
        return block(f"Region: {self.status}", rows)


@dataclass
class _Box:
    lower: Array
    upper: Array
    depth: int = 0
    node: dict[str, Any] = field(default_factory=dict)
    parts: tuple[_Box, ...] = ()


class _Search:
    def __init__(self, data: LinearIV) -> None:
        self.data, self.Z = data, np.column_stack([data.y, -data.D])
        self.infeasible: set[bytes] = set()  # the sign patterns already tried

    def signs(self, corners: Array) -> Array:
        """The exact sign of y_i − D_i'corners_i. A corner can be infinite."""
        y, D = self.data.y, self.data.D
        corners = np.where(D == 0, 0.0, corners)
        with np.errstate(all="ignore"):
            terms = D * corners
            residuals = y - terms.sum(axis=1)
            rounding = ROUNDING * (D.shape[1] + 2) * (np.abs(y) + np.abs(terms).sum(axis=1))
            doubtful = ~(np.abs(residuals) > rounding + 1e-300)
        endless = np.where(np.isinf(corners), -np.sign(D) * np.sign(corners), 0).sum(axis=1)
        signs = np.sign(np.where(endless != 0, endless, residuals))
        for i in np.flatnonzero(doubtful & (endless == 0)):
            r = (to_matrix(self.Z[[i]]) * to_matrix(np.r_[1, corners[i]]))[0, 0]
            signs[i] = (r > 0) - (r < 0)
        return signs

    def feasible_at(self, theta: Array) -> tuple[dict[str, Any], HullCertificate] | None:
        """The witness for the real residuals, and the certificate for the rounded moments."""
        data, signs = self.data, self.signs(theta)
        if (key := signs.astype(np.int8).tobytes()) in self.infeasible:
            return None
        found = data.witness(signs)
        if len(found.face) < len(signs):
            self.infeasible.add(key)
            return None
        with np.errstate(all="ignore"):
            U = data.W * (data.y - data.D @ theta)[:, None]
        if not np.isfinite(U).all():
            return None
        certificate = certify(Statement.plain(U, data.instruments, np.ones(len(U))), HULL)
        if certificate.position is not Position.INTERIOR:
            return None
        residuals = (to_matrix(self.Z) * to_matrix(np.r_[1, theta])).entries()
        omega = [str(w / (abs(r) or fmpq(1))) for w, r in zip(found.omega, residuals, strict=True)]
        return {"theta": [to_text(x) for x in theta], "raw_weights": omega}, certificate

    def examine(self, box: _Box) -> list[Array]:
        """Clear the box or split it, if either can be done. Return the θ that are worth a try."""
        D, centre = self.data.D, np.array(list(map(_middle, box.lower, box.upper)))
        least = self.signs(np.where(D > 0, box.upper, box.lower))
        most = self.signs(np.where(D > 0, box.lower, box.upper))
        signs, free, candidates = np.sign(least + most), least * most < 0, [centre]
        if (found := self.data.common_separator(signs, free)) is not None:
            # λ clears the box unless the rows that it separates all have a zero residual at one θ.
            # Each residual keeps its sign on the box, so that θ can only be this corner.
            pull = np.delete(signs[:, None] * np.sign(D), found.face, axis=0).sum(axis=0)
            corner = np.where(pull > 0, box.upper, np.where(pull < 0, box.lower, centre))
            if np.delete(self.signs(np.broadcast_to(corner, D.shape)), found.face).any():
                box.node = {"multipliers": [str(x) for x in found.lam]}
                return []
            candidates.append(corner)
        self._split(box, centre, np.abs(D[least != most]))
        if not box.parts:  # adjacent floats have no middle
            candidates += [np.where(np.isfinite(x), x, centre) for x in (box.lower, box.upper)]
        return candidates

    def _split(self, box: _Box, centre: Array, slopes: Array) -> None:
        """Cut the side along which undecided residuals vary most."""
        axes = np.flatnonzero((box.lower < centre) & (centre < box.upper) & slopes.any(axis=0))
        if not len(axes):
            return
        with np.errstate(over="ignore"):
            spread = (box.upper - box.lower)[axes] * slopes[:, axes].sum(axis=0)
        # Two unbounded sides stay so, and the first must not take every cut.
        j = int(axes[np.argmax(spread) if np.isinf(spread).sum() < 2 else box.depth % len(axes)])
        on_axis = np.arange(len(centre)) == j
        box.node = {"axis": j, "cut": to_text(centre[j])}
        box.parts = (
            _Box(box.lower, np.where(on_axis, centre, box.upper), box.depth + 1),
            _Box(np.where(on_axis, centre, box.lower), box.upper, box.depth + 1),
        )


def _middle(low: float, high: float) -> float:
    """A round number in the middle half, since ties in real data fall on round numbers."""
    low, high = float(low), float(high)
    if math.isinf(low) or math.isinf(high):
        if low < 0 < high:
            return 0.0
        end, side = (low, 1) if math.isinf(high) else (high, -1)
        further = side * max(1.0, 2 * abs(end))
        return further if math.isfinite(further) else end
    half = high / 2 - low / 2
    if not half > 0:
        return low
    grid = math.ldexp(0.5, math.frexp(half)[1])
    return min(max(round((low + half) / grid) * grid, low), high)


def _preorder(root: _Box) -> list[dict[str, Any]]:
    nodes, pending = [], [root]
    while pending:
        nodes.append((box := pending.pop()).node)
        pending += reversed(box.parts)
    return nodes


def _checked_box(lower: ArrayLike, upper: ArrayLike, names: Sequence[str]) -> _Box:
    ends = [np.array(as_floats(x, a), ndmin=1) for x, a in ((lower, "lower"), (upper, "upper"))]
    for end, argument in zip(ends, ("lower", "upper"), strict=True):
        if end.shape != (len(names),):
            raise ValueError(f"{argument} must have shape ({len(names)},), not {end.shape}")
    for name, low, high in zip(names, *ends, strict=True):
        if not (low <= high and low < math.inf and high > -math.inf):
            raise ValueError(f"the bounds of {name} hold no number: ({low}, {high})")
    return _Box(ends[0], ends[1])


def check_region(
    y: ArrayLike,
    D: ArrayLike,
    W: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    *,
    names: Sequence[str] | None = None,
    budget: float = 30.0,
) -> Region:
    """Is any θ with lower ≤ θ ≤ upper strictly feasible for U_i(θ) = W_i (y_i − D_i'θ)?

    Strictly feasible means that positive weights meet the moment constraint, as EL, ET and
    Hellinger need.

    Parameters
    ----------
    y, D, W : The response (n,), the regressors (n, k) and the instruments (n, m).
    lower, upper : The ends of the box, each of shape (k,). They can be infinite, or equal.
    names : The names of the parameters; by default those of D's columns.
    budget : The seconds after which the search stops, and reports what is left.
    """
    data = LinearIV.of(y, D, W)
    if names is not None:
        if isinstance(names, str) or len(names) != data.D.shape[1]:
            raise ValueError(f"names must list the {data.D.shape[1]} parameters, not {names!r}")
        data = replace(data, parameters=tuple(map(str, names)))
    if not (isinstance(budget, Real) and budget >= 0):
        raise ValueError(f"budget must be a number of seconds, not {budget!r}")
    deadline, root = time.monotonic() + budget, _checked_box(lower, upper, data.parameters)
    search, pending, stuck, cleared = _Search(data), deque([root]), [], 0

    def result(status: RegionStatus, witness: dict[str, Any], **more: Any) -> Region:
        return Region(status, root.lower, root.upper, cleared, data, witness, **more)

    while pending:
        candidates = search.examine(box := pending.popleft())
        for theta in candidates:
            if found := search.feasible_at(theta):
                return result(RegionStatus.FEASIBLE, found[0], theta=theta, certificate=found[1])
        cleared += not candidates
        pending += box.parts
        if not box.node:  # too small for floats to cut
            stuck.append(box)
        if time.monotonic() >= deadline:
            break
    if left := tuple((box.lower, box.upper) for box in (*stuck, *pending)):
        return result(RegionStatus.UNDECIDED, {}, remaining=left)
    return result(RegionStatus.INFEASIBLE, {"tree": _preorder(root)})
