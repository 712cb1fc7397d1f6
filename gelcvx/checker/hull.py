"""Check a hull certificate in rational arithmetic.

The claim is about weights ω in an interval W that meet the constraints. With v_i = λ'X_i, every
such ω has Σ c_i ω_i v_i = λ't, so:

- outside: no ω in W reaches λ't. For the hull itself, W = [0, ∞): every v_i < 0, so ω = 0.
- boundary: a feasible ω sits at the end of W that maximises ω_i v_i wherever v_i ≠ 0, so every
  feasible ω does, and some v_i ≠ 0. It is strictly inside W on the other rows, the face.
- interior: a feasible ω is strictly inside W.
"""

from collections.abc import Sequence

from gelcvx.arrays import Array
from gelcvx.checker.constraints import (
    Claim,
    ClaimedConstraints,
    Refusal,
    describe_constraints,
    describe_dropped,
    inside,
    interval,
    numbers,
    require,
)

__all__ = ["Refusal", "check_hull_claim", "describe_hull_claim"]


def check_hull_claim(claim: Claim, U: Array) -> bool:
    """Raise Refusal unless the witness in `claim` proves its position for U.

    Returns whether it also does so with the redundant columns put back.
    """
    system = ClaimedConstraints(claim, U)
    low, high = interval(claim["weight_domain"])
    v = system.v
    ends = [high if x > 0 else low for x in v]
    require(all(e is not None for e, x in zip(ends, v, strict=True) if x), "λ'U has a wrong sign")
    face = [i for i, x in enumerate(v) if not x]
    zero_is_an_end = low == 0 and not system.lead

    if claim["position"] == "outside":
        reach = sum(c * e * x for c, e, x in zip(system.counts, ends, v, strict=True) if x)
        separates = all(x < 0 for x in v) if zero_is_an_end else reach < system.lam_target
        require(separates, "λ does not separate")
        require(claim["face"] == claim["raw_weights"] == [], "outside has no face and no weights")
        return True
    omega = numbers(claim["raw_weights"], len(v), "weights")
    complete = system.require_met(omega)
    for i, w in enumerate(omega):
        placed = w == ends[i] if v[i] else inside(w, low, high)
        require(placed, f"the weight of row {i} is misplaced")
    only_zero = zero_is_an_end and not any(omega)
    position = "outside" if only_zero else "interior" if len(face) == len(v) else "boundary"
    require(claim["position"] == position, f"the witness shows {position}")
    require(claim["face"] == (face if position == "boundary" else []), "the face is wrong")
    return complete


def describe_hull_claim(claim: Claim, names: Sequence[str], complete: bool) -> list[str]:
    """What the claim says, in words."""
    low, high = interval(claim["weight_domain"])
    domain = f"between {'-inf' if low is None else low} and {'inf' if high is None else high}"
    constraints, n = describe_constraints(claim), claim["shape"][0]
    if claim["position"] == "interior":
        text = f"weights strictly {domain} meet {constraints}"
    elif claim["position"] == "boundary":
        pinned = f"{n - len(claim['face'])} of the {n} rows at an end"
        text = f"weights {domain} meet {constraints}, but only with {pinned}"
    else:
        but = ", except ω = 0" * (low == 0 and not claim["normalize"])
        text = f"no weights {domain} meet {constraints}{but}"
    return [f"Position {claim['position']}: {text}.", *describe_dropped(claim, names, complete)]
