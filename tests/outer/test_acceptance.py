"""Points that are not estimates, and the search that a rejected model earns."""

import numpy as np
import pytest
from scipy.special import expit

import gelcvx as gc
from tests.samples import frame, iv_sample

ESTIMATORS = ["EL", "CUE", "ETEL", "GMM"]


def long_euler():
    data = frame("euler.csv")
    rows = data.assign(cg2=data["cg1"].shift(), R2=data["R1"].shift()).dropna()
    Z = np.c_[np.ones(len(rows)), rows[["cg1", "R1", "cg2", "R2"]]]
    cg, R = rows["cg"].to_numpy(), rows["R"].to_numpy()
    return gc.MomentModel(lambda t, _: Z * (t[0] * cg ** -t[1] * R - 1)[:, None], None, [0.99, 1])


@pytest.mark.parametrize("name", ESTIMATORS)
def test_as_many_moments_as_parameters_and_no_root(name):
    x = np.random.default_rng(0).normal(0.3, 1, 400)
    model = gc.MomentModel(lambda t, x: x + np.cosh(t) - 1, x, [1.0])
    with pytest.raises(gc.EstimationError):
        model.fit(name)
    x, w, e, v = np.random.default_rng(0).normal(size=(4, 400))
    model = gc.MomentModel(lambda t, _: (x + w + v) * (e - x - t * x - t**2 * w), None, [1.0])
    with pytest.raises(gc.EstimationError, match=r"no root|no minimum|singular"):
        model.fit(name)


def test_a_ridge_is_refused_with_the_regular_minima_and_the_way_to_choose():
    with pytest.raises(gc.EstimationError, match="all of a moment's variance") as caught:
        long_euler().fit("CUE")
    listed = [line for line in str(caught.value).splitlines() if line.startswith("  T = ")]
    assert listed[0] == "  T = 10.4577 at theta0 = 1.01058, theta1 = 2.38113 (next to the start)"
    assert not any("-141" in line or "203" in line for line in listed)
    for options in ({"effort": 0}, {"bounds": {"theta1": (-3, 3)}}):
        found = long_euler().fit("CUE", **options)
        assert found.statistic == pytest.approx(10.457668, abs=1e-6)


def test_a_ridge_above_the_estimate_is_not_among_the_minima():
    assert long_euler().fit("ET").local_minima["theta1"].abs().max() < 200


@pytest.mark.parametrize("name", ["EL", "CUE"])
def test_a_parameter_that_only_scales_the_moments(name):
    y, D, W = iv_sample(0)
    for start in np.geomspace(0.1, 10, 8):
        model = gc.MomentModel(
            lambda t, _: np.exp(t[1]) * W * (y - t[0] * D[:, 0])[:, None], None, [1.0, start]
        )
        with pytest.raises(gc.EstimationError):
            model.fit(name, effort=0)


def test_cue_does_not_buy_a_low_statistic_with_a_huge_coefficient_on_a_small_dummy():
    refused = 0
    for seed in range(12):
        y, D, W = iv_sample(seed, controls=1, excluded=6)
        dummy = np.arange(200) < 2 + seed % 5
        model = gc.IVModel(y, np.c_[D, dummy], np.c_[W, dummy])
        try:
            assert abs(model.fit("CUE").params["D2"]) < 4
        except gc.EstimationError as error:
            assert "all of Ω" in str(error) and "(next to the start)" in str(error)
            assert abs(model.fit("CUE", effort=0).params["D2"]) < 4
            refused += 1
    assert refused


def test_an_outlier_in_the_data_is_no_collapse():
    x = np.random.default_rng(0).normal(size=100)
    x[0] = 1e5
    for start in (0.0, 1e7):
        found = gc.MomentModel(lambda t, x: x - t, x, [start]).fit()
        assert found.params.item() == pytest.approx(x.mean())


@pytest.mark.parametrize("seed", [33, 221])
def test_nor_is_an_outlier_that_least_squares_fits(seed):
    sample = iv_sample(seed, n=100, excluded=5, strength=50, tails=1.5)
    assert gc.IVModel(*sample).fit().certify_global(progress=False).certified


@pytest.mark.parametrize("start", [[0.0, 0.0], [1.0, 1.0]])
def test_nor_are_counts_that_a_few_rows_dominate(start):
    rng = np.random.default_rng(14)
    x = rng.standard_t(3, 300)
    X, y = np.c_[np.ones(300), x], rng.poisson(np.exp(1 + x) * rng.gamma(2, 0.5, 300))
    model = gc.MomentModel(lambda t, _: np.c_[X, x**2] * (y - np.exp(X @ t))[:, None], None, start)
    assert model.fit().params.tolist() == pytest.approx([1, 1], abs=0.05)


@pytest.mark.parametrize("name", ["EL", "ET", "ETEL"])
@pytest.mark.parametrize("whole", [True, False], ids=["complete", "by a dummy"])
def test_a_separated_logit_is_infeasible_and_no_finite_infimum_is_quoted(name, whole):
    rng = np.random.default_rng(1)
    x, dummy = rng.normal(size=100), np.arange(100) < 10
    y = x > 0 if whole else (rng.random(100) < expit(x)) | dummy
    X = np.c_[np.ones(100), x if whole else dummy]
    model = gc.MomentModel(lambda t, _: X * (y - expit(X @ t))[:, None], None, [0.0, 0.0])
    with pytest.raises(gc.InfeasibleError) as caught:
        model.fit(name)
    assert "infimum" not in str(caught.value)
    assert caught.value.certificate.verify(model.moments(caught.value.theta))


@pytest.mark.parametrize("name", ["EL", "ET", "CUE", "GMM"])
@pytest.mark.parametrize(("frequency", "start"), [(3, 1.0), (7, 1.0), (5, -0.5)])
def test_a_rejected_minimum_widens_the_search(name, frequency, start):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 6, 200)
    y = np.sin(frequency * x) + 0.3 * rng.normal(size=200)
    Z = np.c_[np.cos(frequency * x) * x, np.sin(frequency * x), x**0]

    def model(start):
        return gc.MomentModel(lambda t, _: Z * (y - np.sin(t * x))[:, None], None, [start])

    wanted = model(frequency).fit(name, effort=0)
    assert model(start).fit(name).statistic == pytest.approx(wanted.statistic, abs=1e-5)


def test_the_search_finds_the_best_of_several_small_feasible_patches():
    """With few rows for each moment. Branch and bound is the judge."""
    for seed in range(40):
        model = gc.IVModel(*iv_sample(seed, n=11, controls=1, excluded=4, strength=40, tails=3))
        try:
            found = model.fit()
        except gc.InfeasibleError:
            continue
        assert not found.certify_global(tolerance=1e-2, budget=0.2).improved
