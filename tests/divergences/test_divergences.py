"""The built-in divergences against mpmath, and the table that compares them."""

import pickle

import cvxpy as cp
import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gelcvx as gc
from gelcvx.expressions import graph
from gelcvx.expressions.compiler import Tape
from gelcvx.inner.comparison import compare_divergences, describe
from tests.samples import GAMMAS, noise

U = noise(0, 40, 3)
_RNG = np.random.default_rng(0)
SMALL = np.geomspace(1e-300, 0.9, 300)
EXPONENTS = np.r_[_RNG.uniform(-708, 709.7, 500), _RNG.uniform(-2, 2, 500), SMALL, -SMALL]
POSITIVE = np.r_[np.geomspace(5e-324, 1e308, 700), _RNG.uniform(0.3, 3, 700)]


@pytest.mark.parametrize(
    ("formula", "reference", "x"),
    [
        (graph.exp(graph.X), mp.exp, EXPONENTS),
        (graph.expm1(graph.X), mp.expm1, EXPONENTS),
        (graph.log(graph.X), mp.log, POSITIVE),
        (graph.log(graph.X + 1), mp.log1p, np.r_[POSITIVE, -SMALL, _RNG.uniform(-1, 1, 700)]),
    ],
    ids=["exp", "expm1", "log", "log1p"],
)
def test_the_interpreters_functions_are_right_to_a_few_ulps(formula, reference, x):
    with mp.workdps(40):
        expected = np.array([float(reference(mp.mpf(point))) for point in x])
    assert np.max(np.abs(Tape(formula)(x)[0] - expected) / np.spacing(np.abs(expected))) <= 3


def test_the_interpreters_functions_at_special_values():
    x = np.array([-np.inf, -1e300, -800, -745, -1, -0.0, 0, 710, 1e300, np.inf, np.nan])
    found = Tape(
        graph.exp(graph.X), graph.expm1(graph.X), graph.log(graph.X), graph.log(graph.X + 1)
    )(x)
    with np.errstate(all="ignore"):
        assert_allclose(found, [np.exp(x), np.expm1(x), np.log(x), np.log1p(x)], rtol=1e-15)


def textbook(gamma):
    c = mp.mpf(gamma)
    if gamma == 0:
        return mp.expm1, lambda w: w * mp.log(w) - w + 1
    if gamma == -1:
        return lambda v: -mp.log(1 - v), lambda w: w - 1 - mp.log(w)
    return (
        lambda v: ((1 + c * v) ** ((c + 1) / c) - 1) / (c + 1),
        lambda w: (w ** (c + 1) - 1 - (c + 1) * (w - 1)) / (c * (c + 1)),
    )


@pytest.mark.parametrize("gamma", [*GAMMAS, 1e-9, -1 + 1e-9, -1.0001])
def test_values_and_derivatives(gamma):
    member = gc.cressie_read(gamma)
    with mp.workdps(60):
        G, F = textbook(gamma)
        for v in (-0.4, -1e-9, 1e-13, 0.01, 0.45):
            found = [member.G(v), *(member.g(v, order) for order in range(3))]
            expected = [float(d) for d in mp.diffs(G, mp.mpf(v), 3)]
            assert found[0] == pytest.approx(expected[0], rel=1e-14, abs=0)
            assert_allclose(found, expected, rtol=1e-12, atol=1e-14)
        for w in (1e-3, 0.5, 1.5, 40):
            found = [member.F(w), member.f(w), member.f(w, 1)]
            assert_allclose(found, [float(d) for d in mp.diffs(F, mp.mpf(w), 2)], rtol=1e-11)
    assert member.bias_factor == pytest.approx((1 + gamma) / 2, abs=1e-12)


@pytest.mark.parametrize("gamma", GAMMAS)
def test_the_cvxpy_form_has_the_same_values(gamma):
    member, x = gc.cressie_read(gamma), cp.Variable(4)
    for side, points in ((member.G, [-3, -0.4, 0, 0.3]), (member.F, [0.1, 1, 2, 9])):
        x.value = np.array(points)
        assert side(x).is_convex()
        assert side(x).value == pytest.approx(side(points).sum())


@pytest.mark.parametrize(
    ("member", "V", "W", "at_zero", "zeros"),
    [
        (gc.EL, (-np.inf, 1), (0, np.inf), np.inf, False),
        (gc.HELLINGER, (-np.inf, 2), (0, np.inf), 2, False),
        (gc.ET, (-np.inf, np.inf), (0, np.inf), 1, False),
        (gc.CUE, (-np.inf, np.inf), (-np.inf, np.inf), 0.5, True),
        (gc.cressie_read(-2), (-np.inf, 0.5), (0, np.inf), np.inf, False),
        (gc.cressie_read(2), (-np.inf, np.inf), (0, np.inf), 1 / 3, True),
        (gc.nonnegative_quadratic(), (-np.inf, np.inf), (0, np.inf), 0.5, True),
        (gc.jeffreys(), (-np.inf, np.inf), (0, np.inf), np.inf, False),
        (gc.bounded_logit(0.5, 3), (-np.inf, np.inf), (0.5, 3), np.inf, False),
        (gc.mixture(["ET", "CUE"]), (-np.inf, np.inf), (0, np.inf), 0.75, False),
    ],
    ids=repr,
)
def test_domains(member, V, W, at_zero, zeros):
    assert (member.v_domain, member.weight_domain) == (V, W)
    assert member.F_at_zero == pytest.approx(at_zero)
    assert (member.allows_zero_weights, member.allows_negative_weights) == (zeros, W[0] < 0)
    assert np.isinf(member.F(-1.0)) == (W[0] >= 0)
    assert np.isinf(member.G(2.5)) == (V[1] < 2.5)
    assert np.isnan(member.G(np.nan))


def test_the_named_members_are_in_the_family():
    assert [gc.cressie_read(c) for c in (-1, -0.5, 0, 1)] == [gc.EL, gc.HELLINGER, gc.ET, gc.CUE]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gc.cressie_read("1"), "gamma"),
        (lambda: gc.cressie_read(np.nan), "gamma"),
        (lambda: gc.bounded_logit(1, 2), "lower < 1 < upper"),
        (lambda: gc.mixture([]), "empty"),
        (lambda: gc.mixture(["EL", "ET"], [0.5, 0.6]), "shares"),
        (lambda: gc.mixture(["EL", "ET"], [1.5, -0.5]), "shares"),
        (lambda: gc.penalized("EL", 0), "strength"),
        (lambda: gc.EL.g(0, order=3), "order"),
        (lambda: compare_divergences(U, []), "empty"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize(
    "member",
    [gc.EL, gc.cressie_read(2 / 3), gc.jeffreys(), gc.penalized(gc.mixture(["EL", "ET"]), 0.1)],
    ids=repr,
)
def test_pickling(member):
    solution = gc.solve(U, member)
    copy = pickle.loads(pickle.dumps(solution)).divergence
    assert_array_equal(gc.solve(U, copy).raw_weights, solution.raw_weights)
    assert gc.check_duality(U, copy).holds
    assert (copy.gamma, copy.hypotheses) == (member.gamma, member.hypotheses)


def test_a_row_of_the_comparison_by_hand():
    # Two rows leave one choice of probabilities: (3/4, 1/4).
    assert describe([-1, 3], "CUE") == pytest.approx(
        {
            "status": "optimal",
            "Q": 0.2,
            "raw_weight_sum": 1.6,
            "min_raw_weight": 0.4,
            "max_raw_weight": 1.2,
            "effective_sample_size": 1.6,
            "bias_factor": 1,
            "constrained_distance": 0,
            "reverse_kl": -np.log(1.5 * 0.5),
            "hellinger": 4 * ((0.75**0.5 - 0.5**0.5) ** 2 + (0.5 - 0.5**0.5) ** 2),
            "forward_kl": 1.5 * np.log(1.5) + 0.5 * np.log(0.5),
            "pearson": 0.25,
        }
    )


def test_each_member_minimises_its_own_discrepancy():
    best = compare_divergences(U)[["reverse_kl", "forward_kl", "hellinger", "pearson"]].idxmin()
    assert best.tolist() == ["EL", "ET", "Hellinger", "CUE"]


def test_only_cressie_read_has_the_constrained_pairs_probabilities():
    family = compare_divergences(U, map(gc.cressie_read, GAMMAS))
    others = compare_divergences(U, [gc.jeffreys(), gc.mixture(["EL", "CUE"])])
    assert (family["constrained_distance"] < 1e-10).all()
    assert (others["constrained_distance"] > 1e-4).all()


def test_the_comparison_with_frequency_weights_and_outside_the_hull():
    counts = 1 + np.arange(40) % 3
    repeated = describe(np.repeat(U, counts, axis=0), gc.jeffreys())
    assert describe(U, gc.jeffreys(), counts) == pytest.approx(repeated)
    table = compare_divergences([1, 2, 3])
    assert table["status"].tolist() == ["outside_hull"] * 3 + ["optimal"]
    assert table["effective_sample_size"].isna().tolist() == [True] * 3 + [False]
    assert table.loc["CUE", "reverse_kl"] == np.inf
