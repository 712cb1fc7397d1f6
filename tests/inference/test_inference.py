"""Tests, confidence sets, covariances, calibration and the comparison estimators."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import minimize, minimize_scalar

import gelcvx as gc
from tests.fits import euler, euler_moments, fit, model
from tests.samples import dense_scan, iv_sample

Y, D, W = iv_sample(0, controls=2, excluded=4, tails=5)
MODEL = gc.IVModel(Y, D, W)


def gmm(weighting):
    A = D.T @ W @ weighting
    return np.linalg.solve(A @ W.T @ D, A @ W.T @ Y)


def variance(theta):
    U = MODEL.moments(theta)
    return U.T @ U


def test_two_stage_and_gmm_match_their_closed_forms():
    first = gmm(np.linalg.inv(W.T @ W))
    weighting = np.linalg.inv(variance(first))
    second = gmm(weighting)
    total = MODEL.moments(second).sum(axis=0)
    two_stage, two_step = MODEL.fit("2sls"), MODEL.fit("GMM")
    assert two_stage.params.to_numpy() == pytest.approx(first)
    assert two_step.params.to_numpy() == pytest.approx(second)
    assert two_stage.statistic == pytest.approx(total @ weighting @ total)
    assert two_step.statistic == pytest.approx(total @ weighting @ total)
    fitted = W @ np.linalg.lstsq(W, D)[0]
    influence = np.linalg.solve(fitted.T @ fitted, fitted.T * (Y - D @ first))
    assert two_stage.covariance.to_numpy() == pytest.approx(influence @ influence.T)
    iterated = MODEL.fit("iterated GMM").params.to_numpy()
    assert iterated == pytest.approx(gmm(np.linalg.inv(variance(iterated))), abs=1e-8)
    with pytest.raises(ValueError, match="Wald"):
        two_stage.lr_test({"D2": 1})


def test_nonlinear_two_step_gmm_starts_from_the_identity():
    x = np.random.default_rng(0).exponential(size=200)
    built = gc.MomentModel(lambda t, x: np.c_[x - t, x**2 - 2 * t**2], x, [1.0])

    def argmin(weighting):
        def criterion(t):
            return (mean := built.moments(t).mean(axis=0)) @ weighting @ mean

        return minimize_scalar(criterion, bounds=(0.5, 2), options={"xatol": 1e-10}).x

    U = built.moments(argmin(np.eye(2)))
    assert built.fit("GMM").params.iloc[0] == pytest.approx(
        argmin(np.linalg.inv(U.T @ U)), abs=1e-6
    )


def test_ethd_minimises_the_hellinger_distance_of_et_probabilities():
    def criterion(theta):
        return 4 * np.sum((np.sqrt(200 * MODEL.solve(theta, "ET").probabilities) - 1) ** 2)

    found, other = MODEL.fit("ETHD"), minimize(criterion, np.ones(3))
    assert found.statistic == pytest.approx(other.fun, abs=1e-8)
    assert found.params.to_numpy() == pytest.approx(other.x, abs=1e-5)


@pytest.mark.parametrize("name", ["EL", "ET", "CUE", "ETEL", "ETHD"])
def test_the_robust_covariance_is_the_infinitesimal_jackknife(name):
    y, D, W = iv_sample(1, n=40, controls=1, bias=0.4)
    counts = np.full(40, 10**6)
    found = gc.IVModel(y, D, W).fit(name, covariance="robust")
    influences = [
        gc.IVModel(y, D, W, frequency_weights=counts + step).fit(name, effort=0).params
        - found.params
        for step in 100 * np.eye(40, dtype=int)
    ]
    wanted = 1e8 * np.transpose(influences) @ influences
    assert found.covariance.to_numpy() == pytest.approx(wanted, rel=5e-3)


@pytest.mark.parametrize("name", ["EL", "ET", "GMM"])
def test_one_hypothesis_in_every_spelling(name):
    found = MODEL.fit(name)
    spellings = ["D1 - 2*D2 = 0", ([[0, 1, -2]], [0]), lambda p: p["D1"] / p["D2"] - 2]
    tests = [found.lr_test(spelling) for spelling in spellings]
    assert [t.statistic for t in tests] == pytest.approx([tests[0].statistic] * 3, abs=1e-7)
    assert tests[0].pvalue == pytest.approx(stats.chi2.sf(tests[0].statistic, 1))
    R = np.array([0, 1, -2])
    wald = (R @ found.params) ** 2 / (R @ found.covariance @ R)
    assert found.wald_test(spellings[0]).statistic == pytest.approx(wald)
    assert found.wald_test("D1 - 2*D2 = 0, 2*D1 = 4*D2").df == 1


def test_a_curved_restriction_agrees_with_its_parametrisation():
    def on_circle(z):
        return 2 * MODEL.solve([z[0], 1.3 * np.cos(z[1]), 1.3 * np.sin(z[1])]).value

    found = MODEL.fit(restrictions=lambda p: p["D1"] ** 2 + p["D2"] ** 2 - 1.69)
    assert found.statistic == pytest.approx(minimize(on_circle, [1, 0.8]).fun, abs=1e-7)
    assert found.df == 4
    gradient = np.array([0, *found.params.iloc[1:]])
    assert gradient @ found.covariance @ gradient == pytest.approx(0, abs=1e-12)


def test_a_restricted_fit_equals_the_smaller_model():
    found, small = (
        MODEL.fit(restrictions={"D1": 0.9}),
        gc.IVModel(Y - 0.9 * D[:, 1], D[:, ::2], W).fit(),
    )
    assert (found.params["D1"], found.std_errors["D1"], found.df) == (0.9, 0, small.df)
    assert found.std_errors.iloc[::2].tolist() == pytest.approx(small.std_errors.tolist())
    for test in ("lr_test", "wald_test"):
        ours, theirs = getattr(found, test)({"D2": 1}), getattr(small, test)({"D1": 1})
        assert (ours.statistic, ours.df) == pytest.approx((theirs.statistic, 1))
    with pytest.raises(ValueError, match="add nothing"):
        found.lr_test({"D1": 0.9})


def test_a_null_outside_the_hull_is_rejected_with_an_infinite_statistic():
    test = fit("mroz", "EL").lr_test({"Intercept": 5, "exper": 0, "expersq": 0, "educ": 0})
    assert (test.statistic, test.pvalue, test.df) == (np.inf, 0, 4)
    assert "hull" in str(test)


def test_a_restricted_search_that_beats_the_fit_is_announced():
    best = fit("euler", "EL")
    local = replace(best, estimate=replace(best.estimate, minima=best.estimate.minima[1:]))
    with pytest.warns(UserWarning, match="beat the fit"):
        test = local.lr_test({"gamma": 2})
    assert test.statistic == pytest.approx(best.lr_test({"gamma": 2}).statistic)
    assert test.statistic > 0 and "refit" in str(test)


@pytest.mark.parametrize("kind", ["lr", "anderson_rubin"])
def test_sets_under_weak_instruments_match_a_scan(kind):
    shapes = set()
    for seed in range(12):
        y, d, w = iv_sample(seed, n=100, excluded=3, strength=3, bias=0.3 * (seed > 8))
        found = gc.IVModel(y, d, w).fit()
        confidence = found.confidence_set("D0", 0.9, kind=kind)
        cutoff = (
            found.statistic + stats.chi2.ppf(0.9, 1) if kind == "lr" else stats.chi2.ppf(0.9, 3)
        )
        thetas = np.tan(np.linspace(0, np.pi, 200, endpoint=False))
        for theta, T in zip(thetas, dense_scan(y, d, w, "EL", 200), strict=True):
            assert (theta in confidence) == (cutoff >= T)
        shapes.add((len(confidence.intervals), int(np.isinf(confidence.intervals).sum())))
    assert {(1, 0), (1, 2), (2, 2)} <= shapes


def test_sets_stop_at_bounds_and_wald_intervals_are_symmetric():
    found = model("mroz").fit(bounds={"educ": (0.05, 1)})
    assert found.confidence_set("educ").intervals == [pytest.approx((0.05, 0.119895856))]
    half = stats.norm.ppf(0.95) * found.std_errors["educ"]
    (ends,) = found.confidence_set("educ", 0.9, kind="wald").intervals
    assert ends == pytest.approx(found.params["educ"] + np.array([-half, half]))
    with pytest.raises(ValueError, match="level"):
        found.confidence_set("educ", 95)


def test_a_joint_region_inverts_the_joint_test():
    found = MODEL.fit()
    region = found.confidence_region("D1", "D2", points=7)
    for (a, b), statistic in region.statistics.stack().iloc[::5].items():
        test = found.lr_test({"D1": a, "D2": b})
        assert statistic == pytest.approx(test.statistic, abs=1e-6)
        assert ((a, b) in region) == (test.pvalue > 0.05)
    assert region.statistics.iloc[[0, -1]].min(axis=None) > region.critical_value


def test_the_first_stage_matches_a_regression():
    slopes = np.linalg.lstsq(W, D[:, 2])[0]
    errors, controls = (
        D[:, 2] - W @ slopes,
        D[:, 2] - W[:, :2] @ np.linalg.lstsq(W[:, :2], D[:, 2])[0],
    )
    influence = np.linalg.solve(W.T @ W, W.T * errors)[2:]
    F = slopes[2:] @ np.linalg.solve(influence @ influence.T, slopes[2:]) / 4
    partial = 1 - errors @ errors / (controls @ controls)
    assert MODEL.fit().first_stage.loc["D2"].tolist() == pytest.approx([partial, partial, F])
    assert "F is under 10" in fit("card", "EL").summary()


def test_the_bartlett_factor_is_the_mean_statistic_under_the_null():
    rng = np.random.default_rng(0)
    x = rng.exponential(size=25)
    found, settings = gc.MomentModel.mean(x).fit(), gc.Bootstrap(bartlett=True, replications=1500)
    plain, corrected = (found.lr_test({"mean0": 1}, calibration=c) for c in (None, settings))
    samples = rng.choice(x, (20000, 25), p=gc.solve(x - 1).probabilities)
    draws = np.array([2 * gc.solve(sample - 1).value for sample in samples])
    draws = draws[np.isfinite(draws)]
    error = draws.std() / np.sqrt(1500)
    assert draws.mean() > 1 + 3 * error
    assert plain.statistic / corrected.statistic == pytest.approx(draws.mean(), abs=3 * error)


@pytest.mark.parametrize("name", ["EL", "CUE", "GMM"])
def test_the_bootstrap_imposes_the_null_on_a_model_that_violates_it(name):
    found = gc.IVModel(*iv_sample(2, n=400, bias=0.5)).fit(name)
    settings = gc.Bootstrap(replications=150)
    theta = np.array([0.7])
    null = found.estimate.problem.constraints.restricted({"D0": 0.7}, theta)
    assert found.statistic > 12
    assert settings.draws(found.estimate, theta, None).mean() == pytest.approx(2, abs=0.6)
    assert settings.draws(found.estimate, theta, null).mean() == pytest.approx(1, abs=0.4)
    assert found.overidentification_test(calibration=settings).pvalue < 0.02


@pytest.mark.parametrize("case", ["cigarettes_clustered", "campbell_mankiw_smoothed"])
def test_the_bootstrap_is_seeded_and_indifferent_to_workers(case):
    found = model(case).adjusted().fit()
    pvalues = [
        found.overidentification_test(
            calibration=gc.Bootstrap(bartlett=True, replications=30, **s)
        ).pvalue
        for s in ({}, {"n_jobs": 2}, {"seed": 1})
    ]
    assert pvalues[0] == pytest.approx(pvalues[1], rel=1e-9) != pvalues[2]


def test_a_calibrated_set_uses_the_bootstrap_quantile():
    found = MODEL.fit()
    confidence = found.confidence_set("D2", calibration=gc.Bootstrap(replications=99))
    assert 2 < confidence.critical_value < 7
    end = confidence.intervals[0][0]
    assert found.lr_test({"D2": end}).statistic == pytest.approx(confidence.critical_value)


def test_tables_keep_names_as_text():
    frame = pd.DataFrame(D, columns=["<b>", "a_b & 5%", "[x]"])
    fits = {
        "$1": gc.IVModel(Y, frame, W).fit(),
        "GMM": gc.IVModel(Y, frame.iloc[:, 1:], W).fit("GMM"),
    }
    table = gc.FitTable(fits)
    numbers = table.to_frame()
    assert numbers.loc[("[x]", "std. error"), "GMM"] == fits["GMM"].std_errors["[x]"]
    assert np.isnan(numbers.loc[("<b>", "estimate"), "GMM"])
    assert "&lt;b&gt;" in table.to_html() and "<b>" not in fits["$1"]._repr_html_()
    assert all(text in table.to_latex() for text in (r"a\_b \& 5\%", r"\$1", "{[x]}"))
    assert f"({fits['GMM'].std_errors['[x]']:.4g})" in str(table)


def test_comparing_divergences_on_a_model():
    table = gc.compare(model("mroz"), ["EL", gc.jeffreys()])
    assert table.loc["EL", "educ"] == fit("mroz", "EL").params["educ"]
    assert table["Q"].iloc[1] == pytest.approx(model("mroz").fit(gc.jeffreys()).statistic / 2)


def euler_jacobian(theta, data):
    slope = data["cg"] ** -theta[1] * data["R"]
    slopes = np.c_[slope, -theta[0] * slope * np.log(data["cg"])]
    return np.c_[1 + 0 * slope, data["cg1"], data["R1"]][:, :, None] * slopes[:, None, :]


def test_a_jacobian_is_used_and_checked():
    found = euler(jacobian=euler_jacobian).fit()
    assert found.std_errors.tolist() == pytest.approx(
        fit("euler", "EL").std_errors.tolist(), rel=1e-7
    )
    with pytest.raises(ValueError, match="∂U0/∂gamma is given as"):
        euler(jacobian=lambda theta, data: euler_jacobian(theta, data) * [1, -1])
    with pytest.raises(ValueError, match=r"shape \(202, 3, 2\)"):
        euler(jacobian=euler_moments)


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9])
@pytest.mark.parametrize("start", [0.0, 0.001, 30.0])
def test_nonlinear_fits_ignore_units_and_step_back_from_nan(scale, start):
    x = np.random.default_rng(0).exponential(size=100)
    built = gc.MomentModel(lambda t, x: x - np.sqrt(t / scale), x, [start * scale])
    found = built.fit()
    assert found.params.iloc[0] == pytest.approx(scale * x.mean() ** 2)
    assert found.std_errors.iloc[0] == pytest.approx(scale * 2 * x.mean() * x.std() / 10, rel=1e-6)


def test_known_means_give_calibration_weights():
    data = gc.datasets.mroz()[["lwage", "educ"]]
    found = gc.MomentModel.mean(data, known={"educ": 12.4}).fit(gc.bounded_logit(0.5, 2))
    assert found.solution.probabilities @ data.to_numpy() == pytest.approx(
        [found.params["lwage"], 12.4]
    )
    raked = gc.MomentModel.mean(data).solve({"educ": 12.4, "lwage": 1.1}, "ET", normalize=True)
    assert raked.constrained_weights @ data.to_numpy() / 428 == pytest.approx([1.1, 12.4])
