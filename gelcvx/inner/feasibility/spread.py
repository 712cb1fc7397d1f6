"""The proof that feasible weights must differ by more than some width, wherever they lie."""

from __future__ import annotations

from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from numpy.typing import ArrayLike

from gelcvx.arrays import Array
from gelcvx.checker import exact
from gelcvx.checker.document import accepts, save_claim
from gelcvx.checker.reading import dot
from gelcvx.display import Report
from gelcvx.divergences.convex import Ends
from gelcvx.files import PathLike
from gelcvx.inner.feasibility.certificate import as_numbers
from gelcvx.inner.statement import Statement
from gelcvx.numerics.rationals import to_fractions, to_matrix, to_text

#: If λ does not prove the program's width less a hair, the hair grows by this factor.
_GROWTH = 4


@dataclass(frozen=True, repr=False)
class SpreadCertificate(Report):
    """No weights in `weight_domain` that differ by at most `width` meet the constraints."""

    width: float
    multipliers: tuple[Fraction, ...]
    weight_domain: Ends
    statement: Statement = field(compare=False)

    def claim(self) -> dict[str, Any]:
        """The width and its witness as plain data, in the form that the checker reads."""
        return self.statement.claim() | {
            "redundant": {},
            "width": to_text(self.width),
            "weight_domain": [to_text(end) for end in self.weight_domain],
            "multipliers": [to_text(x) for x in self.multipliers],
        }

    def verify(self, U: ArrayLike) -> bool:
        """Whether the witness proves that for U. Exact, and calls no solver."""
        return accepts("spread", self.claim(), as_numbers(U))

    def save(self, path: PathLike) -> None:
        """Write a JSON file that `gelcvx verify` rechecks against the data."""
        statement = self.statement
        save_claim(path, "spread", self.claim(), statement.matrix.values, statement.names, {})

    def __str__(self) -> str:
        return f"Spread certificate: feasible weights differ by more than {self.width:.10g}"


def prove_spread(
    statement: Statement, domain: Ends, near: Array, width: float, hair: float
) -> SpreadCertificate | None:
    """`near` is the λ of the program that found this least width. None if nothing is proved."""
    lead = int(statement.normalize)
    near[lead:] = statement.target.admissible(near[lead:])
    lam = to_matrix(near).entries()
    # Unless the bounds rest on an end of the domain, Σ d_i λ'X_i is 0 but for rounding.
    sums = exact.totals(statement.with_lead.values, statement.rows.base)
    j = max(range(len(lam)), key=lambda k: abs(lam[k] * sums[k]))
    level = [x - dot(lam, sums) / sums[j] if k == j and sums[j] else x for k, x in enumerate(lam)]
    while hair < width:
        for multipliers in (level, lam):
            certificate = SpreadCertificate(
                width - hair, to_fractions(multipliers), domain, statement
            )
            if certificate.verify(statement.matrix.values):
                return certificate
        hair *= _GROWTH
    return None
