"""Numbers, names and combinations of columns, as an explanation prints them."""

from collections.abc import Sequence
from decimal import Context, Decimal
from fractions import Fraction

import numpy as np


def decimal(x: Fraction, digits: int) -> Decimal:
    """x to so many significant digits. Unlike a float, it cannot overflow."""
    context = Context(prec=digits)
    rounded = context.divide(x.numerator, x.denominator).normalize(context)
    is_round = 0 < rounded.adjusted() < 6 and rounded == int(rounded)  # 40, not 4e+1
    return Decimal(int(rounded)) if is_round else rounded


def combination(lam: Sequence[Fraction], names: Sequence[str], digits: int = 6) -> str:
    """Σ λ_j·name_j as text."""
    shown = ((decimal(a, digits), name) for a, name in zip(lam, names, strict=True) if a)
    terms = []
    for a, name in shown:
        factor = "" if abs(a) == 1 else f"{abs(a):g}·"
        terms.append(f"{'-' if a < 0 else '+'} {factor}{name}")
    text = " ".join(terms)
    return text[2:] if text.startswith("+") else "-" + text[2:]


def label(name: str) -> str:
    return name.replace("=", " = ", 1)


def told_apart(first: float, second: float) -> tuple[str, str]:
    """Two numbers, with six digits or their whole parts, or as many as show that they differ."""
    for digits in range(6, 18):
        a, b = (
            np.format_float_positional(
                x + 0.0, max(digits, len(f"{abs(x):.0f}")), fractional=False, trim="-"
            )
            for x in (first, second)
        )
        if a != b:
            break
    return a, b
