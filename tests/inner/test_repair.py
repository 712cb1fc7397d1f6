"""The nearest target and the tightest bounds."""

import numpy as np
import pandas as pd
import pytest

import gelcvx as gc
from gelcvx.checker import load_certificate
from gelcvx.inner.feasibility import reach
from gelcvx.inner.feasibility.threshold import threshold
from tests.repairs import KINDS, case, compare

X = np.arange(1.0, 11.0)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(8))
def test_a_repair_matches_a_plain_program_and_nothing_tighter_works(seed, kind):
    _, error, faults = compare(case(seed, kind), kind)
    assert error < 1e-7 and not faults


@pytest.mark.parametrize("kind", KINDS)
def test_so_does_one_from_a_working_set(kind, monkeypatch):
    monkeypatch.setattr(reach, "_ALL_AT_ONCE", 0)
    outcome, error, faults = compare(case(10, kind, rows=(900, 901)), kind)
    assert outcome == "repaired" and error < 1e-7 and not faults


@pytest.mark.parametrize(
    ("kind", "seed"), [("nearest", 56), ("nearest", 269), ("upper", 128), ("both", 182)]
)
def test_a_repair_with_almost_no_room_is_still_solved(kind, seed):
    assert not compare(case(seed, kind), kind)[2]


def test_only_the_totals_that_must_move_do():
    U = pd.DataFrame({"x": X, "rare": 0.0, "odd": X % 2})
    found = gc.Problem(U, target=[55, 3, 5], normalize=True).nearest_target()
    assert found.distance == pytest.approx(3, rel=1e-7)
    assert found.target.tolist() == pytest.approx([55, 0, 5], abs=1e-6)
    assert list(found.moved.index) == ["rare"] and "rare" in str(found)


def test_a_total_with_no_scale_is_met_as_it_is():
    problem = gc.Problem(pd.DataFrame({"n": 1.0, "x": X}), target=[10, 120])
    assert problem.nearest_target({"n": 0, "x": 4}).distance == pytest.approx(5, rel=1e-7)
    assert problem.nearest_target([1, 0]).target.tolist() == pytest.approx([12, 120], rel=1e-7)
    hopeless = gc.Problem(np.c_[X, -(X**2)], target=[5, 5]).nearest_target([1, 0])
    assert hopeless.distance == np.inf and hopeless.problem is None
    assert hopeless.certificate.position == "outside"


def test_a_ball_grows_to_the_nearest_corner():
    corners = np.array([[0.0, 0], [1, 0], [0, 1], [1, 1]])
    found = gc.Problem(corners, target=gc.Ball([7, 8], 1), normalize=True).nearest_target()
    assert found.distance == pytest.approx(4, rel=1e-7)
    assert found.target.tolist() == pytest.approx([4, 4], abs=1e-5)
    assert found.problem.check_hull().position == "interior"


def test_a_feasible_target_needs_no_repair():
    found = gc.Problem(X, target=60, normalize=True).nearest_target()
    assert (found.distance, found.target.tolist(), found.certificate) == (0, [60], None)


def test_the_bounds_of_a_mean_by_hand():
    problem = gc.Problem(X, "ET", target=80, normalize=True)
    # A cap of 2 fills the top five rows. A floor of 4/9 leaves 50/9 for the row with x = 10.
    assert tuple(problem.tightest_bounds("upper")) == pytest.approx((0, 2), rel=1e-7)
    assert tuple(problem.tightest_bounds("lower")) == pytest.approx((4 / 9, np.inf), rel=1e-7)


def test_the_proof_of_a_width_is_saved_and_verified(tmp_path):
    found = gc.Problem(X, target=60, normalize=True).tightest_bounds("both")
    found.certificate.save(path := tmp_path / "width.json")
    assert load_certificate(path).verify(X[:, None]).valid


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gc.Problem(X).nearest_target(), "normalize=True"),
        (lambda: gc.Problem(X - 5).tightest_bounds(), "rescaled"),
        (lambda: gc.Problem(X, target=5).tightest_bounds("cap"), "which must be"),
        (lambda: gc.Problem(X, target=5).nearest_target(-1), "negative"),
        (lambda: gc.Problem(X, target=gc.Ball([5], 1)).nearest_target(2), "scale applies"),
    ],
)
def test_a_question_with_no_answer_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("unit", [1e6, 1e9, 1e15])
def test_a_huge_column_does_not_blur_the_distance_that_a_small_one_sets(unit):
    U = pd.DataFrame({"exporter": [0, 1, 1, 0], "turnover": unit * np.arange(1, 5)})
    options = {"base_weights": 1e4, "normalize": True}
    found = gc.Problem(U, "ET", target=[40_002, 1e5 * unit], **options).nearest_target()
    assert found.distance == pytest.approx(2, rel=1e-7)  # exporter totals at most 40,000
    assert list(found.moved.index) == ["exporter"]
    assert gc.solve(U, "ET", target=found.target, **options).status == "optimal"


@pytest.mark.parametrize("outlier", [1e10, 1e17])
def test_nor_does_an_outlier(outlier):
    found = gc.Problem([1, 2, 3, outlier], "ET", target=2, normalize=True).nearest_target()
    assert found.distance == pytest.approx(2, rel=1e-7)  # the least total is 4


@pytest.mark.parametrize(("U", "target"), [([1, 2, 3, 1e10], 6), (1e9 + X[:4], 4e9 + 14)])
def test_a_width_is_right_or_refused(U, target):
    try:
        lower, upper = gc.Problem(U, "ET", target=target, normalize=True).tightest_bounds("both")
    except ValueError as error:
        assert "could only be placed" in str(error)
    else:
        assert upper - lower == pytest.approx(2, rel=1e-6)


def test_a_boundary_that_no_tolerance_leaves():
    U = pd.DataFrame({"x": [1, 2, 3.0], "g": [0, 0, 1]})
    el, et = (gc.Problem(U, name, target=[4.5, 0], normalize=True) for name in ("EL", "ET"))
    assert el.nearest_target([1, 0]).distance == np.inf
    assert el.tightest_bounds().problem is None
    found = et.nearest_target([1, 0])
    assert "keeps it there" in str(found) and found.target.tolist() == [4.5, 0]
    assert et.tightest_bounds().upper == pytest.approx(1.5)


def test_a_guess_beyond_the_limits_is_brought_within_them():
    problem = gc.Problem([1.0, 2, 3], "ET", target=7.5, bounds=(0, 1.5), normalize=True)

    def at(value):
        return gc.Problem(
            problem.X, "ET", target=7.5, bounds=(-value, 1.5), normalize=True
        ).statement

    found = threshold(at, (0, np.inf), 3e-14, None, 2e-14, (-1.5, 0.0))
    assert found.loose == pytest.approx(0, abs=1e-12)  # only (0, 1.5, 1.5) has that total


def test_the_narrowest_bounds_when_only_zero_is_constant():
    lower, upper = gc.Problem(X, "CUE", target=gc.Between(-1, 0)).tightest_bounds("both")
    assert upper - lower == pytest.approx(0, abs=1e-7)
    box = gc.Between([-1, 0], [0, 1])
    lower, upper = gc.Problem(np.c_[X, X**2], "CUE", target=box).tightest_bounds("both")
    assert (lower, upper) == pytest.approx((0, 0), abs=1e-7)
