"""A model's data are its own, whole, and matched by label."""

import math
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.signal import lfilter

import gelcvx as gc
from tests.samples import iv_sample

N = 300
RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(3, 1, N), RNG.normal(size=N)
Pair = namedtuple("Pair", "x other")
#: How to hold a column with another beside it, and how to get the first back.
HOLDERS = {
    "array": (lambda x, o: np.c_[x, o].astype(x.dtype), lambda d: d[:, 0]),
    "pandas": (lambda x, o: pd.DataFrame({"x": x, "o": o}, copy=False), lambda d: d["x"]),
    "polars": (lambda x, o: pl.DataFrame({"x": x.copy(), "o": o}), lambda d: d["x"]),
    "arrow": (lambda x, o: pa.table({"x": x.copy(), "o": o}), lambda d: d["x"].to_numpy()),
    "dict": (lambda x, o: {"x": pd.Series(x, copy=False), "o": o}, lambda d: d["x"]),
    "nested": (lambda x, o: ([x], {"o": list(o)}), lambda d: d[0][0]),
    "records": (lambda x, o: np.rec.fromarrays([x.astype(float), o], names="x,o"), lambda d: d.x),
    "named tuple": (Pair, lambda d: d.x),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_float32_and_later_edits_change_nothing(holder):
    (hold, take), x = HOLDERS[holder], X.astype(np.float32)
    exact = x.astype(float)
    model = gc.MomentModel(lambda t, d: take(d) - float(t[0]), hold(x, NOISE), [1.0])
    x *= 2
    found = model.fit()
    assert found.params.item() == pytest.approx(exact.mean(), rel=1e-10)
    assert found.std_errors.item() == pytest.approx(exact.std() / N**0.5, rel=1e-7)


def test_any_other_object_is_copied_and_narrow_integers_do_not_wrap():
    data = SimpleNamespace(x=X.copy())
    model = gc.MomentModel(lambda t, d: d.x - t, data, [1.0])
    data.x += 1
    assert model.fit().params.item() == pytest.approx(X.mean())
    ages = np.arange(20, 80, dtype=np.int8)
    found = gc.MomentModel(lambda t, age: age * age - t, ages, [1.0]).fit()
    assert found.params.item() == pytest.approx(np.mean(np.arange(20, 80) ** 2))


@pytest.mark.parametrize("start", [0.0, 1.0])
def test_float32_from_outside_the_data_is_refused(start):
    x = pd.Series(X, dtype="float32")
    with pytest.raises(ValueError, match="float32"):
        gc.MomentModel(lambda t, _: np.c_[x - t[0], (x - t[0]) ** 3], None, [start])


def test_an_edit_outside_the_data_is_noticed():
    x = X.copy()
    model = gc.MomentModel(lambda t, _: x - t, None, [1.0])
    found = model.fit()
    x[7] += 1
    for call in (lambda: found.lr_test({"theta0": 3}), found.check_duality, found.bias):
        with pytest.raises(ValueError, match="has changed since this fit"):
            call()
    assert model.fit().params.item() == pytest.approx(x.mean())


def test_a_function_that_changes_its_data_or_draws_numbers_is_refused():
    def in_place(theta, x):
        x -= theta
        return x

    for function in (in_place, lambda t, x: x - t + RNG.normal(size=N)):
        with pytest.raises(ValueError, match="two different values"):
            gc.MomentModel(function, X, [1.0])


def test_output_buffers_may_be_reused():
    U, slopes = np.empty((N, 2)), np.empty((N, 2, 1))

    def moments(theta, x):
        U[:] = np.c_[x - theta, (x - theta) ** 3]
        return U

    def jacobian(theta, x):
        slopes[:, :, 0] = np.c_[-np.ones(N), -3 * (x - theta) ** 2]
        return slopes

    wanted = gc.MomentModel(lambda t, x: moments(t, x).copy(), X, [2.0]).fit()
    model = gc.MomentModel(moments, X, [2.0], jacobian=jacobian)
    first, found = model.moments([0.0]), model.fit()
    assert first[:, 0] == pytest.approx(X)
    assert found.std_errors.item() == pytest.approx(wanted.std_errors.item(), rel=1e-6)


@pytest.mark.parametrize("holder", HOLDERS)
def test_only_gaps_in_used_columns_drop_rows(holder):
    (hold, take), x = HOLDERS[holder], X.copy()
    x[:3], unused = np.nan, np.where(X < 4, np.nan, 1.0)

    def moments(theta, data):
        return np.log(np.asarray(take(data)) - theta[0] + 10) - np.log(10)

    assert gc.MomentModel(moments, hold(x, unused), [0.0]).fit().nobs == N - 3
    with pytest.raises(ValueError, match="value at start has nan"):  # the log fails where x < 2
        gc.MomentModel(moments, hold(x, unused), [12.0])


def test_a_wide_frame_with_many_gaps():
    wide = pd.DataFrame(np.where(RNG.random((N, 200)) < 0.05, np.nan, X[:, None]))
    found = gc.MomentModel(lambda t, d: d[17] + d[150] - t[0], wide, [1.0]).fit()
    assert found.nobs == len(wide[[17, 150]].dropna())


def test_labels_that_disagree_are_refused_wherever_they_are():
    x, shuffled = pd.Series(X), pd.Series(NOISE).sample(frac=1, random_state=0)
    groups = pd.Series(np.arange(N) % 30)
    calls = [
        lambda: gc.IVModel.from_formula("x ~ z", {"x": x, "z": shuffled}),
        lambda: gc.IVModel.from_formula("x ~ 1", {"x": x}, sampling_weights=shuffled.abs()),
        lambda: gc.MomentModel(lambda t, d: d[0].values * d[1].values - t, (x, shuffled), [1.0]),
        lambda: gc.MomentModel(lambda t, d: d["x"] - t[0], {"x": shuffled}, [1.0], clusters=groups),
        lambda: gc.MomentModel(lambda t, d: d.sort_values() - t[0], x, [1.0], clusters=groups),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="different indexes"):
            call()


def test_the_labels_of_the_function_s_value_must_not_change():
    def moments(theta, x):
        U = pd.DataFrame({"mean": x - theta[0], "skew": (x - theta[0]) ** 3})
        return U if theta[0] < 2 else U[["skew", "mean"]]

    with pytest.raises(ValueError, match="columns skew, mean"):
        gc.MomentModel(moments, X, [1.0]).fit()


IDS = [None, *(10**17 + np.arange(1, N) // 5).tolist()]


@pytest.mark.parametrize(
    "ids",
    [
        IDS,
        pd.array(IDS, dtype="Int64"),
        pd.Series(IDS, dtype="int64[pyarrow]"),
        pd.Categorical(pd.array(IDS, dtype="Int64")),
        pd.DataFrame({"g": pd.array(IDS, dtype="Int64")}),
        pl.Series(IDS),
        pa.chunked_array([IDS]),
        np.ma.masked_equal([0, *IDS[1:]], 0),
        [" ", *map(str, IDS[1:])],
        np.array(["", *map(str, IDS[1:])]),
    ],
    ids=lambda ids: f"{type(ids).__name__}-{getattr(ids, 'dtype', '')}",
)
def test_cluster_ids_are_exact_and_blank_ones_are_missing(ids):
    described = dict(gc.MomentModel.mean(X, clusters=ids).system.sampling.describe())
    assert (described["clusters"], described["rows dropped for missing values"]) == (60, 1)


def test_ids_that_floats_have_merged_are_refused():
    for ids in (np.array(IDS, dtype=float), (10**8 + np.arange(N) // 5).astype(np.float32)):
        with pytest.raises(ValueError, match="neighbouring ids"):
            gc.MomentModel.mean(X, clusters=ids)


@pytest.mark.parametrize("kernel", ["truncated", "bartlett"])
@pytest.mark.parametrize("linear", [True, False])
def test_the_bandwidth_ignores_the_order_and_basis_of_the_instruments(kernel, linear):
    rng = np.random.default_rng(0)
    series = [lfilter([1], [1, -rho], rng.normal(size=2000)) for rho in (0.9, 0.9, 0.5, 0)]
    u, W = series[0], np.column_stack(series[1:])
    d = W.sum(axis=1) + u
    found = set()
    for basis in (np.eye(3), np.eye(3)[::-1], *rng.normal(size=(4, 3, 3)) * [1, 1e3, 1e-3]):
        model = gc.IVModel(d + u, d, W @ basis, smoothing=kernel)
        if not linear:
            model = gc.MomentModel(
                lambda t, Z: Z * (d + u - t * d)[:, None], W @ basis, [0.0], smoothing=kernel
            )
        found.add(model.system.sampling.bandwidth)
    assert len(found) == 1 and min(found) > 10


@pytest.mark.parametrize("name", ["EL", "ETEL", "GMM"])
@pytest.mark.parametrize("start", [[1.0, 1.0], [1.0, 3.0]], ids=["inside", "outside"])
def test_the_function_is_never_called_beyond_the_bounds(name, start):
    (y, D, W), seen = iv_sample(0, controls=1), []

    def moments(theta, _):
        seen.append(theta)
        return W * (y - D @ theta)[:, None]

    model = gc.MomentModel(moments, None, start)
    seen.clear()
    found = model.fit(name, bounds=[(0.5, 1.5), (0.9, 1.05)])
    found.summary(), found.lr_test({"theta0": 1.5}), found.confidence_set("theta0")
    found.lr_test({"theta1": 1.0}, calibration=gc.Bootstrap(replications=2))
    assert found.params["theta1"] == 1.05
    assert np.all(np.max(seen, axis=0) <= [1.5, 1.05])
    assert np.all(np.min(seen, axis=0) >= [0.5, 0.9])


@pytest.mark.parametrize("root", [math.sqrt, lambda t: float(t) ** 0.5, np.sqrt])
def test_a_domain_error_at_a_trial_theta_makes_the_search_step_back(root):
    x = X - 2.9
    found = gc.MomentModel(lambda t, x: np.c_[x - root(t[0]), NOISE], x, [9.0]).fit("CUE")
    wanted = gc.MomentModel.mean(np.c_[x, NOISE], known={"mean1": 0}).fit("CUE")
    assert found.params.item() == pytest.approx(wanted.params.item() ** 2, rel=1e-6)
    with pytest.raises(ValueError, match="math domain"):  # at the start it is the user's to see
        gc.MomentModel(lambda t, x: x - math.sqrt(t[0]), x, [-1.0])


def test_a_moment_that_is_redundant_only_at_the_start_is_not_lost():
    def moments(theta, x):
        return np.c_[x - theta, np.maximum(theta - 2, 0) * NOISE]

    with pytest.raises(gc.EstimationError, match="U1 seemed redundant at the start"):
        gc.MomentModel(moments, X, [0.0]).fit()
