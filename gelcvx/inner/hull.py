"""Where the origin lies relative to the convex hull of the rows of U, with an exact witness."""

import math
from dataclasses import dataclass, field, replace
from enum import StrEnum
from fractions import Fraction
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike

from gelcvx.arrays import Array
from gelcvx.checker.document import accepts, save_claim
from gelcvx.display import Report, Text, abridged, block
from gelcvx.divergences.convex import Ends
from gelcvx.divergences.divergence import Divergence
from gelcvx.divergences.family import as_divergence
from gelcvx.files import PathLike
from gelcvx.inner.explanation import combination, describe_separation
from gelcvx.inner.instance import HULL, Instance
from gelcvx.inner.rational import to_fractions, to_text
from gelcvx.inner.separation import box_witness, hull_witness
from gelcvx.inner.solvers import require_memory, run_solver


class Position(StrEnum):
    INTERIOR = "interior"
    BOUNDARY = "boundary"
    OUTSIDE = "outside"


@dataclass(frozen=True, repr=False)
class HullCertificate(Report):
    """An exact verdict on feasibility.

    Attributes
    ----------
    position : "interior", "boundary" or "outside". The interior is the relative one.
    raw_weights : Exact weights that meet the moment constraint. They are strictly inside
        `weight_domain` on the face, and at an end of it elsewhere. Empty when outside.
    multipliers : An exact λ in the coordinates of U, after μ if `normalize`. For the hull,
        λ'U_i is 0 on the face and negative elsewhere. Zero in the interior.
    face : For a boundary, the rows that can still have weights strictly inside the domain.
    solver_status, solver_position : What the linear programs said, and the position that this
        implies. None if they were not run or did not decide.
    """

    position: Position
    raw_weights: tuple[Fraction, ...]
    multipliers: tuple[Fraction, ...]
    face: tuple[int, ...]
    weight_domain: Ends
    instance: Instance = field(compare=False)
    solver_status: str | None = None
    solver_position: Position | None = None

    @property
    def dropped(self) -> tuple[str, ...]:
        """The moments left out because others give them to rounding error."""
        return self.instance.dropped

    @property
    def overruled(self) -> bool:
        """Whether exact arithmetic contradicted the solver."""
        return self.solver_position not in (None, self.position)

    def claim(self) -> dict[str, Any]:
        """The verdict and its witness as plain data, in the form that the checker reads."""
        return constraint_claim(self.instance) | {
            "position": str(self.position),
            "weight_domain": [to_text(end) for end in self.weight_domain],
            "multipliers": [to_text(x) for x in self.multipliers],
            "raw_weights": [to_text(x) for x in self.raw_weights],
            "face": list(self.face),
        }

    def verify(self, U: ArrayLike) -> bool:
        """Whether the witness proves the position for U. Exact, and calls no solver."""
        return accepts("hull", self.claim(), U)

    def save(self, path: PathLike) -> None:
        """Write a JSON file that `gelcvx verify` rechecks against the data."""
        notes = {"solver_status": self.solver_status, "solver_position": self.solver_position}
        save_claim(path, "hull", self.claim(), self.instance.U, self.instance.names, notes)

    @cached_property
    def conflict(self) -> "HullCertificate | None":
        """The certificate of a minimal set of moments that conflict; None in the interior.

        Those moments alone give the same position, and without any one of them they do not.
        Their names are ``conflict.names``.
        """
        if self.position is Position.INTERIOR:
            return None
        instance = self.instance

        def restricted(columns: list[int]) -> HullCertificate:
            names = tuple(instance.names[j] for j in columns)
            return certify(
                replace(instance, U=instance.U[:, columns], names=names), self.weight_domain
            )

        def used(certificate: HullCertificate, columns: list[int]) -> list[int]:
            lam = certificate.multipliers[instance.normalize :]
            return [j for j, x in zip(columns, lam, strict=True) if x]

        columns = used(self, list(range(len(instance.names))))
        sizes = np.abs(instance.U).max(axis=0)
        share = {
            j: abs(self.multipliers[instance.normalize + j]) * Fraction(sizes[j]) for j in columns
        }
        # Drop the least used moments first, and in blocks: most of a wide U plays no part.
        blocks = [sorted(columns, key=share.__getitem__)]
        while blocks:
            group = [j for j in blocks.pop() if j in columns]
            rest = [j for j in columns if j not in group]
            if group and rest and (found := restricted(rest)).position is self.position:
                columns = used(found, rest)
            elif len(group) > 1:
                blocks += [group[len(group) // 2 :], group[: len(group) // 2]]
        return restricted(columns)

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the moments."""
        return self.instance.names

    def explain(self) -> Text:
        """Why the position is what it is, in the names of the columns."""
        if self.conflict is None:
            lines = ["The moments do not conflict: weights strictly inside their domain meet them."]
        else:
            few, names = self.conflict, ", ".join(self.conflict.names)
            if len(few.names) == 1:
                lines = [f"The moment {names} fails by itself."]
            else:
                lines = [f"The moments {names} conflict, and each of them is needed for that."]
            lines += describe_separation(
                few.instance, few.multipliers, self.weight_domain, self.position == "boundary"
            )
        if self.dropped:
            lines.append(f"Left out as redundant: {', '.join(self.dropped)}.")
        return Text("\n".join(lines))

    def __str__(self) -> str:
        rows: list[tuple[str, object]] = []
        if self.solver_status is not None:
            verdict = "overruled" if self.overruled else "confirmed"
            rows.append(("linear programs", f"{self.solver_status} ({verdict} exactly)"))
        if self.weight_domain != HULL:
            rows.append(("weights in", "({:.6g}, {:.6g})".format(*map(float, self.weight_domain))))
        if self.position is Position.INTERIOR:
            rows.append(("witness", "exact weights, strictly inside their domain"))
        else:
            names = ("1",) * self.instance.normalize + self.instance.names
            rows.append(("λ'U", combination(self.multipliers, names)))
        if self.face:
            shown = abridged(self.face, 12)
            rows.append((f"face ({len(self.face)} rows)", shown))
        if self.dropped:
            rows.append(("redundant moments", ", ".join(self.dropped)))
        return block(f"Hull certificate: {self.position}", rows)


def constraint_claim(instance: Instance) -> dict[str, Any]:
    """The part of a claim that says which constraints it is about."""
    counts = instance.counts
    return {
        "shape": list(instance.U.shape),
        "normalize": instance.normalize,
        "frequency_weights": [int(c) for c in counts] if counts.max() > 1 else None,
        "redundant": {str(j): a for j, a in instance.basis.redundant.items()},
    }


def check_hull(
    U: ArrayLike,
    divergence: Divergence | str = "EL",
    *,
    normalize: bool = False,
    frequency_weights: ArrayLike | None = None,
    solver: str = "CLARABEL",
) -> HullCertificate:
    """Is the origin in the interior of the hull of the rows of U, on its boundary or outside?

    Linear programs decide, and exact arithmetic confirms or overrules them. If the divergence's
    weights are signed or bounded, the verdict is about weights in that domain instead.
    """
    domain = as_divergence(divergence).primal_side.domain
    instance = _deciding(Instance.of(U, normalize, frequency_weights), domain)
    require_memory(*instance.X.shape)
    status, position, hint = _linear_programs(instance, domain, solver)
    return replace(certify(instance, domain, hint), solver_status=status, solver_position=position)


def certify(instance: Instance, domain: Ends, hint: Array | None = None) -> HullCertificate:
    """The exact verdict alone. `hint` is a λ that seems to separate."""
    instance = _deciding(instance, domain)
    X = instance.X
    if domain == HULL:
        witness = hull_witness(X, None if hint is None else hint[len(hint) - X.shape[1] :])
        counts = instance.counts.tolist()
        omega = [w if c == 1 else w / int(c) for w, c in zip(witness.omega, counts, strict=True)]
    else:
        witness = box_witness(X, instance.counts, instance.target, domain)
        omega = witness.omega
    if len(witness.face) == len(X):
        position = Position.INTERIOR
    else:
        position = Position.BOUNDARY if witness.face or any(omega) else Position.OUTSIDE
    return HullCertificate(
        position,
        () if position is Position.OUTSIDE else to_fractions(omega),
        instance.on_all_columns(to_fractions(witness.lam)),
        tuple(witness.face) if position is Position.BOUNDARY else (),
        domain,
        instance,
    )


def _deciding(instance: Instance, domain: Ends) -> Instance:
    """Weights in (0, ∞) can be rescaled, so their sum does not affect feasibility."""
    return replace(instance, normalize=False) if instance.normalize and domain == HULL else instance


def _linear_programs(
    instance: Instance, domain: Ends, solver: str
) -> tuple[str, Position | None, Array | None]:
    """The solver's statuses, the position that they imply, and its separating λ."""
    low, high = map(float, domain)
    T = instance.basis.whitener
    X = np.hstack([instance.X[:, : instance.normalize], instance.U[:, instance.basis.kept] @ T])
    X, target = instance.counts[:, None] * X, instance.target

    def feasibility(omega: cp.Variable, scale: cp.Variable | float, margin: int) -> list[Any]:
        moments = [X.T @ omega == scale * target] if X.size else []
        above = [omega >= scale * low + margin] if math.isfinite(low) else []
        below = [omega <= scale * high - margin] if math.isfinite(high) else []
        return [*moments, *above, *below]

    # Strictly feasible weights, scaled up, clear the ends by 1. For the hull: U'w = 0, w ≥ 1.
    scale = 1.0 if domain == HULL else cp.Variable(bounds=[1, None])
    strict = cp.Problem(cp.Minimize(0), feasibility(cp.Variable(len(X)), scale, 1))
    first = run_solver(strict, solver)
    if not first.startswith(cp.INFEASIBLE):
        return first, Position.INTERIOR if first.startswith(cp.OPTIMAL) else None, None
    omega = cp.Variable(len(X))
    not_zero = [cp.sum(omega) == 1] if low == 0 and not instance.normalize else []
    closed = cp.Problem(cp.Minimize(0), feasibility(omega, 1.0, 0) + not_zero)
    second = run_solver(closed, solver)
    status = f"{first}, then {second}"
    if not second.startswith(cp.INFEASIBLE):
        return status, Position.BOUNDARY if second.startswith(cp.OPTIMAL) else None, None
    ray = closed.constraints[0].dual_value
    return status, Position.OUTSIDE, None if ray is None or domain != HULL else -T @ ray
