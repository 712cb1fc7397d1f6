"""Check a hull certificate exactly, with rationals for only a few rows.

The claim is about weights ω that meet the problem's constraints, each within its range: its
bounds, or else the domain W. With v_i = λ'X_i, any weights have Σ d_i ω_i v_i = λ's. That sum is
at most its reach, which has each ω_i at the end of its range that v_i points to. So:

- outside: the reach is below λ's for every allowed s. Or it equals the least λ's, with every
  v_i < 0 and every range starting at 0, so that ω = 0. That is the case of the hull itself.
- otherwise a feasible ω is given: some rows are listed with their weights, and the others rest
  where `rows.py` says. The reach equals the least λ's, so every feasible ω is at that end wherever
  v_i ≠ 0. The rows that this pins at an end of W are off the face.
- the other rows can all be strictly inside W at once. Those that ω has at an end of W must be
  combinations of the listed rows that are strictly inside their ranges, and of the totals that are
  free to move. These can then make up for a small move of the others.

The position is interior if no row is off the face, and boundary otherwise.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from flint import fmpq, fmpq_mat

from gelcvx.checker import exact
from gelcvx.checker.constraints import ClaimedProblem, describe_constraints, describe_dropped
from gelcvx.checker.matrices import Matrix, dense
from gelcvx.checker.reading import (
    Claim,
    dot,
    inside,
    interval,
    numbers,
    rational,
    rational_matrix,
    require,
)
from gelcvx.checker.rows import RangedRows


def check_hull_claim(claim: Claim, U: Matrix) -> bool:
    """Raise Refusal unless the witness in `claim` proves its position for U.

    Returns whether it also does so with the redundant columns put back.
    """
    problem = ClaimedProblem(claim, U)
    rows = problem.rows(interval(claim["weight_domain"]))
    signs = exact.signs(rows.X, problem.lam)
    require(rows.has_ends(signs), "λ'U has a wrong sign")
    off_the_face = rows.at_the_domain(signs)
    only_zero = rows.domain[0] == 0 and bool(np.all(off_the_face & (signs < 0)))

    if claim["position"] == "outside":
        margin = problem.compare_support(dot(problem.lam, rows.totals(rows.reaching(signs))))
        require(margin > 0 or (margin == 0 and only_zero), "λ does not separate")
        is_empty = claim["raw_weights"] == claim.get("face", []) == claim.get("rows", []) == []
        require(is_empty and not claim.get("pinned"), "outside has no face and no weights")
        return True
    complete = _require_feasible(claim, problem, rows, signs)
    position = "outside" if only_zero else "boundary" if off_the_face.any() else "interior"
    require(claim["position"] == position, f"the witness shows {position}")
    if "rows" in claim:
        require(claim["pinned"] == np.count_nonzero(off_the_face), "the face is wrong")
        require("face" not in claim, "a claim cannot list both its rows and its face")
    else:
        face = np.flatnonzero(~off_the_face).tolist() if position == "boundary" else []
        require(claim["face"] == face, "the face is wrong")
    return complete


def _require_feasible(
    claim: Claim, problem: ClaimedProblem, rows: RangedRows, signs: exact.Signs
) -> bool:
    (n, m), domain = rows.X.shape, rows.domain
    listed = claim.get("rows", list(range(n)))  # version 1 lists every row
    require(all(type(i) is int and 0 <= i < n for i in listed), "a listed row does not exist")
    require(len(set(listed)) == len(listed), "a row is listed twice")
    omega, rule = numbers(claim["raw_weights"], len(listed), "weights"), claim.get("rule", [0.0])
    require(len(rule) in (1, m + 1) and all(type(x) is float for x in rule), "the rule is wrong")
    others = rows.resting(signs, rule).without(listed)
    require(np.isfinite(others.values).all(), "the rule gives no weight for some row")
    at_an_end, with_room = rows.at_the_domain(others.sides) & (signs == 0), []
    for i, w in zip(listed, omega, strict=True):
        low, high = rows.range_of(i)
        require(inside(w, low, high) or w in (low, high), "a weight is out of bounds")
        require(not signs[i] or w == (high if signs[i] > 0 else low), f"row {i} is misplaced")
        at_an_end[i] = not (signs[i] or inside(w, *domain))
        if inside(w, low, high):
            with_room.append(i)
    masses = [rational(rows.base[i]) * w for i, w in zip(listed, omega, strict=True)]
    own = (fmpq_mat(1, len(listed), masses) * rational_matrix(dense(rows.X[listed]))).entries()
    s = [a + b for a, b in zip(own, rows.totals(others), strict=True)]
    complete = problem.require_totals(s)
    pinned = problem.compare_support(dot(problem.lam, s)) == 0
    require(pinned, "λ does not pin the weights, so some are misplaced")
    if at_an_end.any():
        return _require_room(problem, rows, s, with_room, at_an_end) and complete
    return complete


def _require_room(
    problem: ClaimedProblem, rows: RangedRows, s: list[fmpq], with_room: list[int], at_an_end: Any
) -> bool:
    """Returns whether there is room with the redundant columns put back."""
    spanning, held = dense(rows.X[with_room]), problem.held_columns(s)
    if not rows.outside_the_span(spanning, at_an_end, held).any():
        return True
    kept = [j for j in held if j - problem.lead not in problem.dropped.values()]
    stuck = at_an_end if kept == held else rows.outside_the_span(spanning, at_an_end, kept)
    require(not stuck.any(), "some weights are at an end, and nothing shows that they can leave it")
    problem.require_redundant(problem.dropped)
    return False


def describe_hull_claim(claim: Claim, names: Sequence[str], complete: bool) -> list[str]:
    """What the claim says, in words."""
    low, high = interval(claim["weight_domain"])
    domain = f"between {'-inf' if low is None else low} and {'inf' if high is None else high}"
    constraints, n = describe_constraints(claim, names), claim["shape"][0]
    if claim["position"] == "interior":
        text = f"weights strictly {domain} meet {constraints}"
    elif claim["position"] == "boundary":
        count = claim["pinned"] if "rows" in claim else n - len(claim["face"])
        text = (
            f"weights {domain} meet {constraints}, but only with {count} of the {n} rows at an end"
        )
    else:
        text = f"no weights {domain} meet {constraints}"
        if low == 0 and not claim["normalize"]:
            text += ", except perhaps ω = 0" if "problem" in claim else ", except ω = 0"
    return [f"Position {claim['position']}: {text}.", *describe_dropped(claim, names, complete)]
