"""Whether any weights meet a problem's constraints, with an exact witness.

In Theorem 1 that is where the origin lies relative to the convex hull of the rows of U.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from flint import fmpq
from numpy.typing import ArrayLike

from gelcvx.arrays import Array
from gelcvx.checker import exact
from gelcvx.checker.document import accepts, save_claim
from gelcvx.checker.reading import dot
from gelcvx.display import Report, Text, abridged, block
from gelcvx.divergences.convex import Ends
from gelcvx.files import PathLike
from gelcvx.inner.feasibility.explanation import describe_separation
from gelcvx.inner.feasibility.facts import emptied_rows, plain_facts
from gelcvx.inner.feasibility.full_weights import full_weights
from gelcvx.inner.feasibility.wording import combination
from gelcvx.inner.feasibility.working_set import (
    FirstVerdict,
    Search,
    SmallWitness,
    is_about_the_hull,
)
from gelcvx.inner.reading import is_plain_matrix, read_matrix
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
    multipliers : An exact λ in the coordinates of U, after μ if `normalize`. For the hull,
        λ'U_i is 0 on the face and negative elsewhere. In the interior it is 0, unless it pins
        rows at their own bounds or totals at their limits.
    weight_domain : The domain of F.
    solver_status, solver_position : What the linear programs said, and the position that this
        implies. None if they were not run or did not decide.
    is_rescaled : Whether `normalize` was asked for where it cannot change the verdict. The claim
        then leaves it out, and the weights are rescaled to meet it.
    """

    position: Position
    multipliers: tuple[Fraction, ...]
    weight_domain: Ends
    statement: Statement = field(compare=False)
    witness: SmallWitness = field(compare=False)
    solver_status: str | None = None
    solver_position: Position | None = None
    is_rescaled: bool = False

    @cached_property
    def raw_weights(self) -> tuple[Fraction, ...]:
        """Exact weights for every row that meet every constraint. Empty when outside.

        They are strictly inside the domain of F on the face, and at an end of it elsewhere. A
        weight at its row's own bound is inside. The witness itself lists only a few rows.
        """
        if self.position is Position.OUTSIDE:
            return ()
        omega = full_weights(self.statement, self.witness)
        return to_fractions(self._rescaled(omega, slice(None)))

    def _rescaled(self, omega: Sequence[fmpq], rows: Any) -> Sequence[fmpq]:
        """The weights of those rows, of which the others have none, with the sum that was asked."""
        if not self.is_rescaled:
            return omega
        base = self.statement.rows.base
        total = exact.totals(np.ones((len(base), 1)), base)[0]
        factor = total / dot(to_matrix(base[rows]).entries(), omega)
        return [factor * w for w in omega]

    @cached_property
    def face(self) -> tuple[int, ...]:
        """For a boundary, the rows that can still have weights strictly inside the domain."""
        if self.position is not Position.BOUNDARY:
            return ()
        return tuple(np.flatnonzero(~self.witness.off_the_face).tolist())

    @property
    def dropped(self) -> tuple[str, ...]:
        """The moments left out because others give them to rounding error."""
        return self.statement.dropped

    @property
    def overruled(self) -> bool:
        """Whether exact arithmetic contradicted the solver."""
        return self.solver_position not in (None, self.position)

    def rules_out(self, *, with_ends: bool) -> bool:
        """Whether there are no weights. `with_ends`: they may lie at the ends of the domain."""
        return self.position is Position.OUTSIDE or (
            self.position is Position.BOUNDARY and not with_ends
        )

    def claim(self) -> dict[str, Any]:
        """The verdict and its witness as plain data, in the form that the checker reads."""
        witness, is_outside = self.witness, self.position is Position.OUTSIDE
        omega = () if is_outside else self._rescaled(witness.omega, list(witness.listed))
        return self.statement.claim() | {
            "position": str(self.position),
            "weight_domain": [to_text(end) for end in self.weight_domain],
            "multipliers": [to_text(x) for x in self.multipliers],
            "rows": [] if is_outside else list(witness.listed),
            "raw_weights": [str(w) for w in omega],
            "rule": list(witness.rule),
            "pinned": 0 if is_outside else int(np.count_nonzero(witness.off_the_face)),
        }

    def verify(self, U: ArrayLike) -> bool:
        """Whether the witness proves the position for U. Exact, and calls no solver."""
        return accepts("hull", self.claim(), as_numbers(U))

    def save(self, path: PathLike) -> None:
        """Write a JSON file that `gelcvx verify` rechecks against the data."""
        statement = self.statement
        notes = {"solver_status": self.solver_status, "solver_position": self.solver_position}
        save_claim(path, "hull", self.claim(), statement.matrix.values, statement.names, notes)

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
            lam = certificate.multipliers[certificate.statement.normalize :]
            return [j for j, x in zip(columns, lam, strict=True) if x]

        alone = _unreachable_alone(statement, self.witness)
        if alone and (found := restricted(alone[:1])).position is self.position:
            return found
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
        if self.position is Position.INTERIOR:
            lines = ["The moments do not conflict: weights strictly inside their domain meet them."]
        elif self.position is Position.BOUNDARY:
            lines = emptied_rows(self.statement, self.weight_domain)
        else:
            lines = plain_facts(self.statement)
        if not lines:
            assert self.conflict is not None
            few, on_boundary = self.conflict, self.position is Position.BOUNDARY
            lines = describe_separation(
                few.statement, few.multipliers, self.weight_domain, on_boundary, self.statement
            )
        if self.dropped and self.position is not Position.OUTSIDE:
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


@np.errstate(all="ignore")
def _unreachable_alone(statement: Statement, witness: SmallWitness) -> list[int]:
    """The totals that seem, in floats, to miss their targets with every weight at its best end."""
    target = statement.target
    assert isinstance(target, Between)
    X, base, (low, high) = statement.matrix.values, statement.rows.base, witness.rows.ends
    above, below = (abs(X) + X) / 2, (abs(X) - X) / 2

    def total(part: Any, ends: Array) -> Array:
        unlimited = part.T @ np.where(np.isinf(ends), np.sign(ends), 0.0)
        finite = part.T @ (base * np.where(np.isinf(ends), 0.0, ends))
        return np.where(unlimited == 0, finite, unlimited * np.inf)

    least, most = total(above, low) - total(below, high), total(above, high) - total(below, low)
    return np.flatnonzero((most < target.low) | (least > target.high)).tolist()


def as_numbers(U: Any) -> Any:
    """The user's matrix, with indicators in the place of any categorical column."""
    return U if is_plain_matrix(U) else read_matrix(U, "U")[0].values


def can_certify(statement: Statement) -> bool:
    return statement.target.is_exact and statement.matrix.can_be_certified


def certify(
    statement: Statement,
    domain: Ends,
    hint: Array | None = None,
    first_verdict: FirstVerdict | None = None,
) -> HullCertificate:
    """The exact verdict. `hint` is a λ, on the columns of the form, that may separate."""
    asked, statement = statement, deciding(statement, domain)
    if hint is not None:
        hint = hint[len(hint) - len(statement.columns) :]
    witness = Search(statement, domain).run(hint, first_verdict)
    position = Position.BOUNDARY if witness.off_the_face.any() else Position.INTERIOR
    return HullCertificate(
        position=position if witness.is_feasible else Position.OUTSIDE,
        multipliers=to_fractions(witness.lam),
        weight_domain=domain,
        statement=statement,
        witness=witness,
        is_rescaled=asked.normalize != statement.normalize,
    )


def deciding(statement: Statement, domain: Ends) -> Statement:
    """Weights in (0, ∞) with a total of 0 can be rescaled, so their sum is no constraint."""
    if statement.normalize and is_about_the_hull(statement, domain):
        return replace(statement, normalize=False)
    return statement
