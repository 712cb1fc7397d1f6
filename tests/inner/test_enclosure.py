"""Enclosures contain values found independently, and are narrow."""

import math
import pickle
from dataclasses import replace
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from flint import arb, ctx
from mpmath import mp, mpf

import gelcvx as gc
from gelcvx.expressions import balls
from gelcvx.inner.enclosure import result as module
from tests.oracles import DIGITS, cressie_read_jet, dual_value, to_mp
from tests.samples import GAMMAS, HARD_CASES, awkward, noise

ET_FROM_G = gc.Divergence("ET from G", G=lambda v: cp.exp(v) - 1)
ET_FROM_F = gc.Divergence("ET from F", F=lambda w: cp.kl_div(w, 1))
EL_FROM_G = gc.Divergence("EL from G", G=lambda v: -cp.log(1 - v))


@pytest.fixture(autouse=True)
def many_digits():
    with mp.workdps(DIGITS):
        yield


def assert_encloses(enclosure, value, width=1e-20):
    error = mpf(10) ** -55  # of the reference; a refined enclosure can be narrower still
    assert to_mp(enclosure.exact_lower) - error <= value <= to_mp(enclosure.exact_upper) + error
    assert enclosure.lower <= enclosure.exact_lower <= enclosure.exact_upper <= enclosure.upper
    assert enclosure.exact_upper - enclosure.exact_lower <= enclosure.width < width
    assert enclosure.reason is None


def jeffreys_jet(v):
    w = 1 / mp.lambertw(mp.exp(1 - 2 * v)).real
    return v * w - (w - 1) * mp.log(w) / 2, w, 2 * w * w / (w + 1)


def restricted_jet(v):
    w = max(1 + v, 0)
    return (w * w - 1) / mpf(2), w, int(w > 0)


@pytest.mark.parametrize("batch", range(10))
def test_200_problems_against_50_digits(batch):
    for seed in range(20 * batch, 20 * batch + 20):
        rng = np.random.default_rng(seed)
        U, gamma = awkward(seed, n=int(rng.integers(20, 50))), GAMMAS[rng.integers(len(GAMMAS))]
        counts, normalize = rng.integers(1, 4, len(U)) if seed % 5 == 0 else None, seed % 4 == 0
        divergence = gc.cressie_read(gamma)
        enclosure = gc.enclose(U, divergence, normalize=normalize, frequency_weights=counts)
        kept = [j for j in range(U.shape[1]) if f"U{j}" not in enclosure.dropped]
        assert len(kept) == U.shape[1] - (seed % 3 == 0)
        # The dual has one maximum, so the start only saves time.
        start = [float(x) for x in enclosure.multipliers if x]
        value = dual_value(U[:, kept], cressie_read_jet(gamma), counts, normalize, start)
        assert_encloses(enclosure, value)
        assert enclosure.verify(U)


@pytest.mark.parametrize("case", HARD_CASES, ids=lambda case: case["name"])
def test_hard_cases(case):
    enclosure = gc.enclose(case["U"], gc.cressie_read(case["gamma"]), normalize=case["normalize"])
    assert enclosure.position == case["position"] and enclosure.width < 1e-20
    assert enclosure.lower == pytest.approx(float(case["value"]), rel=1e-10)
    assert enclosure.verify(case["U"])


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize(
    ("divergence", "jet"),
    [
        (ET_FROM_G, cressie_read_jet(0)),
        (ET_FROM_F, cressie_read_jet(0)),
        (EL_FROM_G, cressie_read_jet(-1)),
        (gc.jeffreys(), jeffreys_jet),
        (gc.nonnegative_quadratic(), restricted_jet),
        (gc.cressie_read(1e-12), cressie_read_jet(1e-12)),
    ],
    ids=lambda x: getattr(x, "name", ""),
)
def test_other_divergences(divergence, jet, normalize):
    U = noise(5, 20, 2) + 0.3
    enclosure = gc.enclose(U, divergence, normalize=normalize)
    assert_encloses(enclosure, dual_value(U, jet, normalize=normalize))
    assert enclosure.verify(U)


@pytest.mark.parametrize("gamma", [-2, -1, -0.5, 0, 2])
@pytest.mark.parametrize("hair", [1e-14, 1e-60])
def test_near_the_boundary(gamma, hair):
    """With two rows ω = (t, t·hair), and the best t has a closed form."""
    h, c = mpf(hair), mpf(gamma)
    if gamma == 0:
        value = 2 - (1 + h) * mp.exp(-h * mp.log(h) / (1 + h))
    elif gamma == -1:
        value = -mp.log(4 * h / (1 + h) ** 2)
    else:
        value = (2 - (1 + h) * ((1 + h) / (1 + h ** (c + 1))) ** (1 / c)) / (c + 1)
    enclosure = gc.enclose([-hair, 1], gc.cressie_read(gamma))
    assert_encloses(enclosure, value)
    assert enclosure.position == "interior" and enclosure.verify([-hair, 1])


def test_near_a_tilted_face():
    U = np.array([[-(2.0**-46), 1], [-(2.0**-46), -2], [1, 3], [2, -1]]) @ np.array(
        [[1, 2], [3, 5]]
    )
    assert_encloses(gc.enclose(U), dual_value(U, cressie_read_jet(-1)))


@pytest.mark.parametrize(
    ("divergence", "jet"),
    [(gc.cressie_read(2), cressie_read_jet(2)), (gc.nonnegative_quadratic(), restricted_jet)],
)
def test_the_rows_with_positive_weight_do_not_span(divergence, jet):
    U = np.array([[1, 0], [-2, 0], [-50, 1], [-50, -2]])
    value = dual_value([1, -2], jet) - 2 * jet(mpf(-5))[0]  # the last two weights are 0
    assert_encloses(gc.enclose(U, divergence), value)


def test_bounded_weights():
    logit, U = gc.bounded_logit(0.5, 2), noise(2, 30, 2)
    enclosure = gc.enclose(U, logit)
    omega = [to_mp(w) for w in enclosure.raw_weights]
    primal = sum((w - 0.5) * mp.log(2 * w - 1) + (2 - w) * mp.log(2 - w) for w in omega) / 3
    assert_encloses(enclosure, primal)
    assert enclosure.lower == pytest.approx(gc.solve(U, logit).value, rel=1e-10)
    # On the boundary, ω = (2, 1/2).
    assert_encloses(on_edge := gc.enclose([-1, 4], logit), (mp.log(3) + mp.log(1.5)) / 2)
    assert on_edge.position == "boundary" and on_edge.verify([-1, 4])
    assert gc.enclose([-1, 5], logit).lower == math.inf


def test_an_end_that_is_no_float():
    third = gc.Divergence("at least 1/3", F=lambda w: cp.kl_div(3 * w - 1, 2))
    enclosure = gc.enclose([-1, 5], third, normalize=True)  # ω = (5/3, 1/3)
    assert_encloses(enclosure, 4 * mp.log(2))
    assert enclosure.verify([-1, 5])


def test_a_kink_in_F():
    kinked = gc.Divergence("kinked", F=lambda w: cp.square(w - 1) / 2 + cp.abs(w - 1))
    assert_encloses(gc.enclose([-1, 2], kinked), mpf(5) / 8)  # ω = (1, 1/2)


def test_a_divergence_with_no_closed_form(tmp_path):
    divergence, U = gc.penalized(gc.jeffreys(), 1.0), noise(0, 6, 1)

    def jet(v):
        G, g, h = jeffreys_jet(v / 2)
        return 2 * G + v * v / 4, g + v / 2, (h + 1) / 2

    assert_encloses(enclosure := gc.enclose(U, divergence), dual_value(U, jet))
    with pytest.raises(ValueError, match="neither G nor F has a closed form"):
        enclosure.save(tmp_path / "q.json")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("divergence", "gamma"), [("ET", 0), ("Hellinger", -0.5), (ET_FROM_F, 0)])
def test_finite_values_off_the_interior(divergence, gamma):
    U = np.array([[0, 1], [0, -3], [1, 5], [2, -1]]) @ np.array([[1, 2], [3, 5]])
    face = dual_value([1, -3], cressie_read_jet(gamma))
    assert_encloses(enclosure := gc.enclose(U, divergence), face + 2 / (1 + mpf(gamma)))
    assert enclosure.position == "boundary" and enclosure.verify(U)
    assert_encloses(gc.enclose([1, 2, 3], divergence), 3 / (1 + mpf(gamma)))


@pytest.mark.parametrize(
    ("U", "divergence", "normalize", "reason"),
    [
        ([0, 1], "EL", False, "F is infinite"),
        ([1, 2], gc.jeffreys(), False, "F is infinite"),
        ([1, 2], "ET", True, "no weights"),
        ([2, 2], "CUE", True, "no weights"),
    ],
)
def test_infinite_values(U, divergence, normalize, reason):
    enclosure = gc.enclose(U, divergence, normalize=normalize)
    assert (enclosure.lower, enclosure.upper, enclosure.width) == (math.inf, math.inf, 0)
    assert reason in str(enclosure) and enclosure.certificate.verify(U)


def test_it_says_why_there_is_no_upper_bound():
    enclosure = gc.enclose([1, 2, 3], ET_FROM_G)
    assert 3 - 1e-15 < enclosure.lower <= 3 and enclosure.upper == enclosure.width == math.inf
    assert "F is a limit" in enclosure.reason


def test_dropped_columns():
    U = np.round(noise(0, 30, 2) * 64)
    exact, rounded = (gc.enclose(np.column_stack([U, U @ a])) for a in ([1, 2], [0.1, 0.3]))
    assert exact.covers_dropped and "with or without" in str(exact)
    assert not rounded.covers_dropped and "Q is without" in str(rounded)
    assert_encloses(exact, dual_value(U, cressie_read_jet(-1)))
    assert_encloses(gc.enclose(np.zeros((3, 2))), 0)


def test_extreme_scales():
    U = noise(0, 20, 2)
    scaled = gc.enclose(U * [2.0**498, 2.0**-498], tolerance=1e-40)
    assert_encloses(scaled, dual_value(U, cressie_read_jet(-1)), 1e-40)


def test_a_wrong_or_failed_float_solve_costs_only_time(monkeypatch):
    U, solve = noise(0, 20, 2), module.solve_statement
    for lam in (np.nan, 50.0):
        wrong = {"multipliers": np.full(2, lam), "raw_weights": np.full(20, 7.0)}
        monkeypatch.setattr(module, "solve_statement", lambda *a, w=wrong: replace(solve(*a), **w))
        assert_encloses(gc.enclose(U), dual_value(U, cressie_read_jet(-1)))


def test_a_spent_budget_leaves_valid_bounds():
    U = noise(0, 20, 2)
    enclosure = gc.enclose(U, tolerance=1e-300, budget=1e-9)
    assert "budget" in enclosure.reason and enclosure.verify(U)
    assert_encloses(replace(enclosure, reason=None), dual_value(U, cressie_read_jet(-1)))


def test_mismatched_sides_are_refused():
    wrong = gc.Divergence("wrong", G=lambda v: cp.exp(v) - 1, F=lambda w: w - 1 - cp.log(w))
    with pytest.raises(ValueError, match="not a conjugate pair"):
        gc.enclose([-1, 2], wrong)


@pytest.mark.parametrize("option", ["tolerance", "budget"])
@pytest.mark.parametrize("value", [0, math.nan, "1"])
def test_bad_options(option, value):
    with pytest.raises(ValueError, match=option):
        gc.enclose([-1, 2], **{option: value})


def test_the_duality_report_holds_an_enclosure():
    U = noise(0, 30, 2)
    assert gc.check_duality(U).enclosure is None
    report = gc.check_duality(U, "ET", enclose=True)
    assert report.holds and "enclosure" in str(report)
    assert_encloses(report.enclosure, dual_value(U, cressie_read_jet(0)))
    assert not replace(report, enclosure=gc.enclose(U, "EL")).holds
    assert "F is infinite" in str(gc.check_duality([1, 2], enclose=True))


def test_it_pickles_and_leaves_the_precision_alone():
    before, enclosure = ctx.prec, gc.enclose([-1, 2])
    assert ctx.prec == before
    assert pickle.loads(pickle.dumps(enclosure)).exact_upper == enclosure.exact_upper


def test_derived_conjugates_in_balls():
    points = [Fraction(-2000), Fraction(-1, 3), Fraction(5)]
    with balls.precision(200):
        values = balls.evaluate(ET_FROM_F.dual_side.formulas[1], [balls.ball(x) for x in points])
    with balls.precision(400):
        for x, value in zip(points, values, strict=True):
            assert value.contains(balls.ball(x).exp()) and value.rad() < arb(2) ** -150
