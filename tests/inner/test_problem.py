"""The general problem, against plain CVXPY programs and against problems that must equal it."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import lsq_linear

import gelcvx as gc
from gelcvx.inner.matrices import Sparse
from gelcvx.numerics.box import least_squares_in_a_box
from tests.problems import case, compare
from tests.samples import MEMBERS, noise

METHODS = ("newton", "primal", "dual")
X = noise(0, 40, 3) + 0.3
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
TARGETS = {
    "point": [1.0, 2.0, -1.0],
    "between": gc.Between([-1, 2, None], [1, 2, 50]),
    "ball": gc.Ball([1, 2, -1], 2),
    "ridge": gc.Ridge([1, 2, -1], 0.1),
    "function": lambda s: [0.1 * cp.norm1(s), s[0] <= 1],
}
each_target = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)


@pytest.mark.parametrize("seed", [*range(100), 1254, 5004, 5799])
def test_every_method_agrees_with_a_plain_program(seed):
    assert not compare(case(seed)).faults


@pytest.mark.parametrize("seed", range(100, 150))
def test_every_guarantee_holds(seed):
    found = case(seed)
    Q, problem, unit = found.reference(), found.problem(), found.d.mean()
    assert problem.check_duality().holds == (np.inf > Q)
    if found.kind == "function":
        with pytest.raises(ValueError, match="written as a function"):
            problem.enclose()
        return
    certificate, enclosure = problem.check_hull(), problem.enclose()
    assert certificate.position == ("interior" if np.inf > Q else "outside")
    assert certificate.verify(found.X) and enclosure.verify(found.X)
    assert enclosure.lower == pytest.approx(Q, rel=1e-6, abs=1e-8 * unit)
    assert enclosure.width <= 1e-18 * max(Q, unit)


@each_target
@pytest.mark.parametrize("normalize", [False, True])
def test_the_unsolved_programs_have_the_same_value(target, normalize):
    problem = gc.Problem(X, "ET", target=target, bounds=(0.3, 2), normalize=normalize)
    solution, primal, dual = problem.solve(), problem.primal(), problem.dual()
    values = [program.solve("CLARABEL") for program in (primal, dual)]
    assert_allclose(values, solution.value, rtol=1e-5)
    assert_allclose(primal.var_dict["omega"].value, solution.raw_weights, atol=2e-3)
    assert_allclose(dual.var_dict["lam"].value[-3:], solution.multipliers, atol=2e-3)


@each_target
@pytest.mark.parametrize("member", MEMBERS)
def test_whole_number_base_weights_are_repeated_rows(target, member):
    counts = np.random.default_rng(1).integers(1, 5, len(X))
    options = {"target": target, "bounds": (0.2, 2.5), "normalize": True}
    weighted = gc.solve(X, member, base_weights=counts, **options)
    repeated = gc.solve(np.repeat(X, counts, axis=0), member, **options)
    assert weighted.status == repeated.status == "optimal"
    assert weighted.value == pytest.approx(repeated.value, rel=1e-7 if callable(target) else 1e-12)
    assert_allclose(np.repeat(weighted.raw_weights, counts), repeated.raw_weights, atol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_equal_ends_and_a_radius_of_zero_are_a_point(method):
    t = TARGETS["point"]
    point = gc.solve(X, target=t, method=method)
    for target in (gc.Between(t, t), gc.Ball(t, 0)):
        found = gc.solve(X, target=target, method=method)
        assert found.value == point.value and np.array_equal(found.multipliers, point.multipliers)


def test_the_chi_squared_ridge_has_a_closed_form():
    d, centre, strength = np.linspace(0.5, 3, len(X)), np.array([1.0, 2, -1]), 0.3
    lam = np.linalg.solve(X.T * d @ X + np.eye(3) / strength, centre - d @ X)
    found = gc.solve(X, "CUE", target=gc.Ridge(centre, strength), base_weights=d)
    assert_allclose(found.multipliers, lam, rtol=1e-9)
    assert found.value == pytest.approx(lam @ (centre - d @ X) / 2, rel=1e-12)


def test_a_price_is_the_slope_of_Q_in_its_limit():
    def at(high):
        return gc.solve(FRAME, "ET", target=gc.Between(high=high), bounds=(0.5, 2))

    high, step = {"a": 2.0, "b": 1e3}, 1e-4
    prices = at(high).prices
    slope = (at(high | {"a": 2 + step}).value - at(high | {"a": 2 - step}).value) / (2 * step)
    assert prices.loc["a", "multiplier"] == pytest.approx(slope, rel=1e-6)
    assert prices["binds"].to_dict() == {"a": True, "b": False, "c": False}
    assert prices.loc["a", "total"] == pytest.approx(2) and prices.loc["b", "multiplier"] == 0


def margins(n):
    rng = np.random.default_rng(0)
    columns = {"sex": rng.choice(["f", "m"], n), "age": rng.choice(["old", "mid", "young"], n)}
    ages = {"old": 0.2 * n, "mid": 0.3 * n, "young": 0.5 * n}
    return pd.DataFrame(columns).astype("category"), {"sex": {"f": n / 2, "m": n / 2}, "age": ages}


@pytest.mark.parametrize("method", METHODS)
def test_categories_are_raked_without_becoming_dense(method, monkeypatch):
    frame, totals = margins(200)
    raked = np.ones(200)
    for _ in range(100):  # iterative proportional fitting
        for name, wanted in totals.items():
            for level, total in wanted.items():
                rows = (frame[name] == level).to_numpy()
                raked[rows] *= total / raked[rows].sum()
    monkeypatch.setattr(Sparse, "dense", None)
    found = gc.solve(frame, "ET", target=totals, method=method)
    assert found.status == "optimal" and len(found.dropped) == 1
    assert_allclose(found.raw_weights, raked, rtol=1e-9 if method == "newton" else 1e-3)


def test_margins_with_different_sums_are_certified_infeasible():
    frame, totals = margins(200)
    totals["sex"]["f"] += 1
    found = gc.solve(frame, "ET", target=totals)
    assert found.status == "outside_hull" and found.certificate.verify(frame)


@pytest.mark.parametrize(("member", "value"), [("EL", np.inf), ("ET", 40)])
def test_a_sparse_matrix_beyond_exact_arithmetic_still_has_the_true_value(
    member, value, monkeypatch
):
    monkeypatch.setattr("gelcvx.inner.matrices.MOST_CERTIFIED_COLUMNS", 2)
    found = gc.solve(sparse.csr_array(np.abs(X)), member)
    assert (found.status, found.value, found.certificate) == ("outside_hull", value, None)


def test_a_target_that_needs_every_weight_at_its_cap_is_feasible():
    found = gc.solve([1.0, 2.0, 3.0], "ET", target=12, bounds=(0.5, 2))
    assert found.status == "optimal"
    assert found.value == pytest.approx(3 * (2 * np.log(2) - 1))
    assert gc.solve([1.0, 2.0, 3.0], "ET", target=12 + 1e-12, bounds=(0.5, 2)).value == np.inf


@pytest.mark.parametrize("method", METHODS)
def test_every_method_sees_that_the_float_of_a_cap_is_just_too_low(method):
    found = gc.solve(np.ones(10), "ET", target=12, bounds=(0.9, 1.2), method=method)
    assert found.status == "outside_hull" and "rounding error" in str(found)


@pytest.mark.parametrize("member", MEMBERS)
@pytest.mark.parametrize("seed", range(6))
def test_a_tolerance_on_columns_that_depend_on_each_other(member, seed):
    rng = np.random.default_rng(seed)
    indicators = np.hstack([np.eye(4)[rng.integers(4, size=300)] for _ in range(3)])
    for A in (indicators, sparse.csr_array(indicators), rng.normal(size=(5, 9))):
        d = rng.uniform(50, 300, A.shape[0])
        t = A.T @ (d * rng.uniform(0.5, 1.6, len(d)))
        target = gc.Between(t - 0.01 * np.abs(t), t + 0.01 * np.abs(t))
        fast, primal = (
            gc.solve(A, member, target=target, base_weights=d, method=method)
            for method in ("newton", "primal")
        )
        assert fast.status == primal.status == "optimal"
        assert fast.value == pytest.approx(primal.value, rel=1e-6)


def test_the_constrained_pair_sees_a_boundary_that_one_tiny_entry_is_part_of():
    B = np.round(np.random.default_rng(1).normal(size=(30, 3)) * 64 + 10) / 64
    U = np.c_[B[:, :2], np.r_[np.abs(B[:5, 2]), np.zeros(24), 1e-14]]
    for member in (gc.nonnegative_quadratic(), gc.ET, gc.EL, gc.HELLINGER):
        assert gc.solve(U, member, normalize=True).status == "on_boundary"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"base_weights": np.arange(40.0)}, "positive and finite, but row 0"),
        ({"base_weights": np.ones(3)}, "one number or 40"),
        ({"bounds": (2, 1)}, "cross in row 0"),
        ({"bounds": (-1, 2)}, "outside the domain"),
        ({"target": [1, 2]}, "each of the 3 columns"),
        ({"target": {"a": 1, "b": 1, "cc": 1}}, "'cc', which is not a column"),
        ({"target": {"a": 1}}, "no value for 'b'"),
        ({"target": gc.Between(1, 0)}, "no total for a"),
        ({"target": gc.Ball(0, -1)}, "radius"),
        ({"target": gc.Ridge(0, 0)}, "strength"),
        ({"target": lambda s: cp.norm1(s) + cp.sqrt(s[0])}, r"s\[0\].* is concave"),
        ({"target": lambda s: [cp.norm(s) >= 1]}, "constraint .* is not convex"),
        ({"target": lambda s: [s[0] >= 1, s[0] <= 0]}, "contradict"),
    ],
)
def test_bad_input_is_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        gc.Problem(FRAME, "EL", **options)


@pytest.mark.parametrize("seed", range(6))
def test_block_exchanges_find_the_least_squares_point_of_a_box(seed):
    rng = np.random.default_rng(seed)
    A, b = np.eye(40) + rng.normal(size=(40, 40)) / 10, rng.normal(size=40)
    low, high = -rng.random(40), np.where(rng.random(40) < 0.2, np.inf, rng.random(40))
    wanted = lsq_linear(A, b, (low, high), tol=1e-14).x
    assert least_squares_in_a_box(A, b, low, high) == pytest.approx(wanted, abs=1e-7)
