"""The examples, at a small size."""

from pathlib import Path
from runpy import run_path

import numpy as np
import pytest

import gelcvx as gc

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(name, *arguments):
    return run_path(str(EXAMPLES / f"{name}.py"))["main"](*arguments)


def test_wilks():
    means = run("wilks", 40, 1).loc[2000]
    for column, df in (("truth_statistic", 3), ("statistic", 2)):
        assert (abs(means[column, "mean"] - df) < 3 * np.sqrt(2 * df / 40)).all()


def test_ragusa():
    """With 400 replications, a bias of 0 at n = 100 would have a z below −3.5."""
    table = run("ragusa", 400, 1)
    assert len(table) == 9 and not table["failed"].any()
    gel = table.drop("GMM", level="estimator")
    assert gel["z"].abs().max() < 3
    assert gel["MSE"].tolist() == pytest.approx(gel["his MSE"].tolist(), rel=0.25)
    assert table.loc[(100, "GMM"), "z"] < -3  # his GMM column is not reproduced; see below


def test_many_instruments():
    bias = run("many_instruments", 30, 1)["mean_bias"].unstack()
    gap = bias["GMM"] - bias["EL"]
    assert gap.is_monotonic_increasing and gap[20] == pytest.approx(19 * 0.5 / 500, rel=0.3)


def test_symmetric_errors():
    gap = run("symmetric_errors", 30, 1)["minus_EL"].unstack()["CUE"]
    assert gap[2] < -2 * abs(gap[0])


def test_hull_failures():
    table = run("hull_failures", 3, 1)
    assert table["outside at truth"].iloc[[0, -1]].tolist() == [0, 1]
    assert table["EL failed"].iloc[-1] > 0 and not table["adjusted failed"].any()


def test_analytic_bias():
    table = run("analytic_bias", 700, 1)
    assert len(table) == 4 and table["z"].abs().max() < 3
    # GMM's bias is four simulation errors from 0, so a missing term would show.
    assert table.loc["GMM", "analytic"] > 3.5 * table.loc["GMM", "mean_bias_se"]


def test_wald_coverage():
    table = run("wald_coverage", 25, 1)
    assert table.shape == (4, 6)
    hard = table.iloc[1:]
    assert (
        hard.filter(like="default").mean(axis=None)
        > 88
        > hard.filter(like="classical").mean(axis=None)
    )


def test_few_clusters():
    table = run("few_clusters", 25, 1, ["GMM"], [10])
    assert len(table) == 8 and 1 < table["Wald"].mean() < 9


def test_figures(tmp_path):
    pytest.importorskip("matplotlib").use("Agg")
    run("figures", tmp_path, 5)
    manual = EXAMPLES.parent / "docs" / "images"
    assert {p.name for p in tmp_path.iterdir()} == {p.name for p in manual.glob("*.png")}


def test_gmm_on_ragusas_design_is_the_brute_force_answer():
    """Its column differs from his, so both steps are checked on a grid."""
    grid = np.linspace(-2, 7, 451)
    for seed in range(25):
        model = gc.designs.hall_horowitz()(np.random.default_rng(seed), 100)
        U = np.array([model.system.raw(np.array([theta])) for theta in grid])
        mean = U.mean(axis=1)
        first = U[np.sum(mean**2, axis=1).argmin()]
        second = np.sum(mean @ np.linalg.inv(first.T @ first) * mean, axis=1).argmin()
        assert model.fit("GMM").params.iloc[0] == pytest.approx(grid[second], abs=0.05)


def test_rejection_rates():
    rates = run("rejection_rates", 40, 1)
    assert len(rates) == 4 and 1 < rates.iloc[:3, :5].mean(axis=None) < 12


def test_other_packages():
    table = run("other_packages")
    assert table["gelcvx"].tolist() == pytest.approx(table["other"].tolist(), rel=1e-4)


def test_new_divergence():
    assert run("new_divergence") == 0


def test_every_example_is_run():
    source = Path(__file__).read_text("utf-8")
    assert [p.name for p in EXAMPLES.glob("*.py") if f'run("{p.stem}"' not in source] == []


def test_weights_coverage():
    """Of 12 intervals, more than 3 would miss once in 400 runs if each covered 95%."""
    table = run("weights_coverage", 12, 1)
    assert len(table) == 10 and table["interval"].min() >= 75
