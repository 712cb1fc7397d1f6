"""`gelcvx calibrate` and `gelcvx balance`, and the files that they write."""

import csv
import json
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import gelcvx as gc
from tests.commands import run

API = "variable,level,total\nstype,E,4421\nstype,H,755\nstype,M,1018\napi99,,3914069\n"
TEXT = [
    "007",
    "=1+1",
    "@SUM(A1)",
    "-2.50",
    "+cmd|x",
    "#N/A",
    "NA",
    "12345678901234567890",
    'é, "q"',
]


def calibrate(*args, data="data.csv", targets="targets.csv", output="out.csv", status=0):
    return run("calibrate", data, targets, "-o", output, *args, status=status)


@pytest.fixture
def api():
    gc.datasets.api_clusters().to_csv("data.csv", index=False)
    Path("targets.csv").write_text(API)


@pytest.fixture
def texts():
    columns = {
        "=name": TEXT,
        "zip": ["01234"] + ["99999"] * 8,
        "x": range(9),
        "g": [1] * 3 + [2] * 6,
    }
    pd.DataFrame(columns).to_csv("data.csv", index=False)
    Path("targets.csv").write_text("Variable,Level,Total,Source\ng,1,30,census\ng,2.0,12,\n")


def test_the_results_of_survey(api):
    design = [
        "--base-weights",
        "pw",
        "--clusters",
        "dnum",
        "--fpc",
        "fpc",
        "--total",
        "enroll",
        "--json",
    ]
    found = json.loads(calibrate(*design).stdout)["estimates"][0]
    assert (found["estimate"], found["std_error"]) == pytest.approx(
        (3616588.56326875, 387618.63038)
    )
    out = pd.read_csv("out.csv")
    assert out["weight"] @ out["enroll"] == pytest.approx(3616588.56326875)
    record = json.loads(calibrate(*design, "--jackknife").stdout)
    assert record["estimates"][0]["std_error"] == pytest.approx(484873.926923799)
    factors = pd.Series(record["replicate_factors"])
    totals = out["enroll"] @ pd.read_csv("out.csv")[factors.index]
    assert factors @ (totals - totals.mean()) ** 2 == pytest.approx(484873.926923799**2)


def test_an_infeasible_attempt_leaves_the_output_alone(api):
    Path("out.csv").write_text("old")
    tight = ("--base-weights", "pw", "--bounds", 0.9, 1.1)
    assert "--bounds 0.744 1.6" in calibrate(*tight, "--save", "proof.json", status=3).stdout
    assert Path("out.csv").read_text() == "old"
    assert "Position outside" in run("verify", "proof.json", "proof.U.csv").stdout
    repair = json.loads(calibrate(*tight, "--json", status=3).stdout)["repair"]
    calibrate("--base-weights", "pw", "--bounds", *repair["bounds"])
    pd.read_csv("targets.csv").assign(tolerance=repair["tolerance"].values()).to_csv(
        "loose.csv", index=False
    )
    calibrate(*tight, targets="loose.csv")


def test_a_write_that_fails_leaves_nothing(api, monkeypatch):
    def half(self, path, **options):
        Path(path).write_text("half")
        raise OSError("the disk is full")

    monkeypatch.setattr(pd.DataFrame, "to_csv", half)
    calibrate(status=2)
    assert sorted(path.name for path in Path().iterdir()) == ["data.csv", "targets.csv"]


def test_text_in_a_text_file(texts):
    assert "4 cells, such as '=1+1', were given a leading apostrophe" in calibrate().stdout
    with open("out.csv", encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "zip", "x", "g", "weight"] and rows[0][1] == "01234"
    assert [row[0] for row in rows] == ["007", "'=1+1", "'@SUM(A1)", "-2.50", "'+cmd|x", *TEXT[5:]]
    assert [float(row[-1]) for row in rows] == pytest.approx([10] * 3 + [2] * 6)


def test_text_in_a_workbook_and_in_parquet(texts):
    calibrate(output="out.xlsx")
    names, zips, xs, *_ = openpyxl.load_workbook("out.xlsx").active.columns
    assert [(cell.value, cell.data_type) for cell in names] == [(x, "s") for x in ["=name", *TEXT]]
    assert zips[1].value == "01234" and xs[3].value == 2
    calibrate(output="out.parquet")
    out = pd.read_parquet("out.parquet")
    assert out["=name"].tolist() == TEXT and out["zip"][0] == "01234" and out["x"].sum() == 36


@pytest.mark.parametrize("source", ["data.xlsx", "data.parquet", "data.dta", "data.tsv"])
@pytest.mark.parametrize("output", ["out.csv", "out.xlsx", "out.parquet"])
def test_from_any_format_to_any(source, output):
    data = pd.DataFrame({"id": ["007", "08", "9"], "g": ["a", "a", "b"], "y": [1.5, None, 3.25]})
    if source.endswith("dta"):
        data.to_stata(source, write_index=False)
    else:
        write = {"xlsx": data.to_excel, "parquet": data.to_parquet}.get(source[5:])
        write(source, index=False) if write else data.to_csv(source, sep="\t", index=False)
    Path("targets.csv").write_text("variable,level,mean\ng,a,0.5\ng,b,0.5\n")
    calibrate("--population", 8, data=source, output=output)
    if output.endswith("parquet"):
        out = pd.read_parquet(output)
    else:
        out = (pd.read_csv if output.endswith("csv") else pd.read_excel)(output, dtype={"id": str})
    assert out["id"].tolist() == ["007", "08", "9"]
    assert_allclose(out[["y", "weight"]].astype(float), data[["y"]].assign(weight=[2, 2, 4]))


def test_a_european_file_stays_european():
    Path("data.csv").write_bytes("sexe;âge;x\nf;1;0,5\nf;2;1,5\nm;1;2,5\nm;2;3\n".encode("cp1252"))
    rows = (
        "variable;level;total\nsexe:âge;f:1;1,5\nsexe:âge;f:2;2,5\nsexe:âge;m:1;3\nsexe:âge;m:2;0\n"
    )
    Path("targets.csv").write_text(rows, encoding="utf-8")
    flags = ["--sep", ";", "--decimal", ",", "--encoding", "cp1252"]
    assert '--targets-sep ";"' in calibrate(*flags, status=2).stderr
    calibrate(*flags, "--targets-sep", ";", "--targets-decimal", ",")
    out = pd.read_csv("out.csv", sep=";", decimal=",", encoding="cp1252")
    assert_allclose(
        out[["âge", "x", "weight"]], [[1, 0.5, 1.5], [2, 1.5, 2.5], [1, 2.5, 3], [2, 3, 0]]
    )


@pytest.mark.parametrize(
    ("targets", "args", "message"),
    [
        (API + "stype,E,1\n", [], "in row 6, stype=E has a target already"),
        (API.replace("755", ""), [], "row 3 must have a variable, and either a total or a mean"),
        (API.replace("755", '"7,55"'), [], "--targets-decimal"),
        (API.replace("level", "levle"), [], "'levle' is not known"),
        (API.replace("stype,H,755\n", ""), [], "stype = H, for which there is no target"),
        ("variable,total\nstype,5\n", [], "in column 'stype' and row 2 of the file"),
        (API, ["--column", "pw"], "the data have a column 'pw'"),
        (API, ["--strata", "stype"], "--strata is for estimates"),
        (API, ["-o", "data.csv"], "would overwrite the data"),
        (API, ["-o", "targets.csv"], "would overwrite the data"),
        (API, ["-o", "out.dta"], "must end in .csv"),
        (API, ["--mean", "api00", "--strata", "snum"], "only one row"),
    ],
)
def test_bad_input(api, targets, args, message):
    Path("targets.csv").write_text(targets)
    assert message in calibrate(*args, status=2).stderr
    assert not Path("out.csv").exists()


def test_a_missing_value_is_placed_in_the_file(texts):
    Path("data.csv").write_text("g,x\n1,1\n\n2,2\nNA,3\n")
    assert "'g' has a missing value in row 5 of the file" in calibrate(status=2).stderr


def test_balance():
    data = gc.datasets.lalonde()
    data.to_csv("data.csv", index=False)
    formula = "treat ~ age + educ + black + hispan + married + nodegree + re74 + re75"
    command = ("balance", "data.csv", formula, "-o", "out.csv", "--json")
    effect = json.loads(run(*command, "--effect", "re78").stdout)["estimates"][0]
    assert (effect["estimate"], effect["std_error"]) == pytest.approx((1273.2618139, 789.7448001))
    run(*command, "--estimand", "atc", "--tolerance", "age=0.4", "--tolerance", "educ=0.1")
    treated = pd.read_csv("out.csv").query("treat == 1")
    age = treated["weight"] @ treated["age"] / 429
    assert abs(age - data.query("treat == 0")["age"].mean()) == pytest.approx(0.4)
    assert (
        "one number" in run(*command, "--tolerance", "1", "--tolerance", "age=2", status=2).stderr
    )
    data.assign(age=data["age"] + 40 * data["treat"]).to_csv("data.csv", index=False)
    assert "age can reach at most" in json.loads(run(*command, status=3).stdout)["explanation"]


def test_codes_that_would_become_one_number():
    Path("data.csv").write_text("home,x,y\n1.1,1,3\n1.10,2,1\n1.2,3,4\n1.20,6,1\n1.3,4,5\n")
    Path("targets.csv").write_text("variable,mean\nx,3\n")
    for command in (
        ("calibrate", "data.csv", "targets.csv", "-o", "out.parquet", "--households", "home"),
        ("fit", "data.csv", "y ~ x", "--clusters", "home", "-d", "2SLS"),
    ):
        assert "both 1.1 and 1.10" in run(*command, status=2).stderr
        run(*command, "--as-text", "home")
    assert pd.read_parquet("out.parquet")["weight"].nunique() == 5


@pytest.mark.parametrize(
    "cells", [["1.1", "1.10"], ["12E3", "1"], ["1e+400", "1"], ["0.1234567890123456789", "1"]]
)
def test_text_that_a_number_would_change_stays_text(cells):
    pd.DataFrame({"code": cells, "x": [1, 2], "fine": ["0.25", "1e-05"]}).to_csv(
        "data.csv", index=False
    )
    Path("targets.csv").write_text("variable,mean\nx,1.4\n")
    calibrate(output="out.parquet")
    out = pd.read_parquet("out.parquet")
    assert out["code"].tolist() == cells and out["fine"].tolist() == [0.25, 1e-5]


def test_long_whole_numbers_beside_a_gap():
    ids = [10**17 + 1, None, 10**17 + 3]
    pq.write_table(pa.table({"id": ids, "x": [1, 2, 3]}), "data.parquet")
    Path("targets.csv").write_text("variable,mean\nx,1.9\n")
    for output in ("out.parquet", "out.csv", "out.xlsx"):
        calibrate(data="data.parquet", output=output)
    assert pq.read_table("out.parquet")["id"].to_pylist() == ids
    assert str(ids[0]) in Path("out.csv").read_text()
    assert openpyxl.load_workbook("out.xlsx").active["A4"].value == str(ids[2])


def test_the_dates_and_labels_of_stata():
    days = pd.to_datetime(["2020-01-02", "2021-03-04"])
    data = pd.DataFrame({"day": days, "said": pd.Categorical(["no", "yes"]), "x": [1, 2]})
    data.to_stata("data.dta", write_index=False, convert_dates={"day": "td"})
    Path("targets.csv").write_text("variable,mean\nx,1.4\n")
    assert "written as their numbers" in calibrate(data="data.dta").stdout
    assert pd.read_csv("out.csv")["day"].tolist() == ["2020-01-02", "2021-03-04"]
