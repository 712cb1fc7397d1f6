"""A divergence as an exactly conjugate pair, and rigorous bounds on its two sides."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

from flint import arb, fmpq

from gelcvx.divergences.convex import Convex
from gelcvx.divergences.divergence import Divergence
from gelcvx.expressions import balls
from gelcvx.expressions.constants import SAME_BITS
from gelcvx.expressions.graph import X, walk
from gelcvx.numerics.rationals import End, inside, on_grid, to_end, to_rational, to_text


def _ends(side: Convex) -> tuple[End, End]:
    return to_end(side.domain[0]), to_end(side.domain[1])


def _values(side: Convex, xs: list[fmpq]) -> list[arb]:
    """φ at exact points, and NaN beyond its domain."""
    values, ends = balls.evaluate(side.formulas[0], list(map(arb, xs))), _ends(side)
    if inside(min(xs), *ends) and inside(max(xs), *ends):
        return values
    pairs = zip(xs, values, strict=True)
    return [y if inside(x, *ends) or x in ends else arb("nan") for x, y in pairs]


def _conjugate_bounds(side: Convex, ys: list[fmpq], xs: list[fmpq], step: fmpq) -> list[arb]:
    """Upper bounds on sup ψ, for the concave ψ(x) = y·x − φ(x), from its tangents around each x.

    Tangents lie above the chords that the checker uses, so it can confirm these bounds.
    """
    (low, high), zero, nan = _ends(side), arb(0), arb("nan")
    slopes = [balls.evaluate(side.formulas[1], [arb(x + j * step) for x in xs]) for j in (-1, 0, 1)]
    bounds, seams = [], [_Seam(side, point) for point in side.shape.seams]
    for y, x, level, *phi in zip(ys, xs, _values(side, xs), *slopes, strict=True):
        before, here, after = (arb(y) - slope for slope in phi)
        # Unless ψ rises up to x − step, follow its tangent at x to the end; likewise on the right.
        left = zero if before >= 0 else nan if low is None else here * (low - x)
        right = zero if after <= 0 else nan if high is None else here * (high - x)
        rises = [zero, before * step, -after * step, left, right]
        peak = arb(y * x) - level
        rises += [seam.highest_beyond(x, y) - peak for seam in seams]
        finite = all(rise.is_finite() for rise in rises)
        bounds.append(peak + max(r.upper() for r in rises) if finite else nan)
    return bounds


class _Seam:
    """Where two pieces miss each other by a rounding, a tangent of one need not bound the other."""

    def __init__(self, side: Convex, point: Fraction) -> None:
        self.point, step = to_rational(point), fmpq(1, 1 << SAME_BITS)
        self.beside = [
            self.point - step * (1 + abs(self.point)),
            self.point + step * (1 + abs(self.point)),
        ]
        self.levels, self.slopes = balls.evaluate_all(
            side.formulas[:2], list(map(arb, self.beside))
        )

    def highest_beyond(self, x: fmpq, y: fmpq) -> arb:
        """The most that y·x − φ(x) can be on the far side of the seam, if it falls there."""
        far = int(x < self.point)
        excess = arb(y) - self.slopes[far]
        if not (excess < 0 if far else excess > 0):
            return arb("nan")
        return (
            arb(y * self.point)
            - self.levels[far]
            - self.slopes[far] * (self.point - self.beside[far])
        )


def margin(bits: int) -> fmpq:
    """How far points are kept from the ends of a domain, and from each other."""
    return fmpq(1, 1 << 3 * bits // 4)


def clip(xs: list[fmpq], ends: tuple[End, End], room: fmpq) -> list[fmpq]:
    low, high = ends
    if low is not None and min(xs, default=low + room) < (least := low + room):
        xs = [max(x, least) for x in xs]
    if high is not None and max(xs, default=high - room) > (most := high - room):
        xs = [min(x, most) for x in xs]
    return xs


@dataclass(frozen=True)
class ExactConjugates:
    """G and F. Outside Cressie–Read, the side named by `defining` defines the other.

    Two formulas with rounded constants are conjugate only to rounding error, which is far wider
    than an enclosure. So a second formula is never used, even if the user gave one.
    """

    G: Convex
    F: Convex
    gamma: float | None
    defining: str | None

    @classmethod
    def of(cls, divergence: Divergence) -> ExactConjugates:
        G, F = divergence.dual_side, divergence.primal_side
        if divergence.gamma is not None:
            return cls(G, F, divergence.gamma, None)
        divergence.require_conjugacy()
        divergence.require_proved_convex("an enclosure")
        if F.source is None and (
            G.source is not None or F.has_closed_form or not G.has_closed_form
        ):
            return cls(F.conjugate, F, None, "F")
        return cls(G, G.conjugate, None, "G")

    @cached_property
    def weight_ends(self) -> tuple[End, End]:
        return _ends(self.F)

    def bounds(
        self, v: list[fmpq], omega: list[fmpq], bits: int
    ) -> tuple[list[arb], list[arb], list[fmpq]]:
        """Upper bounds on each G(v_i) and F(ω_i), and the maximisers behind the derived side."""
        if self.defining is None:
            return _values(self.G, v), _values(self.F, omega), []
        side, own, other = (self.G, v, omega) if self.defining == "G" else (self.F, omega, v)
        # Near the optimum each of v_i and ω_i is the other's maximiser. At an end, keep it so.
        points, step = list(own), margin(bits)
        rows = [i for i, w in enumerate(omega) if inside(w, *self.weight_ends)]
        roots = balls.evaluate(side.conjugate.formulas[1], [arb(other[i]) for i in rows])
        for i, root in zip(rows, roots, strict=True):
            if root.is_finite():
                points[i] = on_grid(root, bits)
        points = clip(points, _ends(side), 2 * step)
        stated, derived = _values(side, own), _conjugate_bounds(side, other, points, step)
        return (stated, derived, points) if self.defining == "G" else (derived, stated, points)

    def claim(self, maximisers: list[fmpq], bits: int) -> dict[str, Any]:
        """The divergence in the form that the checker reads."""
        if self.gamma is not None:
            return {"gamma": to_text(self.gamma)}
        side = self.G if self.defining == "G" else self.F
        if not side.has_closed_form:
            raise ValueError(
                "this enclosure cannot be saved: neither G nor F has a closed form, and a file "
                "must hold one of them as a formula"
            )
        nodes = [X, *(node for node in walk(side.formulas[0]) if node is not X)]
        place = {node: j for j, node in enumerate(nodes)}
        graph = [
            [node.op, [place[arg] for arg in node.args], [_constant(c) for c in node.data]]
            for node in nodes[1:]
        ]
        return {
            "side": self.defining,
            "domain": [to_text(end) for end in side.domain],
            "graph": graph,
            "step": str(margin(bits)),
            "maximisers": [str(x) for x in maximisers],
        }


def _constant(value: Fraction | float) -> str:
    if (text := to_text(value)) is None:
        raise ValueError("this enclosure cannot be saved: its formula has an infinite constant")
    return text
