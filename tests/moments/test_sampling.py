"""Clusters, weights, smoothing, adjustment and missing rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import gelcvx as gc
from tests.samples import iv_sample

Y, D, W = iv_sample(0, n=120, controls=2)
RNG = np.random.default_rng(0)
COUNTS, WEIGHTS, LABELS = (
    RNG.integers(0, 4, 120),
    RNG.uniform(0.5, 3, 120),
    RNG.integers(0, 40, 120),
)


def linear(theta, data):
    y, D, W = data
    return W * (y - D @ theta)[:, None]


def general(y, D, W, **sampling):
    return gc.MomentModel(linear, (y, D, W), np.ones(3), ["D0", "D1", "D2"], **sampling)


def assert_same(first, second):
    assert (first.statistic, first.df) == pytest.approx((second.statistic, second.df), rel=1e-7)
    assert first.params.tolist() == pytest.approx(second.params.tolist(), rel=1e-6)
    assert first.std_errors.tolist() == pytest.approx(second.std_errors.tolist(), rel=1e-6)


@pytest.mark.parametrize("build", [gc.IVModel, general])
@pytest.mark.parametrize(
    "more", [{}, {"clusters": LABELS}, {"sampling_weights": WEIGHTS}], ids=list
)
@pytest.mark.parametrize("name", ["EL", "ET", "CUE", "ETEL", "GMM"])
def test_frequency_weights_equal_repeated_rows(build, more, name):
    rows = np.repeat(np.arange(120), COUNTS)
    weighted = build(Y, D, W, frequency_weights=COUNTS, **more)
    repeated = build(Y[rows], D[rows], W[rows], **{key: x[rows] for key, x in more.items()})
    first, second = weighted.fit(name), repeated.fit(name)
    assert_same(first, second)
    assert first.nobs == second.nobs == COUNTS.sum()
    if name == "EL":
        assert_same(weighted.adjusted().fit(), repeated.adjusted().fit())
        for kind in ("implied", "robust"):
            assert_same(first.with_covariance(kind), second.with_covariance(kind))
        if build is gc.IVModel:
            assert first.first_stage.to_numpy() == pytest.approx(second.first_stage.to_numpy())


def by_hand(transform):
    return gc.MomentModel(lambda t, data: transform(linear(t, data)), (Y, D, W), np.ones(3))


@pytest.mark.parametrize("build", [gc.IVModel, general])
@pytest.mark.parametrize("method", ["newton", "primal"])
def test_each_design_is_a_change_to_the_rows(build, method):
    cases = [
        (build(Y, D, W, sampling_weights=1e6 * WEIGHTS), lambda U: U * WEIGHTS[:, None]),
        (
            build(Y, D, W, clusters=[f"g{j}" for j in LABELS], sampling_weights=WEIGHTS),
            lambda U: pd.DataFrame(U * WEIGHTS[:, None]).groupby(LABELS).sum(),
        ),
        (build(Y, D, W).adjusted(), lambda U: np.vstack([U, -np.log(120) / 2 * U.mean(axis=0)])),
    ]
    for built, transform in cases:
        found = built.fit("ET", method=method, covariance="robust")
        wanted = by_hand(transform).fit("ET")
        assert found.statistic == pytest.approx(wanted.statistic, abs=1e-6)
        assert found.std_errors.tolist() == pytest.approx(wanted.std_errors.tolist(), rel=1e-4)
        assert 2 * found.solution.value == pytest.approx(found.statistic, abs=1e-6)


def test_the_bartlett_window():
    found = gc.IVModel(Y, D, W, smoothing="Bartlett", bandwidth=1).fit(covariance="robust")
    wanted = by_hand(lambda U: (U[:-2] + 2 * U[1:-1] + U[2:]) / 4).fit()
    assert found.statistic == pytest.approx(wanted.statistic * 6 / 16)
    assert found.std_errors.tolist() == pytest.approx(
        (wanted.std_errors / np.sqrt(6 / 16)).tolist()
    )


@pytest.mark.parametrize("kernel", ["truncated", "bartlett"])
def test_the_automatic_bandwidth_recovers_the_long_run_variance(kernel):
    noise = np.random.default_rng(0).normal(size=20000)
    models = [
        gc.MomentModel.mean(lfilter([1], [1, -rho], noise), smoothing=kernel) for rho in (0, 0.5)
    ]
    assert models[0].system.sampling.bandwidth < models[1].system.sampling.bandwidth
    errors = [built.fit().std_errors.iloc[0] * np.sqrt(20000) for built in models]
    assert errors == pytest.approx([1, 2], rel=0.07)


def test_weighted_two_stage_least_squares():
    root = np.sqrt(WEIGHTS)[:, None]
    fitted = root * W @ np.linalg.lstsq(root * W, root * D)[0]
    found = gc.IVModel(Y, D, W, sampling_weights=WEIGHTS).fit("2SLS")
    assert found.params.to_numpy() == pytest.approx(np.linalg.lstsq(fitted, root[:, 0] * Y)[0])


def test_missing_rows_go_jointly_and_are_counted():
    frame = pd.DataFrame(np.c_[Y, D[:, 1:], W[:, 2:], WEIGHTS, LABELS], columns=list("yxdabcwg"))
    holed = frame.copy()
    for row, name in enumerate("ydawg"):
        holed.loc[row, name] = np.nan
    options = {"sampling_weights": "w", "clusters": "g"}
    wanted = gc.IVModel.from_formula("y ~ x + [d ~ a + b + c]", frame[5:], **options).fit()

    def moments(theta, f):
        instruments = f[list("xabc")].assign(one=1.0)
        return instruments.mul(f["y"] - theta[0] - f[["x", "d"]] @ theta[1:], axis=0)

    for built in (
        gc.IVModel.from_formula("y ~ x + [d ~ a + b + c]", holed, **options),
        gc.MomentModel(moments, holed, np.ones(3), **options),
    ):
        found = built.fit(effort=0)
        assert_same(found, wanted)
        assert ("rows dropped for missing values", 5) in built.system.sampling.describe()
        assert "missing values" in found.summary()
    with pytest.raises(ValueError, match="value at start has nan in row 0"):
        gc.MomentModel(lambda theta, y: np.log(y - theta), -np.abs(Y), [0.0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frequency_weights": WEIGHTS}, "whole numbers.*sampling_weights"),
        ({"sampling_weights": -WEIGHTS}, "not negative; row 0"),
        ({"sampling_weights": WEIGHTS[1:]}, "each of 120 rows"),
        ({"clusters": "state"}, "only when the data are a frame"),
        ({"clusters": LABELS % 4}, "only 4 clusters"),
        ({"bandwidth": 3}, "bandwidth needs smoothing"),
        ({"smoothing": "parzen"}, "smoothing must be"),
        ({"smoothing": "bartlett", "bandwidth": 1.5}, "whole number"),
        ({"smoothing": "bartlett", "clusters": LABELS}, "one time series"),
        ({"smoothing": "bartlett", "sampling_weights": COUNTS}, "unbroken series"),
        ({"weights": WEIGHTS}, "frequency_weights, sampling_weights"),
    ],
)
def test_bad_designs_name_the_cause(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gc.IVModel(Y, D, W, **options).fit()


def test_a_fixed_effect_for_one_cluster_is_refused_by_name():
    dummy = LABELS[0] == LABELS
    with pytest.raises(ValueError, match="W5 is non-zero in one cluster only"):
        gc.IVModel(Y, np.c_[D, dummy], np.c_[W, dummy], clusters=LABELS).fit()
