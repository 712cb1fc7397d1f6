"""Formulas and frames. Expected matrices are built by hand from the columns."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from formulaic import model_matrix
from numpy.testing import assert_allclose, assert_array_equal

import gelcvx as gc
from gelcvx.frames import MOST_LEVELS, as_frame
from gelcvx.moments.formula import build_matrices
from tests.samples import FITS

N = 30


def sample():
    rng = np.random.default_rng(0)
    names = ["y", "x", "d", "z", "scale", "log wage", "a.b", "wage [usd]", "C", "d_hat"]
    frame = pd.DataFrame({name: rng.normal(size=N) for name in names})
    return frame.assign(
        g=list("abc") * 10,
        i=np.arange(N) % 3 * 10**6,
        b=frame.x > 0,
        stray=["1", "2", "?"] * 10,
        units=["12 years", "9 years"] * 15,
        day=pd.date_range("2020", periods=N),
    )


F = sample()


def design(formula, frame=F):
    frame = as_frame(frame)
    return build_matrices(formula, frame, np.ones(len(frame), dtype=bool))


@pytest.mark.parametrize(
    ("formula", "D", "W"),
    [
        ("y ~ x + [d ~ z]", "Intercept x d", "Intercept x z"),
        ("y ~ [d ~ z]", "Intercept d", "Intercept z"),
        ("y ~ 0 + x + [d ~ z]", "x d", "x z"),
        ("y ~ [d ~ z] - 1", "d", "z"),
        ("y ~ x", "Intercept x", "Intercept x"),
        ("y ~ [d ~ z] + [x ~ scale]", "Intercept d x", "Intercept z scale"),
        ("y ~ x + [d ~ x + z]", "Intercept x d", "Intercept x z"),
    ],
)
def test_regressors_and_instruments(formula, D, W):
    found, columns = design(formula), F.assign(Intercept=1.0)
    assert (found.names, found.instruments) == (tuple(D.split()), tuple(W.split()))
    assert_array_equal(found.y, F.y)
    assert_array_equal(found.D, columns[D.split()])
    assert_array_equal(found.W, columns[W.split()])


@pytest.mark.parametrize("terms", ["x*z", "0 + z:x:d + b", "(x + z + i)**2", "`log wage`:a.b"])
def test_products_of_columns_are_formulaic_s(terms):
    found, expected = design(f"y ~ {terms}"), model_matrix(terms, F.astype({"b": float}))
    assert found.names == tuple(expected.columns)
    assert_allclose(found.D, expected.to_numpy(float), rtol=1e-15)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("center(x)", F.x - F.x.mean()),
        ("scale(x)", (F.x - F.x.mean()) / F.x.std()),
        ("I(2 * scale)", 2 * F.scale),
        ("log(abs(`log wage`))", np.log(F["log wage"].abs())),
        ("Q('log wage')", F["log wage"]),
        ("I(-`a.b`)", -F["a.b"]),
        ("I((x + z).abs())", (F.x + F.z).abs()),
        ("exp10(x)", 10**F.x),
        ("C(i) + I(i**9)", F.i.astype(float) ** 9),
        ("I(b + b)", 2.0 * F.b),
        ("I(g == 'b')", F.g == "b"),
        ("I(stray == '?')", F.stray == "?"),
        ("g", F.g == "c"),
        ("C(stray)", F.stray == "?"),
        ("I(x.map(lambda v: v + 1))", F.x + 1),
    ],
)
def test_terms(term, expected):
    assert_allclose(design(f"y ~ {term}").D[:, -1], expected.astype(float), rtol=1e-13)


def test_a_response_may_have_any_name():
    assert_array_equal(design("`wage [usd]` ~ g").y, F["wage [usd]"])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x*[d ~ z]", "cannot be multiplied"),
        ("y ~ x:([d ~ z])", "cannot be multiplied"),
        ("y ~ x - [d ~ z]", "cannot be subtracted"),
        ("y ~ x + [d]", "one ~ in each bracket"),
        ("y ~ [d ~ z + [x ~ i]]", "nested"),
        ("y ~ x | z", "nested"),
        ("y ~ x + x^2", r"write I\(x\*\*2\)"),
        ("y ~ log(x)**2", r"write I\(log\(x\)\*\*2\)"),
        ("y ~ .", "must name its columns"),
        ("y ~ x +", r"cannot be parsed: Operator `\+`[^\x1b]*$"),
        ("x + z", "needs one response"),
        ("y + x ~ z", "needs one response"),
        ("g ~ x", "one numeric column"),
        ("y ~ d + [d ~ z]", "d is endogenous"),
        ("y ~ [d ~ y]", "y is the response"),
        ("y ~ 0", "no regressor"),
        ("y ~ [d ~ z] + d_hat", "rename the column 'd_hat'"),
        ("y ~ C + C(g)", "hides the function"),
        ("y ~ center(xx)", "no column 'xx'; did you mean 'x'"),
        ("Y ~ x", "did you mean 'y'"),
        ("y ~ wage", r"did you mean 'wage \[usd\]'.*backticks"),
        ("y ~ lgo(x)", "'lgo' is not defined"),
        ("y ~ lag(x)", r"shift\(\)"),
        ("y ~ I(x + 1j)", "one real number"),
        ("y ~ I(x.mean())", "one real number"),
        ("y ~ C(g, levels=['a', 'b'])", "'c' is not among its levels"),
        ("y ~ C(np.log(x))", "NaN in some rows"),
        ("y ~ units", "'12 years' in row 0 is not a number"),
        ("y ~ day", "holds datetime"),
        *((f"y ~ {t}", r"'\?' in row 2 is not") for t in ("stray", "I(stray)", "x:Q('stray')")),
    ],
)
def test_refusals(formula, message):
    with pytest.raises((ValueError, TypeError), match=message):
        design(formula)


def test_missing_rows_go_jointly_and_before_transforms():
    frame = sample().set_axis([7] * N)
    frame.iloc[3, 1], frame.iloc[5, 3] = np.nan, np.nan  # x and z
    frame["g"] = pd.Categorical(["a", "b", " ", "only here"] + ["a", "b"] * 13)
    before, kept = frame.copy(), ~np.isin(np.arange(N), [2, 3, 5])
    found = design("y ~ center(x) + g + [d ~ z]", frame)
    assert_array_equal(found.complete, kept)
    assert found.names == ("Intercept", "center(x)", "g[T.b]", "d")
    assert_allclose(found.D[kept, 1], F.x[kept] - F.x[kept].mean())
    pd.testing.assert_frame_equal(frame, before)


def test_a_missing_cell_does_not_rename_levels():
    frame = F.assign(k=[1, 2, np.nan] * 10)
    assert design("y ~ C(k)", frame).names == ("Intercept", "C(k)[T.2]")


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, dict])
@pytest.mark.parametrize(("bad", "term"), [(-np.inf, "x"), (-1.0, "log(x)"), (0.0, "log(x)")])
def test_errors_count_the_users_rows(convert, bad, term):
    x = np.arange(1.0, N + 1)
    x[[1, 2, 7]] = np.nan, np.nan, bad
    with pytest.raises(ValueError, match=r"in row 7$"):
        gc.IVModel.from_formula(f"y ~ {term}", convert({"y": F.y.to_numpy(), "x": x}))


def test_errors_give_the_index_label_too():
    frame = F.assign(x=np.where(np.arange(N) == 4, np.inf, F.x)).set_axis(range(1990, 1990 + N))
    with pytest.raises(ValueError, match=r"x is inf in row 4 \(index 1994\)"):
        gc.IVModel.from_formula("y ~ x", frame)


@pytest.mark.parametrize(
    "cells",
    [
        pd.array([1, None, 0], dtype="Int8"),
        pd.array([True, None, False], dtype="boolean"),
        pd.array([1, None, 0], dtype="Float32"),
        pd.array([1, None, 0], dtype="float64[pyarrow]"),
        np.array([True, None, False], dtype=object),
        np.array([Decimal(1), None, Decimal(0)], dtype=object),
        pl.Series([1, None, 0]),
        pl.Series([True, None, False]),
        pl.Series([1.0, np.nan, 0.0]),
        pl.Series([Decimal(1), None, Decimal(0)]),
    ],
    ids=lambda cells: f"{type(cells).__name__}-{cells.dtype}",
)
def test_column_types(cells):
    library = pl if isinstance(cells, pl.Series) else pd
    found = design("y ~ 0 + x", library.DataFrame({"y": [1.0, 2, 3], "x": cells}))
    assert_array_equal(found.complete, [True, False, True])
    assert_array_equal(found.D[:, 0], [1, 0, 0])


def test_polars_keeps_its_levels_and_identifiers():
    frame = pl.DataFrame(
        {
            "y": [1.0, 2, 3, 4],
            "size": pl.Series(["low", "high", None, "low"], dtype=pl.Enum(["low", "high", "no"])),
            "id": [2**60, 2**60 + 1, None, 2**60],
            "unused": [[1, 2], [3, 4], [5, 6], [7, 8]],
        }
    )
    assert design("y ~ size", frame).names == ("Intercept", "size[T.high]")
    assert design("y ~ C(id)", frame).names == ("Intercept", f"C(id)[T.{2**60 + 1}]")
    with pytest.raises(TypeError, match="collect"):
        as_frame(frame.lazy())


@pytest.mark.parametrize("term", ["C(x)", "name"])
def test_too_many_levels_are_refused(term):
    x = np.arange(MOST_LEVELS + 1.0)
    with pytest.raises(ValueError, match=f"{MOST_LEVELS + 1} categories"):
        design(f"y ~ {term}", {"y": x, "x": x, "name": [f"n{j}" for j in x]})


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow"])
def test_every_frame_gives_the_reference_fit(library):
    frame = gc.datasets.mroz()
    if library != "pandas":
        frame = pl.DataFrame(frame.to_dict("list"))
    model = gc.IVModel.from_formula(
        gc.datasets.MROZ_FORMULA, frame.to_arrow() if library == "arrow" else frame
    )
    assert model.fit().statistic == pytest.approx(FITS["mroz"]["fits"]["EL"]["statistic"], abs=1e-8)


@pytest.mark.parametrize(
    ("bracket", "instruments"),
    [("1 + z", {"Intercept", "z"}), ("z + 1", {"Intercept", "z"}), ("I(z + 1)", {"I(z + 1)"})],
)
def test_a_constant_written_in_a_bracket_is_an_instrument(bracket, instruments):
    assert set(design(f"y ~ 0 + [d ~ {bracket}]").instruments) == instruments


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ I(d**2) + [d ~ z]", r"I\(d \*\* 2\) would be an instrument, but it depends on d"),
        ("y ~ d:x + [d ~ z]", "d:x would be an instrument"),
        ("y ~ d + [np.exp(d) ~ z]", "d would be an instrument"),
        ("y ~ [d ~ z + z:d]", "z:d would be an instrument"),
        ("y ~ x + C(d > 0) + [x:d ~ x:z]", "would be an instrument, but it depends on x:d"),
        ("y ~ C(g) + I(d**2) + [d:C(g) ~ z:C(g)]", "would be an instrument"),
        ("y ~ center(x) + d:i + [d:center(x) ~ z]", "would be an instrument"),
        ("np.exp(y) ~ x + center(y)", "which is the response"),
        ("y ~ x + [d ~ z + i] - i", "'- i' has nothing to remove"),
        ("y ~ x + [d ~ z - x]", "'- x' has nothing to remove"),
        ("y ~ -x + z", "'- x' has nothing to remove"),
        ("y - x ~ z", "'- x' has nothing to remove"),
        ("y ~ x + [d ~ z - 1]", "cannot remove the intercept"),
        ("y ~ 2:x", r"write I\(2 \* x\)"),
        ("y ~ [d ~ z:3]", r"write I\(z \* 3\)"),
        ("y ~ x + x:x", r"write I\(x\*\*2\)"),
        ("y ~ x*x", r"write I\(x\*\*2\)"),
        ("y ~ (x)**2", r"write I\(x\*\*2\)"),
    ],
)
def test_terms_that_would_mean_another_model_are_refused(formula, message):
    with pytest.raises(ValueError, match=message):
        design(formula)


@pytest.mark.parametrize(
    ("formula", "W"),
    [
        ("y ~ x + [d + x:d ~ z + x:z]", "Intercept x z x:z"),
        ("y ~ 0 + [I(d / x) ~ I(z / x)]", "I(z/x)"),
        ("y ~ 0 + [d ~ d.shift(1, fill_value=0)]", "d.shift(1,fill_value=0)"),
        ("I(y - x) ~ x*z - x:z", "Intercept x z"),
    ],
)
def test_a_shared_exogenous_variable_is_no_fault(formula, W):
    assert [name.replace(" ", "") for name in design(formula).instruments] == W.split()


def test_an_endogenous_regressor_in_the_span_of_the_instruments_is_named():
    data = F.assign(copy=2 * F.z - F.x, rest=F.z - F.d)
    with pytest.raises(ValueError, match="copy is marked endogenous"):
        gc.IVModel.from_formula("y ~ x + [d + copy ~ z + scale]", data)
    # As with schooling and experience, only the sum of these two is an instrument.
    assert gc.IVModel.from_formula("y ~ [d + rest ~ z + scale]", data).names[1:] == ["d", "rest"]


@pytest.mark.parametrize(
    "term",
    [
        "center(x)",
        "scale(x)",
        "scale(x, center=False, ddof=0)",
        "standardize(x)",
        "poly(x, 2)",
        "bs(x, df=4)",
        "I(x - x.mean())",
        "I(x > np.median(x))",
    ],
)
def test_transforms_count_frequency_weights(term):
    data = F.assign(count=np.where(F.x > 0, 4, np.arange(N) % 2), z=F.z.mask(F.index == 3))
    formula, rows = f"y ~ {term} + z", data.index.repeat(data["count"])
    counted = gc.IVModel.from_formula(formula, data, frequency_weights="count").fit()
    repeated = gc.IVModel.from_formula(formula, data.loc[rows]).fit()
    assert counted.params.to_dict() == pytest.approx(repeated.params.to_dict())


def test_huge_frequency_weights_are_not_spelled_out():
    data = F.assign(count=10**9 * (1 + (F.x > 0)))
    found = gc.IVModel.from_formula("x ~ center(z)", data, frequency_weights="count").fit()
    assert found.params["Intercept"] == pytest.approx(np.average(F.x, weights=data["count"]))
    with pytest.raises(ValueError, match=r"poly\(\) may depend on how often"):
        gc.IVModel.from_formula("y ~ poly(x, 2)", data, frequency_weights="count")


def test_a_term_that_fails_is_reported_without_colour_codes():
    for term in ("I(x.nothing)", "log(x, y, z)", "x + (z"):
        with pytest.raises(ValueError) as caught:
            design(f"y ~ {term}")
        assert "\x1b" not in str(caught.value)
