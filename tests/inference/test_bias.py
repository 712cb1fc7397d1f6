"""The bias of order 1/n, against closed forms and against derivatives of the estimators."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import gelcvx as gc

ROWS, COPIES, NUDGE = 14, 1000, 2
TRUTH = np.array([0.7, -0.4])


def population():
    """Skewed, heteroskedastic rows on which four moments hold exactly."""
    rng = np.random.default_rng(5)
    W = np.column_stack([np.ones(ROWS), rng.normal(size=(ROWS, 3))])
    error = rng.exponential(size=ROWS) * (1 + W[:, 1] ** 2)
    error -= W @ np.linalg.lstsq(W, error)[0]
    D = W[:, 1:3] + 0.5 * W[:, 3:] + 0.4 * rng.normal(size=(ROWS, 2)) + 0.2 * error[:, None]
    return W, D, error


def linear(counts=None, **sampling):
    W, D, error = population()
    return gc.IVModel(D @ TRUTH + error, D, W, frequency_weights=counts, **sampling)


def curved(counts=None, **sampling):
    W, D, error = population()
    y = np.exp(D @ TRUTH) + error

    def moments(theta, _):
        return W * (y - np.exp(D @ theta))[:, None]

    return gc.MomentModel(moments, None, TRUTH, frequency_weights=counts, **sampling)


def bias_by_differences(build, estimator, **options):
    """n times a smooth estimator's bias is half its mean second derivative toward single rows."""
    total = 0.0
    for row in np.eye(ROWS):
        for sign in (1, -1):
            counts = COPIES + sign * NUDGE * (ROWS * row - 1)
            fit = build(counts).fit(estimator, effort=0, start=TRUTH, **options)
            total += fit.params.to_numpy() - TRUTH
    return total / (2 * ROWS * (NUDGE / COPIES) ** 2)


BARRIER = gc.Divergence("barrier", F=lambda w: cp.square(w) / 2 - cp.log(w)).normalized()


@pytest.mark.parametrize("build", [linear, curved])
@pytest.mark.parametrize(
    "estimator",
    ["EL", "ET", "CUE", gc.cressie_read(-2), BARRIER, "ETEL", "ETHD", "GMM", "iterated GMM"],
    ids=lambda estimator: getattr(estimator, "name", estimator),
)
def test_total_is_the_estimators_own_curvature(build, estimator):
    fit = build().fit(estimator, effort=0, start=TRUTH)
    expected = bias_by_differences(build, estimator)
    assert_allclose(ROWS * fit.bias().total, expected, atol=5e-3 * np.abs(expected).max())


@pytest.mark.parametrize("build", [linear, curved])
def test_each_term_is_a_difference_of_two_estimators(build):
    EL, CUE, iterated, GMM = (
        bias_by_differences(build, name) for name in ("EL", "CUE", "iterated GMM", "GMM")
    )
    terms = ROWS * build().fit("GMM", effort=0, start=TRUTH).bias().terms
    expected = {
        "own": EL,
        "weighting": CUE - EL,
        "jacobian": iterated - CUE,
        "first_step": GMM - iterated,
    }
    for source, value in expected.items():
        assert np.abs(value).max() > 0.01
        assert_allclose(terms[source], value, atol=0.02 * np.abs(value).max())


@pytest.mark.parametrize("build", [linear, curved])
@pytest.mark.parametrize("restrictions", [([[1.0, 1.0]], [0.3]), {"index": -0.4}])
def test_linear_restrictions(build, restrictions):
    if isinstance(restrictions, dict):
        restrictions = {build().names[1]: -0.4}
    found = build().fit("GMM", effort=0, start=TRUTH, restrictions=restrictions).bias()
    expected = bias_by_differences(build, "GMM", restrictions=restrictions)
    assert_allclose(ROWS * found.total, expected, atol=5e-3 * np.abs(expected).max())


def test_closed_forms_of_the_linear_design():
    n, m, rho, skewness = 400_000, 6, 0.5, 1.0
    model = gc.designs.linear_iv(m, endogeneity=rho, skewness=skewness)(np.random.default_rng(0), n)
    weighting = -skewness * (m - 1) * (m - 2) / m**1.5
    assert_allclose(
        n * model.fit("GMM").bias().terms.iloc[0],
        [-rho, rho * (m - 1), weighting, 0],
        rtol=0.05,
        atol=0.01,
    )


def test_correction_of_a_variance():
    """The plug-in variance has bias −σ²/n."""
    x = np.random.default_rng(0).exponential(size=40)

    def moments(theta, x):
        return np.column_stack([x - theta[0], (x - theta[0]) ** 2 - theta[1]])

    found = gc.MomentModel(moments, x, {"mean": 1.0, "$var": 1.0}).fit().bias()
    assert_allclose(found.corrected, [x.mean(), x.var() * (1 + 1 / 40)], rtol=1e-6)
    assert "$var" in str(found) and "corrected" in found._repr_html_()


def test_rows_are_counted_as_the_model_counts_them():
    model = gc.designs.linear_iv(4, skewness=2)(np.random.default_rng(0), 80)
    y, D, W = model.system.iv
    twice = [np.repeat(a, 2, axis=0) for a in (y, D, W)]
    plain = model.fit("GMM").bias().terms
    weighted = gc.IVModel(y, D, W, frequency_weights=np.full(80, 2))
    assert_allclose(weighted.fit("GMM").bias().terms, plain / 2, rtol=1e-6)
    clustered = gc.IVModel(*twice, clusters=np.arange(160) // 2)
    assert_allclose(clustered.fit("GMM").bias().terms, plain, rtol=1e-6)
    rescaled = gc.IVModel(y * 1e6, D * 1e-3, W * [1, 1e5, 1e-4, 3])
    assert_allclose(rescaled.fit("GMM").bias().terms, plain * 1e9, rtol=1e-6)
    assert_allclose(model.adjusted().fit().bias().total, model.fit().bias().total, rtol=0.02)


def test_refusals():
    model = gc.designs.linear_iv(4)(np.random.default_rng(0), 80)
    cases = {
        "efficient": model.fit("2SLS"),
        "smoothed": gc.IVModel(*model.system.iv, smoothing="bartlett", bandwidth=2).fit(),
        "on a bound": model.fit(bounds=(1.3, 2)),
        "linear restrictions": linear().fit(restrictions=lambda p: p.prod() + 0.28),
    }
    for words, fit in cases.items():
        with pytest.raises(ValueError, match=words):
            fit.bias()
    assert_allclose(model.fit(bounds=(0, 2)).bias().terms, model.fit().bias().terms, rtol=1e-6)
