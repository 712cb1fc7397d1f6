"""Rows with a dummy of their own: every answer is about the user's U, or is refused by name."""

import numpy as np
import pytest
from scipy.optimize import minimize

import gelcvx as gc
from tests.samples import iv_sample

N = 200
Y, D, W = iv_sample(0, N, controls=1)
DUMMY = np.eye(N)[0]
LONE = Y + 10 * DUMMY, np.c_[D, DUMMY], np.c_[W, DUMMY]
MODEL = gc.IVModel(*LONE)
#: The first 40 rows are one category with a constant response, and the rest form another.
TIED = np.arange(N) < 40
CATEGORIES = np.c_[TIED, ~TIED]


def cue(y, D, W, theta):
    """nŪ'Ω⁻¹Ū, which is the squared length of the projection of 1 on U."""
    U = W * (y - D @ theta)[:, None]
    return np.sum((U @ np.linalg.lstsq(U, np.ones(len(U)))[0]) ** 2)


def test_the_moments_at_the_user_s_theta_keep_the_row():
    theta = np.array([1.0, 1.0, 0.0])
    y, D, W = LONE
    assert MODEL.moments(theta) == pytest.approx(W * (y - D @ theta)[:, None])
    assert 2 * MODEL.solve(theta, "CUE").value == pytest.approx(cue(*LONE, theta))
    assert MODEL.check_hull(theta).position == "boundary"
    assert MODEL.profile([theta])["Q"].item() == np.inf


@pytest.mark.parametrize("outlier", [10, 1e9, 1e14])
def test_the_estimate_fits_the_row_in_spite_of_rounding(outlier):
    model = gc.IVModel(Y + outlier * DUMMY, *LONE[1:])
    wanted = gc.IVModel(Y[1:], D[1:], W[1:]).fit().statistic
    found = model.fit()
    assert [found.statistic, 2 * model.solve(found.params).value] == pytest.approx([wanted] * 2)


@pytest.mark.parametrize("name", ["ET", "Hellinger", "CUE", "ETHD", "GMM", "2SLS"])
@pytest.mark.parametrize(
    "options",
    [
        {"bounds": {"D2": (-1, 1)}},
        {"restrictions": {"D2": 0}},
        {"restrictions": "D1 + D2 = 1"},
        {"restrictions": {"D0": 1, "D1": 1, "D2": 0}},
        {"restrictions": lambda p: p["D2"] - 1},
    ],
)
def test_constraints_under_which_ignoring_the_row_is_better_are_refused(name, options):
    with pytest.raises(gc.EstimationError, match=r"from row 0.*D2"):
        MODEL.fit(name, **options)


def test_so_are_such_tests_and_an_adjusted_fit():
    with pytest.raises(gc.EstimationError, match="from row 0"):
        MODEL.fit("CUE").lr_test({"D2": 0})
    with pytest.raises(gc.EstimationError, match="from row 0"):
        MODEL.adjusted().fit("EL", bounds={"D2": (-1, 1)})
    assert np.isnan(MODEL.fit("CUE").profile("D2", [0.0])["T"].item())


@pytest.mark.parametrize("name", ["EL", "ET", "CUE", "GMM"])
def test_constraints_that_leave_the_row_alone_are_ordinary(name):
    wanted = gc.IVModel(Y[1:], D[1:], W[1:]).fit(name)
    found = MODEL.fit(name, bounds=[(-100, 100)] * 3)
    assert found.statistic == pytest.approx(wanted.statistic)
    for null in ({"D1": 0.8}, lambda p: p["D1"] - 0.8):
        assert found.lr_test(null).pvalue == pytest.approx(wanted.lr_test(null).pvalue, rel=1e-5)
    if name != "GMM":
        assert found.certify_global().certified


def test_el_must_fit_the_row_so_its_restricted_fit_does():
    found = MODEL.fit(restrictions={"D2": 9.3})
    y, D, _ = LONE
    assert y[0] - D[0] @ found.params == pytest.approx(0, abs=1e-12)
    assert found.statistic == pytest.approx(2 * found.solution.value)
    assert MODEL.fit().lr_test({"D0": 1, "D1": 1, "D2": 0}).statistic == np.inf


def test_one_observation_gives_no_test_of_its_own_coefficient():
    found = MODEL.fit()
    for test in (found.wald_test({"D2": 9}), found.lr_test("D2 - D1 = 8")):
        assert np.isnan(test.pvalue) and "single observation" in str(test)
    assert np.isnan(found.lr_test({"D2": 9.4}, calibration="bootstrap").pvalue)
    assert found.confidence_set("D2").intervals == [(-np.inf, np.inf)]
    assert np.isfinite(found.wald_intervals().to_numpy()).tolist() == [[1, 1], [1, 1], [0, 0]]
    assert "For D2 there is no p-value" in found.summary()


@pytest.mark.parametrize("name", ["ET", "CUE"])
def test_a_large_constant_category_is_too_dear_to_ignore(name):
    X, y = np.c_[np.ones(N), TIED], np.where(TIED, 1.0, Y)
    found = gc.IVModel(y, X, X).fit(name)
    wanted = gc.MomentModel.mean(Y[~TIED]).fit(name)
    (ends,) = found.confidence_set("D1").intervals
    assert 1 - np.array(ends[::-1]) == pytest.approx(wanted.confidence_set("mean0").intervals[0])


def test_signed_weights_on_tied_rows_can_undercut_the_fit_so_it_is_not_certified():
    y, D, W = iv_sample(2, N, controls=1, excluded=2, bias=0.5)
    pair = np.arange(N) < 2
    y[1], D[1] = y[0], D[0]
    arrays = y, np.c_[D, pair], np.c_[W, pair]
    found = gc.IVModel(*arrays).fit("CUE")
    lower = minimize(lambda theta: cue(*arrays, np.r_[theta, 1e4]), [1.0, 1.0]).fun
    assert lower < found.statistic - 0.1
    proof = found.certify_global(budget=2)
    assert not proof.certified and proof.lower <= lower and "dummy" in proof.stopped


def test_a_huge_outlier_does_not_make_other_rows_look_exact():
    y = np.where(np.arange(N) == 0, 1e14, Y)
    found = gc.IVModel(y, CATEGORIES, CATEGORIES).fit("2SLS")
    assert found.params["D0"] == pytest.approx(y[TIED].mean())
    assert found.params["D1"] == pytest.approx(y[~TIED].mean(), rel=1e-2)
