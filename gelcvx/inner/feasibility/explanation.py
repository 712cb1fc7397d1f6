"""Put a separating λ into words, in the names of the user's columns."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from gelcvx.checker import exact
from gelcvx.checker.matrices import dense
from gelcvx.divergences.convex import Ends
from gelcvx.inner.feasibility.facts import describe_reach
from gelcvx.inner.feasibility.wording import combination, decimal, label
from gelcvx.inner.statement import Statement
from gelcvx.inner.targets import Between
from gelcvx.numerics.rationals import to_rational


def describe_separation(
    statement: Statement, lam: Sequence[Fraction], domain: Ends, on_boundary: bool, whole: Statement
) -> list[str]:
    """Which of these moments cannot meet their target, and why. They are some of the `whole`."""
    mu, lam = lam[: statement.normalize], lam[statement.normalize :]
    if not any(lam):
        return ["The bounds on the weights conflict with Σ d_i ω_i = Σ d_i, whatever the totals."]
    names, lead = statement.names, next(a for a in lam if a)
    one, several = ("moment", "moments") if whole.is_homogeneous else ("target of", "targets of")
    if len(names) == 1:
        lines = [f"The {one} {names[0]} fails by itself."]
    elif isinstance(statement.target, Between):
        lines = [f"The {several} {', '.join(names)} conflict, and each of them is needed for that."]
    else:
        lines = []
    has_a_reach = not (on_boundary or statement.is_homogeneous)
    if has_a_reach and (reach := describe_reach(statement, whole, domain)):
        return [*lines, reach]
    lam = [a / lead for a in lam]
    signs_decide = statement.is_homogeneous and not any(mu) and domain[0] >= 0
    if signs_decide and (by_signs := _describe_signs(statement, lam)) is not None:
        return [*lines, by_signs]
    weights = "With weights in [{:.6g}, {:.6g}]".format(*map(float, domain))
    if statement.rows.bounded:
        weights = "With weights within their bounds"
    if statement.admits_zero(domain):
        weights += " that are not all 0"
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

    def signs(coefficients: Sequence[Fraction]) -> list[int]:
        return exact.signs(statement.matrix.values, list(map(to_rational, coefficients))).tolist()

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
        text = f"{text} is {sign} in every row, so no positive weights give it a mean of 0."
        return text if len(lam) > 1 else _describe_one_column(statement, text)
    others = f"{sign} in the other {len(found) - zeros}"
    return f"{text} is 0 in {zeros} of the rows and {others}, which can therefore have no weight."


def _describe_one_column(statement: Statement, by_signs: str) -> str:
    (name,), column = statement.names, dense(statement.matrix.values)[:, 0]
    nearest = column[np.abs(column).argmin()]
    if np.any(column != nearest):
        verb = "can reach at most" if nearest < 0 else "cannot go below"
        return f"{by_signs} Its mean {verb} {nearest:.6g}."
    text = f"{name} is {nearest:.6g} in every row, so no positive weights give it a mean of 0."
    if abs(nearest) <= 1:
        which = "no row has" if nearest < 0 else "every row has"
        text += f" If it is a dummy less its target, then {which} {label(name)}."
    return text
