"""One function in many spellings, its domain, and what is refused."""

import math

import cvxpy as cp
import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import special

import gelcvx as gc

W = sp.Symbol("w")
V = np.linspace(-2.5, 2.5, 21) + 0.013


def by_masks(v):
    out = np.empty_like(v)
    inside = np.abs(v) <= 1
    out[inside] = v[inside] ** 2 / 2
    out[~inside] = np.abs(v[~inside]) - 0.5
    return out


def by_ifs(v):
    if -1 <= v <= 1:
        return v * v / 2
    return max(v, -v) - 0.5


HUBER = [
    lambda v: np.where(np.abs(v) <= 1, v**2 / 2, np.abs(v) - 0.5),
    lambda v: np.select([v < -1, v > 1], [-v - 0.5, v - 0.5], v**2 / 2),
    lambda v: np.piecewise(
        v, [v < -1, v > 1], [lambda u: -u - 0.5, lambda u: u - 0.5, lambda u: u**2 / 2]
    ),
    lambda v: np.clip(v, -1, 1) * (v - np.clip(v, -1, 1) / 2),
    lambda v: (abs(v) <= 1) * v**2 / 2 + (abs(v) > 1) * (abs(v) - 0.5),
    lambda v: np.where((v > -1) & (v < 1), v**2 / 2, np.sign(v) * v - 0.5),
    lambda v: special.huber(1, v),
    lambda v: cp.huber(v) / 2,
    lambda v: sp.Piecewise((v**2 / 2, sp.Abs(v) <= 1), (sp.Abs(v) - sp.Rational(1, 2), True)),
    sp.Piecewise((-W - 0.5, W < -1), (W**2 / 2, W < 1), (W - 0.5, True)),
    by_masks,
    by_ifs,
]


@pytest.mark.parametrize("spelling", HUBER)
def test_a_piecewise_function_in_each_spelling(spelling):
    member = gc.Divergence("Huber", G=spelling)
    assert_allclose(member.G(V), special.huber(1, V), rtol=1e-15)
    assert_allclose(member.g(V), np.clip(V, -1, 1), rtol=1e-15)
    assert member.weight_domain == (-1, 1)
    assert member.hypotheses["differentiability"].proved


@pytest.mark.parametrize(
    "spelling",
    [
        lambda w: w * np.log(w) - w + 1,
        lambda w: special.xlogy(w, w) - w + 1,
        lambda w: special.kl_div(w, 1),
        lambda w: np.where(w > 0, w * np.log(w) - w + 1, np.where(w == 0, 1, np.inf)),
        lambda w: w * np.log2(w) * np.log(2) - w + 1,
        lambda w: w * np.log(w / np.e) + 1,
        lambda w: w * cp.log(w) - w + 1,
        lambda w: w * sp.log(w) - w + 1,
        W * sp.log(W) - W + 1,
        sp.lambdify(W, W * sp.log(W) - W + 1),
    ],
)
def test_exponential_tilting_in_each_spelling(spelling):
    member = gc.Divergence("mine", F=spelling)
    assert (member.weight_domain, member.F_at_zero) == ((0, np.inf), 1)
    assert_allclose(member.G([-700, -3, 0.5, 600]), np.expm1([-700, -3, 0.5, 600]), rtol=1e-12)
    assert member.g(-700.0, order=1) == pytest.approx(math.exp(-700), rel=1e-11, abs=0)
    assert all(hypothesis.proved for hypothesis in member.hypotheses)
    assert gc.solve([1, 2, 3], member).value == 3


@pytest.mark.parametrize(
    "G",
    [
        lambda v: np.hypot(1, v) + np.logaddexp(0, v) + np.exp2(v) + np.expm1(v),
        lambda v: v * np.arcsinh(v) - np.sqrt(1 + v**2),
        lambda v: v * np.arctanh(v / 3) + np.cosh(v) + np.float_power(np.fabs(v), 2.5),
        lambda v: v**2 + np.tanh(v) + special.expit(v) - special.log_expit(v),
        lambda v: special.pseudo_huber(0.7, v) - special.boxcox(v + 3, 0.3) - np.log10(3 - v),
        lambda v: special.rel_entr(v + 3, 4 - v) - special.entr(v + 3) + special.xlog1py(v, v / 3),
        lambda v: np.polyval([1, 2, 3, 1, 0], v) - np.cbrt(v + 3) + np.reciprocal(v + 3) + 2**v,
        lambda v: -np.arccosh(v + 4) + v * special.logit((v + 3) / 6) + np.heaviside(v, 0.5) * v**3,
    ],
)
def test_each_function_has_numpys_value_and_its_own_derivatives(G):
    member, h = gc.Divergence("mine", G=G), 1e-6
    assert_allclose(member.G(V), G(V), rtol=1e-13, atol=1e-14)
    for order, lower in enumerate([member.G, member.g, lambda v: member.g(v, 1)]):
        assert_allclose(member.g(V, order), (lower(V + h) - lower(V - h)) / (2 * h), 1e-6, 1e-6)


def test_log_cosh_does_not_overflow():
    member = gc.Divergence("log cosh", G=lambda v: np.log(np.cosh(v)))
    assert member.G([-1e4, 1e4]).tolist() == pytest.approx([1e4 - np.log(2)] * 2)


@pytest.mark.parametrize(
    ("F", "domain", "wanted"),
    [
        (lambda w: (w - 1) ** 2 / 2, (0, None), (0, np.inf)),
        (lambda w: cp.square(w - 1), (0.5, 3), (0.5, 3)),
        (lambda w: (w - 1) ** 2 / (w + 1), None, (-1, np.inf)),
        (lambda w: np.where((w >= 0) & (w <= 4), 0, np.inf), None, (0, 4)),
        (lambda w: np.where(w**1.5 > 0, w**1.5, 0), None, (-np.inf, np.inf)),
        (lambda w: 0, (0, 4), (0, 4)),
        (lambda w: (w + 1) ** 6, None, (-1, np.inf)),  # CVXPY's rule for a power
        (lambda w: (w + 1) ** 6, (-np.inf, np.inf), (-np.inf, np.inf)),
        (lambda w: (w - 1) ** 2 + (w - 1) ** 6, None, (-np.inf, np.inf)),
        (lambda w: -np.sqrt(2 - w**2), None, (-(2**0.5), 2**0.5)),
        (lambda w: 1 / (w - 1), None, (1, np.inf)),
        (sp.Symbol("w", positive=True) ** 2, None, (0, np.inf)),
    ],
)
def test_the_domain(F, domain, wanted):
    assert gc.Divergence("mine", F=F, domain=domain).weight_domain == wanted


def test_a_rounded_end_of_the_domain_is_the_formulas_own():
    for end in np.nextafter(np.log(2), [0, 1]):
        member = gc.Divergence("JS", G=lambda v: -np.log(2 - np.exp(v)), domain=(-np.inf, end))
        assert member.hypotheses["essential smoothness"].met


@pytest.mark.parametrize(
    ("G", "point"),
    [
        (lambda v: v + v**2 / 2 + v**3 / 6, (-np.inf, -1)),
        (lambda v: v**2 + 3 * np.exp(-((v - 1000) ** 2)), (999.5, 1000.5)),
        (lambda v: np.exp(v) - 1e-9 * np.maximum(v - 40, 0), (40, 40)),
        (lambda v: v**2 + 1e-7 * (v > 0.3), (0.3, 0.3)),
        (lambda v: np.where(v == 2, 5, v**2), (2, 2)),
        (lambda v: np.minimum(v**2, (v - 1) ** 2), (0.5, 0.5)),
        (lambda v: np.sqrt(1 + v**2) - 1e-30 * v**2, (-np.inf, np.inf)),
        (lambda v: v**2 + 1e-11 * np.exp(-(((v - 1e6) / 1e-6) ** 2)), (1e6 - 1e-6, 1e6 + 1e-6)),
    ],
)
def test_a_function_that_is_not_convex_is_refused_with_the_point(G, point):
    with pytest.raises(gc.NotConvexError, match="at v = ") as refusal:
        gc.Divergence("mine", G=G)
    assert point[0] <= refusal.value.point <= point[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"G": lambda v: v**2 + np.sin(v)}, "`sin`"),
        ({"G": lambda v: special.gammaln(v + 2)}, "`gammaln`"),
        ({"G": lambda v: np.sum(v**2)}, "`sum`"),
        ({"G": lambda v: np.exp(v[0])}, r"index \[0\]"),
        ({"G": lambda v: np.exp(v) + np.arange(3)}, "not one real number"),
        ({"G": lambda v: math.exp(v)}, "such as np.log"),
        ({"G": lambda v: np.exp(v) + undefined}, "'undefined' is not defined"),  # noqa: F821
        ({"G": sp.erf(W) + W**2}, "`erf`"),
        ({"G": sp.exp(sp.Symbol("a") * W)}, "symbols a, w"),
        ({"G": lambda v: np.expm1(v) / v}, "0/0.* at v = 0"),
        ({"G": lambda v: np.log(-1 - v**2)}, "no finite value on any interval"),
        ({"G": lambda v: v**-2}, "separate intervals; give domain="),
        ({"F": lambda w: -np.log(w), "domain": (-1, 5)}, "no finite value from ω = -1 to 0"),
        ({"F": lambda w: -cp.log(w), "domain": (-1, 5)}, "no finite value from ω = -1 to 0"),
        ({"F": lambda w: np.abs(w - 2) ** -1, "domain": (0, 5)}, "no finite value at ω = 2"),
        ({"F": np.exp, "domain": (2, 1)}, "low < high"),
        ({"F": np.exp, "domain": 3}, "a pair"),
        ({"F": np.exp, "G": np.exp, "domain": (0, 1)}, "whose domain"),
        ({"F": np.exp, "domain": {"G": (0, 1)}}, "not a side that was given"),
    ],
)
def test_a_refusal_names_its_cause(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gc.Divergence("refused", **options)
