"""Probabilities meet the user's own moments, and say which rows they belong to."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gelcvx as gc

FORMULA = "y ~ [d ~ z1 + z2]"


@pytest.fixture
def data():
    rng = np.random.default_rng(3)
    z1, z2, e = rng.normal(size=(3, 80))
    columns = {
        "y": z1 + z2 + 2 * e,
        "d": z1 + z2 + e,
        "z1": z1,
        "z2": z2,
        "s": rng.uniform(1, 9, 80),
    }
    frame = pd.DataFrame(columns, index=[f"r{i}" for i in range(80)])
    return frame.assign(g=[f"g{i % 20}" for i in range(80, 0, -1)], c=rng.integers(1, 4, 80))


def own_moments(data, params):
    residuals = data["y"] - params["Intercept"] - params["d"] * data["d"]
    return data[["z1", "z2"]].assign(one=1).mul(residuals, axis=0)


@pytest.mark.parametrize("options", [{}, {"normalize": True}, {"bounds": (0.01, 9)}])
def test_under_sampling_weights(options):
    x = np.array([1.0, 1, 0, 0])
    model = gc.MomentModel.mean(x, sampling_weights=[1.5, 4.5, 2.5, 7.5])
    assert model.solve([0.6], "ET", **options).probabilities @ x == pytest.approx(0.6)
    assert model.check_duality([0.6], "ET").primal.probabilities @ x == pytest.approx(0.6)


@pytest.mark.parametrize("options", [{}, {"weight_bounds": (0.8, 1.2)}])
def test_a_fit_with_dropped_rows(data, options):
    data.loc["r3", "y"], data.loc["r5", "s"] = np.nan, 0
    model = gc.IVModel.from_formula(FORMULA, data, sampling_weights="s", frequency_weights="c")
    fit, used = model.fit("ET", **options), data.drop(["r3", "r5"])
    assert fit.solution.probabilities.index.equals(used.index)
    assert_allclose(fit.solution.probabilities @ own_moments(used, fit.params), 0, atol=1e-10)


def test_clusters(data):
    fit = gc.IVModel.from_formula(FORMULA, data, clusters="g").fit()
    sums = own_moments(data, fit.params).groupby(data["g"]).sum()
    assert_allclose(fit.solution.probabilities @ sums, 0, atol=1e-10)


def test_windows_and_the_adjustment(data):
    model = gc.IVModel.from_formula(FORMULA, data, smoothing="truncated", bandwidth=2).adjusted()
    assert model.fit().solution.probabilities.index.tolist() == [*data.index[2:-2], "adjustment"]


def test_every_way_in(data):
    U = data[["z1", "z2"]]
    arrays = gc.IVModel(data["y"], data[["d"]], U).fit().solution
    function = (
        gc.MomentModel(lambda theta, x: x["y"].to_numpy() - theta, data, [0.0]).fit().solution
    )
    mean = gc.MomentModel.mean(U).solve([0, 0])
    for found in (gc.solve(U), gc.Problem(U, bounds=(0.5, 2)).solve(), arrays, function, mean):
        assert found.probabilities.index.equals(data.index)
    assert type(gc.solve(U.to_numpy()).probabilities) is np.ndarray


def test_two_full_sets_of_dummies():
    X = pd.get_dummies(pd.DataFrame({"sex": list("ffmm"), "age": list("oyoy")}), dtype=float)
    target = {"sex_f": 0.6, "sex_m": 0.4, "age_o": 0.3, "age_y": 0.7}
    found = gc.MomentModel.mean(X).solve(target, "ET", normalize=True)
    assert_allclose(found.probabilities, np.outer([0.6, 0.4], [0.3, 0.7]).ravel())
    with pytest.raises(ValueError, match="4 parameters need 4 independent moments"):
        gc.MomentModel.mean(X).fit()
