"""Targets that cannot be met, and input that cannot be used."""

import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

import gelcvx as gc

SEX, REGION = {"f": 510, "m": 490}, {"North": 300, "South": 450, "West": 250}
MARGINS = {"sex": SEX, "region": REGION}
INFEASIBLE = [
    (
        {"totals": {"sex": SEX, "region": REGION | {"West": 260}}},
        "of sex total 1000 and those of region 1010",
    ),
    (
        {"totals": {"sex": SEX, "region": REGION | {"West": 200, "East": 50}}},
        "no row has region = East",
    ),
    ({"totals": MARGINS, "population": 900}, "must sum to 900 and the margins of sex total 1000"),
    ({"totals": MARGINS, "means": {"age": 85}}, "As a mean, it can reach at most 7"),
    (
        {"means": {"age": 12}, "tolerance": {"age": 1}},
        "cannot go below 18, and the target is at most 13",
    ),
    ({"totals": MARGINS, "bounds": (0.9, 1.1)}, "within their bounds"),
    ({"totals": MARGINS, "bounds": (0.9, 1.1), "households": "home"}, "within their bounds"),
    ({"totals": MARGINS, "divergence": gc.bounded_logit(0.9, 1.1)}, "can reach at most|cannot go"),
    ({"totals": {"age": -5}, "population": 1000}, "age cannot go below 18000"),
]


@pytest.mark.parametrize(("options", "reason"), INFEASIBLE)
def test_the_error_has_a_proof_a_reason_and_a_repair(people, options, reason):
    with pytest.raises(gc.InfeasibleError, match=reason) as caught:
        gc.calibrate(people, base_weights="d", **options)
    error = caught.value
    assert error.certificate.position == "outside" and error.certificate.verify(error.problem.X)
    assert str(error.repair) in str(error) and error.explanation in str(error)
    tolerance = error.repair.tolerance
    table = gc.calibrate(people, base_weights="d", **options | {"tolerance": tolerance}).table
    assert np.all((table["after"] - table["target"]).abs() <= table["tolerance"] + 1e-7)
    with pytest.raises(gc.InfeasibleError):
        tighter = {name: 0.97 * width for name, width in tolerance.items()}
        gc.calibrate(people, base_weights="d", **options | {"tolerance": tighter})
    assert (error.repair.bounds is not None) == ("bounds" in options)
    if "bounds" in options:
        low, high = error.repair.bounds
        found = gc.calibrate(people, base_weights="d", **options | {"bounds": (low, high)})
        assert found.ratio_range == pytest.approx((low, high), rel=0.02)


def test_a_large_problem_is_repaired_on_request(people, monkeypatch):
    monkeypatch.setattr("gelcvx.weighting.failure._MOST_CELLS_AT_ONCE", 10)
    with pytest.raises(gc.NoWeightsError, match="`repair` finds") as caught:
        gc.calibrate(people, means={"age": 85})
    error = pickle.loads(pickle.dumps(caught.value))
    assert str(error) == str(caught.value)
    assert error.repair.tolerance == pytest.approx({"age": 85 - people["age"].max()}, abs=0.011)


def test_weights_that_miss_a_target_are_not_returned(people, monkeypatch):
    solve = gc.Problem.solve

    def slightly_off(problem):
        found = solve(problem)
        return replace(found, raw_weights=found.raw_weights * (1 + 1e-8))

    monkeypatch.setattr(gc.Problem, "solve", slightly_off)
    with pytest.raises(gc.EstimationError, match="miss the target of population"):
        gc.calibrate(people, MARGINS)


def test_a_replicate_that_has_no_weights_is_named(people):
    rare = np.where(people["block"] == 3, "yes", "no")
    survey = gc.calibrate(
        people.assign(rare=rare), {"rare": {"yes": 50, "no": 950}}, clusters="block"
    )
    with pytest.raises(gc.InfeasibleError, match=r"(?s)without cluster 3.*no row has rare = yes"):
        survey.mean("age", method="jackknife")


BAD = [
    (
        {"totals": {"region": {"North": 1, "South": 1}}},
        "region = West, for which there is no target",
    ),
    ({"totals": {"sex": {"F": 5, "m": 5}}}, "sex = f, .* and no row has F"),
    ({"totals": {"sexx": SEX}}, "did you mean 'sex'"),
    ({"totals": {"sex": 5}}, "'sex' holds categories"),
    ({"totals": {"sex": {"f": -1, "m": 5}}}, "sex = f is -1, below 0"),
    ({"totals": {"sex": {"f": np.nan, "m": 5}}}, "target of sex = f must be a finite number"),
    ({"totals": {"sex": {"f": 0, "m": 0}}}, "all 0"),
    ({"totals": {"treat": {1: 5, "1": 6, 0: 3}}}, "treat = 1 has two targets"),
    ({"totals": {"age": 0}}, "No weights"),
    ({"totals": [1, 2]}, "must map columns"),
    ({}, "give totals or means"),
    ({"totals": MARGINS, "means": {"sex": {"f": 0.5, "m": 0.5}}}, "sex has two targets"),
    ({"totals": {"income": 3e7}, "means": {"age": 40}}, "give population"),
    ({"means": {"sex": {"f": 0.5, "m": 0.4}}}, "shares of sex sum to 0.9"),
    ({"means": {"sex": {"f": 0.512, "m": 0.482}}}, "shares of sex sum to 0.994"),
    ({"means": {"sex": {"f": 51, "m": 49}}}, "Divide percentages"),
    ({"totals": MARGINS, "tolerance": {"regoin": 1}}, "did you mean 'region'"),
    ({"totals": MARGINS, "tolerance": {"population": 1}}, "has no target"),
    ({"totals": MARGINS, "tolerance": -1}, "at least 0"),
    ({"totals": MARGINS, "bounds": (2, 1)}, "bounds cross"),
    ({"totals": MARGINS, "bounds": 2}, "must be a pair"),
    ({"totals": MARGINS, "base_weights": -np.ones(240)}, "below 0"),
    ({"totals": MARGINS, "base_weights": np.ones(3)}, "each of the 240 rows"),
    ({"totals": MARGINS, "base_weights": pd.Series(np.ones(240))}, "different indexes"),
    (
        {"totals": MARGINS, "base_weights": "d", "households": "block"},
        "household 0 have different base",
    ),
    ({"totals": MARGINS, "households": "home", "strata": "sex"}, "have different strata"),
    ({"totals": MARGINS, "clusters": "block", "fpc": 10}, "fpc is 10, where 20 were sampled"),
    ({"totals": MARGINS, "strata": "sex", "fpc": "d"}, "fpc varies within stratum"),
    ({"totals": MARGINS, "debias": True}, "debias must be"),
    ({"totals": MARGINS, "debias": {4: 1000}, "population": 5}, "debias has 1000 units"),
]


@pytest.mark.parametrize(("options", "message"), BAD)
def test_bad_input(people, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gc.calibrate(people, **options)


@pytest.mark.parametrize("name", ["sex", "age", "d", "home", "block", "income"])
@pytest.mark.parametrize("dtype", [None, "category"])
def test_a_missing_value_names_its_column(people, name, dtype):
    people[name] = people[name].mask(people.index == people.index[7]).astype(dtype or object)
    with pytest.raises(ValueError, match=rf"'{name}' has a missing value in row 7 \(index 1"):
        design = {"base_weights": "d", "households": "home", "clusters": "block"}
        gc.calibrate(people, {"sex": SEX, "age": 47_000}, **design).mean("income")


def test_blank_text_is_missing(people):
    people.iloc[2, 0] = " "
    with pytest.raises(ValueError, match="'sex' has a missing value in row 2"):
        gc.calibrate(people, MARGINS)


@pytest.mark.parametrize("method", ["linearised", "jackknife"])
def test_a_stratum_with_one_cluster_is_named(people, method):
    people["layer"] = np.where(people["block"] == 0, "capital", "rest")
    design = {"clusters": "block", "strata": "layer"}
    with pytest.raises(ValueError, match="stratum capital has only one cluster"):
        gc.calibrate(people, MARGINS, **design).mean("age", method=method)
    whole = gc.calibrate(people, MARGINS, fpc=np.where(people["block"] == 0, 1, 500), **design)
    assert 0 < whole.mean("age", method=method).std_error < people["age"].std()


def test_too_many_replicates(people, monkeypatch):
    monkeypatch.setattr("gelcvx.weighting.variance.MOST_REPLICATES", 100)
    with pytest.raises(ValueError, match="would need 240 replicates"):
        gc.calibrate(people, MARGINS).mean("age", method="jackknife")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("age ~ income", {}, "treatment must be 0 or 1"),
        ("sex ~ income", {}, "one numeric column"),
        ("treat ~ 0 + age", {}, "leave out 0 +"),
        ("treat ~ [age ~ income]", {}, "has a bracket"),
        ("treat ~ age + gap", {}, "'gap' has a missing value in row 0"),
        ("I(age > 200) ~ income", {}, "the treated has 0"),
        ("treat ~ age", {"estimand": "ATO"}, "estimand must be"),
        ("treat ~ age", {"tolerance": {"income": 1}}, "'income', which has no target"),
    ],
)
def test_bad_input_to_balance(people, formula, options, message):
    people["gap"] = [np.nan, *range(1, len(people))]
    with pytest.raises(ValueError, match=message):
        gc.balance(people, formula, **options)


@pytest.mark.parametrize("estimand", ["ATT", "ATE"])
def test_a_level_that_no_control_has(people, estimand):
    people.loc[people.index[people["treat"] == 1][:9], "region"] = "East"
    with pytest.raises(
        gc.InfeasibleError, match=r"(?s)control group.*no row has region\[East\]"
    ) as caught:
        gc.balance(people, "treat ~ age + region", estimand=estimand)
    tolerance = caught.value.repair.tolerance
    assert (
        gc.balance(
            people, "treat ~ age + region", estimand=estimand, tolerance=tolerance
        ).weights.min()
        >= 0
    )


@pytest.mark.parametrize("options", [{}, {"bounds": (0.9, 1.1)}])
def test_a_repair_of_the_ate_suits_both_groups(options):
    x = [0, 1, 5, 2, 6, 7] if options else [0, 1, 3, 5, 6, 7]
    data = pd.DataFrame({"t": [1, 1, 1, 0, 0, 0], "x": x})
    with pytest.raises(gc.InfeasibleError) as caught:
        gc.balance(data, "t ~ x", estimand="ATE", **options)
    repair = caught.value.repair
    fixes = [options | {"tolerance": repair.tolerance}] + [{"bounds": repair.bounds}] * len(options)
    for fix in fixes:
        weights = gc.balance(data, "t ~ x", estimand="ATE", **fix).weights
        gap = weights @ (data["x"] * (1 - 2 * data["t"])) / 6
        assert abs(gap) <= fix.get("tolerance", {"x": 0})["x"] + 1e-9


@pytest.mark.parametrize(
    ("totals", "bounds", "member"),
    [
        ({"x": 22}, (0.5, 2), "CUE"),
        ({}, (0.5, 2), "ET"),
        ({}, (0, 1.2), "ET"),
        ({}, (0, 1.2), "EL"),
    ],
)
def test_repairs_beside_a_target_of_zero(totals, bounds, member):
    data = pd.DataFrame({"a": list("ppqqrr"), "x": [9, 0, 1, 2, 3, 4]})
    call = partial(gc.calibrate, data, {"a": {"p": 0, "q": 3, "r": 3}} | totals, divergence=member)
    with pytest.raises(gc.InfeasibleError) as caught:
        call(bounds=bounds)
    repair = caught.value.repair
    assert call(bounds=repair.bounds).weights.tolist()[:2] == [0, 0]
    assert call(bounds=bounds, tolerance=repair.tolerance).weights.sum() == pytest.approx(6)


def test_rows_that_were_left_out_are_mentioned(people):
    base = people["d"] * (people["region"] != "West")
    with pytest.raises(gc.InfeasibleError, match=r"(?s)base weight of 0 are left out.*no row has"):
        gc.calibrate(people, MARGINS, base_weights=base)
