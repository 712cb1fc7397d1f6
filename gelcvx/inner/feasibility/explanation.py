"""Put a separating λ into words, in the names of the user's columns."""

from collections.abc import Sequence
from decimal import Context, Decimal
from fractions import Fraction

import numpy as np

from gelcvx.arrays import Array
from gelcvx.checker import exact
from gelcvx.checker.matrices import dense
from gelcvx.display import abridged
from gelcvx.divergences.convex import Ends
from gelcvx.inner.feasibility.reach import Reach
from gelcvx.inner.matrices import Matrix
from gelcvx.inner.statement import Statement
from gelcvx.inner.targets import Between
from gelcvx.numerics.rank import NEGLIGIBLE
from gelcvx.numerics.rationals import to_rational

#: Two targets disagree if they differ by more than this share, which rounding cannot explain.
_DISAGREE = 1e-11
#: A sentence lists at most so many names.
_LISTED = 8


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


def _label(name: str) -> str:
    return name.replace("=", " = ", 1)


def _told_apart(first: float, second: float) -> tuple[str, str]:
    """Two numbers, with six digits or as many more as show that they differ."""
    for digits in range(6, 18):
        a, b = (
            np.format_float_positional(x + 0.0, digits, fractional=False, trim="-")
            for x in (first, second)
        )
        if a != b:
            break
    return a, b


def plain_facts(statement: Statement) -> list[str]:
    """What no weights could mend: an empty column, or sums of targets that disagree."""
    target, names = statement.target, statement.names
    if not isinstance(target, Between):
        return []
    is_empty = statement.matrix.magnitudes(np.ones(statement.matrix.shape[0])) == 0
    needs = np.clip(0.0, target.low, target.high)
    lines = [
        f"The target is {needs[j]:.10g}, but no row has {_label(names[j])}."
        for j in np.flatnonzero(is_empty & (needs != 0))[:_LISTED]
    ]
    return lines or _disagreements(statement, target, ~is_empty)


def emptied_rows(statement: Statement, domain: Ends) -> list[str]:
    """The categories whose target of 0 takes all the weight from their rows."""
    target, X, ones = statement.target, statement.matrix, np.ones(statement.matrix.shape[0])
    if domain[0] != 0 or not isinstance(target, Between):
        return []
    counts = X.adjoint(ones)
    is_dummy = (counts > 0) & (X.largest() == 1) & (counts == X.magnitudes(ones))
    lines = []
    for j in np.flatnonzero(is_dummy & (target.high == 0))[:_LISTED].tolist():
        if np.isin(dense(X.values[:, [j]]), (0, 1)).all():
            name, rows = _label(statement.names[j]), f"{counts[j]:.0f} of the rows"
            lines.append(f"The target of {name} is 0, so {rows} can have no weight.")
    return lines


def _disagreements(statement: Statement, target: Between, is_used: Array) -> list[str]:
    """Where some columns add up to others in every row, so must their targets."""
    lead, fixed = int(statement.normalize), np.flatnonzero((target.low == target.high) & is_used)
    X = statement.with_lead.columns([0] * lead + (lead + fixed).tolist())
    if not X.shape[1]:
        return []
    names = ["the weights"] * lead + [statement.names[j] for j in fixed]
    targets = np.r_[[statement.total_weight] * lead, target.low[fixed]]
    (kept, redundant), sizes, lines = X.redundancy(), X.largest(), []
    for j, coefficients in redundant.items():
        relation = np.zeros(len(names))
        relation[kept], relation[j] = -np.array(coefficients) * sizes[j] / sizes[kept], 1.0
        relation[np.abs(relation * sizes) < NEGLIGIBLE * sizes[j]] = 0.0
        if abs(relation @ targets) > _DISAGREE * np.abs(relation * targets).sum():
            lines.append(_disagreement(X, names, relation, targets))
    return list(dict.fromkeys(lines))[:_LISTED]


def _disagreement(X: Matrix, names: Sequence[str], relation: Array, targets: Array) -> str:
    sides = sorted(
        (np.maximum(sign * relation, 0) for sign in (1, -1)), key=lambda c: np.argmax(c > 0)
    )
    first, second = _told_apart(float(sides[0] @ targets), float(sides[1] @ targets))
    margins = [_margin(X, names, side) for side in sides]
    if margins[0] and margins[1]:
        subjects = [f"the margins of {margins[0]} total", f"those of {margins[1]}"]
        for j, side in enumerate(sides):
            if np.count_nonzero(side) == 1:
                subjects[j] = "the weights must sum to"
                subjects[1 - j] = f"the margins of {margins[1 - j]} total"
        return f"The targets disagree: {subjects[0]} {first} and {subjects[1]} {second}."
    left, right = (
        combination([Fraction(c) for c in side], names).replace("the weights", "1")
        for side in sides
    )
    return (
        f"The targets disagree: {left} equals {right} in every row, "
        f"but they total {first} and {second}."
    )


def _margin(X: Matrix, names: Sequence[str], coefficients: Array) -> str | None:
    """The variable whose levels these columns indicate, if each row has exactly one of them."""
    used = np.flatnonzero(coefficients).tolist()
    if not (np.allclose(coefficients[used], 1) and np.allclose(X.apply(coefficients), 1)):
        return None
    levels = [names[j] for j in used]
    for mark in "=[_":  # as in region=West, region[West] or region_West
        if len(stems := {level.partition(mark)[0] for level in levels}) == 1 and mark in levels[0]:
            return stems.pop()
    return f"({abridged(levels, _LISTED)})"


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
    if not (on_boundary or statement.is_homogeneous) and (reach := _reach(statement, domain)):
        return [*lines, reach]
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


def _reach(statement: Statement, domain: Ends) -> str | None:
    """How far one total can go when the others are met. A measured variable is the one to name."""
    target, X, names = statement.target, statement.matrix, statement.names
    if not isinstance(target, Between):
        return None
    columns = [dense(X.values[:, [j]])[:, 0] for j in range(len(names))]
    j = max(
        range(len(names)),
        key=lambda k: (not np.isin(columns[k], (0, 1)).all(), columns[k].std() > 0, k),
    )
    if (found := Reach(statement, domain, scale=np.eye(len(names))[j]).solve()) is None:
        return None
    is_short = found.lam[statement.normalize + j] > 0
    wanted = float(target.low[j] if is_short else target.high[j])
    reached = wanted - found.widening if is_short else wanted + found.widening
    if reached == wanted or not np.isfinite(wanted):
        return None
    if abs(reached) < NEGLIGIBLE * abs(wanted):
        reached = 0.0
    verb = "can reach at most" if is_short else "cannot go below"
    text = "{} {} {}, and the target is {}.".format(
        _label(names[j]), verb, *_told_apart(reached, wanted)
    )
    others = [k for k in range(len(names)) if k != j]
    size = statement.total_weight if statement.normalize else None
    if (
        size is None
        and np.all(sum(columns[k] for k in others) == 1)
        and statement.is_fixed[others].all()
    ):
        size = float(target.low[others].sum())
    if size and abs(size - 1) > NEGLIGIBLE:
        means = _told_apart(reached / size, wanted / size)
        text += " As a mean, {} {} {}, and the target is {}.".format(_label(names[j]), verb, *means)
    conditions = ["the other targets met"] if others else []
    if statement.rows.bounded:
        conditions.append("the weights within their bounds")
    return f"With {' and '.join(conditions)}, {text}" if conditions else text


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
        text += f" If it is a dummy less its target, then {which} {_label(name)}."
    return text
