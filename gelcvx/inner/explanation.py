"""Put a separating λ into words."""

from collections.abc import Sequence
from decimal import Context, Decimal
from fractions import Fraction

from gelcvx.divergences.convex import Ends
from gelcvx.inner.instance import Instance
from gelcvx.inner.rational import to_column, to_matrix, to_rational


def decimal(x: Fraction, digits: int) -> Decimal:
    """x to so many significant digits. Unlike a float, it cannot overflow."""
    context = Context(prec=digits)
    rounded = context.divide(x.numerator, x.denominator).normalize(context)
    is_round = 0 < rounded.adjusted() < 6 and rounded == int(rounded)  # 40, not 4e+1
    return Decimal(int(rounded)) if is_round else rounded


def combination(lam: Sequence[Fraction], names: Sequence[str], digits: int = 6) -> str:
    """Σ λ_j·name_j as text."""
    shown = ((decimal(a, digits), name) for a, name in zip(lam, names, strict=True) if a)
    terms = (f"{'-' if a < 0 else '+'} {f'{abs(a):g}·' * (abs(a) != 1)}{name}" for a, name in shown)
    text = " ".join(terms)
    return text[2:] if text.startswith("+") else "-" + text[2:]


def describe_separation(
    instance: Instance, lam: Sequence[Fraction], domain: Ends, on_boundary: bool
) -> list[str]:
    """Which combination of the moments cannot be 0, and why."""
    names, mu, lam = instance.names, lam[: instance.normalize], lam[instance.normalize :]
    lead = next(a for a in lam if a)
    lam = [a / lead for a in lam]
    rows = to_matrix(instance.U)

    def signs(coefficients: Sequence[Fraction]) -> list[int]:
        values = (rows * to_column([to_rational(a) for a in coefficients])).entries()
        return [(v > 0) - (v < 0) for v in values]

    found = signs(lam)
    if any(mu) or domain[0] < 0 or {-1, 1} <= set(found):
        weights = "With weights in [{:.6g}, {:.6g}]".format(*map(float, domain))
        weights += " that sum to n" * instance.normalize
        text = f"{weights}, the weighted sum of {combination(lam, names)}"
        if on_boundary:
            return [f"{text} is 0 only if some weights are at an end."]
        return [f"{text} cannot be 0."]
    # Show the shortest coefficients that have the same signs, so that a reader can check them.
    short = (d for d in range(2, 18) if signs([Fraction(decimal(a, d)) for a in lam]) == found)
    digits = next(short, None)
    text = combination(lam, names, digits or 6) + " (rounded)" * (digits is None)
    sign, zeros = "positive" if max(found) > 0 else "negative", found.count(0)
    if not zeros:
        return [f"{text} is {sign} in every row, so no positive weights give it a mean of 0."]
    others = f"{sign} in the other {len(found) - zeros}"
    return [f"{text} is 0 in {zeros} of the rows and {others}, which can therefore have no weight."]
