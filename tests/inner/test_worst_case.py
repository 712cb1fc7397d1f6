"""The range of a mean within a divergence budget."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq

import gelcvx as gc
from tests.repairs import case

RNG = np.random.default_rng(0)
Y, NO_MOMENTS = RNG.exponential(size=40), np.zeros(40)
COSTS = {
    "EL": lambda w: w - 1 - cp.log(w),
    "ET": lambda w: 1 - w - cp.entr(w),
    "CUE": lambda w: (w - 1) ** 2 / 2,
}


def by_plain_programs(found, y, radius):
    unit, sizes = found.d.mean(), np.abs(found.X).max(axis=0)
    d, w, capped = found.d / unit, cp.Variable(len(y)), np.isfinite(found.high)
    s = (found.X / sizes).T @ cp.multiply(d, w)
    constraints = [d @ COSTS[found.name](w) <= radius / unit, s >= found.low / unit / sizes]
    constraints += [s[capped] <= (found.high / unit / sizes)[capped], d @ w == d.sum()]
    if np.isfinite(found.bounds[0]).all():
        constraints += [w >= found.bounds[0], w <= found.bounds[1]]
    mean = (d * y) @ w / d.sum()
    return [cp.Problem(way(mean), constraints).solve() for way in (cp.Minimize, cp.Maximize)]


# The last three have bounds that stop the mean before the budget does.
@pytest.mark.parametrize("seed", [0, 3, 4, 5, 6, 7, 9, 23, 44])
def test_the_range_is_that_of_plain_programs_and_its_weights_attain_it(seed):
    found, rng = case(seed, "upper"), np.random.default_rng(seed)
    problem, y = found.problem(), rng.normal(size=len(found.d))
    radius = problem.solve().value + found.d.mean() * (3 if seed < 9 else 1000)
    result = problem.worst_case(y, radius)
    assert result.status == "optimal" and result.check_duality().holds
    ends = [result.lower, result.upper]
    assert ends == pytest.approx(by_plain_programs(found, y, radius), abs=2e-6)
    for end, omega in zip(ends, (result.lower_raw_weights, result.upper_raw_weights), strict=True):
        mass, slack = found.d * omega, 1e-8 * (found.d @ np.abs(found.X))
        assert mass @ y / mass.sum() == pytest.approx(end)
        assert found.d @ COSTS[found.name](cp.Constant(omega)).value <= radius * (1 + 1e-9)
        assert np.all(
            (found.low - slack <= mass @ found.X) & (mass @ found.X <= found.high + slack)
        )


def test_cue_gives_the_mean_plus_or_minus_so_many_deviations():
    result = gc.Problem(NO_MOMENTS, "CUE").worst_case(Y, 3.0)
    half = np.sqrt(2 * 3.0 / len(Y)) * Y.std()
    assert [result.lower, result.upper] == pytest.approx([Y.mean() - half, Y.mean() + half])


def test_el_gives_owens_interval():
    def log_ratio(mean):
        z = Y - mean
        lam = brentq(lambda x: np.sum(z / (1 + x * z)), -0.999 / z.max(), -0.999 / z.min())
        return np.log1p(lam * z).sum()

    result = gc.Problem(NO_MOMENTS).worst_case(Y, 1.92)
    assert [log_ratio(result.lower), log_ratio(result.upper)] == pytest.approx([1.92, 1.92])


def test_a_cap_and_a_large_budget_give_the_means_of_the_tails():
    result = gc.Problem(NO_MOMENTS, "ET", bounds=(0, 4)).worst_case(Y, 1e4)
    tails = [np.sort(Y)[:10].mean(), np.sort(Y)[-10:].mean()]
    assert [result.lower, result.upper] == pytest.approx(tails, abs=1e-6)
    assert result.status == "optimal" and not result.check_duality().values


def test_rows_that_the_target_empties_stay_empty():
    is_first = np.arange(40) < 10
    result = gc.Problem(is_first * 1.0, "ET", normalize=True).worst_case(Y, 1e3)
    assert [result.lower, result.upper] == pytest.approx([Y[10:].min(), Y[10:].max()], abs=1e-6)


def test_an_outcome_that_the_target_fixes_has_no_range():
    result = gc.Problem(Y, target=50, normalize=True).worst_case(3 * Y + 1, 20.0)
    assert result.lower == result.upper == pytest.approx(3 * 50 / 40 + 1)


@pytest.mark.parametrize(
    ("target", "y", "radius", "message"),
    [
        (60, Y, 1e-3, "meeting the target takes"),
        (-1, Y, 1.0, "no weights"),
        (40, Y[1:], 1.0, "shape"),
        (40, Y, np.nan, "radius"),
        (40, np.r_[np.nan, Y[1:]], 1.0, "y"),
        (40, pd.Series(Y, range(39, -1, -1)), 1.0, "index|label|order"),
    ],
)
def test_bad_input_is_refused(target, y, radius, message):
    with pytest.raises(ValueError, match=message):
        gc.Problem(pd.DataFrame({"x": Y}), target=target, normalize=True).worst_case(y, radius)


@pytest.mark.parametrize("unit", [1e-200, 1, 1e160])
def test_an_outcome_of_any_size(unit):
    problem = gc.Problem([1, 2, 3], "ET", target=8, normalize=True)
    found = problem.worst_case(unit * np.array([1, 5, 2]), 5)
    # The feasible weights run from (1/2, 0, 5/2) to (0, 1, 2).
    assert (found.lower / unit, found.upper / unit) == pytest.approx((11 / 6, 3), rel=1e-6)


def test_a_column_with_a_huge_offset_does_not_fix_the_outcome():
    problem = gc.Problem(1.7e12 + np.arange(1, 5), "ET", target=4 * 1.7e12 + 14, normalize=True)
    found = problem.worst_case([1, 0, 0, 0], 50)
    assert (found.lower, found.upper) == pytest.approx((0, 1 / 6), abs=1e-6)


@pytest.mark.parametrize("member", ["EL", "ET"])
def test_an_outcome_that_the_target_itself_limits(member):
    x = [1, 2, 3, 4]
    found = gc.Problem(x, member, target=gc.Between(10.5, 11), normalize=True).worst_case(x, 5)
    assert (found.lower, found.upper) == pytest.approx((10.5 / 4, 11 / 4), rel=1e-6)
    assert found.check_duality().holds
