"""`solve`: values against independent references, every kind of input, and every option."""

from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from fractions import Fraction
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

import gelcvx as gc
from gelcvx.numerics import solvers
from tests.samples import GAMMAS, HARD_CASES, MEMBERS, awkward, noise

METHODS = ["newton", "primal", "dual"]
STATUS = {"interior": "optimal", "boundary": "on_boundary", "outside": "outside_hull"}
U = noise(0, 40, 3)
#: The only hard cases in which a program may say that it could not confirm the value.
BEYOND_THE_SOLVER = {("inside by 1e-12 gamma=-1", "primal"), ("inside by 1e-12 gamma=-2", "dual")}
WHOLE = np.array([[1, 2], [-3, 1], [2, -4], [0, 1], [-1, -1], [4, 3]])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("case", HARD_CASES, ids=lambda case: case["name"])
def test_hard_cases(case, method):
    member = gc.cressie_read(case["gamma"])
    solution = gc.solve(case["U"], member, method=method, normalize=case["normalize"])
    if (case["name"], method) in BEYOND_THE_SOLVER and solution.status == "inaccurate":
        return
    assert solution.status == STATUS[case["position"]]
    assert solution.value == pytest.approx(float(case["value"]), rel=1e-6)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("gamma", [-2, -0.5, 2 / 3, 1, 2])
def test_every_method_matches_a_general_optimiser(gamma, normalize):
    small = noise(3, 15, 2) - 0.3
    A = np.column_stack([np.ones(15), small]) if normalize else small
    b = np.array([15.0, 0, 0] if normalize else [0.0, 0])
    best = minimize(
        lambda w: np.sum(w ** (gamma + 1) - 1 - (gamma + 1) * (w - 1)) / (gamma * (gamma + 1)),
        np.ones(15),
        jac=lambda w: (w**gamma - 1) / gamma,
        bounds=None if gamma == 1 else [(1e-9, None)] * 15,
        constraints={"type": "eq", "fun": lambda w: w @ A - b, "jac": lambda w: A.T},
        method="SLSQP",
        tol=1e-13,
    )
    member = gc.cressie_read(gamma)
    for method in METHODS:
        solution = gc.solve(small, member, method=method, normalize=normalize)
        assert solution.status == "optimal"
        assert solution.value == pytest.approx(best.fun, rel=1e-6)
        assert_allclose(solution.raw_weights, best.x, atol=1e-3)
        v = small @ solution.multipliers + (solution.mu if normalize else 0)
        assert_allclose(member.g(v), best.x, atol=1e-3)


@pytest.mark.parametrize("gamma", GAMMAS)
def test_newton_meets_the_first_order_conditions_in_awkward_coordinates(gamma):
    member = gc.cressie_read(gamma)
    for seed in range(30):
        moments = awkward(seed)
        solution = gc.solve(moments, member)
        omega = solution.raw_weights
        assert solution.status == "optimal"
        assert np.all(np.abs(omega @ moments) <= 1e-11 * np.abs(omega) @ np.abs(moments))
        assert member.F(omega).sum() == pytest.approx(solution.value, rel=1e-8)
        assert len(solution.dropped) == (seed % 3 == 0)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("member", [*MEMBERS, gc.bounded_logit(0.1, 4)], ids=repr)
def test_frequency_weights_are_repeated_rows(member, normalize, method):
    counts = np.random.default_rng(1).integers(1, 5, len(U))
    options = {"method": method, "normalize": normalize}
    short = gc.solve(U, member, frequency_weights=counts, **options)
    long = gc.solve(np.repeat(U, counts, axis=0), member, **options)
    assert short.status == long.status == "optimal"
    assert short.value == pytest.approx(long.value, rel=1e-12 if method == "newton" else 1e-6)
    assert_allclose(np.repeat(short.probabilities / counts, counts), long.probabilities, atol=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_frequency_weights_off_the_interior_and_very_large(method):
    edge = gc.solve([0, 1, 2], "ET", frequency_weights=[5, 2, 4], method=method)
    assert (edge.status, edge.value) == ("on_boundary", 6)
    many = gc.solve(U, frequency_weights=np.full(len(U), 1e12), method=method)
    assert many.status == "optimal"
    assert many.value == pytest.approx(1e12 * gc.solve(U).value, rel=1e-6)


@pytest.mark.parametrize("member", MEMBERS)
@pytest.mark.parametrize("size", [0, 1e-3, 0.3, 30, 1e4, 1e200])
def test_any_warm_start_gives_the_same_answer(member, size):
    cold = gc.solve(U, member)
    start = cold.multipliers + size * np.array([1.0, -2.0, 0.5])
    kept = start.copy()
    warm = gc.solve(U, member, start=start)
    assert (warm.status, warm.value) == ("optimal", pytest.approx(cold.value, rel=1e-12))
    assert_allclose(warm.raw_weights, cold.raw_weights, rtol=1e-10)
    assert_array_equal(start, kept)
    if member != "CUE":
        assert gc.solve(np.abs(U), member, start=start).status == "outside_hull"


@pytest.mark.parametrize("method", ["primal", "dual"])
@pytest.mark.parametrize("member", MEMBERS)
def test_another_solver(member, method):
    solution = gc.solve(U, member, method=method, solver="scs")
    assert solution.status == "optimal"
    assert solution.value == pytest.approx(gc.solve(U, member).value, rel=1e-6)


def test_the_unsolved_programs_can_be_extended():
    primal, dual = gc.primal_problem(U, "ET"), gc.dual_problem(U, "ET")
    assert primal.status is None
    expected = gc.solve(U, "ET")
    for problem in (primal, dual):
        assert problem.solve(cp.CLARABEL) == pytest.approx(expected.value, rel=1e-6)
    assert_allclose(-primal.constraints[0].dual_value, expected.multipliers, atol=1e-4)
    omega, cap = primal.var_dict["omega"], 0.9 * expected.raw_weights.max()
    capped = cp.Problem(primal.objective, [*primal.constraints, omega <= cap])
    assert capped.solve(cp.CLARABEL) > expected.value + 1e-3


INPUTS = {
    "list": WHOLE.tolist(),
    "integers": WHOLE.astype(np.int8),
    "float32": WHOLE.astype(np.float32),
    "big-endian": WHOLE.astype(">f8"),
    "by columns": np.asfortranarray(WHOLE, dtype=float),
    "strided": np.repeat(WHOLE.astype(float), 2, axis=1)[:, ::2],
    "reversed": WHOLE.astype(float)[::-1],
    "masked": np.ma.array(WHOLE),
    "objects": [[Fraction(int(a)), Decimal(int(b))] for a, b in WHOLE],
    "pandas": pd.DataFrame(WHOLE),
    "nullable": pd.DataFrame(WHOLE, dtype="Int64"),
    "polars": pl.DataFrame(WHOLE),
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", INPUTS)
def test_kinds_of_matrix(kind, method):
    total = WHOLE.sum(axis=0)
    expected = total @ np.linalg.solve(WHOLE.T @ WHOLE, total) / 2
    assert gc.solve(INPUTS[kind], "cue", method=method).value == pytest.approx(expected)


@pytest.mark.parametrize("kind", [list, tuple, np.array, pd.Series, pl.Series])
def test_vectors_and_booleans(kind):
    assert gc.solve(kind([-1, 3])).value == pytest.approx(np.log(4 / 3))
    assert gc.solve(kind([True, False, True]), "ET").value == 2


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("moments", [U, np.abs(U), np.hstack([U, U])], ids=["in", "out", "twice"])
def test_inputs_are_neither_modified_nor_kept(moments, order, method):
    given, counts = np.array(moments, order=order), np.arange(1.0, 41)
    given.flags.writeable = False
    solution = gc.solve(given, "ET", method=method, frequency_weights=counts)
    assert_array_equal(given, moments)
    assert_array_equal(counts, np.arange(1.0, 41))
    counts[:] = 1
    assert solution.counts[-1] == 40


@pytest.mark.parametrize("method", METHODS)
def test_redundant_moments_are_named(method):
    table = pd.DataFrame({"a": U[:, 0], "b": U[:, 1], "twice a": 2 * U[:, 0], "nothing": 0.0})
    solution = gc.solve(table, method=method)
    assert solution.dropped == ("twice a", "nothing")
    assert_allclose(solution.multipliers, [*gc.solve(U[:, :2]).multipliers, 0, 0], atol=1e-4)
    assert "twice a, nothing" in str(solution)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("member", [*MEMBERS, gc.cressie_read(2), gc.jeffreys()], ids=repr)
@pytest.mark.parametrize("cell", [np.nan, np.inf, -np.inf])
def test_a_cell_that_is_not_finite_is_located(cell, member, method):
    table = pd.DataFrame(U.copy(), columns=list("abc"))
    table.loc[7, "b"] = cell
    with pytest.raises(ValueError, match=r"row 7, column 1 \(b\)"):
        gc.solve(table, member, method=method)


@pytest.mark.parametrize(
    ("moments", "options", "message"),
    [
        ([], {}, "empty"),
        (np.empty((4, 0)), {}, "empty"),
        (3.0, {}, "matrix or a vector"),
        (np.ones((2, 2, 2)), {}, "matrix or a vector"),
        ([[1, 2], [3]], {}, "different lengths"),
        ([[1, 2], [3, "4"]], {}, "row 1, column 1 is '4'"),
        ([1, None, -1], {}, "nan in row 1"),
        ([1, -(10**400)], {}, "-inf in row 1"),
        (np.ma.array([1, 2, -1], mask=[0, 0, 1]), {}, "nan in row 2"),
        (pd.Series([1, None], dtype="Int64"), {}, "nan in row 1"),
        ([1j, 2], {}, "real numbers"),
        (np.array(["2020-01-01"], dtype="datetime64[D]"), {}, "real numbers"),
        (U * [1, 1e-315, 1], {}, "column 1 .* Rescale"),
        (U, {"divergence": "KL"}, "unknown divergence 'KL'"),
        (U, {"divergence": 0.5}, "unknown divergence"),
        (U, {"method": "bfgs"}, "method must be"),
        (U, {"solver": "SCS"}, "solver applies"),
        (0 * U, {"method": "dual", "solver": "none such"}, "solver must be"),
        (U, {"method": "dual", "solver": 3}, "solver must be"),
        (U, {"method": "dual", "solver": "OSQP"}, "OSQP cannot take"),
        (U, {"start": [0, 0]}, "start must be 3"),
        (U, {"start": [0, 0, np.nan]}, "start must be 3"),
        (U, {"start": [0, 0, 0], "method": "dual"}, "start applies"),
        (U, {"start": [0, 0, 0], "normalize": True}, "start applies"),
        ([1, -1], {"frequency_weights": [1]}, r"shape \(2,\)"),
        ([1, -1], {"frequency_weights": [1, 0]}, "row 1 is 0"),
        ([1, -1], {"frequency_weights": [1.5, 1]}, "row 0 is 1.5"),
    ],
)
def test_bad_input_names_its_cause(moments, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gc.solve(moments, **options)


def test_constrained_weights_need_the_constrained_pair():
    assert gc.solve(U, "ET", normalize=True).constrained_weights.sum() == pytest.approx(len(U))
    with pytest.raises(ValueError, match="normalize=True"):
        _ = gc.solve(U, "ET").constrained_weights


def test_a_program_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr(solvers.psutil, "virtual_memory", lambda: SimpleNamespace(available=2**28))
    large = noise(0, 200_000, 3)
    with pytest.raises(ValueError, match="the limit here is"):
        gc.solve(large, method="primal")
    assert gc.solve(large).status == "optimal"


def test_threads_get_the_answers_of_one_thread():
    def job(seed):
        own = gc.Divergence("own", F=lambda w: cp.kl_div(w, 1))
        moments = noise(seed, 60, 2) if seed % 4 else np.abs(noise(seed, 60, 2))
        found = [gc.solve(moments, d, method=METHODS[seed % 3]) for d in (gc.HELLINGER, own)]
        return [(solution.status, solution.value) for solution in found]

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(job, range(24)))
    assert together == [job(seed) for seed in range(24)]
