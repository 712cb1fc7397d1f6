"""The commands: their numbers, messages and exit statuses."""

import os
import signal
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gelcvx as gc
from gelcvx.checker import load_certificate
from gelcvx.inner.duality import DualityReport
from gelcvx.inner.feasibility.certificate import HullCertificate
from gelcvx.results import Fit
from tests.commands import (
    BAD_INPUT,
    FILE,
    FORMULA,
    INCONCLUSIVE,
    INFEASIBLE,
    MROZ,
    REFERENCE,
    record,
    run,
    table,
)
from tests.samples import MEMBERS


def test_demo():
    found = record("demo")
    routes = [(fit["estimator"], fit["method"]) for fit in found["fits"]]
    assert routes == [(name, way) for name in MEMBERS for way in ("newton", "primal", "dual")]
    for fit in found["fits"]:
        assert fit["statistic"] == pytest.approx(REFERENCE[fit["estimator"]]["statistic"], abs=1e-5)
    assert [report["holds"] for report in found["duality"]] == [True] * 4
    assert (found["hull"]["position"], found["hull"]["verified"]) == ("outside", True)


def test_the_demo_fails_when_its_evidence_does(monkeypatch):
    fit = gc.IVModel.fit

    def astray(model, name, method):
        if method == "primal":
            return replace(fit(model, name), statistic=2.0)
        return fit(model, name, restrictions={"educ": 0.08} if method == "dual" else None)

    monkeypatch.setattr(gc.IVModel, "fit", astray)
    monkeypatch.setattr(DualityReport, "failures", ["the two values differ"])
    monkeypatch.setattr(HullCertificate, "verify", lambda *_: False)
    verdict = run("demo", status=INCONCLUSIVE).stdout.splitlines()[-1]
    for failure in ("primal fit of ET", "dual fit of EL", "CUE: the two values", "refused"):
        assert failure in verdict


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        ((), "EL"),
        (("-d", "hellinger"), "Hellinger"),
        (("--divergence", "-1/2"), "Hellinger"),
        (("--divergence", "0"), "ET"),
        (("--divergence", "CUE", "--method", "dual"), "CUE"),
    ],
)
def test_fit_matches_the_reference(flags, name):
    found, expected = record("fit", *MROZ, *flags, "--covariance", "classical"), REFERENCE[name]
    assert found["statistic"] == pytest.approx(expected["statistic"], abs=1e-8)
    assert found["params"] == pytest.approx(expected["params"], rel=1e-5)
    assert found["std_errors"] == pytest.approx(expected["std_errors"], rel=1e-5)


def test_two_stage_least_squares():
    frame = gc.datasets.mroz().assign(one=1.0)
    D, W = frame[["one", "educ"]], frame[["one", "motheduc", "fatheduc"]].to_numpy()
    expected = np.linalg.lstsq(W @ np.linalg.lstsq(W, D)[0], frame.lwage)[0]
    found = record("fit", FILE, "lwage ~ [educ ~ motheduc + fatheduc]", "-d", "2sls")
    assert_allclose(list(found["params"].values()), expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("flags", "sampling", "settings"),
    [
        ("--clusters g", {"clusters": "g"}, {}),
        ("--frequency-weights w", {"frequency_weights": "w"}, {}),
        ("--sampling-weights w", {"sampling_weights": "w"}, {}),
        ("--smoothing bartlett --bandwidth 2", {"smoothing": "bartlett", "bandwidth": 2}, {}),
        ("--adjusted", {}, {}),
        ("--covariance robust", {}, {"covariance": "robust"}),
        ("--bound educ -inf 0.05", {}, {"bounds": {"educ": (-np.inf, 0.05)}}),
        ("-d iterated-gmm", {}, {"divergence": "iterated GMM"}),
        ("-d 2/3", {}, {"divergence": gc.cressie_read(2 / 3)}),
    ],
)
def test_each_option_reaches_the_library(flags, sampling, settings):
    frame = gc.datasets.mroz().assign(g=[f"g{i // 4}" for i in range(428)], w=[1, 2, 3, 1] * 107)
    model = gc.IVModel.from_formula(FORMULA, frame, **sampling)
    expected = (model.adjusted() if "adjusted" in flags else model).fit(**settings)
    found = record("fit", table(**frame), FORMULA, *flags.split())
    assert found["statistic"] == pytest.approx(expected.statistic, rel=1e-9)
    assert found["std_errors"] == pytest.approx(expected.std_errors.to_dict(), rel=1e-7)
    assert found["std_errors"] != pytest.approx(REFERENCE["EL"]["std_errors"], rel=1e-7)


def test_a_verified_fit(monkeypatch):
    found = record("fit", *MROZ, "--verify")
    proof, T = found["global_optimum"], REFERENCE["EL"]["statistic"]
    assert found["verified"] and found["duality"]["holds"] and proof["certified"]
    assert T - 1e-4 <= proof["lower"] <= T + 1e-8
    certify = Fit.certify_global
    monkeypatch.setattr(Fit, "certify_global", lambda fit: replace(certify(fit), certified=False))
    assert "NOT verified" in run("fit", *MROZ, "--verify", status=INCONCLUSIVE).stdout


def test_json_has_no_nan_or_infinity():
    assert record("fit", FILE, "lwage ~ educ")["pvalue"] is None
    found = record("duality", table(u=[1, 2, 3]), "--enclose", status=INFEASIBLE)
    assert found["primal"]["value"] == found["enclosure"]["lower"] == "inf"
    assert found["multipliers"] == {"u": None}


def test_a_model_with_no_feasible_theta():
    # The first group needs θ in (1, 3), and the second in (11, 13).
    data = table(y=[1, 2, 3, 11, 12, 13], one=1, a=[1, 1, 1, 0, 0, 0], b=[0, 0, 0, 1, 1, 1])
    found = record("fit", data, "y ~ 0 + [one ~ a + b]", status=INFEASIBLE)
    assert found["outcome"] == "infeasible" and found["hull"]["position"] != "interior"
    assert "--adjusted" in found["reason"]


def test_a_model_with_no_finite_estimate():
    # z is orthogonal to d, so the moment is met only in the limit.
    data = table(y=[1, 2, 4, 7, 3, 5], d=[1, -1, 2, -2, 1, -1], z=1)
    found = record("fit", data, "y ~ 0 + [d ~ z]", status=INCONCLUSIVE)
    assert "infinity" in found["reason"]


@pytest.mark.parametrize(
    ("u", "position", "status"),
    [([-1, 2], "interior", 0), ([0, 2], "boundary", 3), ([1, 2], "outside", 3)],
)
def test_a_file_of_moments(u, position, status):
    assert record("hull", table(u=u), status=status)["position"] == position
    assert record("duality", "U.csv", status=status)["holds"] == (position == "interior")
    assert record("hull", "U.csv", "-d", "CUE")["position"] == "interior"


def test_hull_prints_the_explanation_and_the_repair():
    file = table(age=[-30, -7, -12, -9], male=[0.5, -0.5, 0.5, -0.5])
    printed = run("hull", file, status=INFEASIBLE).stdout
    assert "Its mean can reach at most -7" in printed and "may have these means" in printed
    # A share p on the second row and the rest on the third misses by (12 − 5p)/14.5 and 2p − 1.
    p = 26.5 / 34
    repair = record("hull", file, status=INFEASIBLE)["repair"]
    assert repair["means"] == pytest.approx({"age": 5 * p - 12, "male": 0.5 - p})


def test_moments_with_weights_and_other_columns():
    data = table(id=["a", "b"], u=[-1, 2], c=[3, 1])
    assert "--columns" in run("duality", data, status=BAD_INPUT).stderr
    flags = "--columns", "u", "--frequency-weights", "c", "--normalize"
    # Σ cωu = 0 and Σ cω = 4 force ω = (8/9, 4/3).
    Q = -3 * np.log(8 / 9) - np.log(4 / 3)
    assert record("duality", data, *flags)["dual"]["value"] == pytest.approx(Q, abs=1e-7)


def test_a_header_is_never_data_nor_an_index_a_moment(tmp_path):
    (tmp_path / "bare.csv").write_text("-1,1\n2,1\n1,-3\n")
    assert "--no-header" in run("hull", "bare.csv", status=BAD_INPUT).stderr
    assert record("hull", "bare.csv", "--no-header", "-d", "CUE")["rows"] == 3
    assert "row 1" in run("hull", table(u=[-1, 2]), "--no-header", status=BAD_INPUT).stderr
    pd.DataFrame({"u": [-1, 2]}).to_csv("indexed.csv")
    assert "index" in run("hull", "indexed.csv", status=BAD_INPUT).stderr
    (tmp_path / "stray.csv").write_text("-1,?\n2,1\n1,-3\n")
    assert "--no-header" in run("hull", "stray.csv", status=BAD_INPUT).stderr


def test_theta_by_position_by_name_or_estimated():
    named = "educ=0,exper=0,Intercept=5,expersq=0"
    found = [record("hull", *MROZ, "--theta", x, status=INFEASIBLE) for x in ("5,0,0,0", named)]
    assert found[0] == found[1] and found[0]["conflict"] == ["Intercept"]
    Q = record("duality", *MROZ, "-d", "ET")["primal"]["value"]
    assert pytest.approx(REFERENCE["ET"]["statistic"], abs=1e-6) == 2 * Q


@pytest.mark.parametrize(
    ("command", "theta", "status"), [("hull", "5,0,0,0", 3), ("duality", "0,0.04,0,0.05", 0)]
)
def test_saved_certificates_verify_until_a_bit_changes(tmp_path, command, theta, status):
    run(command, *MROZ, "--theta", theta, "--save", "c.json", status=status)
    assert sorted(os.listdir()) == ["c.U.csv", "c.json"]
    assert record("verify", "c.json", "c.U.csv")["valid"]
    U = pd.read_csv("c.U.csv", dtype=str).map(float)
    assert "Valid" in run("verify", "c.json", table(id="x", **U.iloc[:, ::-1])).stdout
    U.iloc[7, 0] = np.nextafter(U.iloc[7, 0], 9)
    assert "hash" in record("verify", "c.json", table(**U), status=INFEASIBLE)["reason"]
    assert "not a gelcvx certificate" in run("verify", FILE, FILE, status=BAD_INPUT).stderr


def test_a_region_verifies_although_its_names_repeat():
    frame = gc.datasets.mroz()[["lwage", "educ", "motheduc"]].assign(Intercept=1.0)
    model = gc.IVModel.from_formula("lwage ~ [educ ~ motheduc]", frame)
    model.check_region({"Intercept": (5, 6), "educ": (0, 1)}).save("r.json")
    stacked = frame[["lwage", "Intercept", "educ", "Intercept", "motheduc"]]
    stacked.to_csv("r.csv", index=False, header=load_certificate("r.json").columns)
    assert record("verify", "r.json", "r.csv")["kind"] == "region"


def test_an_interrupted_save_leaves_the_old_files(tmp_path, monkeypatch):
    run("hull", table(u=[-1, 2]), "--save", "c.json")
    data = table(u=[-1, 3])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(os, "fsync", lambda _: signal.default_int_handler(signal.SIGINT, None))
    run("hull", data, "--save", "c.json", status=130)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_profile(tmp_path):
    ends = REFERENCE["EL"]["lr_interval_95"]["educ"]
    found = record("profile", *MROZ, "educ", "--values", ",".join(map(str, ends)))
    assert_allclose(found["profile"]["p"], 0.05, atol=1e-6)
    text = run("profile", *MROZ, "educ", "--range", "-0.1", "0.2", "--points", 4, "--plot", "p.png")
    assert [line.split()[0] for line in text.stdout.splitlines()[5:9:3]] == ["-0.1", "0.2"]
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


def test_a_missing_matplotlib_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    result = run("profile", *MROZ, "educ", "--plot", "p.png", status=BAD_INPUT)
    assert 'pip install ".[plot]"' in result.stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("fit", "absent.csv", FORMULA), "does not exist"),
        (("fit", FILE, "lwage ~ edcu"), "did you mean 'educ'"),
        (("fit", FILE, "lwage ~ ("), "cannot be parsed"),
        (("fit", FILE, "lwage ~ log(exper - 1)"), "row 14 of the file"),
        (("fit", *MROZ, "-d", "KL"), "'KL' is not EL, ET"),
        (("fit", *MROZ, "-d", "nan"), "is not EL, ET"),
        (("fit", *MROZ, "-d", "GMM", "--verify"), "not GEL"),
        (("fit", *MROZ, "-d", "GMM", "--method", "dual"), "does not apply"),
        (("fit", *MROZ, "--budget", "5"), "--verify"),
        (("fit", *MROZ, "--bandwidth", "2"), "needs smoothing"),
        (("fit", *MROZ, "--clusters", "town"), "no column 'town'"),
        (("fit", *MROZ, "--frequency-weights", "lwage"), "row 78 of the file"),
        (("fit", *MROZ, "--sheet", "A"), "--sheet does not apply"),
        (("fit", *MROZ, "--encoding", "klingon"), "--encoding klingon"),
        (("fit", *MROZ, "--drop-row", "999"), "past the end"),
        (("hull", *MROZ, "--theta", "5,0"), "--theta must be 4"),
        (("hull", *MROZ, "--theta", "1e308,1e308,0,0"), "overflow"),
        (("hull", FILE, "--columns", "educ,educ"), "repeated"),
        (("hull", *MROZ, "--columns", "educ"), "--columns"),
        (("hull", FILE, "--theta", "1"), "--theta does not apply"),
        (("hull", FILE, "--adjusted"), "--adjusted does not apply"),
        (("hull", FILE, "--save", "absent/c.json"), "no folder"),
        (("duality", FILE, "--solver", "none"), "solver must be"),
        (("profile", *MROZ, "edu"), "did you mean 'educ'"),
        (("profile", *MROZ, "educ", "--values", "0", "--points", "3"), "not both"),
        (("profile", *MROZ, "educ", "--plot", "figure"), ".png"),
    ],
)
def test_mistakes_get_a_message(args, message):
    result = run(*args, status=BAD_INPUT)
    assert message in result.stderr and not result.stdout


def test_the_data_are_never_overwritten():
    data = table("c.U.csv", u=[-1, 2])
    for name in (data, "c.json"):
        assert "overwrite" in run("hull", data, "--save", name, status=BAD_INPUT).stderr
