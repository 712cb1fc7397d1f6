"""The verdict on many rows, of which exact arithmetic sees a few."""

from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

import gelcvx as gc
from gelcvx.checker import load_certificate
from tests.samples import hull_case


def by_one_program(X, d, low, high, lower, upper, normalize):
    """The position, from how far above 0 all the weights can be at once."""
    n, A = len(X), X.T * d
    rows = sparse.vstack([np.c_[A, 0 * low], np.c_[-A, 0 * low], np.c_[-np.eye(n), np.ones(n)]])
    total = {"A_eq": [np.r_[d, 0]], "b_eq": [d.sum()]} if normalize else {}
    ranges = [*zip(lower, upper, strict=True), (0, 1)]
    found = linprog(np.r_[0 * d, -1], rows, np.r_[high, -low, 0 * d], bounds=ranges, **total)
    assert found.status in (0, 2)
    if not (found.status or low[0] > 0 or high[0] > 0):
        return "outside"  # the first total is the sum of the weights, and only ω = 0 is left
    return "outside" if found.status else "interior" if found.fun < -1e-7 else "boundary"


def whole_number_problem(seed):
    """The totals of weights that are often at the ends of their ranges, or a step beyond those."""
    rng = np.random.default_rng(seed)
    n, m = int(rng.integers(120, 300)), int(rng.integers(2, 5))
    X = np.c_[np.ones(n), rng.integers(-3, 4, (n, m - 1)) * (rng.random((n, m - 1)) < 0.6)]
    d = rng.integers(1, 4, n) / rng.choice([1, 4])
    lower = rng.choice([0.0, 0.5], n) * rng.integers(2)
    upper = rng.choice([2.0, 3.0], n) if rng.integers(3) else np.full(n, np.inf)
    lam = rng.integers(-1, 2, m)
    if np.isinf(upper[0]):
        X[:, 1], lam = np.abs(X[:, 1]), -np.eye(m)[1]
    omega = np.where(X @ lam > 0, upper, np.where(X @ lam < 0, lower, 1.0))
    totals = (d * omega) @ X + rng.choice([-1, 0, 0, 1]) * lam
    room = rng.choice([0, 0, 2], m) * (lam == 0)
    return X, d, totals - room, totals + room, lower, upper


@pytest.mark.parametrize("seed", range(60))
def test_bounds_base_weights_and_boxes_get_the_verdict_of_one_plain_program(seed):
    X, d, low, high, lower, upper = whole_number_problem(seed)
    stored = sparse.csr_array(X) if seed % 2 else X
    problem = gc.Problem(
        stored, base_weights=d, target=gc.Between(low, high), bounds=(lower, upper)
    )
    certificate = problem.check_hull()
    assert certificate.position == by_one_program(X, d, low, high, lower, upper, normalize=False)
    assert certificate.verify(X) and certificate.verify(stored)
    if certificate.position == "outside":
        return
    omega = np.array(certificate.raw_weights, dtype=object)
    totals = (omega * [Fraction(x) for x in d]) @ X.astype(int).astype(object)
    assert (
        all(low <= totals) and all(totals <= high) and all(lower <= omega) and all(omega <= upper)
    )
    everyone = range(len(X))
    assert tuple(np.flatnonzero(omega > 0)) == (certificate.face or tuple(everyone))


def test_those_problems_are_in_every_position():
    positions = {by_one_program(*whole_number_problem(seed), normalize=False) for seed in range(12)}
    assert positions == {"interior", "boundary", "outside"}


@pytest.mark.parametrize("position", ["interior", "outside", "boundary", "boundary (slanted)"])
def test_the_certificate_of_many_rows_lists_few_and_gives_all_on_request(position, tmp_path):
    U = hull_case(3, 3000, 6, position)
    certificate = gc.check_hull(U)
    assert certificate.position == position.split()[0] and not certificate.overruled
    certificate.save(path := tmp_path / "hull.json")
    assert path.stat().st_size < 10_000 and load_certificate(path).verify(U).valid
    if position != "outside":
        omega = np.array(certificate.raw_weights, dtype=object)
        assert not (omega @ np.vectorize(Fraction)(U)).any() and all(omega >= 0)
        assert np.count_nonzero(omega) == len(certificate.face or U)


@pytest.mark.parametrize(
    ("shift", "position"), [(-1e-14, "outside"), (0, "boundary"), (1e-14, "interior")]
)
@pytest.mark.parametrize("slanted", [False, True])
def test_one_row_in_thousands_decides_by_1e_14(shift, position, slanted):
    rng = np.random.default_rng(5)
    U = np.c_[-rng.integers(1, 9, 5000), rng.integers(-8, 9, (5000, 2))].astype(float)
    U[[700, 1800, 2900, 4000]] = [[0, 1, 0], [0, -1, 1], [0, 0, -1], [0, 0, 0]]
    U[[700, 1800, 2900, 4000], 0] = [shift, shift, shift, shift] if shift < 0 else [0, shift, 0, 0]
    if slanted:  # exact for the whole numbers, and the other rows keep their side of the plane
        U[:, 0] += U[:, 1]
    assert gc.check_hull(U).position == position


@pytest.mark.parametrize(
    ("radius", "position"), [(4.99, "outside"), (5, "boundary"), (5.01, "interior")]
)
def test_a_ball_that_touches_what_many_rows_can_reach(radius, position):
    X = np.random.default_rng(0).integers(0, 5, (400, 2)).astype(float)
    certificate = gc.Problem(X, target=gc.Ball([-3, -4], radius)).check_hull()
    # Only ω = 0 reaches the corner, apart from the rows of zeros.
    assert certificate.position == position and certificate.verify(X)


@pytest.mark.parametrize("U", [[[-1], [2], [5]], [[-1, 0], [2, 0], [5, 1]]])
def test_the_full_weights_of_the_constrained_pair_sum_to_n(U):
    omega = gc.check_hull(U, normalize=True, frequency_weights=[1, 2, 4]).raw_weights
    assert omega[0] + 2 * omega[1] + 4 * omega[2] == 7
    assert -omega[0] + 4 * omega[1] + 20 * omega[2] == 0


def test_and_so_do_those_from_a_working_set():
    U = np.random.default_rng(0).normal(size=(3000, 2))
    found = gc.check_hull(U, normalize=True)
    assert found.verify(U) and sum(found.raw_weights) == 3000 and min(found.raw_weights) > 0
