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
from gelcvx.display import Report, block
from gelcvx.divergences.divergence import Divergence
from gelcvx.divergences.family import as_divergence
from gelcvx.divergences.symbolic import Number
from gelcvx.files import PathLike
from gelcvx.inner.bounds import BITS, ProvedBounds, from_floats, refined, rounded
from gelcvx.inner.hull import HullCertificate, Position, certify, constraint_claim
from gelcvx.inner.instance import Instance
from gelcvx.inner.pair import Pair
from gelcvx.inner.rational import (
    to_fractions,
    to_matrix,
    to_text,
)
from gelcvx.inner.refinement import Equations
from gelcvx.inner.solve import Method, solve_instance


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
    instance: Instance = field(repr=False)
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
        return self.instance.on_all_columns(to_fractions(self._bounds.lam))

    @cached_property
    def raw_weights(self) -> tuple[Fraction, ...]:
        """The exactly feasible weights behind the upper bound. Empty if Q is infinite."""
        return to_fractions(self._bounds.omega)

    @property
    def dropped(self) -> tuple[str, ...]:
        """The moments left out because others give them to rounding error."""
        return self.instance.dropped

    @cached_property
    def covers_dropped(self) -> bool:
        """Whether the upper bound also holds with those moments put back. The lower one does."""
        if not self.dropped or self.exact_upper == math.inf:
            return True
        X, counts, target = self.instance.unreduced()
        equations = Equations(X, counts, to_matrix(target))
        return not any(equations.shortfall(list(self._bounds.omega)).entries())

    def claim(self) -> dict[str, Any]:
        """The bounds and their witness as plain data, in the form that the checker reads."""
        bounds, pair = self._bounds, Pair.of(self.divergence)
        claim = constraint_claim(self.instance) | {
            "lower": to_text(bounds.lower) or "inf",
            "upper": to_text(bounds.upper) or "inf",
            # The checker's plain formulas lose digits when γ is near 0 or −1.
            "precision": 4 * bounds.bits + Fraction(pair.gamma or 0).denominator.bit_length(),
            "divergence": pair.claim(bounds.maximisers, bounds.bits),
            "multipliers": [to_text(x) for x in self.multipliers],
            "raw_weights": [str(w) for w in bounds.omega],
        }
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
        return accepts("enclosure", self.claim(), U)

    def save(self, path: PathLike) -> None:
        """Write a JSON file that `gelcvx verify` rechecks against the data."""
        U, names = self.instance.U, self.instance.names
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


def enclose(
    U: ArrayLike,
    divergence: Divergence | str = "EL",
    *,
    normalize: bool = False,
    frequency_weights: ArrayLike | None = None,
    tolerance: float = 1e-20,
    budget: float = 60.0,
) -> Enclosure:
    """Bound Q = min Σ F(ω_i) subject to Σ ω_i U_i = 0 from both sides, with no rounding error.

    Parameters
    ----------
    U, normalize, frequency_weights : As for `solve`.
    tolerance : The width to reach. The precision rises until it is reached.
    budget : The seconds after which no further refinement starts.

    The bounds are always valid. If they are wider than `tolerance`, the result's `reason` says why.
    """
    instance = Instance.of(U, normalize, frequency_weights)
    return enclose_instance(instance, as_divergence(divergence), tolerance, budget)


def enclose_instance(
    instance: Instance, divergence: Divergence, tolerance: float = 1e-20, budget: float = 60.0
) -> Enclosure:
    require_positive(tolerance, "tolerance", allow_inf=True)
    require_positive(budget, "budget", allow_inf=True)
    deadline, pair = time.monotonic() + budget, Pair.of(divergence)
    equations = Equations(instance.X, instance.counts, _target(instance))
    solution = solve_instance(instance, divergence, Method())
    start = np.r_[[solution.mu] * instance.normalize, solution.multipliers][instance.columns]
    best = from_floats(equations, pair, solution, start)
    if best is not None and best.width <= tolerance:
        return Enclosure(Position.INTERIOR, None, divergence, None, instance, best)

    certificate = solution.certificate
    if certificate is None or certificate.weight_domain != pair.F.domain:
        certificate = certify(instance, pair.F.domain)
    if reason := _why_infinite(instance, certificate, pair):
        best = ProvedBounds(math.inf, math.inf, [fmpq(0)] * len(start), [], [], BITS[0])
        return Enclosure(certificate.position, reason, divergence, certificate, instance, best)
    reason = f"{BITS[-1]} bits were not enough; G or F may have a kink or a blunt end"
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
    return Enclosure(certificate.position, reason, divergence, certificate, instance, best)


def _target(instance: Instance) -> fmpq_mat:
    target = to_matrix(instance.target)
    if instance.normalize:  # a sum of floats would round beyond 2^53
        target[0, 0] = sum(map(int, instance.counts.tolist()))
    return target


def _why_infinite(instance: Instance, certificate: HullCertificate, pair: Pair) -> str | None:
    if certificate.position is Position.INTERIOR:
        return None
    if certificate.position is Position.OUTSIDE and (instance.normalize or pair.F.domain[0] != 0):
        return "no weights in the domain of F meet the constraints"
    pinned = set(certificate.raw_weights or [0])
    for end, cost in zip(pair.F.domain, pair.F.end_values, strict=True):
        if end in pinned and cost == math.inf:
            return f"some weights must be {float(end):g}, where F is infinite"
    return None
