"""Rigorous bounds on Q: the dual at one λ, and the primal at exactly feasible weights."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from flint import fmpq, fmpq_mat
from numpy.typing import ArrayLike

from gelcvx.arrays import require_positive
from gelcvx.checker.document import accepts, save_claim
from gelcvx.checker.targets import read_target
from gelcvx.display import Report, block
from gelcvx.divergences.divergence import Divergence
from gelcvx.expressions.graph import Number
from gelcvx.files import PathLike
from gelcvx.inner.enclosure.bounds import BITS, ProvedBounds, from_floats, refined, rounded
from gelcvx.inner.enclosure.exact_conjugates import ExactConjugates
from gelcvx.inner.enclosure.inequalities import bounds_with_inequalities
from gelcvx.inner.enclosure.refinement import Equations
from gelcvx.inner.feasibility.certificate import HullCertificate, Position, certify
from gelcvx.inner.feasibility.general import exact_fixed_totals
from gelcvx.inner.methods.ladder import NEWTON
from gelcvx.inner.reading import read_matrix
from gelcvx.inner.solve import judged, solve_statement
from gelcvx.inner.statement import Statement
from gelcvx.numerics.rationals import to_column, to_fractions, to_text


@dataclass(frozen=True, repr=False, eq=False)
class Enclosure(Report):
    """Proved bounds on Q.

    Attributes
    ----------
    position : Where the origin lies, exactly: "interior", "boundary" or "outside".
    reason : Why Q is infinite, or why the bounds are wider than asked. Otherwise None.
    certificate : The exact verdict on the hull, if one was needed.
    """

    position: Position
    reason: str | None
    divergence: Divergence
    certificate: HullCertificate | None
    statement: Statement = field(repr=False)
    _bounds: ProvedBounds = field(repr=False)

    @property
    def exact_lower(self) -> Number:
        """The lower bound as a Fraction, or inf."""
        return self._bounds.lower

    @property
    def exact_upper(self) -> Number:
        """The upper bound as a Fraction, or inf."""
        return self._bounds.upper

    @property
    def lower(self) -> float:
        """The lower bound, rounded down."""
        return rounded(self.exact_lower, -1)

    @property
    def upper(self) -> float:
        """The upper bound, rounded up."""
        return rounded(self.exact_upper, 1)

    @property
    def width(self) -> float:
        """The width before rounding, which bounds the duality gap. 0 if Q is infinite."""
        return self._bounds.width

    @cached_property
    def multipliers(self) -> tuple[Fraction, ...]:
        """The exact λ behind the lower bound, after μ if `normalize`; 0 for a dropped moment."""
        return self.statement.on_all_columns(to_fractions(self._bounds.lam))

    @cached_property
    def raw_weights(self) -> tuple[Fraction, ...]:
        """The exactly feasible weights behind the upper bound. Empty if Q is infinite."""
        return to_fractions(self._bounds.omega)

    @property
    def dropped(self) -> tuple[str, ...]:
        """The moments left out because others give them to rounding error."""
        return self.statement.dropped

    @cached_property
    def covers_dropped(self) -> bool:
        """Whether the upper bound also holds with those moments put back. The lower one does."""
        if not self.dropped or self.exact_upper == math.inf:
            return True
        statement = self.statement
        mass = Equations(statement.U, statement.rows.base, fmpq_mat(len(statement.names), 1))
        totals = (-mass.shortfall(list(self._bounds.omega))).entries()
        return read_target(statement.target.claim(), len(totals)).allows(totals)

    def claim(self) -> dict[str, Any]:
        """The bounds and their witness as plain data, in the form that the checker reads."""
        bounds, pair = self._bounds, ExactConjugates.of(self.divergence)
        claim = self.statement.claim() | {
            "lower": to_text(bounds.lower) or "inf",
            "upper": to_text(bounds.upper) or "inf",
            # The checker's plain formulas lose digits when γ is near 0 or −1.
            "precision": 4 * bounds.bits + Fraction(pair.gamma or 0).denominator.bit_length(),
            "divergence": pair.claim(bounds.maximisers, bounds.bits),
            "multipliers": [to_text(x) for x in self.multipliers],
            "raw_weights": [str(w) for w in bounds.omega],
        }
        if bounds.tangent_points is not None:
            claim["tangent_points"] = [str(a) for a in bounds.tangent_points]
        if bounds.lower == math.inf and self.certificate is not None:
            if pair.gamma is None:
                raise ValueError(
                    "a file can show Q to be infinite only for Cressie–Read. The evidence here "
                    "is the hull certificate: use enclosure.certificate.save(path)"
                )
            claim["hull"] = self.certificate.claim()
        return claim

    def verify(self, U: ArrayLike) -> bool:
        """Whether the checker confirms the bounds for U. It calls no solver."""
        return accepts("enclosure", self.claim(), read_matrix(U, "U")[0].dense())

    def save(self, path: PathLike) -> None:
        """Write a JSON file that `gelcvx verify` rechecks against the data."""
        U, names = self.statement.U, self.statement.names
        save_claim(path, "enclosure", self.claim(), U, names, {"divergence": self.divergence.name})

    def __str__(self) -> str:
        rows: list[tuple[str, object]] = [
            ("lower", repr(self.lower)),
            ("upper", repr(self.upper)),
            ("width", f"{self.width:.1e}"),
            ("position", self.position),
        ]
        if self.dropped:
            scope = "the bounds hold with or without" if self.covers_dropped else "Q is without"
            rows.append(("redundant moments", f"{', '.join(self.dropped)} ({scope} them)"))
        if self.reason:
            rows.append(("reason", self.reason))
        return block(f"Enclosure of Q for {self.divergence.name}", rows)


def enclose_statement(
    statement: Statement, divergence: Divergence, tolerance: float, budget: float
) -> Enclosure:
    require_positive(tolerance, "tolerance", allow_inf=True)
    require_positive(budget, "budget", allow_inf=True)
    statement.target.claim()  # a target that exact arithmetic cannot read is refused by name
    deadline, pair = time.monotonic() + budget, ExactConjugates.of(divergence)
    if statement.form.has_only_equalities:
        return _with_equalities(statement, divergence, pair, tolerance, deadline)
    return _with_inequalities(statement, divergence, pair, tolerance)


def _with_inequalities(
    statement: Statement, divergence: Divergence, pair: ExactConjugates, tolerance: float
) -> Enclosure:
    _, candidate, certificate = judged(statement, divergence, NEWTON)
    if certificate is None and (best := bounds_with_inequalities(statement, pair, candidate, None)):
        position = Position.INTERIOR
    else:
        certificate = _verdict(statement, pair, certificate)
        if infinite := _if_infinite(statement, divergence, certificate, pair):
            return infinite
        best = bounds_with_inequalities(statement, pair, candidate, certificate)
        position = certificate.position
    assert best is not None  # the certificate's own weights are feasible
    reason = None
    if not best.width <= tolerance:
        reason = "with bounds or a target that is not a point, the precision is that of floats"
    return Enclosure(position, reason, divergence, certificate, statement, best)


def _with_equalities(
    statement: Statement,
    divergence: Divergence,
    pair: ExactConjugates,
    tolerance: float,
    deadline: float,
) -> Enclosure:
    target = to_column(exact_fixed_totals(statement))
    equations = Equations(statement.form.X.dense(), statement.rows.base, target)
    solution = solve_statement(statement, divergence, NEWTON)
    start = np.r_[[solution.mu] * statement.normalize, solution.multipliers][statement.columns]
    best = from_floats(equations, pair, solution, start)
    if best is not None and best.width <= tolerance:
        return Enclosure(Position.INTERIOR, None, divergence, None, statement, best)

    certificate = _verdict(statement, pair, solution.certificate)
    if infinite := _if_infinite(statement, divergence, certificate, pair):
        return infinite
    if not (pair.G.has_zero_inside or solution.status == "optimal"):
        raise ValueError(
            f"the F of {divergence.name} has no minimum, so an enclosure needs an optimum to start "
            f"from, but the status is {solution.status}"
        )
    reason: str | None = f"{BITS[-1]} bits were not enough; G or F may have a kink or a blunt end"
    for found in refined(equations, pair, certificate, start, deadline):
        if best is None or (found.width, -found.lower) < (best.width, -best.lower):
            best = found
        if best.width <= tolerance:
            reason = None
        elif certificate.position != "interior" and pair.defining == "G" and best.upper == math.inf:
            reason = "some weights are at an end, where F is a limit that values of G cannot bound"
        elif time.monotonic() > deadline:
            reason = "the time budget ended before the bounds met the tolerance"
        else:
            continue
        break
    assert best is not None  # refined always yields
    return Enclosure(certificate.position, reason, divergence, certificate, statement, best)


def _verdict(
    statement: Statement, pair: ExactConjugates, known: HullCertificate | None
) -> HullCertificate:
    if known is not None and known.weight_domain == pair.F.domain:
        return known
    return certify(statement, pair.F.domain)


def _if_infinite(
    statement: Statement,
    divergence: Divergence,
    certificate: HullCertificate,
    pair: ExactConjugates,
) -> Enclosure | None:
    if (reason := _why_infinite(statement, certificate, pair)) is None:
        return None
    bounds = ProvedBounds(math.inf, math.inf, [fmpq(0)] * len(statement.columns), [], [], BITS[0])
    return Enclosure(certificate.position, reason, divergence, certificate, statement, bounds)


def _why_infinite(
    statement: Statement, certificate: HullCertificate, pair: ExactConjugates
) -> str | None:
    if certificate.position is Position.INTERIOR:
        return None
    if certificate.position is Position.OUTSIDE and not statement.admits_zero(pair.F.domain):
        return "no weights in the domain of F meet the constraints"
    pinned = certificate.witness.signs[certificate.witness.off_the_face]
    for side, end, cost in zip((-1, 1), pair.F.domain, pair.F.end_values, strict=True):
        if side in pinned and cost == math.inf:
            return f"some weights must be {float(end):g}, where F is infinite"
    return None
