"""Infeasible regions and feasible sets in linear IV."""

import copy
import itertools
import math
from collections import Counter
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

import gelcvx as gc
from gelcvx.checker import verify_file
from gelcvx.checker.document import accepts
from gelcvx.proofs.feasible_set import Interval, feasible_set
from gelcvx.proofs.regions import check_region
from tests.oracles import hull_position

INF = math.inf


def small(seed, k, n=7):
    rng = np.random.default_rng(seed)
    return (
        rng.integers(-4, 5, n),
        rng.integers(-1, 3, (n, k)),
        rng.integers(-1, 3, (n, k + seed % 2)),
    )


def feasible(y, D, W, theta):
    """By HiGHS, from the exact signs of the residuals."""
    residuals = y.astype(object) - D.astype(object) @ np.array(list(map(Fraction, theta)))
    signs = np.array([(r > 0) - (r < 0) for r in residuals])
    return hull_position(signs[:, None] * W)[0] == "interior"


def probes(y, D):
    """A point of every cell of the line."""
    cuts = sorted({Fraction(int(a), int(b)) for a, b in zip(y, D[:, 0], strict=True) if b} | {0})
    return [
        cuts[0] - 1,
        *cuts,
        *(Fraction(a + b, 2) for a, b in itertools.pairwise(cuts)),
        cuts[-1] + 1,
    ]


def test_the_mean_lies_strictly_between_the_extremes():
    found = feasible_set([0.1, 5, 2], [1, 1, 1], [1, 1, 1])
    assert found.intervals == (Interval(Fraction(0.1), 5, False, False),)
    assert "(0.1, 5)" in str(found) and 0.1 not in found and np.float64(0.2) in found


def test_points_and_unbounded_pieces():
    point = feasible_set([1, 2], [3, 6], [1, 1])
    assert point.intervals == (Interval(Fraction(1, 3), Fraction(1, 3), True, True),)
    assert 1 / 3 not in point and "{0.3333333333}" in str(point)
    assert "(-inf, 1) ∪ (2, inf)" in str(feasible_set([1, 2], [1, 1], [1, -1]))
    assert "empty" in str(feasible_set([1, 2], [0, 0], [1, 1]))
    assert feasible_set([1, 2], [1, 1], [0, 0]).intervals == (Interval(-INF, INF, False, False),)


@pytest.mark.parametrize("seed", range(24))
def test_the_feasible_set_agrees_with_highs_in_every_cell(seed):
    y, D, W = small(seed, 1)
    if seed >= 16:  # enough cells that whole ranges are decided at once
        rng = np.random.default_rng(seed)
        y, D = rng.integers(-40, 40, 30), rng.integers(1, 4, (30, 1))
        W = np.eye(3)[rng.integers(3, size=30)] if seed % 2 else rng.integers(0, 4, (30, 3))
    found = feasible_set(y, D, W)
    for theta in probes(y, D):
        assert (theta in found) == feasible(y, D, W, [theta])


def test_thousands_of_rows():
    """With group dummies, θ must lie inside the range of every group."""
    rng = np.random.default_rng(0)
    y, group = rng.normal(size=3000), rng.integers(3, size=3000)
    found = feasible_set(y, np.ones(3000), np.column_stack([np.eye(3)[group], np.full(3000, 0.1)]))
    by_group = pd.Series(y).groupby(group)
    assert found.intervals == (Interval(by_group.min().max(), by_group.max().min(), False, False),)
    assert len(found.dropped) == 1


@pytest.mark.parametrize("k", [1, 2, 3])
def test_boxes_agree_with_highs(k):
    rng, seen = np.random.default_rng(k), Counter()
    for seed in range(25):
        y, D, W = small(seed, k)
        lower = rng.integers(-4, 4, k).astype(float)
        upper = lower + rng.choice([0, 1, 3], k)
        region = check_region(y, D, W, lower, upper, budget=1)
        seen[region.status] += 1
        assert region.verify(y, D, W) == (region.status != "undecided")
        if region.status == "feasible":
            assert (lower <= region.theta).all() and (region.theta <= upper).all()
            assert feasible(y, D, W, region.theta)
            assert region.certificate.position == "interior"
            assert region.certificate.verify(W * (y - D @ region.theta)[:, None])
        elif region.status == "infeasible":
            corners = itertools.product(*zip(lower, upper, strict=True))
            points = {*corners, *map(tuple, rng.uniform(lower, upper, (8, k)))}
            assert not any(feasible(y, D, W, theta) for theta in points)
    assert seen["feasible"] >= 3 and seen["infeasible"] >= 3


def test_the_ends_of_a_box_are_exact():
    data = [0.1, 5, 2], [1, 1, 1], [1, 1, 1]
    assert (
        check_region(*data, 5, INF).status == check_region(*data, -INF, 0.1).status == "infeasible"
    )
    assert check_region(*data, math.nextafter(5, 0), 6).status == "feasible"
    assert check_region([2, 2], [1, 1], [1, 1], 2, 3).theta == [2]  # every residual is 0 there


def test_a_whole_line_that_needs_many_multipliers(tmp_path):
    z = pd.Series(np.arange(1.0, 9), name="z")
    y, D, W = z.rename("y"), np.ones(8), pd.DataFrame({"one": 1.0, "z": z})
    region = check_region(y, D, W, -INF, INF, names=["mean"])
    assert region.status == "infeasible" and region.cleared > 3 and "mean" in str(region)
    assert region.verify(y, D, W) and not region.verify(np.array(y)[[0, 5, 2, 3, 4, 1, 6, 7]], D, W)
    region.save(tmp_path / "region.json")
    assert verify_file(tmp_path / "region.json", W.assign(y=y, mean=D))


def test_a_spent_budget_reports_what_is_left(tmp_path):
    z = np.arange(1.0, 9)
    data = z, np.ones(8), np.column_stack([np.ones(8), z])
    region = check_region(*data, 0, 16, budget=0)
    assert region.status == "undecided" and not region.verify(*data)
    assert [(a[0], b[0]) for a, b in region.remaining] == [(0, 8), (8, 16)]
    with pytest.raises(ValueError, match="undecided"):
        region.save(tmp_path / "region.json")


def test_a_feasible_point_that_is_no_float_is_never_cleared():
    region = check_region([1, 2], [3, 6], [1, 1], 0, 1)
    ((lower, upper),) = region.remaining
    assert lower[0] < Fraction(1, 3) < upper[0] == math.nextafter(lower[0], 1)


def test_a_rounded_copy_of_an_instrument_is_left_out():
    rng = np.random.default_rng(0)
    y, W = rng.normal(size=30), np.column_stack([np.ones(30), rng.normal(size=30)])
    W = np.column_stack([W, W @ [0.1, 0.3]])
    region = check_region(y, np.ones(30), W, -1, 1)
    assert region.status == "feasible" and len(region.dropped) == 1
    assert region.verify(y, np.ones(30), W)
    assert gc.solve(W * (y - region.theta)[:, None]).status == "optimal"


def test_altered_regions_pass_only_if_still_true():
    rng, seen = np.random.default_rng(0), Counter()
    for seed in range(30):
        y, D, W = small(seed, 1, n=5)
        good = [theta for theta in probes(y, D) if feasible(y, D, W, [theta])]
        cuts = sorted(probes(y, D))
        honest = check_region(y, D, W, *sorted(rng.integers(-6, 7, 2))).claim()
        for _ in range(20 * (honest["status"] != "undecided")):
            claim = copy.deepcopy(honest)
            low, high = sorted(cuts[j] for j in rng.integers(len(cuts), size=2))
            claim["box"] = [[str(low), str(high)]]  # a feasible cell meets it only at a probe
            true = not any(low <= theta <= high for theta in good)
            if claim["status"] == "feasible":
                theta = Fraction(claim["theta"][0]) + int(rng.integers(-1, 2))
                claim["theta"] = [str(theta)]
                true = low <= theta <= high and feasible(y, D, W, [theta])
            elif rng.random() < 0.5:
                leaf = {"multipliers": [str(x) for x in rng.integers(-1, 2, W.shape[1])]}
                cut = {"axis": 0, "cut": str(cuts[rng.integers(len(cuts))])}
                trees = [[], [leaf], [cut, *claim["tree"]], [cut, *claim["tree"], leaf]]
                claim["tree"] = trees[rng.integers(4)]
            seen[true, accepts("region", claim, np.column_stack([y, D, W]))] += 1
    assert seen[False, True] == 0
    assert seen[False, False] > 200 and seen[True, True] > 30


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lower": [2]}, "bounds of D0"),
        ({"upper": [math.nan]}, "bounds of D0"),
        ({"lower": [0, 0]}, "lower must have shape"),
        ({"W": [1, 1]}, "W has 2 rows"),
        ({"y": [1, INF, 3]}, "y has inf in row 1"),
        ({"names": ["a", "b"]}, "names"),
        ({"budget": -1}, "budget"),
    ],
)
def test_bad_input_is_named(change, message):
    arguments = {"y": [1, 2, 3], "D": [1, 1, 1], "W": [1, 1, 1], "lower": [0], "upper": [1]}
    with pytest.raises(ValueError, match=message):
        check_region(**arguments | change)


def test_the_feasible_set_needs_one_parameter():
    with pytest.raises(ValueError, match="one parameter"):
        feasible_set(*small(0, 2))
