"""Effects and standard errors, against numerical derivatives and closed forms."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gelcvx as gc

FORMULA = "treat ~ age + sex + region"
MARGINS = {"sex": {"f": 510, "m": 490}, "region": {"North": 300, "South": 450, "West": 250}}


def means(data, weights):
    X = pd.get_dummies(data[["age", "sex", "region"]], dtype=float)
    return np.average(X, axis=0, weights=weights)


@pytest.mark.parametrize("member", ["EL", "ET", "CUE"])
@pytest.mark.parametrize("estimand", ["ATT", "ATC", "ATE"])
def test_both_groups_get_the_means_and_the_size_of_the_population(people, estimand, member):
    found = gc.balance(people, FORMULA, estimand=estimand, divergence=member, base_weights="d")
    treated = people["treat"] == 1
    population = people["d"] * {"ATT": treated, "ATC": ~treated, "ATE": 1}[estimand]
    for group in (treated, ~treated):
        assert_allclose(means(people, found.weights * group), means(people, population), rtol=1e-10)
        assert found.weights[group].sum() == pytest.approx(population.sum())
    assert found.weights.index.equals(people.index) and found.check_duality().holds
    assert_allclose(found.imbalance["after"], 0, atol=1e-10)
    values = [problem.solve().value for problem in found.problems.values()]
    assert found.problem.solve().value == pytest.approx(sum(values))


def test_quadratic_balancing_is_regression_imputation(people):
    X = pd.get_dummies(people[["age", "sex", "region"]], dtype=float).to_numpy()
    treated, y = people["treat"].to_numpy() == 1, people["income"].to_numpy()
    imputed = X[treated] @ np.linalg.lstsq(X[~treated], y[~treated])[0]
    effect = gc.balance(people, FORMULA, divergence="CUE").effect("income")
    assert effect.estimate == pytest.approx(np.mean(y[treated] - imputed))


@pytest.mark.parametrize(
    "options",
    [
        {"estimand": "ATT", "divergence": "EL"},
        {"estimand": "ATC", "divergence": gc.bounded_logit(0.1, 4)},
        {"estimand": "ATE", "bounds": (0.7, 2.0)},
    ],
)
def test_the_standard_error_is_the_infinitesimal_jackknife(people, options):
    """The influence of a cluster is the slope of the estimate in its base weights."""

    def effect(factors):
        data = people.assign(d=people["d"] * factors)
        return gc.balance(
            data, "treat ~ age + sex", base_weights="d", clusters="block", **options
        ).effect("income")

    nudges = [1e-5 * (people["block"] == block) for block in range(20)]
    slopes = np.array([(effect(1 + h).estimate - effect(1 - h).estimate) / 2e-5 for h in nudges])
    assert effect(1).std_error == pytest.approx(np.sqrt(20 / 19 * slopes @ slopes), rel=1e-5)
    assert effect(1).df == 19


@pytest.mark.parametrize(("estimand", "groups"), [("ATT", [1]), ("ATC", [0]), ("ATE", [0, 1])])
def test_one_number_is_in_standard_deviations(people, estimand, groups):
    found = gc.balance(people, "treat ~ age", estimand=estimand, tolerance=0.1)
    sd = np.sqrt(people.groupby("treat")["age"].var()[groups].mean())
    by_group = (found.weights * people["age"]).groupby(people["treat"]).sum() / (
        found.weights.sum() / 2
    )
    assert by_group[1] - by_group[0] == pytest.approx(0.1 * sd)
    assert found.imbalance.at["age", "after"] == pytest.approx(0.1)


def test_the_bias_of_a_linear_outcome_is_exactly_what_the_tolerance_leaves(people):
    y = 3 * people["age"] + 7 * people["treat"]
    effect = gc.balance(people, FORMULA, tolerance={"age": 0.5}).effect(y)
    assert (effect.estimate, effect.bias, effect.std_error) == pytest.approx((8.5, 1.5, 1.5))
    survey = gc.calibrate(people, MARGINS, means={"age": 44}, tolerance={"age": 0.5})
    for method in ("linearised", "jackknife"):
        mean = survey.mean(3 * people["age"], method=method)
        assert (mean.estimate, mean.bias) == pytest.approx((133.5, 1.5))
        assert mean.interval() == pytest.approx((132, 132))


def test_the_interval_under_a_tolerance_is_nearly_that_of_exact_balance(people):
    exact, loose = (gc.balance(people, FORMULA, tolerance=x).effect("income") for x in (0, 0.1))
    assert loose.estimate - exact.estimate > exact.std_error / 4
    assert loose.interval() == pytest.approx(exact.interval(), abs=exact.std_error / 5)
    half = stats.norm.ppf(0.95) * exact.std_error
    assert exact.interval(0.9) == pytest.approx((exact.estimate - half, exact.estimate + half))


def test_a_level_that_no_treated_row_has_gets_no_weight(people):
    east = people.index[people["treat"] == 0][:5]
    people.loc[east, "region"] = "East"
    found = gc.balance(people, FORMULA, divergence="EL")
    assert not found.weights[east].any() and "5 of the rows get no weight" in str(found)
    without = gc.balance(people.drop(east), FORMULA, divergence="EL").effect("income")
    assert found.effect("income").std_error == pytest.approx(without.std_error)


def test_a_dummy_that_every_treated_row_has(people):
    people["adult"] = np.maximum(people["treat"], np.arange(len(people)) % 3 > 0)
    weights = gc.balance(people, "treat ~ age + adult", base_weights="d").weights
    assert np.array_equal(weights > 0, people["adult"] == 1)


@pytest.mark.parametrize("method", ["linearised", "jackknife"])
def test_a_total_allows_for_a_population_whose_size_is_estimated(people, method):
    survey = gc.calibrate(people, means={"age": 44}, base_weights="d", clusters="block")
    sizes = people.groupby("block")["d"].sum()
    found = survey.total("age", method=method)
    assert found.estimate == pytest.approx(44 * sizes.sum())
    assert found.std_error == pytest.approx(44 * np.sqrt(20) * sizes.std())
    assert survey.mean("age", method=method).std_error == pytest.approx(0, abs=1e-9)


def test_replicate_weights_meet_the_targets_and_give_the_variance(people):
    survey = gc.calibrate(people, MARGINS, base_weights="d", clusters="block", households="home")
    replicates = survey.replicate_weights
    assert_allclose(replicates.groupby(people["sex"]).sum(), np.outer([510, 490], np.ones(20)))
    assert not replicates["without cluster 4"][people["block"] == 4].any()
    totals = people["income"] @ replicates
    variance = survey.replicate_factors @ (totals - totals.mean()) ** 2
    assert survey.total("income", method="jackknife").std_error == pytest.approx(np.sqrt(variance))


def test_the_two_methods_agree_for_debiased_weights(people):
    options = {
        "base_weights": "d",
        "debias": np.repeat(people["d"], people["d"].round().astype(int)),
    }
    survey = gc.calibrate(people, means={"age": people["age"].mean()}, **options)
    errors = [survey.total("income", method=x).std_error for x in ("linearised", "jackknife")]
    assert errors[0] == pytest.approx(errors[1], rel=0.03)


def test_domains(people):
    survey = gc.calibrate(people, MARGINS, base_weights="d", clusters="block")
    cells = survey.total("income", by=["sex", "region"]).estimate
    expected = (survey.weights * people["income"]).groupby([people["sex"], people["region"]]).sum()
    assert cells.to_dict() == pytest.approx(expected.to_dict())
    assert survey.mean("region").estimate.tolist() == pytest.approx([0.3, 0.45, 0.25])
    in_one_cluster = survey.mean("income", by="block")
    assert in_one_cluster.std_error.isna().all() and "single cluster" in str(in_one_cluster)


def test_a_slack_tolerance_leaves_the_ordinary_standard_error(people):
    options = {"means": {"age": people["age"].mean() + 0.1}, "tolerance": {"age": 5}}
    found = gc.calibrate(people, clusters="block", **options).mean("income")
    assert found.std_error == pytest.approx(people.groupby("block")["income"].mean().sem())


def test_and_so_it_does_for_an_effect(people):
    people["treat"] = np.arange(len(people)) % 2
    people["age"] = np.repeat(people["age"].to_numpy()[::2], 2) + 0.01 * people["treat"]
    found = gc.balance(people, "treat ~ age", tolerance=1).effect("income")
    variances = people.groupby("treat")["income"].var(ddof=0) / 120
    assert found.std_error == pytest.approx(np.sqrt(variances.sum()))


def test_an_offset_in_a_column_beside_a_margin_changes_nothing(people):
    errors = [
        gc.calibrate(people.assign(age=people["age"] + k), MARGINS, means={"age": 45 + k})
        .mean("income")
        .std_error
        for k in (0, 1e9)
    ]
    assert errors[1] == pytest.approx(errors[0], rel=1e-6)


def test_the_coding_of_a_dummy_changes_nothing(people):
    people["m"] = np.maximum(people["treat"], np.arange(len(people)) % 3 > 0)
    terms = ("m", "C(m)", "I(1 - m)")
    weights = [gc.balance(people, f"treat ~ age + {x}", divergence="CUE").weights for x in terms]
    assert_allclose(weights[1:], [weights[0]] * 2, atol=1e-10)


def test_domains_keep_the_order_of_their_categories(people):
    order = ["West", "North", "South"]
    by = pd.Categorical(people["region"], order)
    assert gc.calibrate(people, MARGINS).mean("age", by=by).estimate.index.tolist() == order
