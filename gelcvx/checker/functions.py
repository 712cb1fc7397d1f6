"""The checker's own G and F, in ball arithmetic. A value that is not finite is NaN."""

from collections.abc import Callable, Sequence
from typing import Any

from flint import arb, fmpq

from gelcvx.checker.reading import End, inside, require

Function = Callable[[list[arb]], list[arb]]
NAN = arb("nan")


def cressie_read_G(gamma: fmpq, v: fmpq) -> arb:
    if gamma == 0:
        return arb(v).exp() - 1
    if gamma == 1:
        return arb(v + v * v / 2)
    base = 1 + gamma * v
    if base <= 0:
        return arb(-1 / (gamma + 1)) if gamma > 0 else NAN
    if gamma == -1:
        return -arb(base).log()
    return (arb(base) ** arb((gamma + 1) / gamma) - 1) / (gamma + 1)


def cressie_read_F(gamma: fmpq, w: fmpq) -> arb:
    if gamma == 1:
        return arb((w - 1) ** 2 / 2)
    if w <= 0:
        return arb(1 / (gamma + 1)) if w == 0 and gamma > -1 else NAN
    if gamma == 0:
        return arb(w).log() * w - w + 1
    if gamma == -1:
        return w - 1 - arb(w).log()
    return (arb(w) ** arb(gamma + 1) - 1 - (gamma + 1) * (w - 1)) / (gamma * (gamma + 1))


def _power(u: arb, p: arb) -> arb:
    around_zero = p > 0 and u.is_finite() and u.contains(0)
    return arb(0, (u.abs_upper() ** p).upper()) if around_zero else u * u if p == 2 else u**p


def _xlogx(u: arb) -> arb:
    """|u·log u| ≤ √u on [0, 1]."""
    return arb(0, u.abs_upper().sqrt().upper()) if u.contains(0) and u < 1 else u * u.log()


def _select(c: arb, u: arb, w: arb) -> arb:
    return u if c > 0 else w if c <= 0 else u.union(w) if c.is_finite() else NAN


#: Each operation's value and spelling. Its arguments come first, then its constants.
_OPERATIONS: dict[str, tuple[Callable[..., arb], str]] = {
    "const": (lambda c: c, "{}"),
    "affine": (lambda u, a, b: a * u + b, "({1}*{0} + {2})"),
    "add": (lambda u, w: u + w, "({} + {})"),
    "mul": (lambda u, w: u * w, "({}*{})"),
    "pow": (_power, "({}^{})"),
    "log": (lambda u, c: (u + c).log(), "log({} + {})"),
    "exp": (lambda u, c: u.exp() - c, "(exp({}) - {})"),
    "xlogx": (_xlogx, "xlogx({})"),
    "select": (_select, "({1} if {0} > 0 else {2})"),
}


def run_graph(graph: Sequence[Any], xs: list[arb]) -> list[arb]:
    """Value 0 is x. Each step [operation, earlier values, constants] adds one; the last is φ(x)."""
    values = [xs]
    for operation, arguments, constants in graph:
        require(all(0 <= j < len(values) for j in arguments), "the formula is out of order")
        columns = [values[j] for j in arguments] + [[arb(fmpq(c))] * len(xs) for c in constants]
        values.append(list(map(_OPERATIONS[operation][0], *columns)))
    return values[-1]


def _spell_constant(text: str) -> str:
    """A fraction or a negative number goes in brackets, or a power would bind to a part of it."""
    spelt = str(fmpq(text))
    return spelt if spelt.isdigit() else f"({spelt})"


def spell_graph(graph: Sequence[Any]) -> str:
    """The formula as text. Long parts get names, so that shared ones are written once."""
    texts, named = ["x"], []
    for operation, arguments, constants in graph:
        parts = [texts[j] for j in arguments] + [_spell_constant(c) for c in constants]
        text = _OPERATIONS[operation][1].format(*parts).replace("(1*", "(").replace(" + 0)", ")")
        if len(text) > 80 and len(texts) < len(graph):
            named.append(f"t{len(texts)} = {text}")
            text = f"t{len(texts)}"
        texts.append(text)
    return ", with ".join([texts[-1], *named])


def values_on(phi: Function, domain: tuple[End, End], xs: Sequence[fmpq]) -> list[arb]:
    """φ at exact points, and NaN beyond its domain."""
    values = phi([arb(x) for x in xs])
    return [
        y if inside(x, *domain) or x in domain else NAN for x, y in zip(xs, values, strict=True)
    ]


def conjugate_bounds(
    phi: Function, domain: tuple[End, End], ys: Sequence[fmpq], xs: Sequence[fmpq], step: fmpq
) -> list[arb]:
    """For each y, a ball whose upper end is at least φ*(y) = sup y·x − φ(x), if φ is convex.

    ψ(x) = y·x − φ(x) is concave, so it lies under each of its chords, extended. Take the points
    a, b, c = x − step, x, x + step. The chord ab bounds ψ left of a and on [b, c], and the chord
    bc bounds it on [a, b] and right of c. The bound is tight when x is near the maximiser.
    """
    require(step > 0, "the step must be positive")
    low, high = domain
    columns = [values_on(phi, domain, [x + j * step for x in xs]) for j in (-1, 0, 1)]
    bounds = []
    for y, x, *levels in zip(ys, xs, *columns, strict=True):
        a, b, c = (arb(y * (x + j * step)) - levels[j + 1] for j in (-1, 0, 1))
        # Toward an infinite end, the chord must not rise.
        left = (a if a <= b else NAN) if low is None else b + (a - b) * ((x - low) / step)
        right = (c if c <= b else NAN) if high is None else b + (c - b) * ((high - x) / step)
        peaks = [left, a, 2 * b - c, b, 2 * b - a, c, right]
        bounds.append(max(p.upper() for p in peaks) if all(p.is_finite() for p in peaks) else NAN)
    return bounds
