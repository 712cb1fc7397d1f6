"""A column is left out only if rounding error is all that it adds, and reports state the truth."""

from fractions import Fraction

import numpy as np
import pytest
from flint import arb

import gelcvx as gc
from gelcvx.checker.document import accepts
from gelcvx.checker.functions import run_graph, spell_graph

N = 50
A, B = np.random.default_rng(0).normal(size=(2, N))


def hidden(rows, size):
    """The last column exceeds the second by 1 in every ordinary row."""
    U = np.c_[A, B, B + 1]
    U[:rows, 1:] = size
    return U


@pytest.mark.parametrize("size", [1e14, 1e17, 1e30, 1e150])
@pytest.mark.parametrize("rows", [1, 2, 25, 45])
def test_huge_rows_do_not_hide_a_constraint(rows, size):
    U = hidden(rows, size)
    certificate = gc.check_hull(U)
    assert (certificate.position, certificate.dropped) == ("outside", ())
    assert certificate.verify(U)
    assert gc.solve(U, "EL").value == gc.enclose(U).lower == np.inf


def test_the_checker_refuses_to_drop_a_column_that_a_huge_row_hides():
    U = hidden(1, 1e14)
    claim = gc.check_hull(U[:, :2]).claim()
    assert claim["position"] == "interior"
    claim |= {"shape": [N, 3], "redundant": {"2": [0.0, 1.0]}, "multipliers": ["0"] * 3}
    assert not accepts("hull", claim, U)
    assert accepts("hull", claim, np.c_[U[:, :2], U[:, 1] * 0.1])


def true_redundancies():
    rng = np.random.default_rng(1)
    n = 3000
    x, e = rng.normal(size=n), rng.standard_t(3, n)[:, None]
    year, dummies = rng.integers(1990, 2010, n), np.eye(4)[rng.integers(0, 4, n)]
    outlier = np.c_[x, e]
    outlier[0, 1] = 1e14
    clustered = (np.c_[x, np.ones(n), 3.3 * x] * e).reshape(-1, 3, 3).sum(axis=1)
    return {
        "dummies beside years": np.c_[np.ones(n), year, year**2, dummies] * e,
        "sums that cancel": clustered,
        "shares": dummies - [0.2, 0.3, 0.26, 0.24],
        "a sum with an outlier": np.c_[outlier, outlier.sum(axis=1)],
    }


@pytest.mark.parametrize(("name", "U"), true_redundancies().items(), ids=true_redundancies())
def test_rounding_error_is_still_no_constraint(name, U):
    solution = gc.solve(U, "CUE")
    assert len(solution.dropped) == 1
    fitted = np.linalg.qr(U[:, :-1])[0].sum(axis=0)
    assert solution.value == pytest.approx(fitted @ fitted / 2, rel=1e-6)
    assert gc.check_hull(U[:300]).verify(U[:300])


@pytest.mark.parametrize(
    ("U", "member"),
    [
        ([1, 1, 1], gc.CUE),
        (np.c_[A, np.ones(N)], gc.CUE),
        (np.c_[A, np.eye(N)[0]], gc.CUE),
        ([[1, 0]] * 5 + [[-1, 0], [8, 1], [9, -3]], gc.nonnegative_quadratic()),
        ([[1e8], [-1]], gc.cressie_read(2)),
        (np.r_[np.c_[A, B], [[1e30, 2e30]]], gc.CUE),
        (np.r_[np.c_[A, B], [[1e30, 2e30]]], gc.ET),
    ],
)
def test_zero_weights_and_huge_rows_are_no_counterexample(U, member):
    assert gc.check_duality(U, member).failures == []


def random_graph(rng):
    def constant():
        return str(Fraction(int(rng.integers(-6, 7)) or 1, int(rng.integers(1, 4))))

    graph = []
    for size in range(1, 7):
        operation, earlier, constants = [
            ("const", 0, [constant()]),
            ("affine", 1, [constant(), constant()]),
            ("add", 2, []),
            ("mul", 2, []),
            ("pow", 1, [str(rng.choice([-2, 2, 3]))]),
            ("select", 3, []),
        ][rng.integers(6)]
        graph.append(
            [operation, (size - 1 - rng.integers(0, min(size, 2), earlier)).tolist(), constants]
        )
    return graph


def test_the_checker_prints_the_formula_that_it_ran():
    compared = 0
    for seed in range(300):
        graph = random_graph(np.random.default_rng(seed))
        (value,) = run_graph(graph, [arb(0.75)])
        if value.is_finite() and abs(value) > 1e-9:
            formula, *parts = spell_graph(graph).replace("^", "**").split(", with ")
            names = {"x": 0.75}
            exec("\n".join([*parts, f"result = {formula}"]), names)
            assert names["result"] == pytest.approx(float(value)), formula
            compared += 1
    assert compared > 250
