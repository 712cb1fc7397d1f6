"""The results of the supplement to Chapter 13 of Jae Kwang Kim's causal inference notes.

docs/mathematics.md maps each result to its test, and states the corrections.
"""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from scipy.spatial.distance import sqeuclidean

import gelcvx as gc
from gelcvx.inner.comparison import describe
from tests.samples import GAMMAS, MEMBERS, noise

U = noise(0, 50, 3)
n = len(U)
each_member = pytest.mark.parametrize(
    "member", [gc.EL, gc.ET, gc.HELLINGER, gc.CUE, gc.cressie_read(2 / 3), gc.jeffreys()], ids=repr
)


def iv_sample(seed, n, m):
    """y, D and W, with one endogenous regressor whose coefficient is 1."""
    rng = np.random.default_rng(seed)
    W, (error, shock) = rng.normal(size=(n, m)), rng.normal(size=(2, n))
    D = W.sum(axis=1) + error / 2 + shock
    return D + error, D[:, None], W


@each_member
def test_equation_2_F_is_the_conjugate_of_G(member):
    for omega in (0.2, 1.0, 1.7, 4.0):
        best = optimize.minimize_scalar(
            lambda v, w=omega: member.G(v) - w * v,
            bounds=(-6, min(4, member.v_domain[1])),
            options={"xatol": 1e-10},
        )
        assert member.F(omega) == pytest.approx(-best.fun, abs=1e-12)
        assert member.f(omega) == pytest.approx(best.x, abs=1e-6)


@each_member
def test_equation_3_F_and_f_vanish_at_one(member):
    assert_allclose([member.F(1), member.f(1)], 0, atol=1e-15)


@each_member
def test_theorem_1_at_a_fixed_theta(member):
    report = gc.check_duality(U, member)
    v, omega = U @ report.dual.multipliers, report.primal.raw_weights
    assert report.holds
    assert member.F(omega).sum() == pytest.approx(-member.G(v).sum(), rel=1e-6)
    assert_allclose(omega, member.g(v), atol=1e-3)


@each_member
def test_equations_4_to_7(member):
    solution = gc.solve(U, member)
    v, omega = U @ solution.multipliers, solution.raw_weights
    best = optimize.minimize(
        lambda lam: member.G(U @ lam).mean(), np.zeros(3), method="Nelder-Mead", tol=1e-10
    )
    assert_allclose(solution.multipliers, best.x, atol=1e-6)  # 4
    assert_allclose([member.F(omega).sum(), -member.G(v).sum()], solution.value, rtol=1e-11)  # 5
    assert_allclose(omega, member.g(v), rtol=1e-10)  # 6
    assert_allclose(solution.probabilities, omega / omega.sum())  # 7
    assert_allclose(solution.probabilities @ U, 0, atol=1e-14)


@pytest.mark.parametrize("gamma", GAMMAS)
def test_the_raw_weights_of_cressie_read_sum_to_n_only_for_el(gamma):
    solution = gc.solve(U, gc.cressie_read(gamma))
    assert solution.raw_weights.sum() == pytest.approx(n - (gamma + 1) * solution.value, rel=1e-12)


TABLE = {
    "reverse_kl": (
        gc.EL,
        lambda v: -np.log(1 - v),
        lambda v: 1 / (1 - v),
        lambda w: w - 1 - np.log(w),
        lambda p: (-np.log(n * p).sum(), n * stats.entropy(np.ones(n), p)),
    ),
    "hellinger": (
        gc.HELLINGER,
        lambda v: 2 * v / (2 - v),
        lambda v: 4 / (2 - v) ** 2,
        lambda w: 2 * (np.sqrt(w) - 1) ** 2,
        lambda p: (
            2 * n * sqeuclidean(np.sqrt(p), np.full(n, n**-0.5)),
            4 * n * (1 - np.sqrt(p / n).sum()),
        ),
    ),
    "forward_kl": (
        gc.ET,
        np.expm1,
        np.exp,
        lambda w: special.xlogy(w, w) - w + 1,
        lambda p: (n * p @ np.log(n * p), n * stats.entropy(p, np.ones(n))),
    ),
    "pearson": (
        gc.CUE,
        lambda v: v + v**2 / 2,
        lambda v: 1 + v,
        lambda w: (w - 1) ** 2 / 2,
        lambda p: (n**2 / 2 * np.sum((p - 1 / n) ** 2), n / 2 * stats.chisquare(p).statistic),
    ),
}


@pytest.mark.parametrize("discrepancy", TABLE)
def test_table_s13_4(discrepancy):
    member, G, g, F, last_column = TABLE[discrepancy]
    v, w = np.linspace(-3, 0.9, 8), np.linspace(0.1, 5, 8)
    assert_allclose([member.G(v), member.g(v), member.F(w)], [G(v), g(v), F(w)], rtol=1e-13)
    expected = last_column(gc.solve(U, member).probabilities)
    assert_allclose(expected, describe(U, member)[discrepancy], rtol=1e-10)


def test_theorem_13_4_cue_is_a_quadratic_form_in_the_uncentred_second_moments():
    mean = U.mean(axis=0)
    solution = gc.solve(U, "CUE")
    assert 2 * solution.value == pytest.approx(n * mean @ np.linalg.solve(U.T @ U / n, mean))
    assert_allclose(solution.raw_weights, 1 - U @ np.linalg.lstsq(U, np.ones(n))[0])
    assert solution.raw_weights.sum() == pytest.approx(np.sum(solution.raw_weights**2))


@pytest.mark.parametrize(("member", "cost"), [("EL", np.inf), ("ET", 1), ("Hellinger", 2)])
def test_section_s13_5_a_finite_value_does_not_show_feasibility(member, cost):
    assert gc.solve([1, 2, 3], member).value == 3 * cost
    assert gc.solve([0, 1, 2], member).value == 2 * cost


def test_section_s13_6_only_el_has_no_weighting_matrix_bias():
    factors = [member.bias_factor for member in (gc.EL, gc.HELLINGER, gc.ET, gc.CUE)]
    assert factors == pytest.approx([0, 1 / 4, 1 / 2, 1])


def test_problem_s1_the_first_order_condition_of_el():
    solution = gc.solve(U, "EL")
    by_hand = 1 / (1 - U @ solution.multipliers)
    assert_allclose(by_hand @ U, 0, atol=1e-10)
    assert_allclose(solution.probabilities, by_hand / n)


def test_problem_s3_the_conjugate_of_et_and_what_each_normalisation_does():
    w = np.array([0.1, 1, 3])
    derived = gc.Divergence("ET", G=lambda v: cp.exp(v) - 1)
    assert derived.hypotheses["normalisation"].met
    assert_allclose(derived.F(w), w * np.log(w) - w + 1, atol=1e-15)
    for G, F_and_f in [
        (cp.exp, [-1, 0]),  # without G(0) = 0
        (lambda v: 2 * cp.exp(v) - 2, [1 - np.log(2), -np.log(2)]),  # without g(0) = 1
        (lambda v: (cp.exp(2 * v) - 1) / 2, [0, 0]),  # without g'(0) = 1
    ]:
        changed = gc.Divergence("changed", G=G)
        assert_allclose([changed.F(1), changed.f(1)], F_and_f, atol=1e-15)


def test_problem_s4_normalising_lowers_els_objective_unless_the_mean_is_one():
    optimal = gc.solve(U, "EL").raw_weights
    assert optimal.mean() == pytest.approx(1, rel=1e-13)
    omega = gc.solve(U, "ET").raw_weights  # feasible, with a mean other than 1
    c = omega.mean()
    assert c < 0.99
    assert_allclose(omega / c @ U, 0, atol=1e-12)
    assert gc.EL.F(omega / c).sum() - gc.EL.F(omega).sum() == pytest.approx(-n * gc.EL.F(c))


@pytest.mark.parametrize("member", MEMBERS)
def test_theorem_1_for_the_estimator(member):
    model = gc.IVModel(*iv_sample(0, 60, 3))
    primal, dual = (model.fit(member, method=method) for method in ("primal", "dual"))
    assert_allclose(primal.params, dual.params, atol=1e-3 * dual.std_errors.min())
    assert primal.statistic == pytest.approx(dual.statistic, rel=1e-5)


@each_member
def test_equation_8_the_statistic_is_twice_either_value(member):
    model = gc.IVModel(*iv_sample(0, 60, 3))
    fit = model.fit(member)
    v = np.asarray(model.moments(fit.params)) @ fit.solution.multipliers
    both = [2 * member.F(fit.solution.raw_weights).sum(), -2 * member.G(v).sum()]
    assert_allclose(both, fit.statistic, rtol=1e-9)
    assert (fit.df, fit.pvalue) == (2, pytest.approx(np.exp(-fit.statistic / 2)))
    if member is gc.EL:
        assert fit.statistic == pytest.approx(-2 * np.log(60 * fit.solution.probabilities).sum())


@pytest.mark.parametrize("member", MEMBERS)
def test_theorem_2_the_statistic_is_chi_squared(member):
    T = [gc.IVModel(*iv_sample(seed, 400, 3)).fit(member).statistic for seed in range(200)]
    assert stats.kstest(T, stats.chi2(2).cdf).pvalue > 0.01
    assert stats.kstest(T, stats.chi2(3).cdf).pvalue < 0.01


def test_theorem_13_4_for_the_estimator():
    y, D, W = iv_sample(1, 60, 3)

    def criterion(theta):
        moments = W * (y - D[:, 0] * theta)[:, None]
        return moments.sum(axis=0) @ np.linalg.solve(moments.T @ moments, moments.sum(axis=0))

    best = optimize.minimize_scalar(criterion, bracket=(0.5, 1.5), tol=1e-12)
    fit = gc.IVModel(y, D, W).fit("CUE")
    assert (fit.params.iloc[0], fit.statistic) == pytest.approx((best.x, best.fun))


@each_member
def test_problem_s2_exact_identification(member):
    y, D, W = iv_sample(2, 60, 2)
    D = np.column_stack([D, W[:, 0]])
    fit = gc.IVModel(y, D, W).fit(member)
    assert_allclose(fit.params, np.linalg.solve(W.T @ D, W.T @ y), rtol=1e-8)
    assert_allclose([fit.statistic, fit.df, *fit.solution.multipliers], 0, atol=1e-9)
    assert_allclose(fit.solution.probabilities, 1 / 60)
