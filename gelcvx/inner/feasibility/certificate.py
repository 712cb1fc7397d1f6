"""Whether any weights meet a problem's constraints, with an exact witness.

In Theorem 1 that is where the origin lies relative to the convex hull of the rows of U.
"""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gelcvx.arrays import Array
from gelcvx.checker.document import accepts, save_claim
from gelcvx.display import Report, Text, abridged, block
from gelcvx.divergences.convex import Ends
from gelcvx.files import PathLike
from gelcvx.inner.feasibility.explanation import combination, describe_separation
from gelcvx.inner.feasibility.general import general_witness
from gelcvx.inner.feasibility.witnesses import Witness, hull_witness
from gelcvx.inner.matrices import read_matrix
from gelcvx.inner.statement import HULL, Statement
from gelcvx.inner.targets import Between
from gelcvx.numerics.rationals import to_fractions, to_matrix, to_text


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
    raw_weights : Exact weights that meet every constraint. They are strictly inside
        `weight_domain`, the domain of F, on the face, and at an end of it elsewhere. A weight at
        its row's own bound is inside. Empty when outside.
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
    statement: Statement = field(compare=False)
    solver_status: str | None = None
    solver_position: Position | None = None

    @property
    def dropped(self) -> tuple[str, ...]:
        """The moments left out because others give them to rounding error."""
        return self.statement.dropped

    @property
    def overruled(self) -> bool:
        """Whether exact arithmetic contradicted the solver."""
        return self.solver_position not in (None, self.position)

    def claim(self) -> dict[str, Any]:
        """The verdict and its witness as plain data, in the form that the checker reads."""
        return self.statement.claim() | {
            "position": str(self.position),
            "weight_domain": [to_text(end) for end in self.weight_domain],
            "multipliers": [to_text(x) for x in self.multipliers],
            "raw_weights": [to_text(x) for x in self.raw_weights],
            "face": list(self.face),
        }

    def verify(self, U: ArrayLike) -> bool:
        """Whether the witness proves the position for U. Exact, and calls no solver."""
        return accepts("hull", self.claim(), read_matrix(U, "U")[0].dense())

    def save(self, path: PathLike) -> None:
        """Write a JSON file that `gelcvx verify` rechecks against the data."""
        notes = {"solver_status": self.solver_status, "solver_position": self.solver_position}
        save_claim(path, "hull", self.claim(), self.statement.U, self.statement.names, notes)

    @cached_property
    def conflict(self) -> "HullCertificate | None":
        """The certificate of a minimal set of moments that conflict; None in the interior.

        Those moments alone give the same position, and without any one of them they do not.
        Their names are ``conflict.names``.
        """
        if self.position is Position.INTERIOR:
            return None
        statement = self.statement

        if not isinstance(statement.target, Between):  # a ball has no part for each total
            return self

        def restricted(columns: list[int]) -> HullCertificate:
            return certify(statement.on_columns(columns), self.weight_domain)

        def used(certificate: HullCertificate, columns: list[int]) -> list[int]:
            lam = certificate.multipliers[statement.normalize :]
            return [j for j, x in zip(columns, lam, strict=True) if x]

        columns = used(self, list(range(len(statement.names))))
        if not columns:  # the bounds conflict with Σ d_i ω_i = Σ d_i, whatever the totals
            return self
        sizes = statement.matrix.scales(statement.rows.base)
        share = {
            j: abs(self.multipliers[statement.normalize + j]) * Fraction(sizes[j]) for j in columns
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
        return self.statement.names

    def explain(self) -> Text:
        """Why the position is what it is, in the names of the columns."""
        if self.conflict is None:
            lines = ["The moments do not conflict: weights strictly inside their domain meet them."]
        else:
            few, on_boundary = self.conflict, self.position is Position.BOUNDARY
            lines = describe_separation(
                few.statement, few.multipliers, self.weight_domain, on_boundary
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
            names = ("1",) * self.statement.normalize + self.statement.names
            rows.append(("λ'U", combination(self.multipliers, names)))
        if self.face:
            shown = abridged(self.face, 12)
            rows.append((f"face ({len(self.face)} rows)", shown))
        if self.dropped:
            rows.append(("redundant moments", ", ".join(self.dropped)))
        return block(f"Hull certificate: {self.position}", rows)


def can_certify(statement: Statement) -> bool:
    return statement.target.is_exact and statement.matrix.has_exact_form


def certify(statement: Statement, domain: Ends, hint: Array | None = None) -> HullCertificate:
    """The exact verdict. `hint` is a λ, on the columns of the form, that may separate."""
    if is_about_the_hull(statement, domain):
        statement = deciding(statement, domain)
        witness = _hull_witness(statement, hint)
    else:
        witness = general_witness(statement, domain, hint)
    if len(witness.face) == statement.matrix.shape[0]:
        position = Position.INTERIOR
    else:
        position = Position.BOUNDARY if witness.face or any(witness.omega) else Position.OUTSIDE
    lam = to_fractions(witness.lam)
    if position is Position.INTERIOR:
        lam = (Fraction(0),) * len(lam)
    return HullCertificate(
        position=position,
        raw_weights=() if position is Position.OUTSIDE else to_fractions(witness.omega),
        multipliers=statement.on_all_columns(lam),
        face=tuple(witness.face) if position is Position.BOUNDARY else (),
        weight_domain=domain,
        statement=statement,
    )


def is_about_the_hull(statement: Statement, domain: Ends) -> bool:
    return domain == HULL and statement.is_homogeneous


def deciding(statement: Statement, domain: Ends) -> Statement:
    """Weights in (0, ∞) with a total of 0 can be rescaled, so their sum is no constraint."""
    if statement.normalize and is_about_the_hull(statement, domain):
        return replace(statement, normalize=False)
    return statement


def _hull_witness(statement: Statement, hint: Array | None) -> Witness:
    X = statement.form.X.dense()
    witness = hull_witness(X, None if hint is None else hint[len(hint) - X.shape[1] :])
    if np.all(statement.rows.base == 1):
        return witness
    pairs = zip(witness.omega, to_matrix(statement.rows.base).entries(), strict=True)
    return replace(witness, omega=[mass / base for mass, base in pairs])
