"""Each conclusion of Theorem 1 is judged on its own, on problems small enough to solve by hand."""

import numpy as np
import pytest
from scipy.optimize import linprog

import gelcvx as gc
from tests.samples import noise

NAMES = ["equal values", "primal attained", "dual attained", "weight link", "unique weights"]
VARIATION = gc.Divergence("total variation", F=lambda w: np.abs(w - 1))
INVERSE = gc.Divergence("inverse", F=lambda w: 1 / (2 * w))
WRONG = gc.Divergence("wrong", G=lambda v: -np.log(1 - v), F=lambda w: w * np.log(w) - w + 1)

# The rows, the divergence, Q, and the conclusions that fail.
CASES = {
    "regular": ([-1, 3], gc.CUE, 0.2, []),
    "a tie in total variation": ([1, 1, -1], VARIATION, 1, ["weight link", "unique weights"]),
    "no tie in total variation": ([2, 1, -1], VARIATION, 1, ["weight link"]),
    "a steep end": ([0, 1, 2], gc.ET, 2, ["dual attained", "weight link"]),
    "a blunt end": ([0, 1, 2], gc.nonnegative_quadratic(), 1, []),
    "a blunt end outside": ([1, 2], gc.cressie_read(2), 2 / 3, []),
    "no weights": ([1, 2], gc.EL, np.inf, NAMES[1:]),
    "no minimum": ([-1, 1], INVERSE, 0, ["primal attained", "weight link", "unique weights"]),
}


@pytest.mark.parametrize("case", CASES)
def test_each_conclusion(case):
    U, divergence, Q, failing = CASES[case]
    report = gc.check_duality(U, divergence)
    assert [report.primal.value, report.dual.value] == pytest.approx([Q, Q], abs=1e-6)
    assert {name: c.met for name, c in report.conclusions.items()} == {
        name: name not in failing for name in NAMES
    }
    assert report.holds == (case == "regular")
    assert "NOT" not in report.headline
    assert np.isinf(Q) or all(name in report.headline for name in failing)


def test_a_narrow_tie_is_a_tie():
    assert not gc.check_duality([1, 1, -1, -0.9995], VARIATION).conclusions["unique weights"].met


def test_sides_that_are_not_conjugate_are_no_dual_pair():
    report = gc.check_duality([-1, 3], WRONG)
    assert not report.conclusions["equal values"].met
    assert "NOT conjugate" in report.headline
    assert "NOT conjugate" in gc.check_duality([-1, 1], WRONG).headline  # where both values are 0


def test_an_unconfirmed_answer_settles_nothing(monkeypatch):
    monkeypatch.setattr("gelcvx.inner.methods.conic.ACCURACY", 0.0)
    report = gc.check_duality(noise(0, 30, 2), gc.ET)
    assert [conclusion.met for conclusion in report.conclusions.values()] == [None] * 5
    assert "could not be confirmed" in report.headline


@pytest.mark.parametrize(
    "options", [{}, {"normalize": True}, {"target": gc.Between([0, -1], [0, 1])}], ids=str
)
@pytest.mark.parametrize("method", ["newton", "primal", "dual"])
def test_a_dual_that_is_attained_on_the_boundary_has_its_multipliers(method, options):
    U, member = np.array([[0, -1], [0, 3], [1, 1], [2, -5.0]]), gc.nonnegative_quadratic()
    solution = gc.solve(U, member, method=method, **options)
    assert solution.status == "on_boundary"
    implied = np.maximum(1 + (solution.mu or 0) + U @ solution.multipliers, 0)
    assert implied == pytest.approx(solution.raw_weights, abs=1e-3)


@pytest.mark.parametrize("seed", range(12))
def test_uniqueness_agrees_with_linear_programs(seed):
    """With whole numbers in U, ties are common."""
    rng = np.random.default_rng(seed)
    U, n = rng.integers(-3, 5, (8, 2)).astype(float), 8
    A, b = np.c_[U.T, -U.T], -U.sum(axis=0)  # in the parts of ω − 1 above and below 0
    Q = linprog(np.ones(2 * n), A_eq=A, b_eq=b).fun
    ranges = [
        linprog(sign * np.r_[e, -e], np.ones((1, 2 * n)), [Q + 1e-10], A, b).fun
        for e in np.eye(n)
        for sign in (1, -1)
    ]
    is_unique = max(-np.add(ranges[::2], ranges[1::2])) < 1e-6
    assert gc.check_duality(U, VARIATION).conclusions["unique weights"].met == is_unique
    assert gc.solve(U, VARIATION).value == pytest.approx(Q, rel=1e-6)
