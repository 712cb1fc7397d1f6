"""Results of R's survey 4.5, WeightIt 2.0.0, optweight 2.0.1 and GECal 0.1.7."""

import numpy as np
import pytest

import gelcvx as gc

TOTALS = {"stype": {"E": 4421, "H": 755, "M": 1018}, "api99": 3914069}
CLUSTERED = {"base_weights": "pw", "clusters": "dnum", "fpc": "fpc"}
STRATIFIED = {"base_weights": "pw", "strata": "stype", "fpc": "fpc"}
FORMULA = "treat ~ age + educ + black + hispan + married + nodegree + re74 + re75"
BOUNDS = (0.6, 1.6)


def close(expected):
    return pytest.approx(expected, rel=1e-9)


def figures(found):
    return found.estimate, found.std_error


# The total of enroll and the mean of api00, each with its standard error; the range of final/base;
# and the effective sample size.
SURVEY = {
    "linear": (
        {"divergence": "CUE"},
        (3638487.20413188, 385524.427352479, 665.30907116578, 3.44175311640481),
        (0.418592462213952, 1.83329488316997, 167.800117920464),
    ),
    "raking": (
        {},
        (3616588.56326875, 387618.63037994, 665.39379600015, 3.43775353983484),
        (0.534231368666966, 1.9947612407381, 167.453063794238),
    ),
    "logit": (
        {"divergence": gc.bounded_logit(*BOUNDS)},
        (3660490.15021939, 377994.942681302, 665.409854491576, 3.41026825438514),
        (0.612143244132391, 1.59942623652104, 166.786376946491),
    ),
    "linear, truncated": (
        {"divergence": "CUE", "bounds": BOUNDS},
        (3662212.87306019, 378690.752920479, 665.48494593063, 3.41838740287255),
        (0.6, 1.6, 167.116923763025),
    ),
    "raking, truncated": (
        {"bounds": BOUNDS},
        (3662280.62399168, 378415.488608772, 665.461628938923, 3.42945906411792),
        (0.6, 1.6, 167.027335371912),
    ),
}


@pytest.mark.parametrize("name", SURVEY)
def test_clusters(name):
    options, estimates, weights = SURVEY[name]
    survey = gc.calibrate(gc.datasets.api_clusters(), TOTALS, **CLUSTERED, **options)
    assert (*figures(survey.total("enroll")), *figures(survey.mean("api00"))) == close(estimates)
    assert (*survey.ratio_range, survey.effective_sample_size) == close(weights)
    assert survey.check_duality().holds


def test_strata():
    survey = gc.calibrate(gc.datasets.api_strata(), TOTALS, divergence="CUE", **STRATIFIED)
    assert figures(survey.total("enroll")) == close((3680331.72995434, 110678.655917579))
    assert figures(survey.mean("api00")) == close((664.630200260885, 1.89991859519984))
    assert survey.ratio_range == close((0.963314156249482, 1.04068492837876))
    assert survey.effective_sample_size == close(168.513205894111)


@pytest.mark.parametrize(
    ("load", "design", "expected"),
    [
        (
            gc.datasets.api_clusters,
            CLUSTERED,
            (3404940.13452911, 932235.027041215, 644.169398907104, 23.542240693781),
        ),
        (
            gc.datasets.api_strata,
            STRATIFIED,
            (3687177.53243828, 114641.71610078, 662.287363159321, 9.40894080278458),
        ),
    ],
)
def test_a_target_that_the_design_weights_always_meet_leaves_their_estimates(
    load, design, expected
):
    survey = gc.calibrate(load().assign(one=1), means={"one": 1}, **design)
    assert (*figures(survey.total("enroll")), *figures(survey.mean("api00"))) == close(expected)


def test_jackknife():
    survey = gc.calibrate(gc.datasets.api_clusters(), TOTALS, **CLUSTERED)
    assert survey.total("enroll", method="jackknife").std_error == close(484873.926923799)
    assert survey.mean("api00", method="jackknife").std_error == close(3.87928366225705)


@pytest.mark.parametrize(
    ("member", "expected"),
    [
        ("EL", (4116612.62490919, 11823.1895074458)),
        ("ET", (4116703.24702877, 11827.370500924)),
        ("Hellinger", (4116652.31051388, 11823.9027765618)),
    ],
)
def test_debiased(member, expected):
    data = gc.datasets.api_strata()
    population = dict(zip(data["pw"], data["fpc"], strict=True))
    survey = gc.calibrate(
        data, {"api99": 3914069}, divergence=member, debias=population, **STRATIFIED
    )
    assert figures(survey.total("api00")) == close(expected)


def test_bounds_that_are_too_tight():
    data = gc.datasets.api_clusters()
    with pytest.raises(gc.InfeasibleError, match="stype = H can reach at most 521") as caught:
        gc.calibrate(data, TOTALS, bounds=(0.9, 1.1), **CLUSTERED)
    error = caught.value
    assert error.certificate.position == "outside" and error.certificate.verify(error.problem.X)
    widened = gc.calibrate(data, TOTALS, bounds=error.repair.bounds, **CLUSTERED)
    assert widened.weights @ data["api99"] == close(TOTALS["api99"])
    relaxed = gc.calibrate(
        data, TOTALS, bounds=(0.9, 1.1), tolerance=error.repair.tolerance, **CLUSTERED
    )
    assert relaxed.ratio_range == close((0.9, 1.1))


def test_entropy_balancing():
    balanced = gc.balance(gc.datasets.lalonde(), FORMULA)
    expected = pytest.approx((1273.2618139119168, 789.7448001274342), rel=1e-6)
    assert figures(balanced.effect("re78")) == expected
    assert balanced.effective_sample_size["control"] == pytest.approx(98.45783442440386, rel=1e-6)


def test_entropy_balancing_with_tolerances():
    data = gc.datasets.lalonde()
    scales = data[data["treat"] == 1][["age", "educ", "re74", "re75"]].std().to_dict()
    scales |= dict.fromkeys(["black", "hispan", "married", "nodegree"], 1.0)
    balanced = gc.balance(data, FORMULA, tolerance={k: 0.05 * s for k, s in scales.items()})
    assert balanced.effect("re78").estimate == pytest.approx(1295.1686814209024, rel=1e-6)
    assert balanced.effective_sample_size["control"] == pytest.approx(124.77841123507768, rel=1e-6)
    binding = balanced.table.query("binds").index.tolist()
    assert binding == ["age", "educ", "black", "married", "nodegree", "re74"]


def test_treated_rows_older_than_every_control():
    data = gc.datasets.lalonde()
    data["age"] += 40 * data["treat"]
    with pytest.raises(
        gc.InfeasibleError, match=r"age can reach at most .* target is 65.8"
    ) as caught:
        gc.balance(data, FORMULA)
    error = caught.value
    assert error.certificate.position == "outside" and error.certificate.verify(error.problem.X)
    repaired = gc.balance(data, FORMULA, tolerance=error.repair.tolerance)
    controls = data["treat"] == 0
    age = np.average(data["age"][controls], weights=repaired.weights[controls])
    assert 0 < data["age"][~controls].mean() - age <= error.repair.tolerance["age"] * (1 + 1e-9)


def test_domains_and_shares():
    data = gc.datasets.api_clusters()
    survey = gc.calibrate(data, TOTALS, **CLUSTERED)
    means, totals = survey.mean("api00", by="stype"), survey.total("enroll", by="stype")
    assert means.estimate.index.tolist() == ["E", "H", "M"]
    assert means.estimate.tolist() == close([672.822722059797, 637.018883410569, 654.17550218427])
    assert means.std_error.tolist() == close([6.58784708723908, 33.6655555495137, 18.2663088313202])
    assert totals.std_error.tolist() == close([68902.111497654, 275583.38977486, 87386.9923120755])
    assert figures(survey.mean("api00", where=data["stype"] == "H")) == close(
        (637.018883410569, 33.6655555495137)
    )
    shares = survey.mean((data["api00"] > 700).astype("category"))
    assert shares.estimate.to_dict() == close({False: 0.5866298811275, True: 0.4133701188725})
    assert shares.std_error.tolist() == pytest.approx([0.03112] * 2, abs=5e-6)


def test_stratified_jackknife():
    survey = gc.calibrate(gc.datasets.api_strata(), TOTALS, **STRATIFIED)
    found = survey.mean("api00", method="jackknife")
    assert figures(found) == close((664.62917004723397, 1.91060117853851))


def test_households():
    data = gc.datasets.api_clusters()
    trios = 100 * data["dnum"] + data.groupby("dnum").cumcount() // 3
    survey = gc.calibrate(data, TOTALS, base_weights="pw", clusters="dnum", households=trios)
    assert figures(survey.total("enroll")) == close((3511482.557731493, 431344.976699157))
    assert survey.weights.groupby(trios).nunique().max() == 1


def test_clusters_within_strata():
    design = {"base_weights": "pw", "strata": "stype", "clusters": "dnum", "population": 6194}
    found = gc.calibrate(gc.datasets.api_strata(), {"api99": 3914069}, **design).total("enroll")
    assert (*figures(found), found.df) == close((3677864.541938173, 148024.549987215, 159))
