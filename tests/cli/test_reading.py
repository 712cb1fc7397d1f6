"""Files as people save them give the clean file's numbers, or a message with the flag to use."""

import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import gelcvx as gc
from gelcvx.cli.inputs import read_model
from gelcvx.cli.options import ReadingFlags, SamplingFlags
from gelcvx.cli.reading import read_table

MROZ = gc.datasets.mroz().head(40)
FORMULA = gc.datasets.MROZ_FORMULA
CSV = MROZ.to_csv(index=False, lineterminator="\n")
HEADER, *LINES = CSV.splitlines()
EUROPEAN = CSV.replace(",", ";").replace(".", ",")


def lines(*rows):
    return "\n".join(rows) + "\n"


def with_cell(value, row=3, name="exper"):
    frame = MROZ.astype(object)
    frame.loc[row, name] = value
    return frame


def write(folder, content, name="data.csv"):
    path = folder / name
    if isinstance(content, pd.DataFrame):
        content = content.to_csv(index=False)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def model(path, formula=FORMULA, **flags):
    return read_model(path, formula, vars(ReadingFlags()) | vars(SamplingFlags()) | flags)


def assert_mroz(found, frame=MROZ):
    y, D, W = found.system.iv
    assert_array_equal(y, frame.lwage)
    assert_array_equal(D[:, 1:], frame[["exper", "expersq", "educ"]])
    assert_array_equal(W[:, 3:], frame[["motheduc", "fatheduc", "huseduc"]])


def grouped(mark):
    return MROZ.assign(expersq=[f"{x:,}".replace(",", mark) for x in MROZ.expersq])


SAME = {
    "clean": CSV,
    "byte-order mark": "\ufeff" + CSV,
    "Windows line ends": CSV.replace("\n", "\r\n"),
    "old Mac line ends": CSV.replace("\n", "\r"),
    "empty rows": lines("", HEADER, "  ", *LINES[:5], ",,,,,,", *LINES[5:], "", ",,,,,,"),
    "padding": CSV.replace(",", " ,\xa0"),
    "quotes": MROZ.to_csv(index=False, quoting=1),
    "separator after every row": CSV.replace("\n", ",\n"),
    "separator after the data rows": lines(HEADER, *(line + "," for line in LINES)),
    "index column": MROZ.to_csv(),
    "unused text": MROZ.assign(note=['a "b", c\nd', "12"] * 20),
    "typographic minus": CSV.replace("-", "−"),
}


@pytest.mark.parametrize("kind", SAME)
def test_no_flag_is_needed(tmp_path, kind):
    assert_mroz(model(write(tmp_path, SAME[kind])))


TOTALS = ",".join(f"{x:.2f}" for x in MROZ.sum())
SETTLED = {
    "semicolons": (CSV.replace(",", ";"), {}, '--sep ";"', {"sep": ";"}),
    "tabs": (CSV.replace(",", "\t"), {}, "--sep tab", {"sep": "\t"}),
    "spaces": (MROZ.astype(str).to_string(index=False), {}, "--sep space", {"sep": " "}),
    "quoted semicolons": (MROZ.to_csv(sep=";", quoting=1), {}, "--sep", {"sep": ";"}),
    "European": (EUROPEAN, {}, '--sep ";"', {"sep": ";", "decimal": ","}),
    "decimal commas": (EUROPEAN, {"sep": ";"}, '--decimal ","', {"decimal": ","}),
    "thousands": (grouped(","), {}, '--thousands ","', {"thousands": ","}),
    "thousands spaces": (grouped("\u202f"), {}, '--thousands "space"', {"thousands": " "}),
    "thousands points": (
        grouped(".").to_csv(sep=";", decimal=","),
        {"sep": ";", "decimal": ","},
        '--thousands "."',
        {"thousands": "."},
    ),
    "title": (lines("Wages", "", HEADER, *LINES), {}, "--skip-rows 2", {"skip_rows": 2}),
    "title and semicolons": (
        lines("Wages", "") + CSV.replace(",", ";"),
        {},
        '--sep ";"',
        {"sep": ";", "skip_rows": 2},
    ),
    "title, semicolons and decimal commas": (
        lines("Wages", "") + EUROPEAN,
        {},
        '--sep ";"',
        {"sep": ";", "skip_rows": 2, "decimal": ","},
    ),
    "wide title": (lines("Wages,,,,,,", HEADER, *LINES), {}, "--skip-rows 1", {"skip_rows": 1}),
    "units": (lines(HEADER, "log" + ",y" * 6, *LINES), {}, "--drop-row 2", {"drop_row": (2,)}),
    "source": (CSV + "Source: PSID\n", {}, "--drop-row 42", {"drop_row": (42,)}),
    "totals": (CSV + TOTALS, {}, "totals.*--drop-row 42", {"drop_row": (42,)}),
    "two files joined": (
        lines(HEADER, *LINES[:9], HEADER, *LINES[9:]),
        {},
        "--drop-row 11",
        {"drop_row": (11,)},
    ),
    "cp1252": (MROZ.assign(é=1).to_csv().encode("cp1252"), {}, "cp1252", {"encoding": "cp1252"}),
    "UTF-16": (CSV.encode("utf-16"), {}, "--encoding.*utf-16", {"encoding": "utf-16"}),
    "bare UTF-16": (CSV.encode("utf-16-le"), {}, "utf-16-le", {"encoding": "utf-16-le"}),
}


@pytest.mark.parametrize("kind", SETTLED)
def test_the_message_names_the_flag_that_settles_it(tmp_path, kind):
    content, given, message, needed = SETTLED[kind]
    path = write(tmp_path, content)
    with pytest.raises(ValueError, match=message):
        model(path, **given)
    assert_mroz(model(path, **given, **needed))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (HEADER, "no rows of data"),
        (lines(*LINES), "numbers, not names.*--no-header"),
        (CSV[:-4], "row 41 of the file has 6 field"),
        (lines(HEADER, *LINES[:2], LINES[2] + ",5", *LINES[3:]), "row 4 of the file has 8 field"),
        (lines(HEADER, *(f"{i},{x}" for i, x in enumerate(LINES))), "7 field.*most rows have 8"),
        (lines(HEADER, '"' + LINES[0], *LINES[1:]), "row 2 .*quotes"),
        (pd.concat([MROZ, MROZ.educ], axis=1), "2 columns named 'educ'"),
        (CSV.replace("huseduc", "hus_educ"), "did you mean 'hus_educ'"),
        (MROZ.assign(educ=""), "'educ' is empty"),
        ("\n\n" + with_cell("-inf").to_csv(), "exper is -inf in row 7 of the file"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_damaged_files_are_refused(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        model(write(tmp_path, content))


@pytest.mark.parametrize(
    "cell", ["?", "#DIV/0!", "12 years", "1_2", "1O", "<5", "5%", "(3)", "1,5"]
)
def test_one_stray_cell_never_makes_dummies(tmp_path, cell):
    with pytest.raises(ValueError, match="in column 'exper' and row 5 of the file") as error:
        model(write(tmp_path, with_cell(cell)))
    assert repr(cell) in str(error.value)


@pytest.mark.parametrize(
    ("cell", "marks"), [("", ()), ("NA", ()), (" . ", ()), ("?", ("?",)), ("-99.0", ("-99",))]
)
def test_missing_marks(tmp_path, cell, marks):
    found = model(write(tmp_path, with_cell(cell)), na=marks)
    assert found.system.sampling.missing == 1
    assert_mroz(found, MROZ.drop(index=3))


def test_na_can_be_a_category(tmp_path):
    path = write(tmp_path, MROZ.assign(region=["EU ", "NA", "EU", "SA"] * 10))
    assert model(path, "lwage ~ region").system.sampling.missing == 10
    kept = model(path, "lwage ~ region", no_default_na=True)
    assert kept.names == ["Intercept", "region[T.NA]", "region[T.SA]"]


def test_points_that_may_part_thousands_are_not_guessed(tmp_path):
    path = write(tmp_path, "y;x\n1;950\n2;1.089\n4;12.500\n3;7\n")
    with pytest.raises(ValueError, match=r"'1.089'.*row 3.*--decimal"):
        model(path, "y ~ x", sep=";")
    for flags, x in (({"decimal": "."}, 1.089), ({"decimal": ",", "thousands": "."}, 1089)):
        assert model(path, "y ~ x", sep=";", **flags).system.iv[1][1, 1] == x


def test_thousands_must_come_in_threes(tmp_path):
    with pytest.raises(ValueError, match="'1,5'"):
        model(write(tmp_path, with_cell("1,5")), thousands=",")


def test_accents_match_however_they_are_composed(tmp_path):
    composed, decomposed = "\xe9duc", "e\u0301duc"
    for in_file, typed in ((composed, decomposed), (decomposed, composed)):
        path = write(tmp_path, MROZ.rename(columns={"educ": f" {in_file} "}))
        assert model(path, f"lwage ~ {typed}").names == ["Intercept", composed]


def test_long_identifiers_and_logicals(tmp_path):
    frame = MROZ.assign(id=10**17 + np.arange(40) // 2, city=["TRUE", "FALSE"] * 20)
    found = model(write(tmp_path, frame), "city ~ educ", clusters="id")
    assert found.system.sampling.labels.max() == 19
    assert_array_equal(found.system.iv[0], [1, 0] * 20)


def test_numbers_read_back_bit_for_bit(tmp_path):
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(size=500) * 10.0 ** rng.integers(-300, 300, 500), 5e-324, -0.0]
    path = write(tmp_path, lines("u", *map(repr, x.tolist())))
    assert read_table(path, ReadingFlags()).numbers("u").tobytes() == x.tobytes()


# Excel keeps 15 digits, and Stata's default type about 7.
SHORT = MROZ.assign(lwage=np.round(MROZ.lwage * 256) / 256)
WRITERS = {
    "data.TSV": lambda frame, path: frame.to_csv(path, sep="\t", index=False),
    "data.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "data.dta": lambda frame, path: frame.to_stata(path, write_index=False),
    "data.parquet": lambda frame, path: frame.to_parquet(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format(tmp_path, name):
    path, save = tmp_path / name, WRITERS[name]
    for frame in (SHORT, SHORT.astype(str)):
        save(frame, path)
        assert_mroz(model(path), SHORT)
    save(SHORT.assign(exper=SHORT.exper.mask(SHORT.index == 3, -99)), path)
    assert_mroz(model(path, na=("-99",)), SHORT.drop(index=3))
    save(with_cell("?").astype(str), path)
    row = 4 if name in ("data.dta", "data.parquet") else 5
    with pytest.raises(ValueError, match=rf"'\?', in column 'exper' and row {row} of"):
        model(path)


@pytest.mark.parametrize("name", ["data.xlsx", "data.dta", "data.parquet"])
def test_a_wrong_extension(tmp_path, name):
    path = write(tmp_path, CSV, name)
    with pytest.raises(ValueError, match=r"(?s)cannot be read as.*--format"):
        model(path)
    with pytest.raises(ValueError, match="--sep does not apply"):
        model(path, sep=";")
    assert_mroz(model(path, format="csv"))


def test_stata_labels_stay_numbers_and_codes_match_in_single_precision(tmp_path):
    path, frame = tmp_path / "data.dta", SHORT.astype({"exper": "float32"})
    frame.loc[3, "exper"] = np.float32(-99.9)
    frame.to_stata(path, value_labels={"educ": {12: "high school"}})
    assert_mroz(model(path, na=("-99.9",)), SHORT.drop(index=3))


def test_a_parquet_index_is_a_column(tmp_path):
    MROZ.set_index("educ").to_parquet(path := tmp_path / "data.parquet")
    assert_mroz(model(path))


def test_worksheets(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        pd.DataFrame({"Notes": ["none"]}).to_excel(book, sheet_name="About", index=False)
        SHORT.to_excel(book, sheet_name="1975", index=False, startrow=3, startcol=1)
        book.sheets["1975"]["A2"] = "Wages"
    with pytest.raises(ValueError, match="--sheet: they are About, 1975"):
        model(path)
    with pytest.raises(ValueError, match="--sheet must be one of About, 1975"):
        model(path, sheet="Data")
    with pytest.raises(ValueError, match="--skip-rows 3"):
        model(path, sheet="1975")
    assert_mroz(model(path, sheet="1975", skip_rows=3), SHORT)


def test_a_number_that_excel_made_a_date(tmp_path):
    with_cell(pd.Timestamp("2020-05-01")).to_excel(path := tmp_path / "data.xlsx", index=False)
    with pytest.raises(ValueError, match=r"'2020-05-01.*row 5"):
        model(path)


@pytest.mark.parametrize(
    ("name", "module"), [("data.xlsx", "python_calamine"), ("data.parquet", "pyarrow")]
)
def test_a_missing_reader_is_named(tmp_path, monkeypatch, name, module):
    WRITERS[name](MROZ, tmp_path / name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=module.replace("_", "-") + r'.*pip install ".\[files\]"'):
        model(tmp_path / name)
