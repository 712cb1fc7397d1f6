"""An altered certificate passes only if its claim is still true."""

import copy
from collections import Counter
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from flint import arb, fmpq
from mpmath import mp

import gelcvx as gc
from gelcvx.checker.functions import conjugate_bounds
from tests.oracles import DIGITS, cressie_read_jet, dual_value, hull_position, to_mp
from tests.samples import resealed


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def nudge(rng, texts):
    if texts:
        j = rng.integers(len(texts))
        x = Fraction(texts[j])
        texts[j] = str(pick(rng, [0, -x, 2 * x, x + Fraction(1, 10 ** int(rng.integers(25)))]))


def alter_constraints(rng, claim, U):
    n, m = U.shape
    match rng.integers(6):
        case 0:
            claim["normalize"] = not claim["normalize"]
            lam = claim["multipliers"]
            claim["multipliers"] = ["0", *lam] if claim["normalize"] else lam[1:]
        case 1:
            claim["frequency_weights"] = rng.integers(1, 3, n).tolist()
        case 2:
            U[rng.integers(n), rng.integers(m)] += pick(rng, [-1, 1])
        case 3:
            nudge(rng, claim["multipliers"])
        case 4:
            nudge(rng, claim["raw_weights"])
        case 5:
            claim["redundant"] = {str(m - 1): [0.0] * (m - 1)}


def is_true(claim, position, face):
    pinned = claim["shape"][0] - len(face) if position == "boundary" else 0
    return (claim["position"], claim["pinned"]) == (position, pinned)


def alter_the_listed_rows(rng, claim, n):
    rows, k = claim["rows"], rng.integers(max(len(claim["rows"]), 1))
    match rng.integers(4):
        case 0 if rows:
            rows[k] = int(pick(rng, [rng.integers(n), rows[0], -1, n]))
        case 1 if rows:
            del rows[k], claim["raw_weights"][k]
        case 2:
            claim["rule"] = pick(rng, [[0.0], [1.0], [-x for x in claim["rule"]]])
        case _:
            nudge(rng, claim["raw_weights"])


def test_a_few_listed_rows_cannot_vouch_for_a_false_claim_about_the_others():
    rng, seen = np.random.default_rng(1), Counter()
    for _ in range(24):
        original = rng.integers(-2, 3, (250, 3)).astype(float)
        original[:, 0] = pick(rng, [original[:, 0], np.abs(original[:, 0]), 0.0])
        divergence = pick(rng, [gc.EL, gc.EL, gc.bounded_logit(0.5, 2)])
        honest = gc.check_hull(original, divergence).claim()
        assert len(honest["rows"]) < 200
        for _ in range(12):
            claim, U = copy.deepcopy(honest), original.copy()
            for _ in range(rng.integers(1, 3)):
                match rng.integers(5):
                    case 0:
                        claim["position"] = pick(rng, ["interior", "boundary"])
                        claim["pinned"] = pick(rng, [0, claim["pinned"] + 1])
                    case 1:
                        alter_the_listed_rows(rng, claim, len(U))
                    case _:  # a row that the witness does not list
                        i = pick(rng, np.setdiff1d(np.arange(len(U)), claim["rows"]))
                        U[i, 0] = pick(rng, [-1, 0, 1])
            truth = hull_position(U, *map(float, divergence.weight_domain))
            seen[is_true(claim, *truth), resealed("hull", claim, U).valid] += 1
    assert seen[False, True] == 0
    assert seen[False, False] > 60 and seen[True, True] > 30


def test_a_spread_cannot_be_overstated():
    x = np.arange(1.0, 11.0)
    # Half the weights at 1 − w/2 and half at 1 + w/2 add 12.5·w to the total of x, which is 55.
    found = gc.Problem(x, target=60, normalize=True).tightest_bounds("both")
    claim = found.certificate.claim()
    assert resealed("spread", claim, x).valid
    assert float(Fraction(claim["width"])) == pytest.approx(0.4, rel=1e-7)
    for change in (
        {"width": "400001/1000000"},
        {"multipliers": ["0", "0"]},
        {"multipliers": ["0", "1"]},
    ):
        assert not resealed("spread", claim | change, x).valid
    assert not resealed("spread", claim, np.r_[x[:-1], 11]).valid


def test_altered_hull_certificates_pass_only_if_still_true():
    rng, seen = np.random.default_rng(0), Counter()
    for _ in range(40):
        original = rng.integers(-1, 3, (rng.integers(2, 6), rng.integers(1, 3))).astype(float)
        divergence = pick(rng, [gc.EL, gc.EL, gc.bounded_logit(0.5, 2)])
        honest = gc.check_hull(original, divergence, normalize=rng.random() < 0.3).claim()
        for _ in range(25):
            claim, U = copy.deepcopy(honest), original.copy()
            for _ in range(rng.integers(1, 4)):
                match rng.integers(6):
                    case 0:
                        claim["position"] = pick(rng, ["interior", "boundary", "outside"])
                        if claim["position"] == "outside":
                            claim |= {"rows": [], "raw_weights": [], "pinned": 0}
                    case 1:
                        claim["weight_domain"] = [
                            pick(rng, [None, "0", "1/2"]),
                            pick(rng, [None, "2"]),
                        ]
                    case 2:
                        claim["pinned"] = int(rng.integers(len(U) + 1))
                    case _:
                        alter_constraints(rng, claim, U)
            low, high = claim["weight_domain"]
            domain = float(Fraction(low)) if low else -np.inf, float(high or np.inf)
            truth = hull_position(U, *domain, claim["frequency_weights"], claim["normalize"])
            seen[is_true(claim, *truth), resealed("hull", claim, U).valid] += 1
    assert seen[False, True] == 0
    assert seen[False, False] > 200 and seen[True, True] > 100


def alter_bounds(rng, claim):
    shift = Fraction(pick(rng, [-1, 1]), 10 ** int(rng.integers(35)))
    for key in pick(rng, [["lower"], ["upper"], ["lower", "upper"]]):
        claim[key] = str(Fraction(claim[key]) + shift)
    claim["precision"] = pick(rng, [claim["precision"]] * 3 + [2, 30])


def holds(claim, value):
    return to_mp(claim["lower"]) <= value <= to_mp(claim["upper"])


def test_altered_enclosures_pass_only_if_still_true():
    rng, seen = np.random.default_rng(1), Counter()
    original = np.array([[-3.0], [-4], [3], [5], [6]])  # interior after any change made here
    for gamma in (-2, -1, -0.5, 0, 1, 2):
        honest = gc.enclose(original, gc.cressie_read(gamma)).claim()
        for _ in range(140):
            claim, U = copy.deepcopy(honest), original.copy()
            for _ in range(rng.integers(1, 3)):
                match rng.integers(5):
                    case 0 | 1:
                        alter_bounds(rng, claim)
                    case 2:
                        step = Fraction(pick(rng, [-1, 1]), 10 ** int(rng.integers(1, 20)))
                        claim["divergence"]["gamma"] = str(Fraction(gamma) + step)
                    case _:
                        alter_constraints(rng, claim, U)
            with mp.workdps(DIGITS):
                jet = cressie_read_jet(claim["divergence"]["gamma"])
                value = dual_value(U, jet, claim["frequency_weights"], claim["normalize"])
                seen[holds(claim, value), resealed("enclosure", claim, U).valid] += 1
    assert seen[False, True] == 0
    assert seen[False, False] > 200 and seen[True, True] > 30


def test_a_finite_value_cannot_be_passed_off_as_infinite():
    claim = gc.enclose([0, 1, 2], "EL").claim()
    assert resealed("enclosure", claim, [0, 1, 2])
    for gamma in ("0", "-99/100", "1"):
        assert not resealed("enclosure", claim | {"divergence": {"gamma": gamma}}, [0, 1, 2])
    assert not resealed(
        "enclosure", claim | {"hull": gc.check_hull([-1, 1, 2]).claim()}, [-1, 1, 2]
    )
    bounded = gc.check_hull([-1, 5, 9], gc.bounded_logit(0.5, 2)).claim()
    assert not resealed("enclosure", claim | {"hull": bounded}, [-1, 5, 9])
    outside = gc.enclose([1, 2], "ET", normalize=True).claim()
    assert not resealed("enclosure", outside | {"normalize": False, "multipliers": ["0"]}, [1, 2])


def formula_value(divergence):
    """Q for U = (−1, 3) and the formula in a claim, by a search along one line."""
    operations = {
        "affine": lambda u, a, b: a * u + b,
        "add": lambda u, w: u + w,
        "exp": lambda u, c: mp.exp(u) - c,
        "xlogx": lambda u: u * mp.log(u),
    }
    graph = [(operations[op], args, list(map(to_mp, c))) for op, args, c in divergence["graph"]]

    def phi(x):
        values = [x]
        for operation, arguments, constants in graph:
            values.append(operation(*(values[j] for j in arguments), *constants))
        return values[-1]

    sign = 1 if divergence["side"] == "F" else -1

    def total(t):  # ω = (3t, t), or v = (3t, −t)
        return phi(3 * t) + phi(sign * t)

    return sign * total(mp.findroot(lambda t: mp.diff(total, t), sign * 0.4))


@pytest.mark.parametrize(
    "divergence",
    [
        gc.Divergence("G", G=lambda v: cp.exp(v) - 1),
        gc.Divergence("F", F=lambda w: 1 - w - cp.entr(w)),
    ],
    ids=repr,
)
def test_altered_formulas_pass_only_if_still_true(divergence):
    rng, seen, U = np.random.default_rng(2), Counter(), [-1, 3]
    honest = gc.enclose(U, divergence).claim()
    for _ in range(400):
        stored = (claim := copy.deepcopy(honest))["divergence"]
        for _ in range(rng.integers(1, 3)):
            match rng.integers(5):
                case 0 | 1:
                    alter_bounds(rng, claim)
                case 2:  # a small change of scale keeps the formula convex
                    constants = pick(rng, [c for op, _, c in stored["graph"] if op == "affine"])
                    j, change = (
                        rng.integers(2),
                        Fraction(pick(rng, [-1, 1]), 10 ** int(rng.integers(1, 35))),
                    )
                    constants[j] = str(Fraction(constants[j]) * (1 + change))
                case 3:
                    nudge(rng, stored["maximisers"])
                case 4:
                    stored["step"] = str(
                        pick(rng, [0, -1, 1]) * Fraction(1, 10 ** int(rng.integers(40)))
                    )
        with mp.workdps(DIGITS):
            seen[holds(claim, formula_value(stored)), resealed("enclosure", claim, U).valid] += 1
    assert seen[False, True] == 0
    assert seen[False, False] > 40 and seen[True, True] > 10


@pytest.mark.parametrize("domain", [(None, None), (-2, None), (None, 3), (-2, 3)])
def test_three_points_never_understate_a_conjugate(domain):
    """For φ(x) = x²/2 + |x|, the maximiser is y shrunk by 1 and clipped to the domain."""
    rng, ends, finite = np.random.default_rng(3), [e and fmpq(e) for e in domain], 0
    for _ in range(600):
        y, x, step = (fmpq(int(k), 8) for k in (*rng.integers(-40, 40, 2), rng.integers(1, 20)))
        best = max(y - 1, 0) + min(y + 1, 0)
        best = min(max(best, ends[0] or -99), ends[1] or 99)
        (bound,) = conjugate_bounds(
            lambda xs: [u * u / 2 + abs(u) for u in xs], ends, [y], [x], step
        )
        finite += bound.is_finite()
        assert not bound < arb(y * best - best * best / fmpq(2) - abs(best))
    assert finite > 50
