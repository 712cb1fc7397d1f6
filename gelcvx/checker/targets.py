"""The checker's own targets: the function h of the totals s, in exact and ball arithmetic."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from flint import arb, fmpq

from gelcvx.checker.reading import End, dot, ends, inside, numbers, require

Vector = Sequence[fmpq]


def _sign(x: fmpq) -> int:
    return (x > 0) - (x < 0)


def _squared_distance(a: Vector, b: Vector) -> fmpq:
    return sum(((x - y) ** 2 for x, y in zip(a, b, strict=True)), fmpq(0))


class ClaimedTarget(ABC):
    #: For each total, the one value that it may take, or None.
    fixed: list[End]

    @abstractmethod
    def allows(self, s: Vector) -> bool:
        """Whether h(s) is finite."""

    @abstractmethod
    def compare_support(self, lam: Vector, x: fmpq) -> int:
        """The sign of (the least λ's over the allowed s) − x."""

    @abstractmethod
    def reward(self, lam: Vector) -> arb:
        """The least λ's + h(s); NaN if there is none."""

    @abstractmethod
    def free_totals(self, s: Vector) -> list[bool]:
        """For each total of an allowed s, whether it can move a little, as all the others may."""

    def cost(self, s: Vector) -> fmpq:
        """h at an allowed s."""
        return fmpq(0)

    @abstractmethod
    def describe(self, names: Sequence[str]) -> str: ...


class ClaimedBox(ClaimedTarget):
    def __init__(self, claim: Mapping[str, Any], m: int) -> None:
        self.sides = list(zip(ends(claim["low"], m), ends(claim["high"], m), strict=True))
        require(all(a is None or b is None or a <= b for a, b in self.sides), "the box is empty")
        self.fixed = [
            a if a is not None and b is not None and a == b else None for a, b in self.sides
        ]

    def allows(self, s: Vector) -> bool:
        pairs = zip(s, self.sides, strict=True)
        return all((a is None or a <= x) and (b is None or x <= b) for x, (a, b) in pairs)

    def free_totals(self, s: Vector) -> list[bool]:
        return [inside(x, *side) for x, side in zip(s, self.sides, strict=True)]

    def _support(self, lam: Vector) -> End:
        terms = [(x, a if x > 0 else b) for x, (a, b) in zip(lam, self.sides, strict=True) if x]
        if any(end is None for _, end in terms):
            return None
        return sum((x * end for x, end in terms), fmpq(0))

    def compare_support(self, lam: Vector, x: fmpq) -> int:
        return -1 if (least := self._support(lam)) is None else _sign(least - x)

    def reward(self, lam: Vector) -> arb:
        return arb("nan") if (least := self._support(lam)) is None else arb(least)

    def describe(self, names: Sequence[str]) -> str:
        parts = []
        for name, (a, b), value in zip(names, self.sides, self.fixed, strict=True):
            limits = f"{'-inf' if a is None else a} ≤ s[{name}] ≤ {'inf' if b is None else b}"
            parts.append(limits if value is None else f"s[{name}] = {value}")
        return ", ".join(parts)


class ClaimedRidge(ClaimedTarget):
    def __init__(self, claim: Mapping[str, Any], m: int) -> None:
        self.centre, self.strength = numbers(claim["centre"], m, "centres"), fmpq(claim["strength"])
        require(self.strength > 0, "the strength must be positive")
        self.fixed = [None] * m

    def allows(self, s: Vector) -> bool:
        return True

    def free_totals(self, s: Vector) -> list[bool]:
        return [True] * len(s)

    def compare_support(self, lam: Vector, x: fmpq) -> int:
        return -1 if any(lam) else _sign(-x)

    def reward(self, lam: Vector) -> arb:
        return arb(dot(lam, self.centre) - dot(lam, lam) / (2 * self.strength))

    def cost(self, s: Vector) -> fmpq:
        return self.strength * _squared_distance(s, self.centre) / 2

    def describe(self, names: Sequence[str]) -> str:
        centre = ", ".join(map(str, self.centre))
        return f"any s, at the cost h(s) = ({self.strength})·|s − ({centre})|²/2"


class ClaimedBall(ClaimedTarget):
    def __init__(self, claim: Mapping[str, Any], m: int) -> None:
        self.centre, self.radius = numbers(claim["centre"], m, "centres"), fmpq(claim["radius"])
        require(self.radius > 0, "the radius must be positive")
        self.fixed = [None] * m

    def allows(self, s: Vector) -> bool:
        return _squared_distance(s, self.centre) <= self.radius**2

    def free_totals(self, s: Vector) -> list[bool]:
        return [_squared_distance(s, self.centre) < self.radius**2] * len(s)

    def compare_support(self, lam: Vector, x: fmpq) -> int:
        """The least λ's is λ'c − r·‖λ‖, so the squares are compared."""
        lead = dot(lam, self.centre) - x
        return -1 if lead < 0 else _sign(lead**2 - self.radius**2 * dot(lam, lam))

    def reward(self, lam: Vector) -> arb:
        return arb(dot(lam, self.centre)) - arb(self.radius) * arb(dot(lam, lam)).sqrt()

    def describe(self, names: Sequence[str]) -> str:
        return f"|s − ({', '.join(map(str, self.centre))})| ≤ {self.radius}"


_KINDS: dict[str, Any] = {"between": ClaimedBox, "ridge": ClaimedRidge, "ball": ClaimedBall}


def read_target(claim: Mapping[str, Any], m: int) -> ClaimedTarget:
    require(claim["kind"] in _KINDS, "the target is of an unknown kind")
    return _KINDS[claim["kind"]](claim, m)
