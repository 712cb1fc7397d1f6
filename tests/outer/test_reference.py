"""Every value in data/fits.json, with default settings."""

import numpy as np
import pandas as pd
import pytest

from tests.fits import euler, fit, model
from tests.samples import FITS, MEMBERS

CASES = [(case, name) for case, entry in FITS.items() for name in entry.get("fits", {})]


def distance(found, wanted):
    errors = found.with_covariance("classical").std_errors
    return np.abs((found.params - pd.Series(wanted["params"])) / errors).max(skipna=False)


@pytest.mark.parametrize(("case", "name"), CASES)
def test_estimates(case, name):
    found, wanted = fit(case, name), FITS[case]["fits"][name]
    assert list(found.params.index) == list(wanted["params"])
    assert found.statistic == pytest.approx(wanted["statistic"], abs=1e-8)
    assert distance(found, wanted) < 1e-5
    classical = found.with_covariance("classical").std_errors
    assert classical.to_dict() == pytest.approx(wanted["std_errors"], rel=1e-5)
    if "LM" in wanted:
        implied = found.with_covariance("implied").std_errors
        assert implied.to_dict() == pytest.approx(wanted["std_errors_implied"], rel=1e-5)
        for kind in ("LM", "J"):
            statistic = found.overidentification_test(kind).statistic
            assert statistic == pytest.approx(wanted[kind], abs=1e-6)
        lam = list(wanted["multipliers"].values())
        assert found.solution.multipliers == pytest.approx(lam, rel=1e-4)


@pytest.mark.parametrize("method", ["primal", "dual"])
@pytest.mark.parametrize("name", MEMBERS)
@pytest.mark.parametrize("case", ["mroz", "card", "griliches_s_iq"])
def test_estimates_through_the_programs(case, name, method):
    found, wanted = model(case).fit(name, method=method), FITS[case]["fits"][name]
    assert found.statistic == pytest.approx(wanted["statistic"], abs=1e-5)
    assert distance(found, wanted) < 1e-3
    assert found.solution.method == method


@pytest.mark.parametrize(
    ("case", "name"), [(c, n) for c, n in CASES if "lr_interval_95" in FITS[c]["fits"][n]]
)
def test_lr_intervals(case, name):
    found = fit(case, name)
    for parameter, wanted in FITS[case]["fits"][name]["lr_interval_95"].items():
        pieces = found.confidence_set(parameter).intervals
        (piece,) = [p for p in pieces if p[0] <= found.params[parameter] <= p[1]]
        assert piece == pytest.approx(wanted, abs=1e-4 * found.std_errors[parameter])


@pytest.mark.parametrize("name", [*MEMBERS, "ETEL"])
def test_lr_tests(name):
    found, wanted = fit("mroz", name), FITS["mroz"]["lr_tests"]
    one, two = found.lr_test({"educ": 0.1}), found.lr_test("exper = 0, expersq = 0")
    assert (one.df, two.df) == (1, 2)
    assert one.statistic == pytest.approx(wanted["educ=0.1"][name], abs=1e-6)
    assert two.statistic == pytest.approx(wanted["exper=expersq=0"][name], abs=1e-6)


@pytest.mark.parametrize("name", MEMBERS)
def test_anderson_rubin(name):
    found = fit("card", name)
    (piece,) = found.confidence_set("educ", kind="anderson_rubin").intervals
    wanted = FITS["card"]["anderson_rubin_95"]["educ"][name]
    assert piece == pytest.approx(wanted, abs=1e-4 * found.std_errors["educ"])


@pytest.mark.parametrize(("parameter", "wanted"), FITS["mtcars"]["EL_lr_test_of_zero"].items())
def test_restricted_searches_that_start_outside_the_hull(parameter, wanted):
    assert fit("mtcars", "EL").lr_test({parameter: 0}).statistic == pytest.approx(wanted, abs=1e-6)


def test_the_second_euler_minimum_and_its_piece_of_the_set():
    found, wanted = fit("euler", "EL"), FITS["euler"]["EL_second_minimum"]
    assert found.local_minima.index[1] == pytest.approx(wanted["statistic"], abs=1e-6)
    assert found.local_minima.iloc[1].to_dict() == pytest.approx(wanted["params"], rel=1e-6)
    far, _ = found.confidence_set("gamma").intervals
    tolerance = 1e-4 * found.std_errors["gamma"]
    assert far == pytest.approx(wanted["second_piece_of_lr_set_95"]["gamma"], abs=tolerance)


@pytest.mark.parametrize("start", [(0.56, -68), (0.5, 0), (2, 30), (0, 0), (1, -20), (0.5, -30)])
def test_the_euler_fit_does_not_depend_on_the_start(start):
    assert distance(euler(start).fit("EL"), FITS["euler"]["fits"]["EL"]) < 1e-5
