"""Divergences written in CVXPY: each atom, each derived side, and the ready-made ones."""

import cvxpy as cp
import joblib
import numpy as np
import pytest
from cvxpy.transforms.partial_optimize import partial_optimize
from numpy.testing import assert_allclose
from scipy.optimize import minimize, minimize_scalar

import gelcvx as gc
from tests.samples import noise

U = noise(0, 60, 3)
METHODS = ["newton", "primal", "dual"]

ATOMS = {
    "abs": lambda x: cp.abs(x - 0.3),
    "entr": lambda x: -cp.entr(x + 2),
    "exp": cp.exp,
    "huber": lambda x: cp.huber(x, 0.6),
    "huber with a scale": lambda x: cp.huber(x, 0.3, t=2),
    "inv_pos": lambda x: cp.inv_pos(2 - x),
    "kl_div": lambda x: cp.kl_div(x + 2, 3 - x),
    "log": lambda x: -cp.log(2 + x),
    "log1p": lambda x: -cp.log1p(x / 2),
    "log_normcdf": lambda x: -cp.log_normcdf(3 * x - 1),
    "log_normcdf of a concave": lambda x: -cp.log_normcdf(cp.log(x + 2)),
    "loggamma": lambda x: cp.loggamma(x + 2),
    "logistic": cp.logistic,
    "maximum": lambda x: cp.maximum(x, 0.2, cp.exp(x) - 1.1),
    "minimum": lambda x: -cp.minimum(x, 0.2),
    "neg": cp.neg,
    "pos": cp.pos,
    "power 3": lambda x: cp.power(x + 2, 3),
    "power 4": lambda x: x**4,
    "power 6": lambda x: (x / 2 + 1) ** 6,
    "power -2": lambda x: (x + 2) ** -2,
    "power 0.3": lambda x: -((x + 2) ** 0.3),
    "power 1.0001": lambda x: cp.power(x + 2, 1.0001, approx=False),
    "power of abs": lambda x: cp.abs(x) ** 3,
    "power of pos": lambda x: cp.pos(x - 0.1) ** 2.5,
    "2**x": lambda x: 2**x,
    "rel_entr": lambda x: cp.rel_entr(x + 2, 3 - x),
    "scalene": lambda x: cp.scalene(x, 2, 3),
    "sqrt": lambda x: -cp.sqrt(2 - cp.square(x)),
    "square": cp.square,
    "xexp": lambda x: cp.xexp(cp.pos(x + 2)),
}

SPELLINGS = {
    -1: (lambda v: -cp.log(1 - v), lambda w: w - 1 - cp.log(w)),
    0: (lambda v: cp.exp(v) - 1, lambda w: cp.kl_div(w, 1)),
    -0.5: (lambda v: 4 * cp.inv_pos(2 - v) - 2, lambda w: 2 * w - 4 * cp.sqrt(w) + 2),
    1: (lambda v: v + v**2 / 2, lambda w: (w - 1) ** 2 / 2),
    -2: (lambda v: 1 - cp.sqrt(1 - 2 * v), lambda w: (cp.inv_pos(w) + w - 2) / 2),
    2: (lambda v: (cp.pos(1 + 2 * v) ** 1.5 - 1) / 3, lambda w: (w**3 - 3 * w + 2) / 6),
    2 / 3: (
        lambda v: 0.6 * (cp.pos(1 + 2 * v / 3) ** 2.5 - 1),
        lambda w: 0.9 * (w ** (5 / 3) - 1) - 1.5 * (w - 1),
    ),
}

OUTSIDE_THE_FAMILY = [
    gc.jeffreys(),
    gc.bounded_logit(0.2, 3),
    gc.mixture(["EL", "CUE"]),
    gc.mixture(["ET", "Hellinger"], [0.3, 0.7]),
    gc.Divergence("softplus", G=lambda v: cp.logistic(2 * v) - np.log(2)),
    gc.Divergence("cosh", G=lambda v: v + (cp.exp(v) + cp.exp(-v)) / 2 - 1),
    gc.Divergence("quartic", F=lambda w: (w - 1) ** 2 / 2 + (w - 1) ** 4),
    gc.nonnegative_quadratic(),
]


def infimal_convolution(v):
    part = cp.Variable(v.shape)
    problem = cp.Problem(cp.Minimize(cp.sum(cp.exp(v - part) + cp.square(part))))
    return partial_optimize(problem, opt_vars=[part])


def redefined(gamma, side):
    return gc.Divergence("mine", **{side: SPELLINGS[gamma]["GF".index(side)]})


@pytest.mark.parametrize("atom", ATOMS)
def test_an_atom_has_cvxpys_value_and_its_own_derivatives(atom):
    member, x, h = gc.Divergence(atom, G=ATOMS[atom]), cp.Variable(9), 1e-6
    x.value = v = np.linspace(-0.93, 0.91, 9)
    assert_allclose(member.G(v), ATOMS[atom](x).value, rtol=1e-13, atol=1e-14)
    for order, lower in enumerate([member.G, member.g, lambda v: member.g(v, 1)]):
        assert_allclose(member.g(v, order), (lower(v + h) - lower(v - h)) / (2 * h), 1e-7, 1e-7)


@pytest.mark.parametrize("atom", ATOMS)
def test_an_atoms_conjugate_is_the_supremum(atom):
    member = gc.Divergence(atom, G=ATOMS[atom])
    left, right = member.g([-0.8, 0.8])
    for omega in left + (right - left) * np.array([0.1, 0.5, 0.95]):
        best = minimize_scalar(
            lambda v, w=omega: member.G(v) - w * v, bounds=(-1, 1), options={"xatol": 1e-12}
        )
        assert member.F(omega) == pytest.approx(-best.fun, abs=1e-7)


@pytest.mark.parametrize("atom", [name for name in ATOMS if name != "power 1.0001"])
def test_both_programs_agree_for_an_atom(atom):
    member = gc.Divergence(atom, G=lambda v: ATOMS[atom](v) + v + v**2 / 10)
    primal, dual = (gc.solve(U[:25], member, method=method) for method in METHODS[1:])
    assert primal.status == dual.status == "optimal"
    assert primal.value == pytest.approx(dual.value, rel=1e-6, abs=1e-8)


@pytest.mark.parametrize(
    ("G", "message"),
    [
        (cp.nlp.sinh, "not convex: G'' is -1.18 at v = -1"),
        (cp.nlp.sin, "atom `sin`"),
        (cp.ceil, "atom `ceil`"),
        (lambda v: cp.sum(cp.exp(v)), "atom `Sum`"),
        (lambda v: cp.exp(v[0]), "the index"),
        (cp.log_sum_exp, "atom `log_sum_exp`"),
        (lambda v: cp.exp(cp.reshape(v, 3, order="C")), "atom `reshape`"),
        (lambda v: cp.log(1 - v), "concave.*sign missing"),
        (lambda v: 1.0, "linear"),
        (lambda v: 2 * v, "linear"),
        (lambda v: v**3, "concave from -inf to 0"),
        (lambda v: cp.exp(v + cp.Variable()), "variable other than its argument"),
        (infimal_convolution, "`partial_optimize`"),
        (lambda v: cp.exp(v) + cp.Parameter(value=1), "parameter"),
        (lambda v: cp.exp(v) + np.arange(3), "one finite number"),
        ("exp(v)", "must be a function"),
        (None, "give G, F or both"),
    ],
)
def test_a_refusal_names_its_cause(G, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gc.Divergence("refused", G=G)


@pytest.mark.parametrize("side", "GF")
@pytest.mark.parametrize("gamma", SPELLINGS)
def test_a_member_redefined_from_one_side(gamma, side):
    mine, member = redefined(gamma, side), gc.cressie_read(gamma)
    assert (mine.v_domain, mine.weight_domain) == (member.v_domain, member.weight_domain)
    assert mine.F_at_zero == pytest.approx(member.F_at_zero)
    assert mine.bias_factor == pytest.approx(member.bias_factor)
    assert mine.allows_zero_weights == member.allows_zero_weights
    assert [h.met for h in mine.hypotheses] == [h.met for h in member.hypotheses][:-1]
    for moments in (U, U + 0.3, [0, 1, 2], [1, 2, 3]):
        expected = gc.solve(moments, member)
        for method in METHODS:
            found = gc.solve(moments, mine, method=method)
            tolerance = 1e-9 if method == "newton" else 1e-6
            assert found.status == expected.status
            assert found.value == pytest.approx(expected.value, rel=tolerance)


@pytest.mark.parametrize("n", [200, 2000])
@pytest.mark.parametrize("member", OUTSIDE_THE_FAMILY, ids=repr)
def test_duality_beyond_cressie_read(member, n):
    moments = noise(n, n, 3)
    report = gc.check_duality(moments, member)
    assert report.holds
    assert report.hypotheses["normalisation"].met
    assert gc.solve(moments, member).value == pytest.approx(report.dual.value, rel=1e-6)


def test_the_ready_made_divergences_have_their_formulas():
    w = np.array([0.3, 1, 2.5])
    assert_allclose(gc.jeffreys().F(w), (w - 1) * np.log(w) / 2)
    assert_allclose(gc.nonnegative_quadratic().F(w), (w - 1) ** 2 / 2, atol=1e-15)
    mixed = gc.mixture(["EL", "CUE"], [0.25, 0.75])
    assert_allclose(mixed.F(w), (w - 1 - np.log(w)) / 4 + 3 * (w - 1) ** 2 / 8)
    v = np.array([-2.0, 0.5])
    e = np.exp(v * 2.8 / (0.8 * 2))
    assert_allclose(gc.bounded_logit(0.2, 3).g(v), (0.2 * 2 + 3 * 0.8 * e) / (2 + 0.8 * e))


@pytest.mark.parametrize(
    ("sides", "gamma"),
    [
        ({"G": lambda v: 3 * cp.exp(2 * v) + 5}, 0),
        ({"G": lambda v: -cp.log(3 - v)}, -1),
        ({"F": lambda w: -cp.entr(w)}, 0),
        ({"F": lambda w: cp.square(w - 2)}, 1),
        ({"G": cp.exp, "F": lambda w: -cp.entr(w) - w}, 0),
    ],
)
def test_normalized_recovers_the_member(sides, gamma):
    raw = gc.Divergence("raw", **sides)
    with pytest.raises(ValueError, match=r"normalized\(\)"):
        raw.require_chi_squared()
    mended, expected = raw.normalized(), gc.solve(U, gc.cressie_read(gamma))
    mended.require_chi_squared()
    assert mended.hypotheses.met
    assert_allclose(gc.solve(U, raw).probabilities, expected.probabilities)
    for method in METHODS:
        assert gc.solve(U, mended, method=method).value == pytest.approx(expected.value, rel=1e-6)


def test_some_divergences_cannot_be_normalised():
    with pytest.raises(ValueError, match="cannot be normalised"):
        gc.Divergence("flat", G=lambda v: v + v**4).normalized()


@pytest.mark.parametrize("strength", [1e-3, 0.1, 10])
@pytest.mark.parametrize("base", [gc.EL, gc.ET, gc.HELLINGER, gc.jeffreys()], ids=repr)
def test_a_penalty_makes_a_point_outside_the_hull_feasible(base, strength):
    outside = np.abs(U[:20, :2])
    metric = np.linalg.inv(outside.T @ outside) / strength

    def objective(z):
        a = np.exp(z)
        miss = outside.T @ a
        gradient = a * (base.f(a) + outside @ metric @ miss)
        return base.F(a).sum() + miss @ metric @ miss / 2, gradient

    best = minimize(objective, np.full(20, -2.0), jac=True, tol=1e-12)
    member = gc.penalized(base, strength)
    report = gc.check_duality(outside, member)
    assert report.holds
    assert member.hypotheses["normalisation"].met
    for solution in (report.primal, report.dual, gc.solve(outside, member)):
        assert solution.value == pytest.approx((1 + strength) * best.fun, rel=1e-5)


def test_a_lambda_reaches_a_worker_process():
    mine = redefined(0, "F")
    (solution,) = joblib.Parallel(n_jobs=2)([joblib.delayed(gc.solve)(U, mine, method="dual")])
    assert solution.value == pytest.approx(gc.solve(U, "ET").value, rel=1e-6)


@pytest.mark.parametrize("side", "GF")
@pytest.mark.parametrize("gamma", [-1, -0.5, 0, 1, 2 / 3])
def test_a_redefined_member_gives_the_same_mroz_fit(gamma, side):
    formula = "lwage ~ 1 + exper + expersq + [educ ~ motheduc + fatheduc + huseduc]"
    model = gc.IVModel.from_formula(formula, gc.datasets.mroz())
    mine, expected = model.fit(redefined(gamma, side)), model.fit(gc.cressie_read(gamma))
    assert mine.statistic == pytest.approx(expected.statistic, rel=1e-9)
    assert ((mine.params - expected.params).abs() < 1e-6 * expected.std_errors).all()


def test_a_fit_whose_statistic_would_not_be_chi_squared_is_refused():
    model = gc.IVModel.from_formula("lwage ~ 1 + [educ ~ motheduc + fatheduc]", gc.datasets.mroz())
    raw = gc.Divergence("raw", G=cp.exp)
    with pytest.raises(ValueError, match=r"G\(0\) = 1, not 0"):
        model.fit(raw)
    assert model.fit(raw.normalized()).statistic == pytest.approx(model.fit("ET").statistic)
    with pytest.raises(ValueError, match="not a conjugate pair"):
        model.fit(gc.Divergence("wrong", G=SPELLINGS[-1][0], F=SPELLINGS[0][1]))
