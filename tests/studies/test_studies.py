"""Simulation studies: their numbers, their failures and their workers."""

from functools import partial

import cvxpy as cp
import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from threadpoolctl import threadpool_info, threadpool_limits

import gelcvx as gc
from gelcvx.parallel import replicate, stream
from gelcvx.studies import load_study

IV = gc.designs.linear_iv(3, skewness=1)
same = partial(pd.testing.assert_frame_equal, check_exact=True)


def normal_mean(rng, n):
    return gc.MomentModel.mean(rng.normal(2.0, 3.0, n))


def test_rows_are_the_fits_of_the_documented_streams():
    study = gc.monte_carlo(
        IV, [gc.ET, "GMM"], sizes=[60, 30], replications=3, seed=7, intervals="lr"
    )
    keys = [(n, r, name) for n in (60, 30) for r in range(3) for name in ("ET", "GMM")]
    for (n, r, name), row in zip(keys, study.results.itertuples(), strict=True):
        model = IV(np.random.default_rng(np.random.SeedSequence(7, spawn_key=(n, r))), n)
        fit = model.fit(name)
        assert (row.n, row.replication, row.estimator, row.status) == (n, r, name, "ok")
        assert_allclose(
            [row.estimate, row.std_error, row.statistic, row.df, row.pvalue],
            [fit.params.iloc[0], fit.std_errors.iloc[0], fit.statistic, 2, fit.pvalue],
        )
        ratio = fit.lr_test({"D0": 1.0}).statistic
        assert_allclose([row.lr_statistic, row.truth_statistic - row.statistic], ratio, atol=1e-8)
    summary = study.summary(0.6)
    assert_allclose(summary["coverage"], 1 - summary["lr_size"])


@pytest.mark.parametrize("recipe", ["EL", lambda model: model.fit("ET")], ids=["name", "function"])
def test_an_infeasible_truth_is_rejected_even_where_the_fit_fails(recipe):
    def design(rng, n):
        return gc.MomentModel.mean(rng.normal(size=(n, 2)), known={"mean1": 0})

    study = gc.monte_carlo(design, {"own": recipe}, sizes=4, replications=60, truth=[0])
    rejected = []
    for r in range(60):
        rng = np.random.default_rng(np.random.SeedSequence(0, spawn_key=(4, r)))
        x = rng.normal(size=(4, 2))
        member = "ET" if callable(recipe) else "EL"
        at_truth, fitted = gc.solve(x, member), gc.solve(x[:, 1], member)
        feasible = at_truth.status == "optimal"
        rejected.append(
            not feasible or 2 * (at_truth.value - fitted.value) > stats.chi2.isf(0.05, 1)
        )
    assert study.summary()["failed"].item() > 3
    assert study.summary()["lr_size"].item() == pytest.approx(np.mean(rejected))


def test_a_study_of_clusters_measures_the_fit_s_own_tests():
    def design(rng, n):
        return gc.MomentModel.mean(rng.normal(size=n), clusters=np.arange(n) % 8)

    study = gc.monte_carlo(design, "CUE", sizes=24, replications=60, truth=[0])
    covered = []
    for r in range(60):
        rng = np.random.default_rng(np.random.SeedSequence(0, spawn_key=(24, r)))
        covered.append(stats.ttest_1samp(rng.normal(size=(3, 8)).mean(axis=0), 0).pvalue > 0.3)
    assert study.summary(0.7)["coverage"].item() == pytest.approx(np.mean(covered))


def test_summary_of_a_normal_mean():
    n, count = 8, 1000
    study = gc.monte_carlo(normal_mean, ["CUE"], sizes=n, replications=count, truth=[2.0])
    row, sd = study.summary().iloc[0], 3 / np.sqrt(n)
    z, c = stats.norm.ppf(0.975), stats.chi2.ppf(0.95, 1)
    coverage = 1 - 2 * stats.t.sf(z * np.sqrt((n - 1) / n), n - 1)
    size = stats.beta.sf(c / n, 0.5, (n - 1) / 2)  # CUE's T/n is an uncentred R²
    exact = {
        "mean_bias": (0, sd),
        "median_bias": (0, sd * np.sqrt(np.pi / 2)),
        "rmse": (sd, sd / np.sqrt(2)),
        "coverage": (coverage, np.sqrt(coverage * (1 - coverage))),
        "lr_size": (size, np.sqrt(size * (1 - size))),
        "infeasible": (outside := 2 * stats.norm.cdf(0) ** n, np.sqrt(outside)),
    }
    for name, (value, spread) in exact.items():
        assert abs(row[name] - value) < 3 * spread / np.sqrt(count), name
        assert row[f"{name}_se"] == pytest.approx(spread / np.sqrt(count), rel=0.3), name
    assert np.isnan(row["test_size"])


def test_several_parameters_and_plain_estimates():
    def design(rng, n):
        x = pd.DataFrame(rng.normal([5, -1, 0], 1, (n, 3)), columns=["z", "a", "<known>"])
        return gc.MomentModel.mean(x, known={"<known>": 0})

    estimators = {"<b>": "EL", "fixed": lambda model: {"a": 0.0, "z": 7.0}}
    study = gc.monte_carlo(design, estimators, sizes=40, replications=60, truth={"a": -1, "z": 5})
    summary = study.summary(level=0.5).loc[40]
    assert summary.index.tolist() == [("<b>", "z"), ("<b>", "a"), ("fixed", "z"), ("fixed", "a")]
    assert summary.loc["fixed", "mean_bias"].tolist() == [2, 1]
    assert summary.loc["fixed", "coverage"].isna().all()
    fits = study.results.query("estimator == '<b>' and parameter == 'a'")
    rates = summary.loc["<b>", "a"]
    assert rates["test_size"] == (fits["statistic"] > stats.chi2.median(1)).mean()
    ratios = fits["truth_statistic"] - fits["statistic"]
    assert rates["lr_size"] == (ratios > stats.chi2.median(2)).mean()
    assert "&lt;b&gt;" in study._repr_html_()


def test_failures_are_counted_by_kind():
    def design(rng, n):
        x = rng.normal(size=(n, 2))
        if x[0, 0] > 1:
            raise KeyError("no data")
        return gc.MomentModel.mean(x, known={"mean1": 0})

    estimators = {"EL": "EL", "broken": lambda model: 1 / 0, "NaN": lambda model: [np.nan]}
    study = gc.monte_carlo(design, estimators, sizes=4, replications=50, truth=[0], seed=1)
    samples = np.array([stream(1, (4, r)).normal(size=(4, 2)) for r in range(50)])
    lost = samples[:, 0, 0] > 1
    one_sided = ~lost & (np.abs(np.sign(samples[:, :, 1]).sum(axis=1)) == 4)
    assert study.failures["count"].loc[4].to_dict() == {
        **{(label, "KeyError in the design"): lost.sum() for label in estimators},
        ("EL", "InfeasibleError"): one_sided.sum(),
        ("broken", "ZeroDivisionError"): (~lost).sum(),
        ("NaN", "ValueError"): (~lost).sum(),
    }
    assert study.summary()["failed"].tolist() == [(lost | one_sided).sum(), 50, 50]
    assert "ZeroDivisionError, such as: division by zero" in str(study)


def test_infeasible_share_is_wendels():
    study = gc.monte_carlo(
        gc.designs.linear_iv(4), {"none": lambda model: [1]}, sizes=9, replications=200
    )
    row = study.summary().iloc[0]
    assert abs(row["infeasible"] - stats.binom.cdf(3, 8, 0.5)) < 3 * row["infeasible_se"]


def test_fit_options_reach_the_fits():
    study = gc.monte_carlo(IV, "EL", sizes=30, replications=9, fit_options={"bounds": (1, 2)})
    assert study.results["estimate"].min() == 1


@pytest.mark.parametrize(
    "design",
    [
        gc.designs.linear_iv(4, skewness=-2),
        gc.designs.many_instruments(skewness=1),
        gc.designs.weak_instruments(),
        gc.designs.hall_horowitz(3, sd=0.3),
        gc.designs.misspecified(1.0),
    ],
    ids=str,
)
def test_moments_hold_at_the_truth(design):
    U = design(np.random.default_rng(0), 50_000).moments(design.truth)
    assert np.abs(stats.ttest_1samp(U, 0).statistic).max() < 3.5


def test_designs_have_their_settings():
    rng = np.random.default_rng(0)
    design = gc.designs.linear_iv(4, strength=2, endogeneity=-0.3, skewness=1.5)
    y, D, W = design(rng, 200_000).system.iv
    pi = np.linalg.lstsq(W, D[:, 0])[0]
    error, v = y - D[:, 0], D[:, 0] - W @ pi
    found = [pi @ pi, error.var(), v.var(), np.mean(error * v), stats.skew(error)]
    assert_allclose(found, [2, 1, 1, -0.3, 1.5], rtol=0.03)
    y, D, W = gc.designs.linear_iv(4, concentration=1e5)(rng, 50_000).system.iv
    assert_allclose(np.linalg.lstsq(W, D)[0], np.sqrt(0.5), rtol=0.03)
    U = gc.designs.misspecified(0.8)(rng, 100_000).moments([0])
    assert_allclose(U.mean(axis=0), [0, -0.36], atol=0.01)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"sizes": []}, "sizes"),
        ({"sizes": [20, 20]}, "sizes"),
        ({"sizes": [20.5]}, "sizes"),
        ({"replications": 0}, "replications"),
        ({"replications": 10**9}, "limit"),
        ({"seed": -1}, "seed"),
        ({"truth": [1, 2]}, "truth"),
        ({"intervals": "exact"}, "intervals"),
        ({"estimators": ["EL", gc.EL]}, "different labels"),
        ({"estimators": {"a": "LE"}}, "unknown divergence"),
        ({"estimators": [len]}, "label"),
        ({"estimators": {"a": len}, "fit_options": {"effort": 0}}, "unused"),
        ({"fit_options": {"bound": (0, 1)}}, "bound"),
        ({"fit_options": {"bounds": {"x": (0, 1)}}}, "not a parameter"),
        ({"design": normal_mean}, "truth"),
        ({"design": gc.designs.linear_iv, "truth": [1]}, "design"),
        ({"design": lambda rng, n: rng.random(n), "truth": [1]}, "must return"),
        ({"design": lambda rng, n: IV(np.random.default_rng(), n), "truth": [1]}, "from rng"),
    ],
)
def test_mistakes_are_raised_at_once(changes, words):
    with pytest.raises((ValueError, TypeError), match=words):
        gc.monte_carlo(**{"design": IV, "estimators": ["EL"], "sizes": [20], **changes})


@pytest.mark.parametrize(
    "settings",
    [{"instruments": 0}, {"strength": -1}, {"endogeneity": 1}, {"strength": 1, "concentration": 1}],
)
def test_bad_design_settings(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        gc.designs.linear_iv(**settings)


def test_progress(capsys):
    gc.monte_carlo(IV, "EL", sizes=20, replications=3)
    assert not capsys.readouterr().err
    gc.monte_carlo(IV, "EL", sizes=20, replications=3, progress=True)
    assert "samples" in capsys.readouterr().err


@pytest.fixture(scope="module")
def varied():
    """A study with failures, a user's divergence, and a size at which BLAS would use threads."""
    mine = gc.Divergence("mine", F=lambda w: (cp.kl_div(w, 1) + cp.kl_div(1, w)) / 2)

    def design(rng, n):
        x = rng.normal(size=(n, 2))
        return gc.MomentModel.mean(x + x[:, 0] @ x[:, 0] / n - 1, known={"mean1": 0})

    estimators = {"ET": gc.ET, "mine": mine, "corrected": lambda m: m.fit("GMM").bias().corrected}
    estimators["failing"] = lambda model: model.fit("2SLS")
    run = partial(gc.monte_carlo, design, estimators, sizes=[4, 20_000], replications=6, truth=[0])
    with threadpool_limits(2):
        return run, run(n_jobs=1).results


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_two_workers_give_the_same_bits(varied, backend):
    run, expected = varied
    assert set(expected["status"]) > {"ok"}
    with joblib.parallel_config(backend):
        same(run(n_jobs=2).results, expected)


def test_dask_gives_the_same_bits(varied, tmp_path):
    distributed = pytest.importorskip("distributed")
    run, expected = varied
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=2, host="127.0.0.1", scheduler_port=0,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, local_directory=str(tmp_path),
        ) as cluster,
        distributed.Client(cluster) as client,
        joblib.parallel_config("dask"),
    ):  # fmt: skip
        same(run(save=tmp_path / "study.db").results, expected)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 0
    same(load_study(tmp_path / "study.db").results, expected)


def test_blas_has_one_thread_only_while_replications_run():
    def threads(rng=None):
        return max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")

    with threadpool_limits(2), joblib.parallel_config("threading"):
        before = threads()
        for n_jobs in (1, 2):
            assert replicate(threads, 8, seed=0, n_jobs=n_jobs, progress=False, label="") == [1] * 8
        assert threads() == before
