"""The conjugate pair (G, F) that defines one member of the GEL family."""

from __future__ import annotations

import math
import pickle
from fractions import Fraction
from functools import cached_property
from typing import Any, SupportsIndex

import cloudpickle
import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike

from gelcvx.arrays import Array, as_floats
from gelcvx.display import Report, block
from gelcvx.divergences.atoms import Spelling, from_spelling
from gelcvx.divergences.convex import Convex, Term, combine
from gelcvx.divergences.hypotheses import Hypotheses, check_hypotheses


class Divergence(Report):
    """A generating function G and its convex conjugate, the divergence F.

    Parameters
    ----------
    name : The label that results show.
    G, F : Functions that write one side elementwise in CVXPY, such as
        ``lambda v: -cp.log(1 - v)``. Give either or both; a missing side is derived.

    Attributes
    ----------
    dual_side, primal_side : G and F, each with its formulas and its CVXPY form.
    gamma : The Cressie–Read index of a built-in member, else None.
    """

    def __init__(
        self, name: str, *, G: Spelling | Convex | None = None, F: Spelling | Convex | None = None
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(f"the first argument is the divergence's name, not {name!r}")
        dual, primal = (
            side if side is None or isinstance(side, Convex) else from_spelling(side, letter)
            for side, letter in ((G, "G"), (F, "F"))
        )
        given = dual or primal
        if given is None:
            raise TypeError("give G, F or both")
        if given.slopes[0] == given.slopes[1] and given.domain == (-math.inf, math.inf):
            raise ValueError(f"{'G' if dual else 'F'} is linear, so it defines no divergence")
        self.name = name
        self.dual_side: Convex = dual or given.conjugate
        self.primal_side: Convex = primal or given.conjugate
        self.gamma: float | None = None
        if not self.dual_side.domain[0] < 0 < self.dual_side.domain[1]:
            raise ValueError("F has no minimum, so 0 is not inside the domain of G")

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

    @property
    def bias_factor(self) -> float:
        """1 − G'''(0)/2: the share of GMM's weighting-matrix bias that this member keeps."""
        return 1 - float(self.g(0.0, order=2)) / 2

    @cached_property
    def hypotheses(self) -> Hypotheses:
        """Theorem 1's hypotheses on G, each met or not, with the reason."""
        return check_hypotheses(self.dual_side, self.primal_side)

    def normalized(self) -> Divergence:
        """The divergence of the same shape with G(0) = 0, g(0) = 1 and g'(0) = 1.

        That is a·G(b·v) + c, which rescales the weights and Q and leaves the probabilities
        and θ̂ as they are.
        """
        level, slope, curvature = self.dual_side.jet(0.0)
        if not (slope > 0 and 0 < curvature < math.inf):
            raise ValueError(
                f"{self.name} cannot be normalised: that needs g(0) > 0 and 0 < g'(0) < ∞, "
                f"but g(0) = {slope:.6g} and g'(0) = {curvature:.6g}"
            )
        a, b = Fraction(curvature / slope**2), Fraction(slope / curvature)
        c = -a * Fraction(level)
        G = combine([Term(self.dual_side, a, b)], Fraction(0), constant=c)
        F = combine([Term(self.primal_side, a, 1 / (a * b))], Fraction(1), constant=-c)
        return Divergence(
            f"{self.name} (normalised)",
            G=G if self.dual_side.source is None else None,
            F=F if self.primal_side.source is None else None,
        )

    def require_chi_squared(self) -> None:
        """Refuse a pair whose statistic T would not be χ²."""
        for hypothesis in self.hypotheses:
            if not hypothesis.met and hypothesis.name in _REMEDIES:
                raise ValueError(
                    f"T would not be χ² for {self.name}: {hypothesis.reason}. "
                    + _REMEDIES[hypothesis.name]
                )

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        # A user's G or F is usually a lambda, which the standard pickle refuses.
        return _restore, (cloudpickle.dumps(self.__dict__),)

    def __repr__(self) -> str:
        return f"<Divergence {self.name}>"

    def __str__(self) -> str:
        rows = [
            ("domain of G", "({:.6g}, {:.6g})".format(*self.v_domain)),
            ("domain of F", "({:.6g}, {:.6g})".format(*self.weight_domain)),
            ("F(0)", self.F_at_zero),
            ("zero weights", self.allows_zero_weights),
            ("negative weights", self.allows_negative_weights),
            ("bias factor", self.bias_factor),
        ]
        return block(f"Divergence {self.name}", rows)


_REMEDIES = {
    "normalisation": "Its `normalized()` method returns the version to fit with.",
    "conjugacy": "G and F are not a conjugate pair: give one of them, and the other is derived.",
}


def _restore(state: bytes) -> Divergence:
    divergence = Divergence.__new__(Divergence)
    divergence.__dict__.update(pickle.loads(state))
    return divergence


def _level(side: Convex, x: Any) -> Any:
    if not isinstance(x, cp.Expression):
        points = as_floats(x, "the argument")
        return np.where(np.isnan(points), np.nan, side.level(points)[0])[()]
    total, constraints = side.total(cp.vec(x, order="C"), np.ones(x.size))
    return total + cp.transforms.indicator(constraints) if constraints else total


def _slope(side: Convex, x: Array, order: int) -> Array:
    if order not in (0, 1, 2):
        raise ValueError(f"order must be 0, 1 or 2, not {order!r}")
    return side.derivative(order + 1, x)[()]
