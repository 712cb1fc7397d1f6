"""Put a separating λ into words."""

from collections.abc import Sequence
from decimal import Context, Decimal
from fractions import Fraction

from gelcvx.divergences.convex import Ends
from gelcvx.inner.statement import Statement
from gelcvx.inner.targets import Between
from gelcvx.numerics.rationals import to_column, to_matrix, to_rational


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


def describe_separation(
    statement: Statement, lam: Sequence[Fraction], domain: Ends, on_boundary: bool
) -> list[str]:
    """Which combination of the moments cannot meet its target, and why."""
    mu, lam = lam[: statement.normalize], lam[statement.normalize :]
    if not any(lam):
        return ["The bounds on the weights conflict with Σ d_i ω_i = Σ d_i, whatever the totals."]
    names, lead = statement.names, next(a for a in lam if a)
    if len(names) == 1:
        lines = [f"The moment {names[0]} fails by itself."]
    elif isinstance(statement.target, Between):
        lines = [f"The moments {', '.join(names)} conflict, and each of them is needed for that."]
    else:
        lines = []
    lam = [a / lead for a in lam]
    signs_decide = statement.is_homogeneous and not any(mu) and domain[0] >= 0
    if signs_decide and (by_signs := _describe_signs(statement, lam)) is not None:
        return [*lines, by_signs]
    weights = "With weights in [{:.6g}, {:.6g}]".format(*map(float, domain))
    if statement.rows.bounded:
        weights = "With weights within their bounds"
    if statement.normalize:
        weights += " that sum to n" if statement.rows.are_counts else " that keep Σ d_i"
    text = f"{weights}, the weighted sum of {combination(lam, names)}"
    if statement.is_homogeneous:
        ending = "is 0 only if some weights are at an end." if on_boundary else "cannot be 0."
    elif on_boundary:
        ending = "meets the target only if some weights are at an end."
    else:
        ending = f"cannot be as {'large' if lead > 0 else 'small'} as the target needs."
    return [*lines, f"{text} {ending}"]


def _describe_signs(statement: Statement, lam: Sequence[Fraction]) -> str | None:
    """The argument from λ'U_i having one sign in every row; None if it has both."""
    rows = to_matrix(statement.U)

    def signs(coefficients: Sequence[Fraction]) -> list[int]:
        values = (rows * to_column([to_rational(a) for a in coefficients])).entries()
        return [(v > 0) - (v < 0) for v in values]

    found = signs(lam)
    if {-1, 1} <= set(found):
        return None
    # Show the shortest coefficients that have the same signs, so that a reader can check them.
    short = (d for d in range(2, 18) if signs([Fraction(decimal(a, d)) for a in lam]) == found)
    digits = next(short, None)
    text = combination(lam, statement.names, digits or 6)
    if digits is None:
        text += " (rounded)"
    sign, zeros = "positive" if max(found) > 0 else "negative", found.count(0)
    if not zeros:
        return f"{text} is {sign} in every row, so no positive weights give it a mean of 0."
    others = f"{sign} in the other {len(found) - zeros}"
    return f"{text} is 0 in {zeros} of the rows and {others}, which can therefore have no weight."
