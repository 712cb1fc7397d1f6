"""Exact verdicts on feasibility."""

import itertools
import math
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import gelcvx as gc
from gelcvx.inner.feasibility import active_set, witnesses
from gelcvx.inner.feasibility.wording import combination
from gelcvx.numerics.rationals import exact_products, to_fractions, to_matrix
from tests.oracles import hull_position
from tests.samples import HARD_CASES, noise

LOGIT = gc.bounded_logit(0.5, 2)
AT_LEAST_HALF = gc.Divergence("at least 1/2", F=lambda w: cp.kl_div(w - 0.5, 0.5) / 2)
AT_MOST_TWO = gc.Divergence("at most 2", F=lambda w: cp.kl_div(2 - w, 1))
DOMAINS = [gc.EL, gc.CUE, LOGIT, AT_LEAST_HALF, AT_MOST_TWO, gc.bounded_logit(0, 2)]


def position(U, *arguments, **options):
    certificate = gc.check_hull(U, *arguments, **options)
    assert certificate.verify(U)
    assert certificate.position in str(certificate)
    return certificate.position


def tilted_face(seed, m, offset):
    """Rows whose hull has a face through `offset` times a normal that is not an axis.

    All values are multiples of 2^-47 under 64, so the change of axes is exact.
    """
    rng = np.random.default_rng(seed)
    face = np.vstack([np.eye(m - 1), -np.ones(m - 1)])
    above = np.column_stack([rng.integers(1, 3, 8), rng.integers(-2, 3, (8, m - 1))])
    rows = np.vstack([np.column_stack([np.full(m, offset), face]), above])
    lower, upper = (np.eye(m) + np.tril(rng.choice([-1, 1], (m, m)), -1) for _ in range(2))
    return rows @ (lower @ upper.T)


@pytest.mark.parametrize("case", HARD_CASES, ids=lambda case: case["name"])
def test_hard_cases(case):
    divergence = gc.cressie_read(case["gamma"])
    assert position(case["U"], divergence, normalize=case["normalize"]) == case["position"]


@pytest.mark.parametrize("m", [2, 3, 5, 8])
@pytest.mark.parametrize("seed", range(3))
def test_a_hair_on_either_side_of_a_tilted_face(seed, m):
    hair = 2.0**-47  # 7e-15
    assert position(tilted_face(seed, m, -hair)) == "interior"
    assert position(tilted_face(seed, m, hair)) == "outside"
    certificate = gc.check_hull(U := tilted_face(seed, m, 0.0))
    assert certificate.position == "boundary" and certificate.verify(U)
    assert certificate.face == tuple(range(m))


def test_exact_arithmetic_overrules_the_solver():
    found = [gc.check_hull(tilted_face(0, 3, side * 2.0**-47)) for side in (-1, 1)]
    assert any(certificate.overruled and "overruled" in str(certificate) for certificate in found)


@pytest.mark.parametrize(
    ("first", "expected"), [(-1e-14, "interior"), (0, "boundary"), (1e-14, "outside")]
)
def test_one_dimension(first, expected):
    assert position([first, 1, 2]) == expected


def test_a_face_inside_a_face():
    U = np.array([[0, 0, 1], [0, 0, -2], [0, 1, 5], [0, 2, -1], [1, -9, 0], [1, 3, 3]])
    assert gc.check_hull(U @ np.array([[1, 2, 0], [1, 3, 1], [-1, 0, 5]])).face == (0, 1)


@pytest.mark.parametrize("divergence", DOMAINS, ids=lambda d: d.name)
def test_random_problems_agree_with_highs(divergence):
    rng = np.random.default_rng(0)
    for _ in range(30):
        n, m = rng.integers(1, 8), rng.integers(1, 4)
        U = rng.integers(-1, 3, (n, m))
        normalize, counts = bool(rng.integers(2)), rng.integers(1, rng.choice([2, 4]), n)
        certificate = gc.check_hull(U, divergence, normalize=normalize, frequency_weights=counts)
        expected = hull_position(U, *divergence.weight_domain, counts, normalize)
        assert (certificate.position, list(certificate.face)) == expected
        assert certificate.verify(U) and certificate.explain()


@pytest.mark.parametrize(
    ("divergence", "normalize", "edge"),
    [(LOGIT, False, 4.0), (LOGIT, True, 3.0), (AT_LEAST_HALF, True, 3.0), (AT_MOST_TWO, True, 0.0)],
)
def test_other_weight_domains_at_their_edge(divergence, normalize, edge):
    """With U = (−1, x), the constraint is ω_0 = x·ω_1."""
    inward = 1e-14 if edge == 0 else -1e-14
    found = [
        position([-1, edge + step], divergence, normalize=normalize)
        for step in (inward, 0, -inward)
    ]
    assert found == ["interior", "boundary", "outside"]


def test_signed_weights_have_no_boundary():
    assert position([1, 2, 3], gc.CUE) == position([1, 2, 3], gc.CUE, normalize=True) == "interior"
    assert position([[1, 2], [3, 0], [5, -2]], gc.CUE, normalize=True) == "outside"
    assert position([1, 1 + 1e-14], gc.CUE, normalize=True) == "interior"


def test_frequency_weights_are_repeated_rows():
    for count, expected in [(1, "outside"), (2, "boundary"), (3, "interior")]:
        assert position([-1, 8], LOGIT, frequency_weights=[count, 1]) == expected
        assert position([-1] * count + [8], LOGIT) == expected
    omega = gc.check_hull([-1, 8], frequency_weights=[3, 5]).raw_weights
    assert 3 * omega[0] == 5 * 8 * omega[1] > 0


def test_redundant_zero_and_constant_columns():
    frame = pd.DataFrame(noise(0, 30, 2), columns=["a", "b"])
    certificate = gc.check_hull(wide := frame.assign(c=0.1 * frame.a - frame.b / 3, zero=0.0))
    assert certificate.position == "interior" and certificate.verify(wide)
    assert len(certificate.dropped) == 2 and "zero" in certificate.dropped
    assert position(frame.assign(one=0.1)) == "outside"
    assert (
        position(np.zeros((3, 2)))
        == position(np.zeros((3, 2)), LOGIT, normalize=True)
        == "interior"
    )


def test_no_more_rows_than_columns():
    U = np.round(noise(1, 4, 9) * 64)
    assert position(U) == position(U[:1]) == position(U[:, :4]) == "outside"
    assert position(np.vstack([U, -U.sum(axis=0)])) == "interior"
    assert position(np.vstack([U, -U[0] - U[1]])) == "boundary"


def test_centred_rows_need_no_active_set_steps(monkeypatch):
    monkeypatch.setattr(active_set, "nearest", None)  # on a wide U those steps take minutes
    U = noise(0, 30, 60)
    assert position(U - U.mean(axis=0)) == "interior"


@pytest.mark.parametrize(
    ("offset", "expected"), [(-0.25, "interior"), (0, "boundary"), (0.25, "outside")]
)
def test_values_near_the_ends_of_the_float_range(offset, expected):
    U, rng = tilted_face(0, 3, offset), np.random.default_rng(0)
    for shape in [(), (3,), (len(U), 1)] * 3:
        assert position(U * 2.0 ** rng.choice([-498, 498], shape)) == expected


def test_the_verdict_survives_a_float_search_that_gives_up(monkeypatch):
    def give_up(*arguments, **options):
        raise RuntimeError("Maximum number of iterations reached.")

    monkeypatch.setattr(witnesses, "nnls", give_up)
    monkeypatch.setattr(active_set, "run_solver", lambda *arguments: "solver_error")
    found = [position(tilted_face(0, 3, offset)) for offset in (-0.25, 0, 0.25)]
    assert found == ["interior", "boundary", "outside"]
    assert position([-1, 4], LOGIT) == "boundary"


def test_long_multipliers_can_be_printed():
    assert position((noise(0, 40, 12) + 2) * 1e-100, LOGIT) == "outside"


def test_other_data_do_not_verify():
    certificate = gc.check_hull([-1, 2, 3])
    assert not certificate.verify([1, 2, 3]) and not certificate.verify([-1, 2])


def test_floats_become_rationals_exactly():
    for values in (noise(0, 9, 1)[:, 0], np.array([0, 5e-324, -1e308, 0.1]), np.array([1e30, 3.0])):
        assert to_fractions(to_matrix(values).entries()) == tuple(map(Fraction, values))


@pytest.mark.parametrize("spread", [0, 30, 900])
def test_products_are_exact(spread):
    rng = np.random.default_rng(spread)
    A = rng.uniform(0.99, 1, (2047, 3)) * 2.0 ** rng.integers(-spread, spread + 1, (2047, 3))
    B = A[::-1, :2] * rng.integers(-1, 2, (2047, 2))
    for right in (A, B):
        assert exact_products(A, right) == to_matrix(A).transpose() * to_matrix(right)


def test_explanation_names_the_moments_that_conflict():
    frame = pd.DataFrame(noise(3, 200, 6), columns=list("abcdef"))
    frame["e"] = 2 * frame.b + np.abs(frame.e) + 0.1
    certificate = gc.check_hull(frame)
    assert certificate.conflict.names == ("b", "e") and certificate.conflict.verify(
        frame[["b", "e"]]
    )
    text = certificate.explain()
    assert "The moments b, e conflict" in text
    shown = float(text.split("b - ")[1].split("·e is negative in every row")[0])
    assert (frame.b - shown * frame.e < 0).all()


def test_explanations_in_each_position():
    assert combination([Fraction(-(10**7) - 1, 10**7), 0, Fraction(40)], "abc") == "-a + 40·c"
    assert "do not conflict" in gc.check_hull([-1, 1]).explain()
    text = gc.check_hull(pd.DataFrame({"x": [1, -1, 1], "<b>": [0, 0, 2]})).explain()
    assert "<b> is 0 in 2 of the rows and positive in the other 1" in text
    assert "<b>" not in text._repr_html_()
    assert "[0.5, 2], the weighted sum of U0 cannot be 0" in gc.check_hull([-1, 8], LOGIT).explain()


@pytest.mark.parametrize("divergence", [gc.EL, LOGIT], ids=["hull", "bounded"])
def test_the_conflict_is_minimal(divergence):
    sizes = set()
    for seed in range(12):
        U = np.random.default_rng(seed).integers(-3, 4, (7, 6))
        certificate = gc.check_hull(U, divergence)
        if certificate.conflict is None:
            continue
        columns = [int(name[1:]) for name in certificate.conflict.names]
        sizes.add(len(columns))
        assert hull_position(U[:, columns], *divergence.weight_domain)[0] == certificate.position
        for fewer in filter(None, itertools.combinations(columns, len(columns) - 1)):
            assert hull_position(U[:, fewer], *divergence.weight_domain)[0] != certificate.position
    assert len(sizes) > 1


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="row 1, column 0"):
        gc.check_hull([1, math.nan])
    with pytest.raises(ValueError, match="solver"):
        gc.check_hull([1, -1], solver="none")
