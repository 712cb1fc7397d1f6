"""Problems on, near and beyond the boundary, and degenerate or badly scaled ones."""

import mpmath as mp
import numpy as np
import pytest

import gelcvx as gc
from tests.samples import MEMBERS, noise

METHODS = ["newton", "primal", "dual"]
COST_OF_ZERO = {"EL": np.inf, "ET": 1, "Hellinger": 2}
B = noise(1, 30, 2)


def slanted(seed, depth, squash=1.0):
    """Rows whose hull has a slanted face, `depth` beyond the origin. No entry is rounded.

    Returns them with the face's rows in the face's own coordinates.
    """
    rng = np.random.default_rng(seed)
    m, k = 2 + seed % 2, 4
    face = rng.integers(-3, 4, (k - 1, m - 1))
    face = np.vstack([face, -face.sum(axis=0), np.eye(m - 1), -2 * np.eye(m - 1)])
    rest, height = rng.integers(-3, 4, (k, m - 1)), rng.integers(1, 4, k)
    if seed % 4 < 2:  # with this symmetry, whitening turns the face to lie along an axis
        rest, height = np.vstack([rest, -rest]), np.tile(height, 2)
    upright = np.block([[face, np.full((len(face), 1), -depth)], [rest, height[:, None]]])
    shear = np.triu(rng.integers(1, 3, (m, m))).astype(float)
    shear[-1, -1] = squash
    return upright @ shear, face


def exact_value(U, gamma):
    """Q by damped Newton steps in 60 digits."""
    with mp.workdps(60):
        A, c = mp.matrix(U.tolist()), mp.mpf(gamma)

        def G(v):
            if c == 0:
                return mp.expm1(v)
            if 1 + c * v <= 0:
                return mp.inf
            return -mp.log(1 - v) if c == -1 else ((1 + c * v) ** (1 + 1 / c) - 1) / (c + 1)

        lam, value = mp.zeros(A.cols, 1), 0
        for _ in range(500):
            g = mp.matrix([(1 + c * v) ** (1 / c) if c else mp.exp(v) for v in A * lam])
            step = mp.lu_solve(A.T * mp.diag([w ** (1 - c) for w in g]) * A, A.T * g)
            if (g.T * A * step)[0] < 1e-30:
                return float(value)
            while (new := -sum(map(G, A * (lam - step)))) < value:
                step /= 2
            lam, value = lam - step, new
    raise AssertionError("the reference did not converge")


@pytest.mark.parametrize("gamma", [-2, -1, -0.5, 0])
@pytest.mark.parametrize("seed", range(4))
def test_newton_is_right_just_inside_a_slanted_face(seed, gamma):
    U, _ = slanted(seed, 2.0**-47)  # 7e-15
    solution = gc.solve(U, gc.cressie_read(gamma))
    assert solution.status == "optimal"
    assert solution.value == pytest.approx(exact_value(U, gamma), rel=1e-9)


@pytest.mark.parametrize("member", COST_OF_ZERO)
@pytest.mark.parametrize("squash", [1.0, 2.0**-10, 2.0**-18, 2.0**-30])
def test_newton_is_never_optimal_on_the_boundary(member, squash):
    for seed in range(16):
        U, face = slanted(seed, 0.0, squash)
        solution = gc.solve(U, member)
        expected = (len(U) - len(face)) * COST_OF_ZERO[member] + gc.solve(face, member).value
        assert (solution.status, solution.value) == ("on_boundary", pytest.approx(expected))
        assert gc.solve(U, member, normalize=True).status == "on_boundary"


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("member", COST_OF_ZERO)
def test_no_method_is_optimal_on_or_just_outside_a_slanted_face(member, method):
    for seed in range(4):
        assert gc.solve(slanted(seed, 0.0)[0], member, method=method).status == "on_boundary"
        U, _ = slanted(seed, -(2.0**-47))
        solution = gc.solve(U, member, method=method)
        assert (solution.status, solution.value) == ("outside_hull", len(U) * COST_OF_ZERO[member])


@pytest.mark.parametrize("method", ["primal", "dual"])
@pytest.mark.parametrize("gamma", [-1, -0.5, 0])
def test_a_program_is_right_near_a_face_and_says_when_it_is_too_near(gamma, method):
    for seed in range(2):
        U, member = slanted(seed, 2.0**-18)[0], gc.cressie_read(gamma)
        solution = gc.solve(U, member, method=method)
        assert solution.status == "optimal"
        assert solution.value == pytest.approx(exact_value(U, gamma), rel=1e-6)
        assert gc.solve(slanted(seed, 2.0**-47)[0], member, method=method).status == "inaccurate"


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "U",
    [[[1.0, 2.0]], noise(0, 3, 5), noise(0, 3, 3), np.c_[B, np.ones(30)], np.c_[B, 3 - B[:, 0]]],
    ids=["one row", "n < m", "n = m", "constant", "constant by combination"],
)
def test_moments_that_span_the_constant_are_outside(U, method):
    for member, cost in {**COST_OF_ZERO, "CUE": 0.5}.items():
        solution = gc.solve(U, member, method=method)
        assert solution.status == ("optimal" if member == "CUE" else "outside_hull")
        assert solution.value == pytest.approx(len(U) * cost)
        assert np.isnan(solution.probabilities).all() or method != "newton"


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("member", MEMBERS)
@pytest.mark.parametrize("U", [[[1.0, 2.0]], np.c_[B, np.ones(30)], [[1, 2], [2, 1], [5, -2]]])
def test_the_constrained_pair_is_then_infeasible_even_for_signed_weights(U, member, method):
    solution = gc.solve(U, member, method=method, normalize=True)
    assert (solution.status, solution.value) == ("outside_hull", np.inf)


SAME_AS_B = {
    "zero column": np.c_[B, np.zeros(30)],
    "repeated columns": np.c_[B, B],
    "zero rows": np.r_[B, np.zeros((3, 2))],
    "1e150": B * 1e150,
    "1e-150": B * 1e-150,
    "both": B * [1e150, 1e-150],
    "1e300": B * 1e300,
    "1e-300": B * 1e-300,
    "tiny row": np.r_[B, [[1e-150, 1e-150]]],
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", SAME_AS_B)
def test_changes_that_leave_the_value_alone(kind, method):
    for member in MEMBERS:
        solution = gc.solve(SAME_AS_B[kind], member, method=method)
        assert solution.status == "optimal"
        assert solution.value == pytest.approx(gc.solve(B, member).value, rel=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_rows_of_zeros_alone(method):
    solution = gc.solve(np.zeros((4, 2)), method=method)
    assert (solution.status, solution.value, solution.dropped) == ("optimal", 0, ("U0", "U1"))
    assert solution.raw_weights.tolist() == [1] * 4


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("member", COST_OF_ZERO)
def test_a_dummy_with_a_single_one_pins_its_row(member, method):
    solution = gc.solve(np.c_[B, np.eye(30)[0]], member, method=method)
    expected = COST_OF_ZERO[member] + gc.solve(B[1:], member).value
    assert (solution.status, solution.value) == ("on_boundary", pytest.approx(expected))
    assert solution.certificate.face == tuple(range(1, 30))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("size", [1e12, 1e30, 1e150])
@pytest.mark.parametrize(("member", "cost"), [("ET", 1), ("CUE", 0.5)])
def test_one_huge_row_does_not_hide_the_others(member, cost, size, method):
    # A weight of almost 0 on that row meets the constraint along (1, 1); the other one remains.
    solution = gc.solve(np.r_[B, [[size, size]]], member, method=method)
    expected = cost + gc.solve(B[:, 0] - B[:, 1], member).value
    assert (solution.status, solution.value) == ("optimal", pytest.approx(expected))


@pytest.mark.parametrize("method", METHODS)
def test_zero_weights_that_leave_the_hessian_singular(method):
    # Both rows with a second moment get weight 0. The rest have ω = 1 + λx, with λ = −2/3.
    U = [[1, 0]] * 5 + [[-1, 0], [8, 1], [9, -3]]
    solution = gc.solve(U, gc.nonnegative_quadratic(), method=method)
    assert (solution.status, solution.value) == ("optimal", pytest.approx(4 / 3 + 1))
    assert solution.raw_weights == pytest.approx([1 / 3] * 5 + [5 / 3, 0, 0], abs=1e-4)


@pytest.mark.parametrize(
    ("gamma", "near"), [(1e-300, 0), (1e-12, 0), (-1e-9, 0), (-1 + 1e-12, -1), (-1 - 1e-9, -1)]
)
def test_gamma_next_to_a_logarithmic_member(gamma, near):
    solution = gc.solve(B, gc.cressie_read(gamma))
    assert (solution.status, solution.value) == ("optimal", pytest.approx(exact_value(B, near)))


@pytest.mark.parametrize("method", ["primal", "dual"])
@pytest.mark.parametrize("near", [0, -1])
def test_the_programs_next_to_a_logarithmic_member(near, method):
    for gamma in (near - 1e-3, near + 1e-3):
        solution = gc.solve(B, gc.cressie_read(gamma), method=method)
        assert solution.status == "optimal"
        assert solution.value == pytest.approx(exact_value(B, gamma), rel=1e-6)
    # Power cones lose the digits here, and the answer must say so.
    assert gc.solve(B, gc.cressie_read(near + 1e-12), method=method).status == "inaccurate"


@pytest.mark.parametrize("gamma", [-1000, -50, -10, 10, 50, 1000])
def test_extreme_gamma(gamma):
    newton, primal, dual = (gc.solve(B, gc.cressie_read(gamma), method=m) for m in METHODS)
    assert primal.status == dual.status == "optimal"
    assert primal.value == pytest.approx(dual.value, rel=1e-6)
    assert newton.value <= dual.value * (1 + 1e-6)  # any λ gives a lower bound
    if abs(gamma) <= 10 or newton.status != "inaccurate":
        assert (newton.status, newton.value) == ("optimal", pytest.approx(dual.value))


@pytest.mark.parametrize("method", METHODS)
def test_bounded_weights_have_their_own_boundary(method):
    member = gc.bounded_logit(0.5, 2)
    inside, edge, beyond = (gc.solve([-1, x], member, method=method) for x in (3, 4, 5))
    assert inside.status == "optimal"
    assert (edge.status, edge.raw_weights.tolist()) == ("on_boundary", [2, 0.5])
    assert edge.value == pytest.approx((1.5 * np.log(1.5) + 1.5 * np.log(3)) / 3)
    assert (beyond.status, beyond.value) == ("outside_hull", np.inf)


@pytest.mark.parametrize(
    ("member", "U", "status"),
    [
        (gc.bounded_logit(0.5, 2), [[-1, 0], [4, 0], [0, 1], [0, -1.5]], "on_boundary"),
        (gc.bounded_logit(0.5, 2), [[-1, 0], [4 + 1e-15, 0], [0, 1], [0, -1.5]], "outside_hull"),
        (gc.bounded_logit(0.5, 2), [[-1, 0], [1, 0], [1e-3, 1], [0, -1.5]], "optimal"),
        (gc.ET, [[1, 0], [4, 0], [0, 1], [0, -1.5]], "on_boundary"),
    ],
)
def test_a_warm_start_far_along_the_separating_ray(member, U, status):
    for distance in np.geomspace(1, 3000, 25):
        assert gc.solve(U, member, start=[-distance, 0]).status == status
