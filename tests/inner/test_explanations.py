"""An infeasible problem is explained in the names of its columns."""

import numpy as np
import pandas as pd
import pytest

import gelcvx as gc

PEOPLE = pd.DataFrame(
    {
        "sex": pd.Categorical(list("FMFMFMFMFM")),
        "region": pd.Categorical(["East"] * 6 + ["North"] * 4, ["East", "North", "West"]),
        "age": [20.0, 25, 30, 35, 40, 45, 50, 52, 54, 56],
    }
)


def explained(columns, target, **options):
    return str(gc.Problem(PEOPLE[columns], target=target, **options).check_hull().explain())


def test_an_empty_category():
    assert "The total must be 2, but no row has region = West." in explained(["region"], [4, 4, 2])


def test_a_category_whose_target_is_zero():
    text = explained(["region"], [10, 0, 0])
    assert "The target of region = North is 0, so 4 of the rows can have no weight." in text


def test_margins_that_disagree():
    text = explained(["sex", "region"], [51, 50, 60, 40, 0])
    assert "the margins of sex total 101 and those of region 100" in text
    text = explained(["sex"], [6, 5], normalize=True)
    assert "the weights must sum to 10 and the margins of sex total 11" in text


def test_margins_that_barely_disagree_are_told_apart():
    text = explained(["sex", "region"], [50.00001, 50, 60, 40, 0])
    assert "total 100.00001 and those of region 100." in text


@pytest.mark.parametrize(
    ("total", "options", "sentence"),
    [
        (610, {}, "As a mean, it can reach at most 55, and the target is 61."),
        (100, {}, "age cannot go below 225, and the target is 100."),
        # Within each sex, the oldest has 2, the next 1.5 and the others 0.5.
        (610, {"bounds": (0.5, 2)}, "age can reach at most 470.5, and the target is 610."),
    ],
)
def test_how_far_a_total_can_go(total, options, sentence):
    assert sentence in explained(["sex", "age"], [5, 5, total], **options)


def test_a_centred_dummy_that_no_row_has():
    U = pd.DataFrame({"age": PEOPLE["age"] - 40, "west": np.zeros(10) - 0.1})
    text = str(gc.check_hull(U).explain())
    assert "west is -0.1 in every row" in text and "no row has west" in text


@pytest.mark.parametrize(("target", "reach"), [(1e12, "at most 9,"), (-1e12, "below 3,")])
def test_the_reach_toward_a_distant_target(target, reach):
    assert reach in gc.check_hull([1, 2, 3], "ET", target=target, normalize=True).explain()


def test_a_column_of_ones_is_named():
    U = pd.DataFrame({"age": [20, 30, 40], "female": 1})
    text = gc.check_hull(U, "ET", target=[90, 1.5], normalize=True).explain()
    assert "must sum to 3, and female is 1 in every row, but its target is 1.5" in text


def test_a_conflict_whose_own_targets_are_all_zero():
    box = gc.Between([0, -3], [0, 0])
    found = gc.check_hull([[1, 1], [2, 0], [3, 0]], "ET", target=box, normalize=True)
    assert found.conflict.names == ("U0",) and "U0 is positive in every row" in found.explain()


def test_weights_of_zero_are_not_said_to_miss_a_target_that_they_meet():
    assert "not all 0" in gc.check_hull([1, 2, 3], "ET", target=gc.Between(high=0)).explain()
