"""What the figures draw, read back from their artists."""

import io
import subprocess
import sys

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gelcvx as gc

Figure = pytest.importorskip("matplotlib.figure").Figure
X = np.array([-1.0, -0.2, 0.3, 0.5, 1.1, 2.0])
MEAN = gc.MomentModel.mean(X)
NAME = r"_$\nonsense^$"


@pytest.fixture
def ax():
    """Axes that must render at the end of the test."""
    figure = Figure(figsize=(4, 3), dpi=40)
    yield figure.subplots()
    figure.savefig(io.BytesIO(), format="raw")


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def spans(ax, label):
    bands = [patch for patch in ax.patches if patch.get_label() == label]
    return [(band.get_x(), band.get_x() + band.get_width()) for band in bands]


def test_profile_is_cues_closed_form(ax):
    fit = gc.MomentModel.mean(pd.DataFrame({NAME: X})).fit("CUE")
    assert gc.plots.profile(fit, NAME, level=0.8, ax=ax) is ax
    x, T = ax.lines[0].get_data()
    assert_allclose(T, 6 * (X.mean() - x) ** 2 / np.mean((X - x[:, None]) ** 2, axis=1), atol=1e-9)
    ((low, high),) = spans(ax, "80% set")
    assert x[0] < low and high < x[-1] and ax.get_xlabel() == NAME
    assert_allclose(np.interp([low, high], x, T), stats.chi2.ppf(0.8, 1), rtol=1e-5)


def test_profile_of_an_unbounded_set(ax):
    gc.plots.profile(MEAN.fit("CUE"), "mean0", level=0.999, ax=ax)
    assert_allclose(spans(ax, "99.9% set"), [ax.get_xlim()])


def test_profile_shades_infeasible_values(ax):
    fit = gc.IVModel(X, np.ones(6), np.ones(6)).fit()
    gc.plots.profile(fit, "D0", [3, -2, -1.5, -0.5, 0, 1.5, 2.5], ax=ax)
    assert_allclose(spans(ax, "infeasible"), [(-2, -1), (2, 3)])


@pytest.mark.parametrize(("member", "outside"), [("EL", np.nan), ("ET", 6)])
def test_primal_and_dual(ax, member, outside):
    gc.plots.primal_dual(MEAN, [-1.5, -0.5, X.mean(), 1.5, 2.5], member, ax=ax)
    primal, dual = (line.get_ydata() for line in ax.lines)
    assert_allclose(primal, dual, atol=1e-6)
    assert_allclose(primal[::2], [outside, 0, outside], atol=1e-6)
    assert_allclose(spans(ax, "infeasible"), [(-1.5, -1), (2, 2.5)])


def test_primal_and_dual_along_one_of_two_parameters(ax):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 2)), columns=["status", "Q"])
    model = gc.MomentModel.mean(data)
    gc.plots.primal_dual(model, [0, 0.2], name="Q", at=[0.1, 9], ax=ax)
    expected = [gc.solve(data - [0.1, t]).value for t in (0, 0.2)]
    assert_allclose(ax.lines[1].get_ydata(), expected, atol=1e-6)
    with pytest.raises(ValueError, match="name="):
        gc.plots.primal_dual(model, [0, 1], ax=ax)


def test_region_and_ellipse(ax):
    data = np.random.default_rng(0).exponential(size=(15, 2)) @ [[1, 5], [0, 10]]
    fit = gc.MomentModel.mean(pd.DataFrame(data, columns=["a", NAME])).fit()
    gc.plots.region(fit, NAME, "a", points=13, ax=ax)
    critical = stats.chi2.ppf(0.95, 2)
    edge = ax.collections[1].get_paths()[0].vertices[:, ::-1]
    assert np.median([2 * gc.solve(data - p).value for p in edge]) == pytest.approx(critical, 0.1)
    steps = ax.lines[0].get_xydata()[:, ::-1] - data.mean(axis=0)
    precision = 15 * np.linalg.inv(np.cov(data.T, ddof=0))
    assert_allclose(np.sum(steps @ precision * steps, axis=1), critical)
    assert "infeasible" in legend(ax)


@pytest.mark.parametrize("m", [1, 2, 5])
@pytest.mark.parametrize("position", ["inside", "boundary", "outside"])
def test_hull_is_drawn_with_its_verdict(ax, m, position):
    U = np.random.default_rng(m).normal(size=(60, m))
    if position != "inside":
        U[:, 0] = np.abs(U[:, 0]) + 0.1
    if position == "boundary":
        U[:30, 0] = 0
    gc.plots.hull(pd.DataFrame(U, columns=[NAME, *range(1, m)]), ax=ax)
    points = ax.collections[0].get_offsets().data
    assert position in ax.get_title()
    assert gc.check_hull(points.round(12)).position == gc.check_hull(U).position
    if position == "inside":
        assert len(ax.lines) == 1
    else:
        slope = ax.lines[1].get_slope()
        sides = points @ ([1, 0] if np.isinf(slope) else [-slope, 1])
        sides *= np.sign(sides.sum())
        assert sides.min() > (0 if position == "outside" else -1e-12)


@pytest.mark.parametrize("U", [[[1, 2]], [[1, 1], [2, 2], [3, 3]], np.zeros((4, 3))])
def test_flat_hulls(ax, U):
    assert "convex hull" in legend(gc.plots.hull(U, ax=ax))


def test_hull_of_a_model(ax):
    gc.plots.hull(MEAN, {"mean0": 3}, ax=ax)
    assert_allclose(ax.collections[0].get_offsets()[:, 0], X - 3)


@pytest.mark.parametrize(
    ("side", "exact"),
    [
        ("G", lambda v: -np.log(1 - v)),
        ("F", lambda w: w - 1 - np.log(w)),
        ("g", lambda v: np.where(v < 1, 1 / (1 - v), np.nan)),
    ],
)
def test_divergences(ax, side, exact):
    mine = gc.Divergence(NAME, G=lambda v: cp.exp(v) - 1)
    gc.plots.divergences(["EL", mine], side, ax=ax)
    x, y = ax.lines[0].get_data()
    with np.errstate(all="ignore"):
        assert_allclose(y, np.where(np.isinf(exact(x)), np.nan, exact(x)), atol=1e-12)
    assert legend(ax) == ["EL", NAME]


def test_raw_weights_and_probabilities_differ(ax):
    solution = gc.solve([-1.0, 2.0], "ET", frequency_weights=[1, 3])
    gc.plots.probabilities({NAME: solution}, ax=ax)
    assert_allclose(ax.lines[0].get_xydata(), [[0, 4 / 9], [0.75, 4 / 9], [1, 8 / 3]])
    gc.plots.raw_weights([solution, MEAN.fit()], ax=ax)
    assert_allclose(ax.lines[2].get_ydata()[1:], [6 ** (-2 / 3), 6 ** (1 / 3)])
    assert legend(ax) == ["ET", "EL"]


def test_qq_keeps_the_ranks_of_infinite_values(ax):
    gc.plots.qq({NAME: [np.inf, 3, np.nan, 1, 2]}, 2, ax=ax)
    expected = stats.chi2.ppf([1 / 8, 3 / 8, 5 / 8], 2), [1, 2, 3]
    assert_allclose(ax.lines[0].get_data(), expected)
    assert legend(ax)[0] == f"{NAME}, 1 infinite, 1 missing"


@pytest.mark.parametrize(("at_truth", "df"), [(False, 2), (True, 3)])
def test_qq_of_a_study(ax, at_truth, df):
    study = gc.monte_carlo(gc.designs.linear_iv(3), ["ET", "EL"], sizes=[30, 60], replications=5)
    gc.plots.qq(study, size=30, at_truth=at_truth, ax=ax)
    T = study.results.query("n == 30 and estimator == 'EL'")["truth_" * at_truth + "statistic"]
    assert_allclose(ax.lines[1].get_ydata(), np.sort(T))
    assert ax.get_xlabel() == f"χ²({df}) quantile"


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: gc.plots.profile(MEAN, "mean0"), "fit must be"),
        (lambda: gc.plots.profile(MEAN.fit(), "mean"), "not a parameter"),
        (lambda: gc.plots.profile(MEAN.fit(), "mean0", [1, np.nan]), "values"),
        (lambda: gc.plots.hull(MEAN), "theta"),
        (lambda: gc.plots.hull([1, 2], ax=[]), "ax must be"),
        (lambda: gc.plots.divergences(side="H"), "side"),
        (lambda: gc.plots.divergences(limits=(1, 0)), "limits"),
        (lambda: gc.plots.probabilities(gc.solve([1, 2])), "outside_hull"),
        (lambda: gc.plots.raw_weights([1, 2]), "subjects"),
        (lambda: gc.plots.qq([1, 2]), "df"),
        (lambda: gc.plots.qq([1, 2], 1, size=5), "study"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises((ValueError, TypeError), match=words):
        call()


def test_without_matplotlib_the_error_names_the_extra():
    code = "import sys; sys.modules['matplotlib'] = None; import gelcvx; gelcvx.plots"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[plot]"' in done.stderr


def test_a_point_estimate_has_weights_to_draw_but_no_confidence_set(ax):
    found = gc.MomentModel.mean(np.arange(9.0)).fit(base_weights=np.arange(1, 10))
    assert gc.plots.raw_weights(found, ax=ax).has_data()
    with pytest.raises(ValueError, match="needs a test to invert"):
        gc.plots.profile(found, "mean0", ax=ax)


def test_balance(ax):
    data = pd.DataFrame({NAME: [1, 2, 3, 6.0], "b": [0, 1, 1, 0.0], "c": [1, 0, 5, 2.0]})
    found = gc.calibrate(data, means={NAME: 2, "b": 0.5, "c": 2.2}, tolerance={NAME: 0.5})
    gc.plots.balance(found, most=2, ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["c", NAME]
    before, after = (line.get_xdata()[-1] for line in ax.lines[:2])
    assert (before, after) == pytest.approx(np.array([1, 0.5]) / data[NAME].std())
    assert ax.get_title() == "The 2 worst of 3 columns"
