"""Calibrated weights, against raking by hand and plain CVXPY programs."""

import pickle
import unicodedata

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import gelcvx as gc

SEX, REGION = {"f": 510, "m": 490}, {"North": 300, "South": 450, "West": 250}
MARGINS = {"sex": SEX, "region": REGION}
TOTALS = MARGINS | {"age": 47_000}


def raked(data, margins):
    """Iterative proportional fitting."""
    w = data["d"].copy()
    for _ in range(300):
        for name, totals in margins.items():
            w *= data[name].map(totals) / w.groupby(data[name]).transform("sum")
    return w


def columns(data):
    return pd.get_dummies(data[["sex", "region"]], dtype=float).join(data["age"]).to_numpy(float)


def test_raking_on_the_frames_index(people):
    weights = gc.calibrate(people, MARGINS, base_weights="d").weights
    assert weights.index.equals(people.index)
    assert_allclose(weights, raked(people, MARGINS), rtol=1e-11)


@pytest.mark.parametrize("member", [gc.EL, gc.ET, gc.CUE, gc.HELLINGER, gc.jeffreys()], ids=repr)
@pytest.mark.parametrize("bounds", [None, (0.65, 2.0)])
@pytest.mark.parametrize("share", [0, 0.03])
def test_against_a_plain_program(people, member, bounds, share):
    d, target = people["d"].to_numpy(), np.array([510, 490, 300, 450, 250, 47_000.0])
    ratio = cp.Variable(len(d))
    reached = (columns(people).T * d / target[:, None]) @ ratio
    constraints = [d @ ratio == 1000, cp.abs(reached - 1) <= share]
    constraints += [ratio >= bounds[0], ratio <= bounds[1]] if bounds else []
    terms = {
        "EL": ratio - cp.log(ratio),
        "ET": cp.kl_div(ratio, 1),
        "CUE": cp.square(ratio - 1),
        "Hellinger": ratio - 2 * cp.sqrt(ratio),
        "Jeffreys": cp.kl_div(ratio, 1) + cp.kl_div(1, ratio),
    }
    cp.Problem(cp.Minimize(d @ terms[member.name]), constraints).solve("CLARABEL")
    options = {"divergence": member, "bounds": bounds, "tolerance": share}
    found = gc.calibrate(people, TOTALS, base_weights="d", **options)
    assert_allclose(found.weights / d, ratio.value, atol=2e-3)
    assert np.all(np.abs(found.weights @ columns(people) / target - 1) <= share + 1e-12)
    assert found.check_duality().holds


@pytest.mark.parametrize("debias", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_bounds_hold_to_the_last_bit(people, seed, debias):
    d = np.random.default_rng(seed).uniform(3.5, 4.5, len(people))
    options = {"debias": np.resize(d, 1000)} if debias else {}
    least, most = gc.calibrate(people, TOTALS, base_weights=d, **options).ratio_range
    low, high = 1.03 * least, 0.97 * most
    ratios = gc.calibrate(people, TOTALS, base_weights=d, bounds=(low, high), **options).weights / d
    assert low <= ratios.min() < low + 1e-12 and high - 1e-12 < ratios.max() <= high


def test_bounds_for_each_row(people):
    cap = np.where(people["age"] > 70, 1.05, 3.0)
    weights = gc.calibrate(
        people.assign(cap=cap), MARGINS, base_weights="d", bounds=(None, "cap")
    ).weights
    assert np.all(weights / people["d"] <= cap) and np.isclose(weights / people["d"], 1.05).any()


def test_means_are_totals_over_the_population(people):
    shares = {name: {k: v / 1000 for k, v in margin.items()} for name, margin in MARGINS.items()}
    expected = gc.calibrate(people, TOTALS, base_weights="d").weights
    by_means = gc.calibrate(people, means=shares | {"age": 47}, base_weights="d")
    assert_allclose(by_means.weights, expected * people["d"].sum() / 1000, rtol=1e-10)
    assert_allclose(by_means.table.loc["age", ["target", "after"]].tolist(), 47)
    assert by_means.table.at["age", "before"] == pytest.approx(
        np.average(people["age"], weights=people["d"])
    )
    mixed = gc.calibrate(people, MARGINS, means={"age": 47}, base_weights="d")
    assert_allclose(mixed.weights, expected, rtol=1e-10)


def test_crossed_margins_in_every_spelling(people):
    cells = {("f", "North"): 100, ("f", "South"): 250, ("f", "West"): 160}
    cells |= {("m", "North"): 200, ("m", "South"): 200, ("m", "West"): 90}
    series = pd.Series(cells).rename_axis(["sex", "region"])
    sums = people.groupby(["sex", "region"])["d"].transform("sum")
    expected = (
        people["d"] * [cells[k] for k in zip(people["sex"], people["region"], strict=True)] / sums
    )
    nested = {sex: part.droplevel(0).to_dict() for sex, part in series.groupby("sex")}
    text = {":".join(key): value for key, value in cells.items()}
    for target in (
        cells,
        series,
        series.swaplevel(),
        series.unstack(),
        series.unstack().T,
        nested,
        text,
    ):
        for key in (("sex", "region"), "sex:region"):
            weights = gc.calibrate(people, {key: target, "sex": SEX}, base_weights="d").weights
            assert_allclose(weights, expected, rtol=1e-11)


def test_levels_in_every_spelling(people):
    expected = raked(people, {"sex": SEX})
    accent = unicodedata.normalize("NFD", "é")
    is_f, is_odd = people["sex"] == "f", np.arange(len(people)) % 2 == 1
    for cells, target in [
        (is_f, {True: 510, False: 490}),
        (is_f, {1: 510, 0: 490}),
        (is_f * 1.0, {"1": 510, "0": 490}),
        (is_f.astype("Int64"), pd.Series({1.0: 510, 0.0: 490})),
        (pd.Categorical(people["sex"], categories=["x", "m", "f"]), SEX),
        (np.where(is_f, np.where(is_odd, accent, "é "), "m"), {"é": 510, "m": 490}),
    ]:
        weights = gc.calibrate(people.assign(sex=cells), {"sex": target}, base_weights="d").weights
        assert_allclose(weights, expected, rtol=1e-11)


def test_a_level_that_is_left_free(people):
    found = gc.calibrate(
        people, {"region": {"North": None, "South": 450, "West": None}}, base_weights="d"
    )
    south = people["region"] == "South"
    assert found.weights[south].sum() == pytest.approx(450)
    assert_allclose(found.weights[~south], people["d"][~south])


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical, pl.Enum(["West", "South", "North"])])
def test_polars(people, kind):
    frame = pl.DataFrame({k: v.tolist() for k, v in people.items()}).cast({"region": kind})
    found = gc.calibrate(frame, MARGINS, base_weights="d", clusters=frame["block"])
    assert_allclose(frame.with_columns(found.weights)["weight"], raked(people, MARGINS), rtol=1e-11)
    same = gc.calibrate(people, MARGINS, base_weights="d", clusters="block")
    pairs = (x.mean("income", by="region").std_error.to_dict() for x in (found, same))
    assert next(pairs) == pytest.approx(next(pairs))


def test_arrow(people):
    weights = gc.calibrate(pa.Table.from_pandas(people), MARGINS, base_weights="d").weights
    assert_allclose(weights.to_numpy(), raked(people, MARGINS), rtol=1e-11)


@pytest.mark.parametrize("member", ["EL", "ET", "CUE"])
def test_a_target_of_zero(people, member):
    totals = {"sex": SEX, "region": {"North": 400, "South": 600, "West": 0}}
    found = gc.calibrate(people, totals, base_weights="d", divergence=member)
    rest = people[people["region"] != "West"]
    expected = gc.calibrate(rest, totals, base_weights="d", divergence=member).weights
    assert_allclose(found.weights, expected.reindex(people.index, fill_value=0), rtol=1e-10)
    assert "target of region = West, " in found.notes[0] and found.check_duality().holds
    with pytest.raises(gc.InfeasibleError, match="region = West cannot go below"):
        gc.calibrate(people, totals, base_weights="d", divergence=member, bounds=(0.1, 9))


@pytest.mark.parametrize("member", ["EL", "ET"])
def test_a_target_that_only_some_rows_can_meet(people, member):
    old = people["age"] >= 60
    found = gc.calibrate(people.assign(old=old), {"sex": SEX, "old": 1000}, divergence=member)
    assert_allclose(
        found.weights, old * people["sex"].map(SEX) / old.groupby(people["sex"]).transform("sum")
    )
    assert f"target of old, {(~old).sum()} of the rows get no weight" in str(found)
    capped = people.assign(age=people["age"].clip(upper=60))
    same = gc.calibrate(capped, {"sex": SEX, "age": 60_000}, divergence=member)
    assert_allclose(same.weights, found.weights)
    assert f"only if {(~old).sum()} of the rows get no weight" in str(same)


def test_a_base_weight_of_zero(people):
    responded = np.arange(len(people)) % 5 > 0
    data = people.assign(d=people["d"] * responded, income=people["income"].where(responded))
    found = gc.calibrate(data, MARGINS, base_weights="d", bounds=(0.1, 9))
    expected = raked(people[responded], MARGINS)
    assert_allclose(found.weights, expected.reindex(people.index, fill_value=0), rtol=1e-11)
    assert found.total("income").estimate == pytest.approx(expected @ people["income"][responded])


def test_households_against_a_plain_program(people):
    d, ratio = people["d"].to_numpy(), cp.Variable(len(people))
    totals = columns(people)[:, 1:].T @ cp.multiply(d, ratio) == [490, 300, 450, 250, 47_000]
    equal = [ratio[::2] == ratio[1::2], ratio <= 1.9]
    cp.Problem(cp.Minimize(d @ cp.square(ratio - 1)), [totals, *equal]).solve("CLARABEL")
    options = {"divergence": "CUE", "households": "home", "bounds": (None, 1.9)}
    found = gc.calibrate(people, TOTALS, base_weights="d", **options)
    assert_allclose(found.weights / d, ratio.value, atol=1e-4)


def test_tolerances_by_name(people):
    given = {"region": 30, "region=West": 2, "sex": {"f": 10, "m": 10}}
    table = gc.calibrate(people, TOTALS, base_weights="d", tolerance=given).table
    assert table["tolerance"].tolist() == [0, 10, 10, 30, 30, 2, 0]
    assert np.all((table["after"] - table["target"]).abs() <= table["tolerance"] + 1e-8)
    assert table.at["region=South", "after"] == pytest.approx(420)


def test_a_price_is_the_slope_of_the_least_divergence(people):
    def solved(mean):
        return gc.calibrate(people, MARGINS, means={"age": mean}, base_weights="d")

    rise = solved(47.001).problem.solve().value - solved(46.999).problem.solve().value
    assert solved(47).table.at["age", "price"] == pytest.approx(rise / 0.002, rel=1e-6)


@pytest.mark.parametrize("member", ["EL", "ET", "CUE"])
def test_debiased_weights_are_the_base_weights_if_those_meet_the_targets(people, member):
    d = people["d"].round()
    totals = {"sex": d.groupby(people["sex"]).sum(), "age": d @ people["age"]}
    population = np.repeat(d, d.astype(int))
    found = gc.calibrate(people, totals, base_weights=d, divergence=member, debias=population)
    assert_allclose(found.weights, d, rtol=1e-9)


@pytest.mark.parametrize("base", [{"f": 4.0, "m": 4.0}, {"f": 3.3, "m": 5.1}, {"f": 3e5, "m": 5e5}])
def test_debiasing_adds_nothing_where_a_margin_gives_the_base_weights(people, base):
    unit = 1 if base["f"] < 10 else 100_000
    totals = {sex: unit * count for sex, count in SEX.items()}
    population = {base["f"]: 0, base["m"]: 0}
    for sex in base:
        population[base[sex]] += totals[sex]
    options = {"base_weights": people["sex"].map(base), "debias": population, "divergence": "EL"}
    weights = gc.calibrate(people, {"sex": totals}, **options).weights
    assert_allclose(
        weights, people["sex"].map(totals) / people.groupby("sex")["d"].transform("size")
    )


def test_shares_that_miss_one_by_rounding(people):
    found = gc.calibrate(people, means={"region": dict.fromkeys(REGION, 0.333)})
    assert_allclose(found.weights.groupby(people["region"]).sum(), 80)
    assert "shares of region summed to 0.999, and were rescaled" in str(found)
    assert not gc.calibrate(
        people, means={"region": {"North": 0.1, "South": 0.2, "West": 0.7}}
    ).notes


def test_later_edits_do_not_reach_the_result(people):
    found = gc.calibrate(people, {"income": 3e7}, base_weights="d", population=1000)
    table, weights = found.table, found.weights
    people.loc[:, ["income", "d"]] = 1.0
    weights.iloc[:] = 0.0
    assert found.table.equals(table) and found.weights.sum() == pytest.approx(1000)
    assert pickle.loads(pickle.dumps(found)).table.equals(table)


def test_imbalance(people):
    gaps = gc.calibrate(people, MARGINS, means={"age": 45}).imbalance
    assert gaps.at["age", "before"] == pytest.approx(
        (people["age"].mean() - 45) / people["age"].std()
    )
    is_f = people["sex"] == "f"
    assert gaps.at["sex=f", "before"] == pytest.approx((is_f.mean() - 0.51) / is_f.std())
    assert_allclose(gaps["after"], 0, atol=1e-10)


def test_margins_that_disagree_a_little_still_hold_the_sum_of_the_weights(people):
    found = gc.calibrate(people, {"sex": SEX, "region": REGION | {"West": 251}}, tolerance=0.05)
    assert 1000 - 1e-9 <= found.weights.sum() <= 1001 and "between 1000 and 1001" in found.notes[0]


def test_the_scale_of_the_base_weights_does_not_matter_or_is_refused(people):
    expected = gc.calibrate(people, TOTALS).weights
    for scale in (1e-12, 1e6):
        assert_allclose(
            gc.calibrate(people, TOTALS, base_weights=scale).weights, expected, rtol=1e-7
        )
    with pytest.raises(ValueError, match="on the scale of the population"):
        gc.calibrate(people, TOTALS, base_weights=1e12)
