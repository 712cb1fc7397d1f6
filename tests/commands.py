"""Run the command line within a test."""

import json
from importlib.resources import files

import pandas as pd
import pytest
from click.testing import CliRunner

import gelcvx as gc
from gelcvx.cli import main
from tests.samples import FITS

FILE, FORMULA = str(files("gelcvx") / "data" / "mroz.csv"), gc.datasets.MROZ_FORMULA
MROZ, REFERENCE = (FILE, FORMULA), FITS["mroz"]["fits"]
SUCCESS, BAD_INPUT, INFEASIBLE, INCONCLUSIVE = 0, 2, 3, 4


def run(*args, status=SUCCESS):
    result = CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def record(*args, status=SUCCESS):
    return json.loads(run(*args, "--json", status=status).stdout, parse_constant=pytest.fail)


def table(name="U.csv", **columns):
    pd.DataFrame(columns).to_csv(name, index=False)
    return name
