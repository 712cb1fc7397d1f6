"""The JSON form of weights and their estimates. docs/command-line.md lists the keys."""

import pandas as pd

from gelcvx.cli.records import Record
from gelcvx.weighting.data import spelling
from gelcvx.weighting.estimate import WeightedEstimate
from gelcvx.weighting.repair import Repair
from gelcvx.weighting.targets import parts_of


def table_record(table: pd.DataFrame) -> list[Record]:
    names = ["group", "name"][-table.index.nlevels :]
    return table.reset_index(names=names).to_dict("records")


def estimate_record(found: WeightedEstimate) -> Record:
    interval = found.interval()
    lower, upper = interval if found.index is None else (interval["lower"], interval["upper"])
    record = {key: getattr(found, key) for key in ("title", "estimate", "std_error", "bias", "df")}
    labels = (
        None if found.index is None else [list(map(spelling, parts_of(x))) for x in found.index]
    )
    return record | {"lower": lower, "upper": upper, "labels": labels}


def repair_record(repair: Repair) -> Record:
    return {
        "tolerance": repair.tolerance,
        "nearest": table_record(repair.nearest),
        "bounds": repair.bounds,
    }
