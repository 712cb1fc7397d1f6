"""What is wrong with a target, in sentences that need no multipliers."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from gelcvx.arrays import Array
from gelcvx.checker.matrices import dense
from gelcvx.display import abridged
from gelcvx.divergences.convex import Ends
from gelcvx.inner.feasibility.reach import Reach
from gelcvx.inner.feasibility.wording import combination, label, told_apart
from gelcvx.inner.matrices import Matrix
from gelcvx.inner.statement import Statement
from gelcvx.inner.targets import Between
from gelcvx.numerics.rank import NEGLIGIBLE

#: Two targets disagree if they differ by more than this share, which rounding cannot explain.
_DISAGREE = 1e-11
#: A linear program leaves about this share of a total's terms where the total is 0.
_ZERO = 1e-11
#: A sentence lists at most so many names.
_LISTED = 8


def plain_facts(statement: Statement) -> list[str]:
    """What no weights could mend: an empty column, or sums of targets that disagree."""
    target, names = statement.target, statement.names
    if not isinstance(target, Between):
        return []
    is_empty = statement.matrix.magnitudes(np.ones(statement.matrix.shape[0])) == 0
    needs = np.clip(0.0, target.low, target.high)
    lines = [
        f"The total must be {_limit(target, j, needs[j] > 0)}{needs[j]:.10g}, "
        f"but no row has {label(names[j])}."
        for j in np.flatnonzero(is_empty & (needs != 0))[:_LISTED]
    ]
    return lines or _disagreements(statement, target, ~is_empty)


def _limit(target: Between, j: int, is_the_low_end: bool) -> str:
    """What goes before one end of a target, if it has two."""
    if target.low[j] == target.high[j]:
        return ""
    return "at least " if is_the_low_end else "at most "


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
            name, rows = label(statement.names[j]), f"{counts[j]:.0f} of the rows"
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
    first, second = told_apart(float(sides[0] @ targets), float(sides[1] @ targets))
    margins = [_margin(X, names, side) for side in sides]
    if margins[0] and margins[1] and np.count_nonzero(sides) == 2:
        name = names[int(sides[1].argmax())]
        fact = f"every row has {label(name)}" if "=" in name else f"{name} is 1 in every row"
        return (
            f"The targets disagree: the weights must sum to {first}, and {fact}, "
            f"but its target is {second}."
        )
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


def describe_reach(few: Statement, whole: Statement, domain: Ends) -> str | None:
    """How far one of a few conflicting totals can go. A measured variable is the one to name."""
    if not isinstance(few.target, Between):
        return None

    def is_measured(j: int) -> tuple[bool, bool, int]:
        column = dense(few.matrix.values[:, [j]])
        return not np.isin(column, (0, 1)).all(), bool(column.std() > 0), j

    name = few.names[max(range(len(few.names)), key=is_measured)]
    # The other targets may have a conflict of their own. Those among the few do not.
    for statement, others in ((whole, "every other target"), (few, "the others of these targets")):
        if text := _reach_of(statement, statement.names.index(name), domain):
            conditions = [f"{others} met"] if len(statement.names) > 1 else []
            if statement.rows.bounded:
                conditions.append("the weights within their bounds")
            return f"With {' and '.join(conditions)}, {text}" if conditions else text
    return None


def _reach_of(statement: Statement, j: int, domain: Ends) -> str | None:
    target, name = statement.target, label(statement.names[j])
    assert isinstance(target, Between)
    only_this = (np.arange(len(statement.names)) == j).astype(float)
    if (found := Reach(statement, domain, only_this).solve()) is None:
        return None
    is_short = found.lam[statement.normalize + j] > 0
    wanted = float(target.low[j] if is_short else target.high[j])
    reached = float(found.totals[j])
    if not found.widening or reached == wanted or not np.isfinite(wanted):
        return None
    if abs(reached) < _ZERO * min(abs(wanted), statement.matrix.magnitudes(statement.rows.base)[j]):
        reached = 0.0
    verb = "can reach at most" if is_short else "cannot go below"
    sentence = f"{verb} {{}}, and the target is {_limit(target, j, is_short)}{{}}."
    text = f"{name} {sentence.format(*told_apart(reached, wanted))}"
    size = _sum_of_weights(statement, target, statement.is_fixed & (only_this == 0))
    if size and abs(size - 1) > NEGLIGIBLE:
        means = told_apart(reached / size, wanted / size)
        text += f" As a mean, it {sentence.format(*means)}"
    return text


def _sum_of_weights(statement: Statement, target: Between, is_fixed: Array) -> float | None:
    """Σ d_i ω_i, if `normalize` or those totals fix it."""
    if statement.normalize:
        return statement.total_weight
    X = statement.matrix.columns(np.flatnonzero(is_fixed).tolist())
    ones = np.ones(X.shape[0])
    coefficients = np.linalg.lstsq(X.gram(ones), X.adjoint(ones))[0].astype(float)
    gives_ones = np.allclose(X.apply(coefficients), 1, rtol=NEGLIGIBLE)
    return float(coefficients @ target.low[is_fixed]) if gives_ones else None
