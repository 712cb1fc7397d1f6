"""Check a hull certificate in rational arithmetic.

The claim is about weights ω that meet the problem's constraints, each within its range: its
bounds, or else the domain W. With v_i = λ'X_i, any weights have Σ d_i ω_i v_i = λ's. That sum is
at most its reach, which has each ω_i at the end of its range that v_i points to. So:

- outside: the reach is below λ's for every allowed s. Or it equals the least λ's, with every
  v_i < 0 and every range starting at 0, so that ω = 0. That is the case of the hull itself.
- boundary: a feasible ω is given, and the reach equals the least λ's. So every feasible ω is at
  that end wherever v_i ≠ 0. Off the face that is an end of W, and on it the given ω is strictly
  inside W.
- interior: a feasible ω is strictly inside W.
"""

from collections.abc import Sequence

from flint import fmpq

from gelcvx.arrays import Array
from gelcvx.checker.constraints import ClaimedProblem, describe_constraints, describe_dropped
from gelcvx.checker.reading import Claim, inside, interval, numbers, require


def check_hull_claim(claim: Claim, U: Array) -> bool:
    """Raise Refusal unless the witness in `claim` proves its position for U.

    Returns whether it also does so with the redundant columns put back.
    """
    problem = ClaimedProblem(claim, U)
    low, high = interval(claim["weight_domain"])
    v, ranges = problem.v, problem.ranges(low, high)
    ends = [b if x > 0 else a for x, (a, b) in zip(v, ranges, strict=True)]
    require(all(e is not None for e, x in zip(ends, v, strict=True) if x), "λ'U has a wrong sign")
    reach = sum((d * e * x for d, e, x in zip(problem.base, ends, v, strict=True) if x), fmpq(0))
    margin = problem.compare_support(reach)

    if claim["position"] == "outside":
        all_pinned_at_zero = all(x < 0 and e == 0 for x, e in zip(v, ends, strict=True))
        only_zero = low == 0 and margin == 0 and all_pinned_at_zero
        require(margin > 0 or only_zero, "λ does not separate")
        require(claim["face"] == claim["raw_weights"] == [], "outside has no face and no weights")
        return True
    omega = numbers(claim["raw_weights"], len(v), "weights")
    _, complete = problem.require_met(omega)
    require(margin == 0, "λ does not pin the weights, so some are misplaced")
    face = [i for i, w in enumerate(omega) if inside(w, low, high)]
    for i in set(range(len(v))).difference(face):
        require(v[i] and omega[i] == ends[i], f"the weight of row {i} is misplaced")
    only_zero = low == 0 and not any(omega)
    position = "outside" if only_zero else "interior" if len(face) == len(v) else "boundary"
    require(claim["position"] == position, f"the witness shows {position}")
    require(claim["face"] == (face if position == "boundary" else []), "the face is wrong")
    return complete


def describe_hull_claim(claim: Claim, names: Sequence[str], complete: bool) -> list[str]:
    """What the claim says, in words."""
    low, high = interval(claim["weight_domain"])
    domain = f"between {'-inf' if low is None else low} and {'inf' if high is None else high}"
    constraints, n = describe_constraints(claim, names), claim["shape"][0]
    if claim["position"] == "interior":
        text = f"weights strictly {domain} meet {constraints}"
    elif claim["position"] == "boundary":
        pinned = f"{n - len(claim['face'])} of the {n} rows at an end"
        text = f"weights {domain} meet {constraints}, but only with {pinned}"
    else:
        text = f"no weights {domain} meet {constraints}"
        if low == 0 and not claim["normalize"]:
            text += ", except perhaps ω = 0" if "problem" in claim else ", except ω = 0"
    return [f"Position {claim['position']}: {text}.", *describe_dropped(claim, names, complete)]
