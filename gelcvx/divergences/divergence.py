"""The conjugate pair (G, F) that defines one member of the GEL family."""

from __future__ import annotations

import math
import pickle
from collections.abc import Mapping
from fractions import Fraction
from functools import cached_property, lru_cache
from html import escape
from typing import Any, SupportsIndex

import cloudpickle
import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike

from gelcvx.arrays import Array, as_floats
from gelcvx.display import Report, block
from gelcvx.divergences.combination import Combination, Term
from gelcvx.divergences.convex import Convex
from gelcvx.divergences.hypotheses import Hypotheses, check_hypotheses, normalisation
from gelcvx.divergences.reading import Spelling, read_side
from gelcvx.divergences.shape import ARGUMENT

#: A formula longer than this is not printed, though `formula` returns it.
_LONGEST_FORMULA = 300
#: G''' exists at 0 if its two sides agree to this.
_SAME_THIRD = 1e-8
_OMEGA = r"\omega"


class Divergence(Report):
    """A generating function G and its convex conjugate, the divergence F.

    Parameters
    ----------
    name : The label that results show.
    G, F : One side, written for one number: a function in NumPy, SymPy or CVXPY, such as
        ``lambda v: -np.log(1 - v)``, or a SymPy expression. Give either or both; a missing side
        is derived. A side that is not convex is refused, with the point where that fails.
    domain : The pair (low, high) beyond which the given side is infinite. By default that is where
        its formula has no value. With both sides, give ``{"G": …, "F": …}``.

    Attributes
    ----------
    dual_side, primal_side : G and F, each with its formulas and its CVXPY form.
    gamma : The Cressie–Read index of a built-in member, else None.
    """

    def __init__(
        self, name: str, *, G: Spelling = None, F: Spelling = None, domain: Any = None
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(f"the first argument is the divergence's name, not {name!r}")
        spellings = {side: given for side, given in (("G", G), ("F", F)) if given is not None}
        if not spellings:
            raise TypeError("give G, F or both")
        domains = _domains(domain, list(spellings))
        sides = {
            side: given if isinstance(given, Convex) else read_side(given, side, domains.get(side))
            for side, given in spellings.items()
        }
        for side, given in sides.items():
            if given.slopes[0] == given.slopes[1] and given.domain == (-math.inf, math.inf):
                raise ValueError(f"{side} is linear, so it defines no divergence without a domain")
        self.name = name
        self.dual_side: Convex = sides.get("G") or sides["F"].conjugate
        self.primal_side: Convex = sides.get("F") or sides["G"].conjugate
        self.gamma: float | None = None

    def G(self, v: Any) -> Any:
        """G at numbers (+inf beyond its domain), or Σ G(v_i) for a CVXPY vector."""
        return _level(self.dual_side, v)

    def F(self, omega: Any) -> Any:
        """F at numbers (+inf beyond its domain), or Σ F(ω_i) for a CVXPY vector."""
        return _level(self.primal_side, omega)

    def g(self, v: ArrayLike, order: int = 0) -> Array:
        """g = G', or with `order` 1 or 2 its derivatives g' = G'' and g'' = G'''."""
        return _slope(self.dual_side, as_floats(v, "v"), order)

    def f(self, omega: ArrayLike, order: int = 0) -> Array:
        """f = F', or with `order` 1 or 2 its derivatives."""
        return _slope(self.primal_side, as_floats(omega, "omega"), order)

    @property
    def v_domain(self) -> tuple[float, float]:
        """The ends of V, the domain of G."""
        return float(self.dual_side.domain[0]), float(self.dual_side.domain[1])

    @cached_property
    def weight_domain(self) -> tuple[float, float]:
        """The ends of the domain of F."""
        return float(self.primal_side.domain[0]), float(self.primal_side.domain[1])

    @cached_property
    def F_at_zero(self) -> float:
        """The cost of a zero weight; inf if there can be none."""
        return float(self.F(0.0))

    @property
    def allows_negative_weights(self) -> bool:
        return self.weight_domain[0] < 0

    @property
    def allows_zero_weights(self) -> bool:
        """Whether g(v) = 0 for some v, so that an attained optimum can have zero weights."""
        low = self.weight_domain[0]
        return low < 0 or (low == 0 and math.isfinite(self.primal_side.slopes[0]))

    @cached_property
    def bias_factor(self) -> float:
        """1 − G'''(0)/2: the share of GMM's weighting-matrix bias that this member keeps.

        It is NaN if G is not normalised, or has no third derivative at 0.
        """
        if not normalisation(self.dual_side).met:
            return math.nan
        left, right = self.dual_side.beside(0.0)[1].tolist()
        return 1 - left / 2 if abs(left - right) <= _SAME_THIRD else math.nan

    @cached_property
    def hypotheses(self) -> Hypotheses:
        """Theorem 1's hypotheses on G, each met or not, with the reason."""
        return check_hypotheses(self.dual_side, self.primal_side)

    def formula(self, name: str) -> Any:
        """One of "G", "g", "F" and "f" as a SymPy expression, which holds inside the domain.

        It has been checked against the function's numbers. If there is none, the result is None.
        """
        if name not in ("G", "g", "F", "f"):
            raise ValueError(f"name must be 'G', 'g', 'F' or 'f', not {name!r}")
        return _closed_forms(self.dual_side if name in "Gg" else self.primal_side)[name.islower()]

    def normalized(self) -> Divergence:
        """The divergence of the same shape with G(0) = 0, g(0) = 1 and g'(0) = 1.

        That is a·G(b·v) + c, which rescales the weights and Q and leaves the probabilities and θ̂
        as they are. If F has no minimum at a positive ω, its tangent at ω = 1 is subtracted first.
        That leaves the weights as they are only where their sum is fixed.
        """
        self.require_conjugacy()
        G, F, label = self.dual_side, self.primal_side, "normalised"
        v, has_minimum = Fraction(0), G.has_zero_inside and G.exactly_at(1, 0) > 0
        if not has_minimum:
            if not F.domain[0] < 1 < F.domain[1]:
                raise self._not_normalisable("F has no positive minimum, nor a slope at ω = 1")
            v, label = Fraction(F.exactly_at(1, 1)), "normalised about ω = 1"
        is_inside = G.domain[0] < v < G.domain[1]
        level, slope, curvature = (G.exactly_at(order, v) for order in range(3))
        if is_inside:
            curvature = G.beside(float(v))[0, 0]
        if not (is_inside and slope > 0 and 0 < curvature < math.inf):
            raise self._not_normalisable(f"that needs 0 < g' < ∞ at v = {float(v):.6g}")
        a, b = Fraction(curvature) / Fraction(slope) ** 2, Fraction(slope) / Fraction(curvature)
        c = -a * Fraction(level)
        sides: dict[str, Any] = {}
        if G.source is None:
            sides["G"] = Combination("G", [Term(G, a, b, v)], constant=c)
        if F.source is None:
            sides["F"] = Combination("F", [Term(F, a, 1 / (a * b))], slope=-v / b, constant=-c)
        result = Divergence(f"{self.name} ({label})", **sides)
        if not (found := normalisation(result.dual_side)).met:
            raise self._not_normalisable(found.reason)
        return result

    def _not_normalisable(self, reason: str) -> ValueError:
        return ValueError(f"{self.name} cannot be normalised: {reason}")

    @property
    def is_a_pair(self) -> bool:
        """Whether G and F are each other's conjugates, as they are if one was derived."""
        return all(h.met for h in self.hypotheses if h.name == "conjugacy")

    def require_conjugacy(self) -> None:
        if not self.is_a_pair:
            raise ValueError(
                f"G and F of {self.name} are not a conjugate pair: "
                f"{self.hypotheses['conjugacy'].reason}. Give one, and the other is derived."
            )

    def require_proved_convex(self, purpose: str) -> None:
        """A proof may rest only on what was proved."""
        if not (convexity := self.hypotheses["closed convex"]).proved:
            raise ValueError(
                f"{purpose} needs a proof that {self.name} is convex, but that was only "
                f"{convexity.evidence}. Write it by CVXPY's rules, or give a narrower domain."
            )

    def require_chi_squared(self) -> None:
        """Refuse a pair whose statistic T would not be χ²."""
        if self.gamma is not None:
            return
        self.require_conjugacy()
        if (hypothesis := self.hypotheses["normalisation"]).met:
            return
        try:
            self.normalized()
            remedy = "Its `normalized()` method returns the version to fit with."
        except ValueError:
            remedy = "No rescaling mends that, so it can be used in a Problem but not in a fit."
        raise ValueError(f"T would not be χ² for {self.name}: {hypothesis.reason}. {remedy}")

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        # A user's G or F is usually a lambda, which the standard pickle refuses.
        return _restore, (cloudpickle.dumps(self.__dict__),)

    def __repr__(self) -> str:
        return f"<Divergence {self.name}>"

    def _properties(self) -> list[tuple[str, object]]:
        return [
            ("domain of G", "({:.6g}, {:.6g})".format(*self.v_domain)),
            ("domain of F", "({:.6g}, {:.6g})".format(*self.weight_domain)),
            ("F(0)", self.F_at_zero),
            ("zero weights", self.allows_zero_weights),
            ("negative weights", self.allows_negative_weights),
            ("bias factor", self.bias_factor),
        ]

    def __str__(self) -> str:
        rows: list[tuple[str, object]] = []
        for name in "GgFf":
            formula = self.formula(name)
            text = "no closed form found" if formula is None else str(formula).replace("omega", "ω")
            if len(text) > _LONGEST_FORMULA:
                text = f"{len(text)} characters: see formula({name!r})"
            rows.append((f"{name}({ARGUMENT[name.upper()]})", text))
        return block(f"Divergence {self.name}", rows + self._properties())

    def _repr_latex_(self) -> str | None:
        import sympy  # it is slow to load

        lines = [
            f"{name}({'v' if name in 'Gg' else _OMEGA}) &= {sympy.latex(formula)}"
            for name in "GgFf"
            if (formula := self.formula(name)) is not None
        ]
        return r"$$\begin{aligned}" + r" \\ ".join(lines) + r"\end{aligned}$$" if lines else None

    def _repr_html_(self) -> str:
        """A notebook prefers this form, and typesets the LaTeX in it, except inside `pre`."""
        text = escape(block(f"Divergence {self.name}", self._properties()))
        return f"<pre>{text}</pre><div>{escape(self._repr_latex_() or '')}</div>"


def _domains(domain: Any, sides: list[str]) -> Mapping[str, Any]:
    if domain is None:
        return {}
    if not isinstance(domain, Mapping):
        if len(sides) > 1:
            raise ValueError("with both G and F, say whose domain it is: domain={'F': (low, high)}")
        return {sides[0]: domain}
    if unknown := [key for key in domain if key not in sides]:
        raise ValueError(f"domain has the key {unknown[0]!r}, which is not a side that was given")
    return domain


@lru_cache(maxsize=64)
def _closed_forms(side: Convex) -> tuple[Any, Any]:
    from gelcvx.divergences.closed_forms import closed_forms  # it loads SymPy, which is slow

    return closed_forms(side) or (None, None)


def _restore(state: bytes) -> Divergence:
    divergence = Divergence.__new__(Divergence)
    divergence.__dict__.update(pickle.loads(state))
    return divergence


def _level(side: Convex, x: Any) -> Any:
    if not isinstance(x, cp.Expression):
        points = as_floats(x, "the argument")
        return np.where(np.isnan(points), np.nan, side.level(points)[0])[()]
    if side.total is None:
        raise ValueError(
            f"{side.side} has no form under CVXPY's rules, so it cannot enter a program of your "
            "own. Give your constraints or penalty to Problem as its target."
        )
    total, constraints = side.total(cp.vec(x, order="C"), np.ones(x.size))
    return total + cp.transforms.indicator(constraints) if constraints else total


def _slope(side: Convex, x: Array, order: int) -> Array:
    if order not in (0, 1, 2):
        raise ValueError(f"order must be 0, 1 or 2, not {order!r}")
    return side.derivative(order + 1, x)[()]
