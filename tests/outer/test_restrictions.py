"""Hypotheses as people type them."""

import math

import numpy as np
import pandas as pd
import polars as pl
import pytest

import gelcvx as gc
from gelcvx.outer.restrictions import linear_rows
from tests.samples import iv_sample

NAMES = ("a", "b", "ab", "e3", "C(g)[T.x-y]", "I(a ** 2)", "a:b", "a-b", "1990", "log wage")
MODEL = gc.IVModel(*iv_sample(0, controls=2))
FIT = MODEL.fit()


def row(value, *coefficients, **named):
    given = dict(zip(coefficients[::2], coefficients[1::2], strict=True)) | named
    return [*(given.get(name, 0) for name in NAMES), value]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("a = b = 0", [row(0, a=1), row(0, b=1)]),
        ("0.5 = a = b", [row(0.5, a=1), row(0.5, b=1)]),
        ("a = b = ab", [row(0, a=1, b=-1), row(0, b=1, ab=-1)]),
        ("a = -0.1", [row(-0.1, a=1)]),
        ("a = −1E+3", [row(-1000, a=1)]),
        ("e3 == 1e3*a + 5.", [row(5, e3=1, a=-1000)]),
        ("a / -2 * 3 = 10^-2", [row(0.01, a=-1.5)]),
        ("-(a - 2*b)/4 = .5; ab = 2**3", [row(0.5, a=-0.25, b=0.5), row(8, ab=1)]),
        ("a - b, ab", [row(0, a=1, b=-1), row(0, ab=1)]),
        ("a-b = 1", [row(1, a=1, b=-1)]),
        ("`a-b` = `1990` + 1990", [row(1990, "a-b", 1, "1990", -1)]),
        ("C(g)[T.x-y] + I(a ** 2) = a:b", [row(0, NAMES[4], 1, NAMES[5], 1, "a:b", -1)]),
        ("log wage = 1,\n a = 2", [row(1, "log wage", 1), row(2, a=1)]),
    ],
)
def test_equations(text, rows):
    assert linear_rows(text, NAMES) == pytest.approx(np.array(rows))


def test_random_equations_mean_what_python_computes():
    rng = np.random.default_rng(0)

    def side(depth):
        number = rng.choice(["2", "-3", "1e-2", "-2.5E1", ".5", "4."])
        if not depth:
            return rng.choice(["a", "b", "ab", "e3", number])
        forms = ["{0} + {1}", "{0} - {1}", "-({0})", "({0}) * {2}", "{2} * {0}", "{0} / {2}"]
        return rng.choice(forms).format(side(depth - 1), side(depth - 1), number)

    for _ in range(200):
        left, right, values = f"1e5*a + {side(3)}", side(2), rng.normal(size=4)
        (found,) = linear_rows(f"{left} = {right}", NAMES[:4])
        wanted = eval(f"{left} - ({right})", dict(zip(NAMES, values, strict=False)))
        assert found[:-1] @ values - found[-1] == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("restrictions", "message"),
    [
        ("a = 0,5", "each part needs its own ="),
        ("a, b = 1", "each part needs its own ="),
        ("a > 0", "inequality"),
        ("a <= b", "inequality"),
        ("a * b = 1", "not linear"),
        ("a^2 = 1", "not linear"),
        ("1990 = 0", "needs a parameter"),
        ("a = 1/0", "finite"),
        ("a = ", "cannot be read"),
        ("a = 0 # b = 0", "cannot be read"),
        ("2a = 1", "cannot be read"),
        ("abb = 0", "did you mean 'ab'"),
        ("I(a**2) = 0", r"did you mean 'I\(a \*\* 2\)'"),
        ({"a": True}, "one number"),
        (pd.Series([1, 2], ["a", "a"]), "more than once"),
        ((pd.DataFrame({"c": [1]}), [0]), "'c' is not a parameter"),
        ((np.eye(10), [0, 1]), "10 rows, but r has 2"),
        (([1, 2], [0]), "one column for each"),
    ],
)
def test_refusals_name_the_cause_in_plain_text(restrictions, message):
    with pytest.raises(ValueError, match=message) as caught:
        linear_rows(restrictions, NAMES)
    assert "\x1b" not in str(caught.value)


@pytest.mark.parametrize(
    "R",
    [
        pd.DataFrame({"b": [2], "a": [1]}),
        pl.DataFrame({"b": [2], "a": [1]}),
        pd.Series({"b": 2, "a": 1}),
        {"b": 2, "a": 1},
        [pd.Series({"b": 2, "a": 1})],
    ],
    ids=type,
)
def test_a_labelled_matrix_goes_by_name(R):
    assert linear_rows((R, [3]), NAMES).tolist() == [row(3, a=1, b=2)]


def test_a_labelled_right_side_goes_by_name():
    R = pd.DataFrame({"a": [1, 0], "b": [0, 1]}, ["first", "second"])
    r = pd.Series({"second": 2, "first": 1})
    assert linear_rows((R, r), NAMES).tolist() == [row(1, a=1), row(2, b=1)]
    assert linear_rows((R, r.to_frame()), NAMES).tolist() == [row(1, a=1), row(2, b=1)]
    for pair in ((R, r.rename({"first": "third"})), (R.reset_index(drop=True), r)):
        with pytest.raises(ValueError, match="different indexes"):
            linear_rows(pair, NAMES)


def test_other_labelled_arguments_go_by_name():
    box = pd.Series({"D2": (0, 0.7), "D1": (None, None), "D0": (None, None)})
    assert MODEL.fit(bounds=box).params["D2"] == 0.7
    assert MODEL.fit(bounds=FIT.wald_intervals()[::-1]).statistic == pytest.approx(FIT.statistic)
    grid = pl.DataFrame({name: [x] for name, x in FIT.params[::-1].items()})
    assert 2 * MODEL.profile(grid)["Q"].item() == pytest.approx(FIT.statistic)
    region = FIT.confidence_region("D1", "D2", points=2)
    assert FIT.params[["D2", "D1"]] in region and {"D2": FIT.params["D2"], "D1": 9} not in region
    U = pd.DataFrame({"u": [-1.0, 2, 3]})
    with pytest.raises(ValueError, match="different indexes"):
        gc.solve(U, frequency_weights=pd.Series([1, 2, 3], [2, 1, 0]))


@pytest.mark.parametrize("call", [FIT.lr_test, FIT.wald_test, lambda h: MODEL.fit(restrictions=h)])
@pytest.mark.parametrize(
    "function",
    [
        lambda p: p["D1"] == 1,
        lambda p: p[["D1", "D2"]] > 1,
        lambda p: [p["D1"] - 1, p["D2"] == 1],
        lambda p: None,
        lambda p: (p["D1"] - 0.9) ** 2,
        lambda p: (p["D1"] - 0.9) ** 2 + (p["D2"] - 0.9) ** 2,
        lambda p: float(p["D1"] == 1),
        lambda p: max(p["D1"] - 5, 0),
    ],
)
def test_a_function_that_is_no_equation_is_refused(call, function):
    with pytest.raises((TypeError, ValueError), match="restriction"):
        call(function)


def test_a_function_may_reuse_its_output_and_have_a_domain():
    buffer = np.empty(1)

    def log_is_low(p):
        buffer[0] = math.log(p["D2"]) - math.log(0.7)
        return buffer

    assert FIT.lr_test(log_is_low).statistic == pytest.approx(FIT.lr_test({"D2": 0.7}).statistic)
