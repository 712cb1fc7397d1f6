"""Zeros, limits, normal forms and rewriting, on seeded formulas whose answers are known."""

import math
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest

from gelcvx.expressions.compiler import Tape
from gelcvx.expressions.constants import meant
from gelcvx.expressions.functions import cosh, sinh, sqrt
from gelcvx.expressions.graph import X, exp, lift, log
from gelcvx.expressions.limits import limit
from gelcvx.expressions.normal_form import NormalForm, as_node
from gelcvx.expressions.pieces import pieces_of
from gelcvx.expressions.to_cvxpy import convex_form
from gelcvx.expressions.zeros import zeros

LINE, POSITIVE = (-math.inf, math.inf), (Fraction(0), math.inf)


def random_formula(rng, depth):
    """Analytic and positive for x > 0."""
    c = Fraction(int(rng.integers(1, 9)), int(rng.integers(1, 4)))
    if not depth:
        return X * c + int(rng.integers(3))
    u, w = random_formula(rng, depth - 1), random_formula(rng, int(rng.integers(depth)))
    return [u + w, u * w, u / w, sqrt(u), log(1 + u), exp(-u) + c, u**-c][rng.integers(7)]


@pytest.mark.parametrize("seed", range(40))
def test_a_normal_form_has_the_same_values(seed):
    formula, x = random_formula(np.random.default_rng(seed), 3), np.array([0.1, 1, 2.3])
    form = NormalForm(Fraction(1))
    assert Tape(as_node(form.of(formula)))(x) == pytest.approx(Tape(formula)(x), rel=1e-9)
    assert form.is_zero(formula * (X + 1) / (2 * X + 2) - formula / 2)
    assert not form.is_zero(formula)


@pytest.mark.parametrize("seed", range(40))
def test_every_change_of_sign_on_a_grid_is_a_zero_that_was_found(seed):
    rng, x = np.random.default_rng(seed), np.geomspace(1e-3, 50, 5000)
    first, second = random_formula(rng, 2), random_formula(rng, 1)
    formula = first - second * Fraction(float(Tape(first / second)(rng.uniform(0.1, 5))[0]))
    found = [float(point) for point in zeros(formula, *POSITIVE).points]
    (values,) = Tape(formula)(x)
    if np.abs(values).max() > 1e-9:
        crossings = np.flatnonzero(values[:-1] * values[1:] < 0)
        assert [p for p in found if x[0] < p < x[-1]] == pytest.approx(x[crossings], rel=3e-3)


@pytest.mark.parametrize(
    ("formula", "interval", "wanted"),
    [
        (X * X - 2, LINE, [-(2**0.5), 2**0.5]),
        (exp(X) - X - 1, LINE, [0]),
        (sinh(X) - X, LINE, [0]),
        (cosh(X) - 1, LINE, [0]),
        (log(1 + 1 / X) - 1 / (X + 1), POSITIVE, []),
        (log(X) - X * log(lift(2)) / 2, POSITIVE, [2, 4]),
        (5 * exp(X * Fraction(99, 100)) - exp(X), LINE, [100 * math.log(5)]),
        (exp(X) * (X - 10**6) * (X - 10**6 - Fraction(1, 10**6)), LINE, [1e6, 1e6 + 1e-6]),
    ],
)
def test_known_zeros_are_proved_to_be_all(formula, interval, wanted):
    found = zeros(formula, *interval)
    assert [float(point) for point in found.points] == pytest.approx(wanted, rel=1e-15)
    assert not found.unproved


@pytest.mark.parametrize(
    ("formula", "side", "wanted"),
    [
        (X * log(X), -1, 0),
        ((exp(X) - 1) * X**-1 - exp(X) * X**-1, -1, -math.inf),
        (X * (1 + 1 / X), -1, 1),
        (log(X) - log((X + 1) / 2), 1, math.log(2)),
        (log(log(X + 3)), 1, math.inf),
        (1 + 1 / log(X + 2), 1, 1),
        (X / sqrt(1 + X**2), 1, 1),
        (exp(-sinh(X)) * cosh(X), 1, 0),
        (X**100 * exp(-X / 1000), 1, 0),
        (X ** Fraction(-1, 1000) + log(X), -1, math.inf),
        (exp(X * log(X)), -1, 1),
    ],
)
def test_known_limits_are_proved(formula, side, wanted):
    value, proved = limit(formula, POSITIVE, side)
    assert (float(value), proved) == (pytest.approx(wanted, rel=1e-15), True)


def test_a_float_stands_for_the_plain_number_that_it_rounds():
    assert [meant(x) for x in (0.1, 1 - 2 / 3, 2.5e-9)] == [
        Fraction(1, 10),
        Fraction(1, 3),
        Fraction(1, 4 * 10**8),
    ]
    assert meant(math.log(2)) == Fraction(math.log(2))


CONVEX = [
    X * log(2 * X / (X + 1)),
    (X - 1) * log(X),
    (X - 1) ** 2 * (X + 1) / X,
    (sqrt(X) - 1) ** 2,
    X * (X ** Fraction(3, 10) - 1),
    (1 + X / 50) ** 51,
    sqrt(3 + (2 * X - 1) ** 2) ** 3,
    log(2 * exp(X) + 3 * exp(-X / 2)),
    exp((X - 1) ** 4 / 9 - X),
    -log(9 - X**2),
    -sqrt(9 - X**2),
    1 / (20 - exp(X)),
    X**3 + X**5 - X,
    (3 - X) * log(3 - X),
]


@pytest.mark.parametrize("seed", range(30))
def test_a_rewritten_sum_is_convex_by_the_rules_and_has_the_same_values(seed):
    rng, x = np.random.default_rng(seed), cp.Variable(5)
    chosen = [seed] if seed < len(CONVEX) else rng.choice(len(CONVEX), 3, replace=False)
    formula = sum((CONVEX[j] * int(rng.integers(1, 5)) for j in chosen), lift(0))
    expression, _ = convex_form(pieces_of(formula, Fraction(0), Fraction(5, 2)))(x)
    x.value = rng.uniform(0.01, 2.5, 5)
    assert expression.is_convex()
    assert expression.value == pytest.approx(Tape(formula)(x.value)[0], rel=1e-10, abs=1e-12)
